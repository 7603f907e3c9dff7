"""Everything that decides a run's result, and the presets that fill it in."""

import logging
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from types import UnionType
from typing import Any, get_args, get_type_hints

from nflkit.errors import UserError
from nflkit.text import clean_spelling

METHODS = ("finetune", "nfl-f", "nfl-co", "nfl-cp", "nfl-pt", "dfr", "jtt", "afr")
WAYS = ("expert", "edit", "subsample", "reweight", "dro")  # to cancel a feature
DEFAULT_MODEL = "FacebookAI/roberta-base"


@dataclass(frozen=True)
class Settings:
    """Make one with `make_settings`. train.py's flags explain each field.

    The defaults here are the paper's. They also stand in for a setting that an older run folder lacks, so the
    default of a new field must keep the behaviour from before it.
    """

    method: str
    preset: str = "paper"
    data: str = "reviews"
    test: str | None = None
    text_column: str | None = None
    label_column: str | None = None
    encoding: str | None = None
    no_header: bool = False
    labels_are_classes: bool = False
    validation: str | None = None
    model: str = DEFAULT_MODEL
    plant: tuple[str, ...] | None = None  # None: the data set's default
    unbiased: bool = False
    watch: tuple[str, ...] = ()
    debias: tuple[str, ...] = ()
    debias_by: str | None = None  # None: chosen from the data
    run: str | None = None
    fraction: float = 1.0
    limit: int | None = None
    seed: int = 0
    epochs: int = 6
    batch_size: int = 32
    lam: float = 15_000
    prompts: int = 40
    max_length: int | None = None  # None: as many tokens as the model takes, up to 512
    dropout: float = 0.1
    lr: float = 5e-5
    head_lr: float = 5e-5
    bias_lr: float | None = None  # None: the same as lr
    warmup: float = 0.0
    clip_penalty: bool = True
    head: str = "roberta"  # or "linear", the small head of P-tuning v2
    prompt_dropout: float = 0.0
    class_weights: str | None = None  # or "balanced"
    first_epochs: int = 1  # of JTT's first model
    upweight: int = 6  # how many times JTT counts each of that model's errors
    gamma: float = 2.0  # how sharply AFR favours the hard rows
    release: int = 1  # the release that began the run: see training/first_release.py
    defaulted: frozenset[str] = field(default=frozenset(), compare=False, repr=False)  # not given, and not saved


_RELEASE = 2
FILE_SETTINGS = ("text_column", "label_column", "encoding", "no_header", "labels_are_classes")  # how a file is read
# The settings that decide which rows a run learns from and is tested on
DATA_SETTINGS = ("data", "test", "validation", *FILE_SETTINGS, "plant", "watch", "limit", "seed")

_SHORT = {"epochs": 2, "lr": 3e-5, "head_lr": 1e-3, "warmup": 0.1, "clip_penalty": False}
_AFR = {"lam": 0.1}
_PRACTICAL_1 = {
    "finetune": _SHORT,
    "nfl-f": _SHORT | {"epochs": 50, "dropout": 0.0},
    "nfl-co": _SHORT | {"lam": 10},
    "nfl-cp": _SHORT | {"lam": 1, "bias_lr": 1e-3},
    "nfl-pt": _SHORT | {"epochs": 3, "lr": 1e-2},
    "jtt": _SHORT,
    "afr": _SHORT | _AFR,
}
PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    # About 7,000 steps at the paper's sizes. The authors give no rates for NFL-PT; these are ours.
    "paper": {"nfl-f": {"epochs": 20}, "nfl-pt": {"epochs": 100, "lr": 5e-3, "head_lr": 1e-3}, "afr": _AFR},
    # A few hundred steps. experiments/tuning.py has the candidates, and the rule that chose among them.
    "practical": _PRACTICAL_1 | {"nfl-pt": _SHORT | {"lr": 1e-2, "head_lr": 1e-4, "batch_size": 8}},
    # What "practical" meant in the first release. Its stopped runs resume with these values, so they never change.
    "practical-1": _PRACTICAL_1,
}
# With few rows, the practical preset adds epochs until it has gone through so many texts, or has so many epochs.
_FEWEST_TEXTS, _MOST_EPOCHS = 3000, 10
_FEWEST_STEPS, _SMALLEST_BATCH = 100, 8  # a balanced sample can be so small that it needs smaller batches too
_RANGES = {
    "epochs": (1, 100_000),
    "batch_size": (1, 65_536),
    "prompts": (1, 1024),
    "max_length": (3, 100_000),
    "limit": (4, math.inf),
    "seed": (0, 2**32 - 1),
    "lam": (0, 1e12),
    "lr": (0, 1e12),
    "head_lr": (0, 1e12),
    "bias_lr": (0, 1e12),
    "dropout": (0, 0.99),
    "prompt_dropout": (0, 0.99),
    "warmup": (0, 1),
    "fraction": (0.0001, 1),
    "first_epochs": (1, 100_000),
    "upweight": (1, 1000),
    "gamma": (0, 1000),
}


