"""A user's file of any format as a table, and which of its columns hold what."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple

from nflkit.errors import UserError
from nflkit.settings import Settings, each
from nflkit.tables import other_formats
from nflkit.tables.columns import PAIRS, USUAL, plain_name, text_names
from nflkit.tables.csv_files import delimited_rows
from nflkit.tables.other_formats import Rows
from nflkit.terminal import listed, log


def cell(value: Any) -> str:
    """A value of any type as text. A missing one is empty."""
    if isinstance(value, str):
        return str(value)
    is_nan = isinstance(value, Number) and value != value
    if value is None or is_nan or type(value).__name__ in ("NAType", "NaTType"):  # the last two are pandas'
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)


def _open(path: Path, form: Settings, class_names: dict[str, list[str]]) -> tuple[Rows, bool]:
    """The rows, and whether they are a grid: one whose first row may be a header or data."""
    if not path.exists():
        raise UserError(f"{path}: no such file: check the path")
    if path.is_dir():
        return other_formats.folder_rows(path, form.encoding), False
    suffix = other_formats.format_suffix(path)
    if suffix in (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"):
        raise UserError(f"{path}: cannot read {suffix} files: unpack it first")
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise UserError(f"{path}: cannot read {suffix} files: save it as .xlsx or CSV")
    if suffix in (".parquet", ".pq"):
        return other_formats.parquet_rows(path, class_names), False
    if suffix in (".xlsx", ".xlsm"):
        return other_formats.workbook_rows(path, form.text_column), True
    lines = other_formats.Lines(path, form.encoding)
    # A pipe's name does not say what it holds.
    starts_as_json = not suffix and re.match(r'\s*(\[\s*)?\{\s*"', "".join(lines.head))
    if suffix in (".jsonl", ".ndjson", ".json") or starts_as_json:
        return other_formats.json_rows(lines), False
    return delimited_rows(lines, form.text_column, form.no_header), True


class TextColumns(NamedTuple):
    joined: list[int]  # these make one text
    second: int | None  # of a pair

    def read(self, values: Sequence[Any]) -> str | tuple[str, str]:
        parts = [cell(values[i]) for i in self.joined]
        text = parts[0] if len(parts) == 1 else ": ".join(filter(None, map(str.strip, parts)))
        return text if self.second is None else (text, cell(values[self.second]))


class Table:
    """A file's `columns`, then one pass over its rows as (row number, values as text). Blank rows are skipped."""

    def __init__(self, path: str | Path, form: Settings) -> None:
        """`form` has the file flags."""
        self.path = Path(path)
        self.class_names: dict[str, list[str]] = {}  # for each column whose numbers stand for names
        rows, self._is_grid = _open(self.path, form, self.class_names)
        self._is_file = True
        self._numbered = form.no_header and self._is_grid  # the other formats always name their columns
        rows = (row for row in rows if any(cell(value).strip() for value in row[1]))
        first = next(rows, None)
        if first is None:
            raise UserError(f"{self.path} is empty: it needs {'rows' if self._numbered else 'a header and rows'}")
        self.columns = self._first_row = [cell(value).strip() for value in first[1]]
        if any("\0" in column or column.startswith(("ï»¿", "ÿþ")) for column in self.columns):
            raise UserError(f"{path} is not {form.encoding or 'UTF-8'} text: try --encoding utf-8, utf-16 or utf-16-le")
        head = list(islice(rows, 2)) if self._is_grid else []
        self._rows: Iterable[tuple[int, list[Any]]] = chain(head, rows)
        if later := [number for number, values in head if cell(values[0]).startswith('{"ImportId":')]:
            raise UserError(
                f"{path} has further header rows down to row {later[0]}, as Qualtrics writes them: keep only the first"
            )
        if self._numbered:
            if any(plain_name(value) in USUAL["text"] for value in self._first_row):
                log.warning(f"{self.path}, row {first[0]} looks like a header, but --no-header reads it as data")
            self.columns = [str(number) for number in range(1, len(self._first_row) + 1)]
            self._rows = chain([first], self._rows)

    @classmethod
    def of_columns(cls, name: str, columns: dict[str, list[Any]]) -> "Table":
        """A table of values that are already in memory. Its rows count from 0, and blank ones are kept."""
        table = cls.__new__(cls)
        table.path, table.columns = Path(name), list(columns)
        table._is_grid = table._numbered = table._is_file = False
        table.class_names = {}
        table._rows = list(enumerate(map(list, zip(*columns.values(), strict=True))))
        return table

    def typed_rows(self) -> Rows:
        """The same one pass, with the numbers, booleans, lists and nulls of a format that has them."""
        names = [plain_name(column)[:200] for column in self.columns]
        may_repeat_header = self._is_file and len(names) > 1 and not self._numbered  # as joined files do
        number = None
        for number, values in self._rows:
            pairs = zip(values, names, strict=True)
            if not may_repeat_header or any(plain_name(cell(value)[:200]) != name for value, name in pairs):
                yield number, values
        if number is None and self._is_file:
            log.warning(f"{self.path} has a header, but no rows")

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        return ((number, [cell(value) for value in values]) for number, values in self.typed_rows())

    def find(self, name: str) -> list[int]:
        """The indices of the columns that are called so."""
        exact = [i for i, column in enumerate(self.columns) if column == name]
        return exact or [i for i, column in enumerate(self.columns) if plain_name(column) == plain_name(name)]

    def candidates(self, role: str, given: str | None) -> list[int]:
        """The columns that may be the "text", "pair" or "label" column: the one `given`, else those of usual names."""
        if self._numbered and len(self.columns) == 1 and role == "text":
            given = given or "1"
        return self.find(given) if given else self.find(role) or [i for name in USUAL[role] for i in self.find(name)]

    def column(self, role: str, given: str | None) -> int:
        if len(found := self.candidates(role, given)) != 1:
            raise UserError(self._why_no_column(role, given, several=bool(found)))
        return found[0]

    def text_columns(self, form: Settings) -> "TextColumns":
        given, usual = each(form.text_column), [pair for pair in PAIRS if all(map(self.find, pair))]
        second = None if form.pair_column == "none" else form.pair_column
        if usual and not given and form.pair_column != "none":
            second = second or usual[0][1]
            given = tuple(name for name in usual[0] if self.find(name) != self.find(second))[:1]
        found = [self.column("text", name) for name in given or [None]]
        if second and self.column("pair", second) in found:
            raise UserError(f"{self.path}: both texts of a pair are the same column: check --text-column")
        return TextColumns(found, self.column("pair", second) if second else None)

    def _why_no_column(self, role: str, given: str | None, several: bool) -> str:
        """The message for a column that was not found. It uses up some rows."""
        if self._numbered:
            shown = ", ".join(f"{i} is {value[:40]!r}" for i, value in enumerate(self._first_row[:30], 1))
            return f"{self.path}: with --no-header, give --{role}-column a column's number; in the first row, {shown}"
        problem = f"several possible {role} columns" if several else f"no {repr(given) if given else role} column"
        message = f"{self.path} has {problem}; its columns are {listed(self.columns)}: choose one with --{role}-column"
        if several:
            return message
        rows = list(islice(self, 100))
        for column, value in zip(self.columns, rows[0][1] if rows else [], strict=False):
            if value.startswith(("{", "[{")) and any(
                f'"{name}":' in value for name in (*USUAL.get(role, ()), *(["choices"] if role == "label" else []))
            ):
                return (
                    f"{self.path}: the {role} is nested inside {column!r}: write one flat object for each row,"
                    " as Label Studio's exports to CSV and JSON-MIN do"
                )
        if role == "label" and not given and len(flags := _flag_columns(self.columns, rows)) > 1:
            return (
                f"{self.path} has no label column, and its labels look one-hot, in {listed(flags)}: write each row's"
                " class in one column called label, or learn one of these alone with --label-column"
            )
        if role == "text" and self._is_grid:
            for number, values in rows:
                names = {plain_name(value) for value in values}
                is_wider = sum(map(bool, values)) > sum(map(bool, self.columns))
                if names & text_names(given) and (names & {*USUAL["label"]} or is_wider):
                    return f"{self.path}: the header seems to be in row {number}: delete the title rows above it"
        if self._is_grid and {*USUAL["text"], *USUAL["label"]}.isdisjoint(map(plain_name, self.columns)):
            message += ", or if that row is data, add --no-header and choose by number, from 1"
        return message


