"""JSON, Parquet, Excel workbooks and folders as rows, and a text file as lines. Any file may be gzipped or a pipe."""

import codecs
import gzip
import io
import json
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any

from nflkit.errors import UserError, import_extra
from nflkit.tables.columns import USUAL, plain_name, text_names
from nflkit.tables.reading import Names
from nflkit.terminal import log

Rows = Iterator[tuple[int, list[Any]]]  # each with its number, in a text file the line it starts on; the header first


class WrongEncoding(Exception):
    """Its argument is the file."""


def format_suffix(path: Path) -> str:
    """The suffix that names the format: `.csv` for both `a.csv` and `a.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def can_reopen(path: Path) -> bool:
    """A pipe gives its bytes only once. On macOS, so does a file that is reached as /dev/stdin."""
    return path.is_file() and path.parent not in (Path("/dev"), Path("/dev/fd"))


@contextmanager
def _open_bytes(path: Path) -> Iterator[Any]:
    try:
        with gzip.open(path) if _is_gzipped(path) else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file ({error}): copy or compress it again") from error


def _open_seekable(path: Path) -> io.BufferedIOBase:
    """Parquet files and workbooks are read from their end, so a pipe or a gzipped one goes into memory first."""
    if can_reopen(path) and not _is_gzipped(path):
        return path.open("rb")
    with _open_bytes(path) as file:
        return io.BytesIO(file.read())


def _decoded(path: Path, encoding: str | None) -> Iterator[str]:
    try:
        utf8 = encoding is None or codecs.lookup(encoding).name == "utf-8"
        with _open_bytes(path) as file, io.TextIOWrapper(file, "utf-8-sig" if utf8 else encoding, newline="") as text:
            yield from text
    except LookupError as error:
        raise UserError(f"--encoding {encoding} is unknown: try cp1252 or utf-16") from error
    except UnicodeError as error:
        raise WrongEncoding(path) from error


class Lines:
    """One pass over a text file's lines. `head` has the first few of them."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self._encoding = path, encoding
        self._rest = _decoded(path, encoding)
        self.head = list(islice(self._rest, 30))

    def __iter__(self) -> Iterator[str]:
        return chain(self.head, self._rest)

    def preview(self) -> Iterator[str]:
        """All the lines, ahead of the one pass. Those of a pipe wait for it in memory."""
        if can_reopen(self.path):
            return _decoded(self.path, self._encoding)
        self._rest, ahead = tee(self._rest)
        return chain(self.head, ahead)


def json_rows(lines: Lines) -> Rows:
    """JSON Lines, or one array of objects."""
    path = lines.path
    if "".join(lines.head).lstrip().startswith("["):
        records = _array_records(path, "".join(lines))
        preview, numbered = iter(records), iter(records)
    else:
        preview = _line_records(path, lines.preview())
        numbered = _line_records(path, iter(lines))
    columns: dict[str, None] = {}
    count, record = 0, dict[str, Any]()
    for _, record in preview:  # any row may add a key
        columns.update(dict.fromkeys(record))
        count += 1
    if count == 1 and record and all(isinstance(value, list | dict) for value in record.values()):
        raise UserError(f'{path} is one JSON object, not rows: write an object for each row, as orient="records" does')
    yield 0, list(columns)
    for number, record in numbered:
        yield number, [record.get(column) for column in columns]