_OF_TRAINING = ("epochs", "batch_size", "dropout", "head_lr", "warmup", "head")
_OF_PROMPTS = ("prompts", "prompt_dropout")
_UNUSED = {  # the settings that make no difference to a method
    "finetune": ("lam", *_OF_PROMPTS),
    "nfl-f": ("lam", *_OF_PROMPTS, "lr", "bias_lr"),
    "nfl-co": _OF_PROMPTS,
    "nfl-cp": _OF_PROMPTS,
    "nfl-pt": ("lam", "bias_lr"),
    "dfr": ("lam", *_OF_PROMPTS, "lr", "bias_lr", "model", "max_length", *_OF_TRAINING),
    "jtt": ("lam", *_OF_PROMPTS),
    "afr": _OF_PROMPTS,
}
_ONLY_OF = {"first_epochs": "jtt", "upweight": "jtt", "gamma": "afr"}


def is_used(name: str, method: str) -> bool:
    return name not in _UNUSED[method] and _ONLY_OF.get(name, method) == method


def flag(name: str) -> str:
    return "--lambda" if name == "lam" else "--" + name.replace("_", "-")


def as_flags(values: dict[str, Any]) -> list[object]:
    """The command line that gives these settings."""
    flags: list[object] = []
    for name, value in values.items():
        if isinstance(value, tuple | list):
            flags += [flag(name), *(value or ["none"])]
        elif str(value).startswith("-"):  # on its own it would be taken for a flag
            flags.append(f"{flag(name)}={value}")
        else:
            flags += [flag(name)] if value is True else [flag(name), value]
    return flags


def warn_of_unused(method: str, given: Iterable[str]) -> None:
    if unused := [flag(name) for name in given if not is_used(name, method)]:
        logging.getLogger("nfl").warning(f"--method {method} makes no use of {', '.join(unused)}")


def as_json(settings: Settings) -> dict[str, Any]:
    """The settings as run.json holds them."""
    values = {name: value for name, value in vars(settings).items() if name != "defaulted"}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def from_json(saved: dict[str, Any]) -> Settings:
    values: dict[str, Any] = {name: tuple(value) if isinstance(value, list) else value for name, value in saved.items()}
    return Settings(**values)


def epochs_for(settings: Settings, rows: int) -> int:
    """The epochs for a data set of so many rows. Two epochs of a few hundred rows are too few steps to learn from."""
    usual = PRESETS["practical"].get(settings.method, {}).get("epochs")
    left_to_us = "epochs" in settings.defaulted and settings.epochs == usual
    if left_to_us and settings.preset == "practical":
        return max(settings.epochs, min(_MOST_EPOCHS, math.ceil(_FEWEST_TEXTS / rows)))
    return settings.epochs


