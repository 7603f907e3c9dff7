"""Everything that decides a run's result, and the two presets that fill it in."""

import math
from dataclasses import dataclass
from typing import Any

from errors import UserError
from readers import clean_text

METHODS = ("finetune", "nfl-f", "nfl-co", "nfl-cp", "nfl-pt", "dfr")
DEFAULT_MODEL = "FacebookAI/roberta-base"


@dataclass(frozen=True)
class Settings:
    """Make one with `make_settings`. The defaults here are the paper's; train.py's flags explain each."""

    method: str
    preset: str = "paper"
    data: str = "reviews"
    test: str | None = None
    text_column: str | None = None
    label_column: str | None = None
    encoding: str | None = None
    model: str = DEFAULT_MODEL
    plant: tuple[str, ...] | None = None  # None: the data set's default
    unbiased: bool = False
    watch: tuple[str, ...] = ()
    debias: tuple[str, ...] = ()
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


_SHORT = {"epochs": 2, "lr": 3e-5, "head_lr": 1e-3, "warmup": 0.1, "clip_penalty": False}
PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    # About 7,000 steps at the paper's sizes. The authors give no rates for NFL-PT; these are ours.
    "paper": {"nfl-f": {"epochs": 20}, "nfl-pt": {"epochs": 100, "lr": 5e-3, "head_lr": 1e-3}},
    # A few hundred steps: the head, the prompts and the unpenalised tensors get higher rates. See docs/method.md.
    "practical": {
        "finetune": _SHORT,
        "nfl-f": _SHORT | {"epochs": 50, "dropout": 0.0},
        "nfl-co": _SHORT | {"lam": 10},
        "nfl-cp": _SHORT | {"lam": 1, "bias_lr": 1e-3},
        "nfl-pt": _SHORT | {"epochs": 3, "lr": 1e-2},
    },
}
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
}


_OF_TRAINING = ("epochs", "batch_size", "dropout", "head_lr", "warmup")
UNUSED = {  # the settings that make no difference to a method
    "finetune": ("lam", "prompts"),
    "nfl-f": ("lam", "prompts", "lr", "bias_lr"),
    "nfl-co": ("prompts",),
    "nfl-cp": ("prompts",),
    "nfl-pt": ("lam", "bias_lr"),
    "dfr": ("lam", "prompts", "lr", "bias_lr", "model", "max_length", *_OF_TRAINING),
}


def flag(name: str) -> str:
    return "--lambda" if name == "lam" else "--" + name.replace("_", "-")


def make_settings(method: str, preset: str = "practical", **given: Any) -> Settings:
    """A preset's settings for a method, overridden by every given value that is not None."""
    if method not in METHODS:
        raise UserError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
    if preset not in PRESETS:
        raise UserError(f"unknown preset {preset!r}: choose from {', '.join(PRESETS)}")
    given = {name: tuple(v) if isinstance(v, list) else v for name, v in given.items() if v is not None}
    given |= {name: (given[name],) for name in ("plant", "watch", "debias") if isinstance(given.get(name), str)}
    for name, (low, high) in _RANGES.items():
        if name in given and not low <= given[name] <= high:
            raise UserError(f"{flag(name)} {given[name]} is out of range: give {low:,} to {high:,.15g}")
    if given.get("plant") == ("none",):
        given["plant"] = ()
    if method == "dfr" and "run" not in given:
        raise UserError("--method dfr retrains the head of a fine-tuned run: name it with --run")
    if method != "dfr" and ("run" in given or "fraction" in given):
        raise UserError("--run and --fraction belong to --method dfr; to continue a run use --out RUN --resume")
    if "auto" in given.get("debias", ()) and len(given["debias"]) > 1:
        raise UserError("--debias takes either auto or words, not both")
    for name in {"watch", "debias"} & set(given):
        given[name] = tuple(clean_text(word, flag(name)) for word in given[name])
        if not all(given[name]):
            raise UserError(f"{flag(name)} takes words, and one is empty")
    return Settings(method, preset, **PRESETS[preset].get(method, {}) | given)
