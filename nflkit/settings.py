"""Everything that decides a run's result, and the presets that fill it in."""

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
SEEDS = (0, 24, 1_000_000_007)  # the paper's
Names = str | tuple[str, ...] | None  # a flag that is usually given once


@dataclass(frozen=True)
class Settings:
    """Make one with `make_settings`. train.py's flags explain each field, and the defaults here are the paper's."""

    method: str
    preset: str = "paper"
    data: str = "demo"
    test: Names = None
    validation: Names = None
    production: Names = None
    text_column: Names = None
    pair_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    split_column: str | None = None
    encoding: str | None = None
    no_header: bool = False
    labels_are_classes: bool = False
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
    # These have no flag.
    paper_split: bool = False  # split a file's rows at random, as the named data sets' are
    split_seed: int | None = None  # DFR holds out the test rows that its run held out
    ignored_tokenizer_options: tuple[str, ...] = ()  # keys of tokenizer_config.json
    # These are not compared, and run.json has them beside the settings.
    cancelled: dict[str, str] | None = field(default=None, compare=False)  # {feature: way}, once that is decided
    given: frozenset[str] = field(default=frozenset(), compare=False, repr=False)  # the others are defaults


NAMES = tuple(setting.name for setting in fields(Settings) if setting.compare)
FILE_SETTINGS = ("text_column", "pair_column", "label_column", "encoding", "no_header", "labels_are_classes")
# With those and the seed, these decide which rows a run learns from and is tested on.
DATA_SETTINGS = ("data", "test", "validation", "production", "group_column", "split_column", "plant", "watch", "limit")

_SHORT = {"epochs": 2, "lr": 3e-5, "head_lr": 1e-3, "warmup": 0.1, "clip_penalty": False}
PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    # About 7,000 steps at the paper's sizes. The authors give no rates for NFL-PT; these are ours.
    "paper": {"nfl-f": {"epochs": 20}, "nfl-pt": {"epochs": 100, "lr": 5e-3, "head_lr": 1e-3}, "afr": {"lam": 0.1}},
    # A few hundred steps. docs/method.md says how these were chosen.
    "practical": {
        "finetune": _SHORT,
        "nfl-f": _SHORT | {"epochs": 50, "dropout": 0.0},
        "nfl-co": _SHORT | {"lam": 10},
        "nfl-cp": _SHORT | {"lam": 1, "bias_lr": 1e-3},
        "nfl-pt": _SHORT | {"lr": 1e-2, "head_lr": 1e-4, "batch_size": 8},
        "jtt": _SHORT,
        "afr": _SHORT | {"lam": 0.1},
    },
}
# With few rows, the practical preset adds epochs until it has gone through so many texts, or has so many epochs.
_FEWEST_TEXTS, _MOST_EPOCHS = 3000, 10
_CHOICES = {"head": ("roberta", "linear"), "class_weights": ("balanced",), "debias_by": WAYS}
_RANGES = {
    **dict.fromkeys(("epochs", "first_epochs"), (1, 100_000)),
    **dict.fromkeys(("lam", "lr", "head_lr", "bias_lr"), (0, 1e12)),
    **dict.fromkeys(("dropout", "prompt_dropout"), (0, 0.99)),
    "batch_size": (1, 65_536),
    "prompts": (1, 1024),
    "max_length": (3, 100_000),
    "limit": (4, math.inf),
    "seed": (0, 2**32 - 1),
    "warmup": (0, 1),
    "fraction": (0.0001, 1),
    "upweight": (1, 1000),
    "gamma": (0, 1000),
}
_TRAINED = set(METHODS) - {"dfr"}
_USED_BY = {  # the settings that make a difference to only some methods
    **dict.fromkeys(("model", "max_length", "epochs", "batch_size", "dropout", "head_lr", "warmup", "head"), _TRAINED),
    **dict.fromkeys(("prompts", "prompt_dropout"), {"nfl-pt"}),
    **dict.fromkeys(("first_epochs", "upweight"), {"jtt"}),
    "gamma": {"afr"},
    "lam": {"nfl-co", "nfl-cp", "afr"},
    "lr": _TRAINED - {"nfl-f"},
    "bias_lr": _TRAINED - {"nfl-f", "nfl-pt"},
}


def is_used(name: str, method: str) -> bool:
    return method in _USED_BY.get(name, METHODS)