def for_sample(settings: Settings, rows: int) -> Settings:
    """The settings for a run whose epochs each have a balanced sample of only so many rows."""
    epochs, size = epochs_for(settings, rows), settings.batch_size
    if "batch_size" in settings.defaulted and settings.preset == "practical":
        size = min(size, max(_SMALLEST_BATCH, epochs * rows // _FEWEST_STEPS))
    return replace(settings, epochs=epochs, batch_size=size)


def converted(name: str, value: Any, kind: Any) -> Any:
    """A caller's value as the plain Python type that a setting has, so that it can be saved."""
    kinds = get_args(kind) if isinstance(kind, UnionType) else (kind,)
    value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's and PyTorch's numbers and arrays
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if int in kinds and is_number and value % 1 == 0:
        return int(value)
    if float in kinds and is_number:
        return value if isinstance(value, int) else float(value)
    if bool in kinds and value in (False, True):
        return bool(value)
    if str in kinds and isinstance(value, str | os.PathLike):
        return path_or_name(value)
    if tuple[str, ...] in kinds and isinstance(value, Iterable):
        values = (value,) if isinstance(value, str) else tuple(sorted(value) if isinstance(value, set) else value)
        if all(isinstance(item, str) for item in values):
            return tuple(map(str, values))
    wanted = {int: "a whole number", float: "a number", bool: "True or False", str: "a string"}
    raise UserError(f"{name}={value!r} is not valid: give {wanted.get(kinds[0], 'a string or a list of strings')}")


def path_or_name(value: str | os.PathLike[str]) -> str:
    """A string as it is. A Path is always a path, so it is spelt as no data set's name can be."""
    if isinstance(value, str):
        return str(value)
    return os.path.join(".", value) if os.fspath(value).isalnum() else os.fspath(value)


def make_settings(method: str, preset: str = "practical", **given: Any) -> Settings:
    """A preset's settings for a method, overridden by every given value that is not None."""
    if method not in METHODS:
        raise UserError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
    if preset not in PRESETS:
        raise UserError(f"unknown preset {preset!r}: choose from {', '.join(PRESETS)}")
    given = {name: value for name, value in given.items() if value is not None}
    names = {setting.name for setting in fields(Settings)} - {"defaulted"}
    if unknown := sorted(set(given) - names):
        raise UserError(f"there is no setting {unknown[0]!r}: the settings are train.py's flags, such as batch_size")
    given |= {name: str(given[name]) for name in ("text_column", "label_column") if name in given}  # as in column=1
    types = get_type_hints(Settings)
    given = {name: converted(name, value, types[name]) for name, value in given.items()}
    if given.get("head", "roberta") not in ("roberta", "linear"):
        raise UserError(f"--head {given['head']} is unknown: use roberta or linear")
    if given.get("class_weights", "balanced") != "balanced":
        raise UserError(f"--class-weights {given['class_weights']} is unknown: use balanced")
    for name, (low, high) in _RANGES.items():
        if name in given and not low <= given[name] <= high:
            raise UserError(f"{flag(name)} {given[name]} is out of range: give {low:,} to {high:,.15g}")
    if given.get("plant") == ("none",):
        given["plant"] = ()
    if method == "dfr" and "run" not in given:
        raise UserError("--method dfr retrains the head of a fine-tuned run: name it with --run")
    if method != "dfr" and ("run" in given or "fraction" in given):
        raise UserError("--run and --fraction belong to --method dfr; to continue a run use --out RUN --resume")
    if given.get("debias_by", "edit") not in WAYS:
        raise UserError(f"--debias-by {given['debias_by']} is unknown: choose from {', '.join(WAYS)}")
    if "debias_by" in given and not given.get("debias"):
        raise UserError("--debias-by says how to cancel the features of --debias: add those, or --debias auto")
    if method in ("jtt", "afr") and given.get("debias"):
        raise UserError(f"--method {method} weights the rows in its own way: give --debias to another method")
    if "auto" in given.get("debias", ()) and len(given["debias"]) > 1:
        raise UserError("--debias takes either auto or features, not both")
    for name in {"watch", "debias"} & set(given):
        given[name] = tuple(clean_spelling(word, flag(name)) for word in given[name])
        if not all(given[name]):
            raise UserError(f"{flag(name)} takes features, and one is empty")
    values: dict[str, Any] = {"data": "demo", "release": _RELEASE} | PRESETS[preset].get(method, {}) | given
    return Settings(method, preset, defaulted=frozenset(names - set(given)), **values)