def _line_records(path: Path, lines: Iterator[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise UserError(
                    f"{path}, row {number}: not a JSON object: write one object on each line, or one array of objects"
                )
            yield number, record


def _array_records(path: Path, text: str) -> list[tuple[int, dict[str, Any]]]:
    try:
        records = list(enumerate(json.loads(text), 1))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not one whole JSON array ({error}): mend it there") from error
    for number, record in records:
        if not isinstance(record, dict):
            raise UserError(f'{path}, row {number}: not a JSON object: write each row as {{"text": "..."}}')
    return records


def class_names(schema: Any) -> dict[str, list[str]]:
    """The names that the `datasets` library stores in an Arrow schema for each ClassLabel column."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {name: list(kind["names"]) for name, kind in features.items() if "names" in kind}
    except (KeyError, TypeError, ValueError):
        return {}


def parquet_rows(path: Path, names: dict[str, list[str]]) -> Rows:
    """Once the header is read, `names` holds the file's class names."""
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")

    def cells(column: Any) -> list[Any]:  # Python's times have no nanoseconds
        return (column.cast(arrow.string()) if arrow.types.is_temporal(column.type) else column).to_pylist()

    try:
        with _open_seekable(path) as source, parquet.ParquetFile(source) as file:
            names.update(class_names(file.schema_arrow))
            yield 0, file.schema_arrow.names
            batches = (zip(*map(cells, b.columns), strict=True) for b in file.iter_batches(4096))
            for number, values in enumerate(chain.from_iterable(batches), 1):
                yield number, list(values)
    except (arrow.ArrowException, ValueError) as error:
        raise UserError(f"{path} is not a whole Parquet file ({error}): write it again") from error


def workbook_rows(path: Path, text_column: Names) -> Rows:
    """The sheet whose header is likeliest to be the data's. A formula gives the value saved with it."""
    openpyxl, escape = import_extra("openpyxl", "xlsx"), import_extra("openpyxl.utils.escape", "xlsx")
    wanted = text_names(text_column)

    def promise(sheet: Any) -> tuple[bool, ...]:
        rows = sheet.iter_rows(max_row=30, values_only=True)
        head = [names for row in rows if (names := {plain_name(str(value)) for value in row if value is not None})]
        with_text = [names for names in head if names & wanted]  # a codebook names it too, but not in its header
        has_label = any(names & {*USUAL["label"]} for names in with_text)
        return bool(head and head[0] & wanted), has_label, bool(with_text), bool(head)

    def unescaped(text: str) -> str:
        """Excel writes a carriage return as _x000D_, and may write an emoji as its two halves in UTF-16."""
        return escape.unescape(text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    try:
        with _open_seekable(path) as source, warnings.catch_warnings(action="ignore"):  # they are about styles
            book = openpyxl.load_workbook(source, read_only=True, data_only=True)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs write a wrong size, which would cut rows off
            if not sheets:
                return
            sheet = max(sheets, key=promise)
            rows = list(sheet.iter_rows(values_only=True))
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a whole Excel workbook ({error}): save it again, with no password") from error
    if len(sheets) > 1:
        log.warning(f"{path} has {len(sheets)} sheets, and only {sheet.title!r} is read")
    width = max((i + 1 for row in rows for i, value in enumerate(row) if value is not None), default=0)
    for number, row in enumerate(rows, 1):
        values = [unescaped(value) if isinstance(value, str) else value for value in row[:width]]
        yield number, values + [None] * (width - len(values))


def folder_rows(path: Path, encoding: str | None) -> Rows:
    """A folder for each class, with a file for each text. A folder with no folders in it has texts with no labels."""

    def entries(folder: Path) -> list[Path]:
        shown = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX"))]
        return sorted(shown, key=lambda entry: entry.name)  # the same order on every system

    if parts := [
        part for part in [*path.glob("part-*"), *path.glob("*=*/part-*")] if format_suffix(part) not in (".txt", "")
    ]:
        raise UserError(f"{path} holds a table in parts, such as {parts[0].name}: join them in one file, or give one")
    classes = [entry for entry in entries(path) if entry.is_dir()]
    inside = [entry for folder in classes or [path] for entry in entries(folder)]
    if deeper := [entry for entry in inside if entry.is_dir()]:
        raise UserError(
            f"{deeper[0]} is a folder inside a class's folder: give the folder that holds one folder for each class,"
            f" such as {deeper[0].parent}"
        )
    texts = [entry for entry in inside if format_suffix(entry) in (".txt", "")]
    if not texts:
        raise UserError(f"{path} is a folder with no .txt files: give a file, or a folder of texts for each class")
    loose = [entry for entry in entries(path) if classes and not entry.is_dir()]
    if skipped := sorted({*inside, *loose} - set(texts)):
        log.warning(f"{path}: skipped {len(skipped):,} files that are not a class's .txt files, such as {skipped[0]}")
    yield 0, ["file", "text", "label"] if classes else ["file", "text"]
    for number, file in enumerate(texts, 1):
        values = [file.relative_to(path).as_posix(), "".join(_decoded(file, encoding)).rstrip("\r\n")]
        yield number, [*values, file.parent.name] if classes else values
