"""The one exception that a user can cure, which the reference defines, and imports of optional dependencies."""

import importlib
from types import ModuleType

from nflkit.data import UserError as UserError


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"{error.name or module} is not installed: run pip install '.[{extra}]' in the project's folder"
        ) from error
