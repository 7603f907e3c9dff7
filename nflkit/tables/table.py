"""A user's file of any format as a table."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from numbers import Number
from pathlib import Path
from typing import Any

from nflkit.errors import UserError
from nflkit.tables import other_formats
from nflkit.tables.columns import USUAL, plain_name, text_names
from nflkit.tables.csv_files import delimited_rows
from nflkit.tables.other_formats import Lines, Rows, WrongEncoding
from nflkit.tables.reading import Reading, each, last
from nflkit.terminal import log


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


class Table:
    """Its `columns`, and then one pass over its rows as (row number, values as text). `keep` allows more passes."""

    def __init__(self, name: str, columns: list[str], rows: Iterable[tuple[int, list[Any]]]) -> None:
        self.name = name
        self.columns = columns
        self.class_names: dict[str, list[str]] = {}  # for each column whose numbers stand for names
        self.is_main = True  # whether the plain file flags are for it
        self.is_file = False
        self.is_grid = False  # whether its first row may be a header or data, as in CSV
        self.is_numbered = False  # whether it has no header, so that its columns go by number
        self.is_of_lists = False  # whether we named its columns, for a caller who gave lists
        rest = iter(rows)
        self.head = list(islice(rest, 20))
        self._rows: Iterable[tuple[int, list[Any]]] = chain(self.head, rest)

    @classmethod
    def of_columns(cls, name: str, columns: dict[str, list[Any]]) -> "Table":
        """A table of values that are already in memory. Its rows count from 0, and blank ones are kept."""
        return cls(name, list(columns), enumerate(map(list, zip(*columns.values(), strict=True)))).keep()

    def keep(self) -> "Table":
        """Hold the rows in memory, since a pipe gives them only once."""
        self._rows = list(self._rows)
        return self

    def typed_rows(self) -> Rows:
        """The same pass, with the numbers, booleans, lists and nulls of a format that has them."""
        names = [plain_name(column)[:200] for column in self.columns]
        may_repeat_header = self.is_file and len(names) > 1 and not self.is_numbered  # as joined files do
        for number, values in self._rows:
            pairs = zip(values, names, strict=True)
            if not may_repeat_header or any(plain_name(cell(value)[:200]) != name for value, name in pairs):
                yield number, values
        if not self.head and self.is_file:
            log.warning(f"{self.name} has a header, but no rows")

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        return ((number, [cell(value) for value in values]) for number, values in self.typed_rows())

    def find(self, name: str) -> list[int]:
        """The indices of the columns that are called so."""
        exact = [i for i, column in enumerate(self.columns) if column == name]
        return exact or [i for i, column in enumerate(self.columns) if plain_name(column) == plain_name(name)]

    def flag(self, flag: str, value: str) -> str:
        """How to give a file flag for this table."""
        return _flag(flag, value, None if self.is_main else self.name)


def _flag(flag: str, value: str, file: str | None) -> str:
    return f"{flag} {shlex.quote(f'{file}={value}' if file else value)}"


def open_table(
    name: str, reading: Reading, is_main: bool = True, trained_text: tuple[str, ...] = (), may_be_lines: bool = False
) -> Table:
    """`reading` is this file's own, and `trained_text` names the text columns of the training file.

    With `may_be_lines`, a .txt file has one text in each line, unless it starts with a header or has columns.
    """
    encoding = last(reading.encoding)

    def explained(rows: Rows) -> Rows:
        try:
            yield from rows
        except WrongEncoding as error:
            cures = " or ".join(_flag("--encoding", other, None if is_main else name) for other in ("cp1252", "utf-16"))
            problem = f"{error.args[0]} is not {encoding or 'UTF-8'} text"
            raise UserError(f"{problem}: name its encoding, as in {cures}") from error

    source = _Source(Path(name), reading, (*trained_text, *each(reading.text_column)), is_main, may_be_lines)
    rows = (row for row in explained(source.rows()) if any(cell(value).strip() for value in row[1]))
    first = next(rows, None)
    is_numbered = source.is_grid and source.no_header  # the other formats always name their columns
    if first is None:
        raise UserError(f"{name} is empty: it needs {'rows' if is_numbered else 'a header and rows'}")
    header = [cell(value).strip() for value in first[1]]
    if any("\0" in column or column.startswith(("ï»¿", "ÿþ")) for column in header):
        cure = _flag("--encoding", "NAME", None if is_main else name)
        raise UserError(f"{name} is not {encoding or 'UTF-8'} text: try {cure}, with utf-8, utf-16 or utf-16-le")
    if is_numbered:
        if any(plain_name(value) in USUAL["text"] for value in header):
            log.warning(f"{name}, row {first[0]} looks like a header, but --no-header reads it as data")
        table = Table(name, [str(number) for number in range(1, len(header) + 1)], chain([first], rows))
    else:
        table = Table(name, header, rows)
    table.class_names = source.class_names
    table.is_main = is_main
    table.is_file = True
    table.is_grid = source.is_grid
    table.is_numbered = is_numbered
    for number, values in table.head[:2] if source.is_grid else ():
        if cell(values[0]).startswith('{"ImportId":'):
            raise UserError(
                f"{name} has further header rows down to row {number}, as Qualtrics writes them: keep only the first"
            )
    return table


class _Source:
    """A file's rows, by its format. Once the first is read, the attributes say what kind of file it is."""

    def __init__(
        self, path: Path, reading: Reading, text_column: tuple[str, ...], is_main: bool, may_be_lines: bool
    ) -> None:
        self.path = path
        self.encoding = last(reading.encoding)
        self.text_column = text_column
        self.is_main = is_main
        self.may_be_lines = may_be_lines
        self.no_header = reading.no_header
        self.is_grid = False
        self.class_names: dict[str, list[str]] = {}

    def rows(self) -> Rows:
        path = self.path
        suffix = other_formats.format_suffix(path)
        if not path.exists():
            raise UserError(f"{path}: no such file: check the path")
        if path.is_dir():
            yield from other_formats.folder_rows(path, self.encoding)
        elif suffix in (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"):
            raise UserError(f"{path}: cannot read {suffix} files: unpack it first")
        elif suffix in (".xls", ".xlsb", ".ods", ".numbers"):
            raise UserError(f"{path}: cannot read {suffix} files: save it as .xlsx or CSV")
        elif suffix in (".parquet", ".pq"):
            yield from other_formats.parquet_rows(path, self.class_names)
        elif suffix in (".xlsx", ".xlsm"):
            self.is_grid = True
            yield from other_formats.workbook_rows(path, self.text_column)
        else:
            yield from self._rows_of_text(Lines(path, self.encoding), suffix)

    def _rows_of_text(self, lines: Lines, suffix: str) -> Rows:
        starts_as_json = not suffix and re.match(r'\s*(\[\s*)?\{\s*"', "".join(lines.head))  # a pipe has no suffix
        if suffix in (".jsonl", ".ndjson", ".json") or starts_as_json:
            return other_formats.json_rows(lines)
        self.is_grid = True
        filled = [line for line in lines.head if line.strip()]
        names = {plain_name(name) for name in re.split("[,;|\t]", "".join(filled[:1]).strip())}
        has_header = any(name in names for name in text_names(self.text_column) if not name.isdigit())
        if has_header and not self.is_main:  # --no-header is of the training file, and a later file may have one
            self.no_header = False
        if self.may_be_lines and suffix == ".txt" and not has_header:
            has_columns = self.no_header and all("\t" in line for line in filled)
            self.no_header = True
            if not has_columns:
                return ((number, [line.rstrip("\r\n")]) for number, line in enumerate(lines, 1))
        return delimited_rows(lines, self.text_column, self.no_header)
