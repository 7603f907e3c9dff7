"""Everything that a reader of the lesson can skip. The names in `__all__` lead in.

The root's files belong to this package too, and all modules import each other as `nflkit.NAME`. So a user's own
data.py or train.py cannot take their place.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nflkit.api import compare, evaluate, find_neighbors, find_shortcuts, fit
    from nflkit.errors import UserError
    from nflkit.predictor import Predictor

__all__ = ["Predictor", "UserError", "compare", "evaluate", "find_neighbors", "find_shortcuts", "fit"]

# The wheel holds the root's files inside this folder. In a checkout they are one folder up.
if not Path(__file__).with_name("train.py").exists():
    __path__.append(str(Path(__file__).resolve().parents[1]))


def __getattr__(name: str) -> Any:
    """Import the public names on first use, since train.py needs this package and `fit` needs train.py."""
    if name not in __all__:
        raise AttributeError(f"module 'nflkit' has no attribute {name!r}")
    module = {"Predictor": "predictor", "UserError": "errors"}.get(name, "api")
    return getattr(importlib.import_module(f"nflkit.{module}"), name)
