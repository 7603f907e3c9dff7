"""Users' files, row by row: CSV, TSV, JSON Lines and Parquet, and which columns hold what."""

import codecs
import csv
import json
import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from nflkit.errors import UserError, import_extra
from nflkit.text import MAX_TEXT

_USUAL = {"text": ("text", "sentence", "review", "comment_text"), "label": ("label", "sentiment", "target", "class")}
_Rows = Iterator[tuple[int, list[str]]]  # each with the line it starts on; the header comes first
_log = logging.getLogger("nfl")


def _name(column: str) -> str:
    return "_".join(unicodedata.normalize("NFC", column).replace("\ufeff", "").strip('" ').casefold().split())


class Table:
    """A file's `columns`, then one pass over its rows as (row number, values). Blank rows are skipped."""

    def __init__(self, path: str | Path, encoding: str | None = None, text_column: str | None = None) -> None:
        self.path = Path(path)
        if not self.path.exists() or self.path.is_dir():
            raise UserError(f"{path}: no such file: check the path")
        suffix = self.path.suffix.lower()
        if suffix in (".xlsx", ".xls", ".ods", ".gz", ".zip"):
            raise UserError(f"{path}: cannot read {suffix} files: save it as CSV, TSV, JSON Lines or Parquet")
        if suffix in (".parquet", ".pq"):
            rows = _parquet(self.path)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            rows = _json_lines(self.path, encoding)
        else:
            rows = _delimited(self.path, encoding, text_column)
        self._rows: _Rows = (row for row in rows if any(value.strip() for value in row[1]))
        header = next(self._rows, None)
        if header is None:
            raise UserError(f"{path} is empty: it needs a header and rows")
        self.columns = [column.strip() for column in header[1]]
        if any("\0" in column or column.startswith(("ï»¿", "ÿþ")) for column in self.columns):
            raise UserError(f"{path} is not {encoding or 'UTF-8'} text: try --encoding utf-8, utf-16 or utf-16-le")

    @classmethod
    def of_columns(cls, name: str, columns: dict[str, list[Any]]) -> "Table":
        """A table of values that are already in memory. Its rows count from 0, and blank ones are kept."""
        table = cls.__new__(cls)
        table.path, table.columns = Path(name), list(columns)
        table._rows = enumerate([_cell(value) for value in row] for row in zip(*columns.values(), strict=True))
        return table

    def __iter__(self) -> _Rows:
        names = [_name(column) for column in self.columns]
        for number, values in self._rows:  # joined files repeat their header
            if len(names) == 1 or any(
                _name(value[:200]) != name[:200] for value, name in zip(values, names, strict=True)
            ):
                yield number, values

    def column(self, role: str, given: str | None, usual: str | None = None) -> int:
        """The index of the "text" or "label" column: the one `given`, else `usual`, else a common name."""
        names = [_name(column) for column in self.columns]
        given = given or (usual if usual and _name(usual) in names else None)
        wanted = [_name(given)] if given else [role] if role in names else _USUAL[role]
        found = [i for i, column in enumerate(self.columns) if column == given]
        found = found or [i for i, name in enumerate(names) if name in wanted]
        if len(found) == 1:
            return found[0]
        problem = f"several possible {role} columns" if found else f"no {repr(given) if given else role} column"
        listed = ", ".join(repr(column[:40]) for column in self.columns[:30])
        raise UserError(f"{self.path} has {problem}; its columns are {listed}: choose one with --{role}-column")


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    try:
        utf8 = encoding is None or codecs.lookup(encoding).name == "utf-8"
        with path.open(encoding="utf-8-sig" if utf8 else encoding, newline="") as file:
            yield from file
    except LookupError as error:
        raise UserError(f"--encoding {encoding} is unknown: try cp1252 or utf-16") from error
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {encoding or 'UTF-8'} text: name its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from error


