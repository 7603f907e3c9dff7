"""The toolkit: from a user's own files to a model that is fit for production. The names in `__all__` lead in.

It stands on the reference, whose six files are modules of this package too, such as `nflkit.nfl`.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nflkit.api import compare, find_neighbors, find_shortcuts, fit
    from nflkit.errors import UserError
    from nflkit.predict import Predictor
    from nflkit.runs import evaluate

__all__ = ["Predictor", "UserError", "compare", "evaluate", "find_neighbors", "find_shortcuts", "fit"]
_REFERENCE = ("data", "encoder", "nfl", "speed", "train", "neighbors")


def _adopt_reference(root: Path) -> None:
    """In a checkout the reference is one folder up. `nfl` and `nflkit.nfl` must then be one module, with one class."""

    def is_ours(name: str) -> bool:
        if name in sys.modules:
            file = getattr(sys.modules[name], "__file__", None)
        else:
            file = getattr(importlib.util.find_spec(name), "origin", None)
        return file is not None and Path(file).resolve() == root / f"{name}.py"

    if all(map(is_ours, _REFERENCE)):
        for name in _REFERENCE:
            globals()[name] = sys.modules[f"nflkit.{name}"] = importlib.import_module(name)
    else:  # a user's own data.py or train.py has the plain name
        __path__.append(str(root))


if not Path(__file__).with_name("train.py").exists():  # the wheel has the reference inside this folder
    _adopt_reference(Path(__file__).resolve().parents[1])


def __getattr__(name: str) -> Any:
    """Import the public names on first use, so that a command loads only what it needs."""
    if name not in __all__:
        raise AttributeError(f"module 'nflkit' has no attribute {name!r}")
    module = {"Predictor": "predict", "UserError": "errors", "evaluate": "runs"}.get(name, "api")
    return getattr(importlib.import_module(f"nflkit.{module}"), name)