def each(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()


def flag(name: str) -> str:
    return "--lambda" if name == "lam" else "--" + name.replace("_", "-")


def as_flags(values: dict[str, Any]) -> list[object]:
    """The command line that gives these settings."""
    flags: list[object] = []
    for name, value in values.items():
        if name == "text_column":  # it takes one name each time
            flags += [f"--text-column={column}" for column in each(value)]
        elif isinstance(value, tuple | list):
            flags += [flag(name), *(value or ["none"])]
        elif str(value).startswith("-"):  # on its own it would be taken for a flag
            flags.append(f"{flag(name)}={value}")
        else:
            flags += [flag(name)] if value is True else [flag(name), value]
    return flags


def as_json(settings: Settings) -> dict[str, Any]:
    """The settings as run.json holds them."""
    values = {name: getattr(settings, name) for name in NAMES}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def from_json(record: dict[str, Any]) -> Settings:
    """The settings in the content of a run.json. All are decided, so none is a default."""
    values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in record["settings"].items()}
    return Settings(**values, cancelled=record.get("cancelled"), given=frozenset(NAMES))


def for_rows(settings: Settings, rows: int) -> Settings:
    """The settings for so many rows. Two epochs of a few hundred rows are too few steps to learn from."""
    if settings.preset != "practical" or settings.method == "dfr":
        return settings
    epochs = min(_MOST_EPOCHS, math.ceil(_FEWEST_TEXTS / rows))
    more: dict[str, Any] = {"epochs": max(settings.epochs, epochs), "first_epochs": max(1, epochs // 2)}
    return replace(
        settings, **{n: v for n, v in more.items() if n not in settings.given and is_used(n, settings.method)}
    )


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
        if all(isinstance(item, str | os.PathLike) for item in values):
            return path_or_name(values[0]) if str in kinds and len(values) == 1 else tuple(map(path_or_name, values))
    wanted = {int: "a whole number", float: "a number", bool: "True or False", str: "a string"}
    raise UserError(f"{name}={value!r} is not valid: give {wanted.get(kinds[0], 'a string or a list of strings')}")


def path_or_name(value: str | os.PathLike[str]) -> str:
    """A string as it is. A Path is always a path, so it is spelt as no data set's name can be."""
    if isinstance(value, str):
        return value
    return os.path.join(".", value) if os.fspath(value).isalnum() else os.fspath(value)


def make_settings(method: str, preset: str | None = None, **given: Any) -> Settings:
    """A preset's settings for a method, overridden by every given value that is not None."""
    if method not in METHODS:
        raise UserError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
    if preset and preset not in PRESETS:
        raise UserError(f"unknown preset {preset!r}: choose from {', '.join(PRESETS)}")
    given = checked(given | {"method": method, "preset": preset})
    if method == "dfr" and "run" not in given:
        raise UserError("--method dfr retrains the head of a fine-tuned run: name it with --run")
    if method != "dfr" and ("run" in given or "fraction" in given):
        raise UserError("--run and --fraction belong to --method dfr; to continue a run use --out RUN --resume")
    if "debias_by" in given and not given.get("debias"):
        raise UserError("--debias-by says how to cancel the features of --debias: add those, or --debias auto")
    if method in ("jtt", "afr") and given.get("debias"):
        raise UserError(f"--method {method} weights the rows in its own way: give --debias to another method")
    values: dict[str, Any] = {"preset": "practical"} | PRESETS[preset or "practical"].get(method, {}) | given
    return Settings(**values, given=frozenset(given))


def checked(given: dict[str, Any]) -> dict[str, Any]:
    """The given settings that are not None, each of its own type and within its range."""
    given = {name: value for name, value in given.items() if value is not None}
    if unknown := sorted(set(given) - set(NAMES)):
        raise UserError(f"there is no setting {unknown[0]!r}: the settings are the script's flags, such as text_column")
    given |= {name: str(v) for name, v in given.items() if name.endswith("_column") and isinstance(v, Real)}
    types = get_type_hints(Settings)
    given = {name: converted(name, value, types[name]) for name, value in given.items()}
    for name, value in given.items():
        if name in _CHOICES and value not in _CHOICES[name]:
            raise UserError(f"{flag(name)} {value} is unknown: choose from {', '.join(_CHOICES[name])}")
        if name in _RANGES and not _RANGES[name][0] <= value <= _RANGES[name][1]:
            raise UserError("{} {} is out of range: give {:,} to {:,.15g}".format(flag(name), value, *_RANGES[name]))
    if given.get("plant") == ("none",):
        given["plant"] = ()
    if "auto" in given.get("debias", ()) and len(given["debias"]) > 1:
        raise UserError("--debias takes either auto or features, not both")
    for name in {"watch", "debias"} & set(given):
        given[name] = tuple(clean_spelling(word, flag(name)) for word in given[name])
        if not all(given[name]):
            raise UserError(f"{flag(name)} takes features, and one is empty")
    return given


def reading(**given: Any) -> Settings:
    """Settings that only say which rows to read and how, for the scripts that train nothing."""
    return make_settings("finetune", **given)
