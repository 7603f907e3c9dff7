"""The types of a run's JSON files, and reading them. People edit them by hand, so every value is checked."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from nflkit.errors import UserError
from nflkit.recipe import NAMES, DebiasMethod, Recipe, from_settings
from nflkit.rows.files import Task
from nflkit.storage import upgrade
from nflkit.tables.column_choice import Columns
from nflkit.train import FORMAT

T = TypeVar("T")
STATE_FILE = "state.safetensors"  # only an unfinished run has it
NamedCounts = dict[str, Annotated[dict[str, Annotated[int, Meta(ge=1)]], Meta(min_length=1)]]  # {word: {label: rows}}


class Machine(Struct):
    device: str
    precision: str
    cuda_graphs: bool


class Record(Struct, kw_only=True):
    """run.json"""

    format: Annotated[int, Meta(ge=1)] = FORMAT
    model: str
    revision: str
    labels: Annotated[list[str], Meta(min_length=2)]
    sides: list[str] = []
    columns: Columns = Columns()
    class_names: list[str] = []
    settings: dict[str, Any]
    flags: list[str] = []
    cancelled: dict[str, DebiasMethod] | None = None
    favoured: dict[str, list[str]] = {}
    machine: Machine | None = None
    directory: str = "."  # where the command ran, which its relative paths start from
    data_hash: str | None = None
    columns_hash: str | None = None
    source_hash: str | None = None
    weights_hash: str | None = None
    first_errors: list[int] | None = None  # of JTT's first model

    def __post_init__(self) -> None:
        if len(set(self.labels)) < len(self.labels):
            raise ValueError('"labels" must name different labels')

    @property
    def recipe(self) -> Recipe:
        """All its settings are decided, so none is a default."""
        return replace(from_settings(self.settings), debiased=self.cancelled, given=frozenset(NAMES))

    @property
    def task(self) -> Task:
        return Task(self.labels, self.columns, self.class_names, bool(self.settings.get("labels_are_classes")))


class RowsRecord(Struct):
    """rows.json"""

    label_rows: list[int]
    knows_all_rows: bool = True  # not so if the run goes back to one that kept no hashes, or to a model from elsewhere
    texts: list[Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]] = []  # hashes, where rows.safetensors has no more
    sides: list[NamedCounts] = []
    production: dict[str, list[float]] = {}


def read_record(path: Path, content: Any) -> Record:
    """The content of a run.json of any format."""
    version = content.get("format") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise UserError(f"{path.parent} has run format {version}, which is newer than this release: upgrade")
    if version is None:
        raise edited(path, 'it has no "format"')
    written = as_type(path, content, Record)
    try:
        record = upgrade.record(written, "written_by" in content, "begun_before_format_3" in content)
        record.settings = record.recipe.settings()
    except (UserError, TypeError) as error:
        raise edited(path, str(error).partition(": the settings")[0]) from error
    return record


def read(path: Path, kind: type[T]) -> T:
    return as_type(path, read_json(path), kind)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())  # from bytes, it also takes the byte order mark that Notepad adds
    except (OSError, ValueError, RecursionError) as error:
        where = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise UserError(f"{path} is missing, truncated or damaged{where}: restore it from a whole copy") from error


def as_type(path: Path, content: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(content, kind)
    except msgspec.ValidationError as error:
        raise edited(path, str(error)) from error


def as_json(value: Any) -> Any:
    """Typed values as the dicts and lists that reading their JSON would give."""
    return json.loads(json.dumps(msgspec.to_builtins(value)))


def edited(path: Path, fault: str) -> UserError:
    return UserError(f"{path} is damaged ({fault}): undo the edit, or restore it from a whole copy")