def _flag_columns(columns: list[str], rows: list[tuple[int, list[str]]]) -> list[str]:
    """The columns that hold only zeros and ones."""
    flags = {"0", "1", "0.0", "1.0", "true", "false"}
    values = [{row[i].strip().lower() for _, row in rows} - {""} for i in range(len(columns))]
    return [column for column, seen in zip(columns, values, strict=True) if column and seen and seen <= flags]


class Held(str):
    """The name of a table whose rows wait in memory. It can stand wherever a path does, and be read many times."""

    table: Table

    @classmethod
    def of(cls, table: Table, name: str | None = None) -> "Held":
        held = cls(name or table.path)
        held.table, table._rows = table, list(table._rows)
        return held


def open_table(source: str | Path, form: Settings) -> Table:
    return source.table if isinstance(source, Held) else Table(source, form)


def open_as_trained(source: str | Path, form: Settings, trained: Settings) -> tuple[Table, Settings]:
    """A file for a run with the settings `trained`, and how to read it. If it has the run's columns, they are used."""
    form = replace(form, labels_are_classes=form.labels_are_classes or trained.labels_are_classes)
    if form.no_header != trained.no_header:  # a column's number is no name, nor its name a number
        return open_table(source, form), form
    table = open_table(source, replace(form, text_column=form.text_column or trained.text_column))
    own = for_table(trained, table)
    names = {name: getattr(form, name) or getattr(own, name) for name in ("text_column", "pair_column", "label_column")}
    return table, replace(form, **names)


def for_table(trained: Settings, table: Table) -> Settings:
    """The settings without the training file's column names that this table lacks, so that the usual ones are taken.

    The names of the texts go together. One of them alone could make the second text of a pair its first.
    """
    first, pair = each(trained.text_column), () if trained.pair_column == "none" else each(trained.pair_column)
    if not all(map(table.find, first + pair)):
        if len(first) > 1:
            log.warning(f"the run learnt from the joined columns {listed(first)}, and {table.path} lacks one")
        trained = replace(trained, text_column=None, pair_column=None if pair else trained.pair_column)
    return trained if all(map(table.find, each(trained.label_column))) else replace(trained, label_column=None)
