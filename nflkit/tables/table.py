"""A user's file of any format as a table, and which of its columns hold what."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from copy import copy
from itertools import chain, islice, tee
from numbers import Number
from pathlib import Path
from typing import Any

from nflkit.errors import UserError
from nflkit.tables import other_formats
from nflkit.tables.column_names import USUAL, other_half, plain_name, text_names
from nflkit.tables.csv_files import delimited_rows
from nflkit.tables.other_formats import Rows

_log = logging.getLogger("nfl")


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


def _open(
    path: Path, encoding: str | None, text_column: str | None, no_header: bool, class_names: dict[str, list[str]]
) -> tuple[Rows, bool]:
    """The rows, and whether they are a grid: one whose first row may be a header or data."""
    if not path.exists():
        raise UserError(f"{path}: no such file: check the path")
    if path.is_dir():
        return other_formats.folder_rows(path, encoding), False
    suffix = other_formats.format_suffix(path)
    if suffix in (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"):
        raise UserError(f"{path}: cannot read {suffix} files: unpack it first")
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise UserError(f"{path}: cannot read {suffix} files: save it as .xlsx or CSV")
    if suffix in (".parquet", ".pq"):
        return other_formats.parquet_rows(path, class_names), False
    if suffix in (".xlsx", ".xlsm"):
        return other_formats.workbook_rows(path, text_column), True
    lines = other_formats.Lines(path, encoding)
    # A pipe's name does not say what it holds.
    starts_as_json = not suffix and re.match(r'\s*(\[\s*)?\{\s*"', "".join(lines.head))
    if suffix in (".jsonl", ".ndjson", ".json") or starts_as_json:
        return other_formats.json_rows(lines), False
    return delimited_rows(lines, text_column, no_header), True


class Table:
    """A file's `columns`, then one pass over its rows as (row number, values as text). Blank rows are skipped."""

    def __init__(
        self, path: str | Path, encoding: str | None = None, text_column: str | None = None, no_header: bool = False
    ) -> None:
        self.path = Path(path)
        self.class_names: dict[str, list[str]] = {}  # for each column whose numbers stand for names
        rows, self._is_grid = _open(self.path, encoding, text_column, no_header, self.class_names)
        self._is_file = True
        self._numbered = no_header and self._is_grid  # the other formats always name their columns
        self._rows: Rows = (row for row in rows if any(cell(value).strip() for value in row[1]))
        first = next(self._rows, None)
        if first is None:
            raise UserError(f"{self.path} is empty: it needs {'rows' if self._numbered else 'a header and rows'}")
        self.columns = self._first_row = [cell(value).strip() for value in first[1]]
        if any("\0" in column or column.startswith(("ï»¿", "ÿþ")) for column in self.columns):
            raise UserError(f"{path} is not {encoding or 'UTF-8'} text: try --encoding utf-8, utf-16 or utf-16-le")
        head = list(islice(self._rows, 2)) if self._is_grid else []
        self._rows = chain(head, self._rows)
        if later := [number for number, values in head if cell(values[0]).startswith('{"ImportId":')]:
            raise UserError(
                f"{path} has further header rows down to row {later[0]}, as Qualtrics writes them: keep only the first"
            )
        if self._numbered:
            if any(plain_name(value) in USUAL["text"] for value in self._first_row):
                _log.warning(f"{self.path}, row {first[0]} looks like a header, but --no-header reads it as data")
            self.columns = [str(number) for number in range(1, len(self._first_row) + 1)]
            self._rows = chain([first], self._rows)

    @classmethod
    def of_columns(cls, name: str, columns: dict[str, list[Any]]) -> "Table":
        """A table of values that are already in memory. Its rows count from 0, and blank ones are kept."""
        table = cls.__new__(cls)
        table.path, table.columns = Path(name), list(columns)
        table._is_grid = table._numbered = table._is_file = False
        table.class_names = {}
        table._rows = enumerate(list(row) for row in zip(*columns.values(), strict=True))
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
            _log.warning(f"{self.path} has a header, but no rows")

    def copy(self) -> "Table":
        """A table with a pass of its own over the same rows, which then wait in memory."""
        other = copy(self)
        self._rows, other._rows = tee(self._rows)
        return other

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        return ((number, [cell(value) for value in values]) for number, values in self.typed_rows())

    def column(self, role: str, given: str | None, usual: str | None = None) -> int:
        """The index of the "text" or "label" column: the one `given`, else `usual`, else a common name."""
        names = [plain_name(column) for column in self.columns]
        given = cell(given) or (usual if usual and plain_name(usual) in names else None)
        if self._numbered and len(names) == 1 and role == "text":
            given = given or "1"
        wanted = [plain_name(given)] if given else [role] if role in names else USUAL[role]
        found = [i for i, column in enumerate(self.columns) if column == given]
        found = found or [i for i, name in enumerate(names) if name in wanted]
        if len(found) != 1:
            raise UserError(self._why_no_column(role, given, several=bool(found)))
        if role == "text" and (other := other_half(self.columns[found[0]], self.columns)):
            _log.warning(
                f"{self.path}: pairs of texts are not supported, so the model reads {self.columns[found[0]]!r}"
                f" and never {other!r}: join the two in one column if it needs both"
            )
        return found[0]

    def _why_no_column(self, role: str, given: str | None, several: bool) -> str:
        """The message for a column that was not found. It uses up some rows."""
        if self._numbered:
            shown = ", ".join(f"{i} is {value[:40]!r}" for i, value in enumerate(self._first_row[:30], 1))
            return f"{self.path}: with --no-header, give --{role}-column a column's number; in the first row, {shown}"
        problem = f"several possible {role} columns" if several else f"no {repr(given) if given else role} column"
        message = f"{self.path} has {problem}; its columns are {_listed(self.columns)}: choose one with --{role}-column"
        if several:
            return message
        rows = list(islice(self, 100))
        for column, value in zip(self.columns, rows[0][1] if rows else [], strict=False):
            if value.startswith(("{", "[{")) and any(
                f'"{name}":' in value for name in (*USUAL[role], *(["choices"] if role == "label" else []))
            ):
                return (
                    f"{self.path}: the {role} is nested inside {column!r}: write one flat object for each row,"
                    " as Label Studio's exports to CSV and JSON-MIN do"
                )
        if role == "label" and not given and len(flags := _flag_columns(self.columns, rows)) > 1:
            return (
                f"{self.path} has no label column, and its labels look one-hot, in {_listed(flags)}: write each row's"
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


def _listed(columns: Sequence[str]) -> str:
    return ", ".join(repr(column[:40]) for column in columns[:30])
