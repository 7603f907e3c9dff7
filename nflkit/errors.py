"""The one exception that a user can cure. Scripts print it as a single line and exit 2."""

import importlib
from types import ModuleType


class UserError(Exception):
    """A mistake in a flag, a file or the set-up. The message names the cause and the cure."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"{error.name or module} is not installed: run pip install '.[{extra}]' in the project's folder"
        ) from error