def _delimiter(path: Path, head: list[str], text_column: str | None) -> str:
    """The delimiter that splits the header, and best one that sets a text column apart."""
    wanted = {*_USUAL["text"], _name(text_column or "text")}

    def fit(line: str, delimiter: str) -> tuple[bool, int]:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        return any(_name(cell) in wanted for cell in cells), len(cells)

    filled = [(number, line) for number, line in enumerate(head, 1) if line.strip(' ,;|"\t\r\n')]
    for number, line in filled:
        delimiter = max(",\t;|", key=lambda d: fit(line, d))
        if fit(line, delimiter)[0]:
            if number == filled[0][0]:
                return delimiter
            # A label may be called "review" too. A header also names a label, or is wider than a title.
            labelled = any(_name(cell) in _USUAL["label"] for cell in line.split(delimiter))
            if labelled or fit(line, delimiter)[1] > fit(filled[0][1].rstrip(f"{delimiter}\r\n"), delimiter)[1]:
                raise UserError(f"{path}: the header seems to be in row {number}: delete the title rows above it")
    return max(",\t;|", key=lambda d: fit(filled[0][1], d)) if filled else ","


def _is_unquoted(lines: Iterable[str], well_quoted: Callable[[str], object]) -> bool:
    """Whether a TSV file is of the kind that quotes nothing: every line is a whole row, and some quote is bare."""
    tabs, bare = set(), False
    for line in filter(str.strip, lines):
        tabs.add(line.count("\t"))
        bare = bare or ('"' in line and not well_quoted(line))
    return bare and len(tabs) == 1


def _delimited(path: Path, encoding: str | None, text_column: str | None) -> _Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT + 1))
    lines = _lines(path, encoding)
    head = list(islice(lines, 30))
    record: list[str] = []  # the lines of the row being read

    def remember(lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    number, width = 1, 0
    endings: set[str] = set()  # of rows, which mostly end in their label
    try:
        d = _delimiter(path, head, text_column)
        # csv's strict mode would also refuse a space after a closing quote, so quotes are checked here.
        field = rf' *+(?:"(?:[^"]++|"")*+" *+|(?!")[^{d}\r\n]*+)'
        well_quoted = re.compile(rf"{field}(?:[{d}]{field})*+\s*").fullmatch
        bare = d == "\t" and _is_unquoted(_lines(path, encoding), well_quoted)
        source = remember(chain(head, lines))
        for values in csv.reader(source, delimiter=d, skipinitialspace=True, quotechar=None if bare else '"'):
            raw = "".join(record)
            if '"' in raw and not bare and not well_quoted(raw):
                raise UserError(
                    f'{path}, row {number}: a broken quote: close the quoted text, and write a " inside it as ""'
                )
            if not width and any(value.strip() for value in values):
                width = len(values)
            if any(value.strip() for value in values[width:]):
                raise UserError(
                    f"{path}, row {number}: {len(values)} values under {width} columns:"
                    f" put quotes around a text that holds {d!r}, and keep the header in the first row"
                )
            if values and values[-1].strip() and len(endings) < 100:
                endings.add(d + values[-1].strip())
            if any(line.rstrip().endswith(tuple(endings)) for line in record[:-1]):
                _log.warning(f"{path}, row {number}: a quoted text holds lines that look like rows: is a quote astray?")
            yield number, values[:width] + [""] * (width - len(values))
            number += len(record)
            record.clear()
    except csv.Error as error:
        raise UserError(
            f"{path}, row {number}: a value has more than {MAX_TEXT:,} characters: shorten it, or mend a broken quote"
        ) from error


def _cell(value: Any) -> str:
    if value is None or value != value:  # null or NaN
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)


def _json_lines(path: Path, encoding: str | None) -> _Rows:
    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(_lines(path, encoding), 1):
            if line.strip():
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError):
                    record = None
                if not isinstance(record, dict):
                    raise UserError(f"{path}, row {number}: not a JSON object: write one object on each line")
                yield number, record

    columns = list(dict.fromkeys(key for _, record in records() for key in record))  # any row may add a key
    yield 0, columns
    for number, record in records():
        yield number, [_cell(record.get(column)) for column in columns]


def _parquet(path: Path) -> _Rows:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")

    def cells(column: Any) -> list[Any]:  # Python's times have no nanoseconds
        return (column.cast(arrow.string()) if arrow.types.is_temporal(column.type) else column).to_pylist()

    try:
        with parquet.ParquetFile(path) as file:
            yield 0, file.schema_arrow.names
            batches = (zip(*map(cells, b.columns), strict=True) for b in file.iter_batches(4096))
            for number, values in enumerate(chain.from_iterable(batches), 1):
                yield number, [_cell(value) for value in values]
    except (arrow.ArrowException, ValueError) as error:
        raise UserError(f"{path} is not a whole Parquet file ({error}): write it again") from error
