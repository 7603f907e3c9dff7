"""A recipe is everything that decides a run's result. It has a small part for each job, and flags fill it in."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from nflkit import nfl, train
from nflkit.encoder import DEFAULT_MODEL
from nflkit.errors import UserError
from nflkit.rows.dataset import Splitting
from nflkit.rows.sources import NAMED, Sources
from nflkit.tables.in_memory import path_or_name
from nflkit.tables.reading import Reading
from nflkit.text import clean_spelling
from nflkit.train import Hyperparameters

T = TypeVar("T")
SEEDS = (0, 24, 1_000_000_007)  # the paper's
BASELINES = ("dfr", "jtt", "afr")  # each fine-tunes, or starts from a run that did
DebiasMethod = Literal["expert", "edit", "subsample", "reweight", "dro"]


def methods() -> tuple[str, ...]:
    return (*nfl.VARIANTS, *BASELINES)


def variant_of(method: str) -> str:
    return "finetune" if method in BASELINES else method


@dataclass(frozen=True)
class Model:
    model: str = DEFAULT_MODEL
    head: Literal["roberta", "linear", "gelu"] = "roberta"
    start: str | None = None  # the run or the classifier of --from
    ignored_tokenizer_options: tuple[str, ...] = ()  # keys of tokenizer_config.json; it has no flag


@dataclass(frozen=True)
class Shortcuts:
    """Which shortcuts to plant, to test and to remove."""

    plant: tuple[str, ...] | None = None  # None: the data set's default
    unbiased: bool = False
    watch: tuple[str, ...] = ()
    debias: tuple[str, ...] = ()
    debias_by: DebiasMethod | None = None  # None: chosen from the data


@dataclass(frozen=True)
class Weighting:
    """How the baselines, and --class-weights, choose and weight the rows."""

    class_weights: Literal["balanced"] | None = None
    run: str | None = None  # DFR's fine-tuned run
    fraction: Annotated[float, Meta(ge=0.0001, le=1)] = 1.0  # DFR's share of the unbiased rows
    first_epochs: Annotated[int, Meta(ge=1, le=100_000)] = 1  # of JTT's first model
    upweight: Annotated[int, Meta(ge=1, le=1000)] = 6  # how many times JTT counts each of that model's errors
    gamma: Annotated[float, Meta(ge=0, le=1000)] = 2.0  # how sharply AFR favours the hard rows


_PARTS: dict[str, Any] = {
    "sources": Sources,
    "reading": Reading,
    "splitting": Splitting,
    "model": Model,
    "shortcuts": Shortcuts,
    "weighting": Weighting,
    "hyper": Hyperparameters,
}


def names_of(*parts: Any) -> tuple[str, ...]:
    return tuple(one.name for part in parts for one in fields(part))


NAMES = ("method", "preset", *names_of(*_PARTS.values()))
# With the seed, these decide which rows a run learns from and is tested on.
DATA_NAMES = (*names_of(Sources), "group_column", "split_column", "limit", "plant", "watch", *names_of(Reading))


@dataclass(frozen=True)
class Recipe:
    """Make one with `make_recipe`. Only a command as a whole takes one: each step of it takes its own part."""

    method: str
    preset: str
    sources: Sources
    reading: Reading
    splitting: Splitting
    model: Model
    shortcuts: Shortcuts
    weighting: Weighting
    hyper: Hyperparameters
    debiased: dict[str, DebiasMethod] | None = field(default=None, compare=False)  # by feature, once that is decided
    given: frozenset[str] = field(default=frozenset(), compare=False)  # the other settings are defaults

    @property
    def plants(self) -> tuple[str, ...]:
        """The given words, and by default the paper's words for a named data set."""
        default = () if self.sources.corpus else NAMED.get(self.sources.data or "", ())
        return default if self.shortcuts.plant is None else self.shortcuts.plant

    def settings(self) -> dict[str, Any]:
        """All values in one dict, under the names of their flags. run.json holds them so."""
        parts = (asdict(getattr(self, part)) for part in _PARTS)
        return {"method": self.method, "preset": self.preset} | {k: v for part in parts for k, v in part.items()}

    def changed(self, **settings: Any) -> "Recipe":
        return replace(from_settings(self.settings() | settings), debiased=self.debiased, given=self.given)

    def for_rows(self, rows: int) -> "Recipe":
        """Two epochs of a few hundred rows are too few steps to learn from, so the practical preset adds some."""
        if self.preset != "practical" or self.method == "dfr":
            return self
        epochs = train.epochs_for(rows)
        more = {"epochs": max(self.hyper.epochs, epochs), "first_epochs": max(1, epochs // 2)}
        return self.changed(**{n: v for n, v in more.items() if n not in self.given and is_used(n, self.method)})


def from_settings(settings: Mapping[str, Any]) -> Recipe:
    """The recipe with these values. One that is absent has its part's default."""
    if unknown := sorted(set(settings) - set(NAMES)):
        raise UserError(f"there is no setting {unknown[0]!r}: the settings are the script's flags, such as text_column")
    if settings.get("method") not in methods():
        raise UserError(f"unknown method {settings.get('method')!r}: choose from {', '.join(methods())}")
    if settings.get("preset", "paper") not in list(train.PRESETS):
        raise UserError(f"unknown preset {settings['preset']!r}: choose from {', '.join(train.PRESETS)}")
    parts = {name: part_of(part, settings) for name, part in _PARTS.items()}
    if (limit := parts["splitting"].limit) is not None and limit < 4:
        raise UserError(f"--limit {limit} is out of range: give 4 or more")
    return Recipe(settings["method"], settings.get("preset", "paper"), **parts)


def part_of(part: type[T], settings: Mapping[str, Any]) -> T:
    """One part, from those of the settings that it has."""
    types = {one.name: one.type for one in fields(part)}  # type: ignore[arg-type]
    return part(**{name: checked(name, value, types[name]) for name, value in settings.items() if name in types})


def checked(name: str, value: Any, kind: Any) -> Any:
    """A caller's value as the plain type that a setting has. Where a list is wanted, a single value will do."""
    value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's and PyTorch's numbers and arrays
    if isinstance(value, list | tuple | set):
        items = sorted(value) if isinstance(value, set) else value
        value = [_as_name(name, item) for item in items]
        attempts = [*value, value] if len(value) == 1 else [value]
    else:
        value = _as_name(name, value)
        attempts = [value, [value]]
    if isinstance(value, float) and value.is_integer():
        attempts.append(int(value))
    if type(value) is int and value in (0, 1):
        attempts.append(bool(value))
    errors = []
    for attempt in attempts:
        try:
            return msgspec.convert(attempt, kind)
        except msgspec.ValidationError as error:
            errors.append(str(error))
    raise UserError(f"{name}={value!r:.60} is not valid: {errors[0][0].lower()}{errors[0][1:]}")


def _as_name(name: str, value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return path_or_name(value)
    return str(value) if name.endswith("_column") and type(value) is int else value


def make_recipe(method: str, preset: str | None = None, **given: Any) -> Recipe:
    """A preset's values for a method, overridden by every given value that is not None."""
    given = {name: value for name, value in (given | {"preset": preset}).items() if value is not None}
    asked = from_settings({"method": method, "preset": "practical"} | given)
    shortcuts, weighting = asked.shortcuts, asked.weighting
    if method == "dfr" and not weighting.run:
        raise UserError("--method dfr retrains the head of a fine-tuned run: name it with --run")
    if method != "dfr" and ("run" in given or "fraction" in given):
        raise UserError("--run and --fraction belong to --method dfr; to teach a finished run more, use --from RUN")
    if shortcuts.debias_by and not shortcuts.debias:
        raise UserError("--debias-by says how to remove the features of --debias: add those, or --debias auto")
    if method in ("jtt", "afr") and shortcuts.debias:
        raise UserError(f"--method {method} weights the rows in its own way: give --debias to another method")
    if "auto" in shortcuts.debias and len(shortcuts.debias) > 1:
        raise UserError("--debias takes either auto or features, not both")
    if "corpus" in given and "data" in given:
        raise UserError("give either --data or --corpus, not both")

    own = {name: getattr(asked.hyper, name) for name in names_of(Hyperparameters) if name in given}
    if method == "afr":
        own.setdefault("lam", 0.1)
    cleaned = {name: spellings(getattr(shortcuts, name), flag(name)) for name in ("watch", "debias")}
    recipe = asked.changed(**asdict(train.hyperparameters(variant_of(method), asked.preset, **own)), **cleaned)
    if shortcuts.plant == ("none",):
        recipe = recipe.changed(plant=())
    return replace(recipe, given=frozenset([*given, "method"]))


def spellings(features: tuple[str, ...], where: str) -> tuple[str, ...]:
    cleaned = tuple(clean_spelling(feature, where) for feature in features)
    if not all(cleaned):
        raise UserError(f"{where} takes features, and one is empty")
    return cleaned


def is_used(name: str, method: str) -> bool:
    """Whether a setting makes a difference to a method."""
    if name in ("first_epochs", "upweight"):
        return method == "jtt"
    if name == "gamma" or (name == "lam" and method == "afr"):
        return method == "afr"
    if name in ("model", "head", *names_of(Hyperparameters)) and name != "seed":
        return method != "dfr" and train.is_used(name, variant_of(method))
    return True


def flag(name: str) -> str:
    return {"lam": "--lambda", "start": "--from"}.get(name, "--" + name.replace("_", "-"))


def as_flags(values: Mapping[str, Any]) -> list[object]:
    """The command line that gives these settings."""
    flags: list[object] = []
    for name, value in values.items():
        several = value if isinstance(value, tuple | list) else None
        if name.endswith("_column") or name == "encoding":  # these take one value each time
            flags += [f"{flag(name)}={one}" for one in several or [value]]
        elif several is not None:
            flags += [flag(name), *(several or ["none"])]
        elif str(value).startswith("-"):  # on its own it would be taken for a flag
            flags.append(f"{flag(name)}={value}")
        else:
            flags += [flag(name)] if value is True else [flag(name), value]
    return flags
