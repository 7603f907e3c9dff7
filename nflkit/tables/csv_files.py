"""CSV and TSV files as rows: finding the delimiter, and noticing the quotes and commas that would spoil a row."""

import csv
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

from nflkit.errors import UserError
from nflkit.tables.columns import USUAL, plain_name, text_names
from nflkit.tables.other_formats import Lines, Rows, format_suffix
from nflkit.tables.reading import Names
from nflkit.terminal import log
from nflkit.text import MAX_TEXT

_QUOTED = re.compile(r'"[^"]*(?:"|\Z)')
_COMMA_IN_PROSE = re.compile(r'[,;](?=[\s”’]|"")|(?<=\d),(?=\d{3}\b)')  # as in "Dear Ann," and 1,200
_MOST_KNOWN = 100  # first or last values; a column with more is no label
_limit_lock = threading.Lock()


def delimited_rows(lines: Lines, text_column: Names, no_header: bool) -> Rows:
    path, record = lines.path, list[str]()  # the lines of the row being read
    if re.match(r"\s*__label__[^\s,;|]+ ", "".join(lines.head)):
        raise UserError(
            f"{path} is in fastText's form, with __label__NAME before each text: put a tab after each label,"
            " and add --no-header --label-column 1 --text-column 2"
        )

    def remember(source: Iterable[str]) -> Iterator[str]:
        for line in source:
            record.append(line)
            yield line

    named = _named_delimiter(lines.head)
    skipped = 1 if named else 0
    number = 1 + skipped
    try:
        if no_header:
            delimiter = named or _delimiter_of_rows(path, lines.head)
        else:
            delimiter = named or _delimiter_of_header(path, lines.head, text_column)
        well_quoted = _quote_check(delimiter)
        bare = delimiter == "\t" and _is_unquoted(islice(lines.preview(), skipped, None), well_quoted)
        shape = _Shape(path, delimiter, quote=None if bare else '"')
        for values in _parse(remember(islice(lines, skipped, None)), delimiter, shape.quote):
            raw = "".join(record)
            if '"' in raw and not bare and not well_quoted(raw):
                raise UserError(
                    f'{path}, row {number}: a broken quote: close the quoted text, and write a " inside it as ""'
                )
            if any(value.strip() for value in values):
                yield number, shape.fit(number, values, record)
            number += len(record)
            record.clear()
    except csv.Error as error:
        raise UserError(
            f"{path}, row {number}: a value has more than {MAX_TEXT:,} characters: shorten it, or mend a broken quote"
        ) from error
    shape.warn_of_longer_rows()


def _parse(lines: Iterable[str], delimiter: str, quote: str | None = '"', strip: bool = True) -> Iterator[list[str]]:
    """csv's rows. Its limit on a value's length holds for the whole process, so it is raised for one row at a time."""
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=strip)
    while True:
        with _limit_lock:
            before = csv.field_size_limit()
            try:
                csv.field_size_limit(max(before, MAX_TEXT + 1))
                values = next(reader, None)
            finally:
                csv.field_size_limit(before)
        if values is None:
            return
        yield values


class _Shape:
    """What the rows of a file have looked like so far, by which a spoilt row stands out."""

    def __init__(self, path: Path, delimiter: str, quote: str | None) -> None:
        self.path, self.delimiter, self.quote = path, delimiter, quote
        self.width = 0
        self.spaced_header = False  # as in `text, label`
        self.spaced_rows = False
        self.endings: set[str] = set()  # of rows, which mostly end in their label
        self.starts: set[str] = set()  # or start with it
        self.exact_rows = 0  # those with one value for each column, the header included
        self.first_longer_row = 0  # the first with empty values past the last column
        self.quote_is_reported = False
        escaped = re.escape(delimiter)
        self._space_after = re.compile(rf"{escaped} +[^\s{escaped}]")

    def fit(self, number: int, values: list[str], lines: list[str]) -> list[str]:
        """One value for each column."""
        raw = "".join(lines)
        unquoted = _QUOTED.sub("_", raw) if self.quote else raw
        spaced = bool(self._space_after.search(unquoted))
        if not self.width:
            self.width, self.spaced_header = len(values), spaced
        if len(values) > self.width:
            # An empty value too many is a trailing delimiter, unless the row has a comma as sentences have them.
            in_sentence = spaced and self.delimiter in ",;" and not self.spaced_rows
            if in_sentence or any(value.strip() for value in values[self.width :]):
                raise UserError(
                    f"{self.path}, row {number}: {len(values)} values under {self.width} columns:"
                    f" put quotes around a text that holds {self.delimiter!r}, and keep the header in the first row"
                )
            self.first_longer_row = self.first_longer_row or number
        elif len(values) == self.width:
            self.exact_rows += 1
            self.spaced_rows = self.spaced_rows or spaced
        if values[-1].strip() and len(self.endings) < _MOST_KNOWN:
            self.endings.add(self.delimiter + values[-1].strip())
        if values[0].strip() and len(self.starts) < _MOST_KNOWN:
            self.starts.add(values[0].strip() + self.delimiter)
        if len(lines) > 1 and not self.quote_is_reported and self._look_like_rows(lines):
            self.quote_is_reported = True
            log.warning(f"{self.path}, row {number}: a quoted text holds lines that look like rows: is a quote astray?")
        if (spaced or raw.startswith(" ")) and not self.spaced_header:
            values = self._with_leading_spaces(values, lines)
        return values[: self.width] + [""] * (self.width - len(values))

    def _look_like_rows(self, lines: list[str]) -> bool:
        """Whether each line ends or starts as other rows do. Until those are known, a row's delimiters must do."""
        ends_alike = all(line.rstrip().endswith(tuple(self.endings)) for line in lines[:-1])
        if ends_alike or all(line.startswith(tuple(self.starts)) for line in lines[1:]):
            return True
        if 3 * min(len(self.starts), len(self.endings)) < min(self.exact_rows, _MOST_KNOWN):  # those of a label
            return False
        if not self.spaced_header:
            lines = [_COMMA_IN_PROSE.sub("", line) for line in lines]
        return self.width > 1 and all(line.count(self.delimiter) >= self.width - 1 for line in lines)

    def _with_leading_spaces(self, values: list[str], lines: list[str]) -> list[str]:
        """The values as typed. A space before an opening quote is no part of one."""
        typed = next(_parse(lines, self.delimiter, self.quote, strip=False))
        is_same = [value.lstrip(" ") for value in typed] == [value.lstrip(" ") for value in values]
        return typed if is_same else values

    def warn_of_longer_rows(self) -> None:
        if self.first_longer_row and self.exact_rows > 1:
            log.warning(
                f"{self.path}, row {self.first_longer_row}: an empty value past the last column, which other rows"
                f" lack: is a text cut at a {self.delimiter!r}?"
            )


def _named_delimiter(head: list[str]) -> str | None:
    """The delimiter that a first line such as `sep=;` names, for Excel's sake."""
    found = re.fullmatch(r'"?sep=(\\t|[^\w "\r\n])"?[,; ]*[\r\n]*', head[0], re.IGNORECASE) if head else None
    return found[1].replace("\\t", "\t") if found else None


def _delimiter_of_header(path: Path, head: list[str], text_column: Names) -> str:
    """The delimiter that splits the header, and best one that sets a text column apart."""
    wanted = text_names(text_column)

    def fit(line: str, delimiter: str) -> tuple[bool, int]:
        cells = next(_parse([line], delimiter))
        return any(plain_name(cell) in wanted for cell in cells), len(cells)

    filled = [(number, line) for number, line in enumerate(head, 1) if line.strip(' ,;|"\t\r\n')]
    for number, line in filled:
        delimiter = max(",\t;|", key=lambda d: fit(line, d))
        if fit(line, delimiter)[0]:
            if number == filled[0][0]:
                return delimiter
            # A label may be called "review" too. A header also names a label, or is wider than a title.
            labelled = any(plain_name(cell) in USUAL["label"] for cell in line.split(delimiter))
            if labelled or fit(line, delimiter)[1] > fit(filled[0][1].rstrip(f"{delimiter}\r\n"), delimiter)[1]:
                raise UserError(f"{path}: the header seems to be in row {number}: delete the title rows above it")
    return max(",\t;|", key=lambda d: fit(filled[0][1], d)) if filled else ","


def _delimiter_of_rows(path: Path, head: list[str]) -> str:
    """With no header: the delimiter that splits most of the first rows alike. Commas come last, as texts hold them."""
    rows = [row for row in re.split("[\r\n]", _QUOTED.sub("_", "".join(head))) if row.strip()]

    def alike(delimiter: str) -> int:
        widths = Counter(row.count(delimiter) for row in rows if delimiter in row)
        return max(widths.values(), default=0)

    best = max("\t;|,", key=alike)
    if alike(best) > 0.75 * len(rows):
        return best
    # A file of another name has a text on each line, commas and all.
    return "," if format_suffix(path) == ".csv" else "\t"


def _quote_check(delimiter: str) -> Callable[[str], object]:
    """A test of a row's quotes. csv's strict mode would also refuse a space after a closing quote."""
    escaped = re.escape(delimiter)
    field = rf' *+(?:"(?:[^"]++|"")*+" *+|(?!")[^{escaped}\r\n]*+)'
    return re.compile(rf"{field}(?:{escaped}{field})*+\s*").fullmatch


def _is_unquoted(lines: Iterable[str], well_quoted: Callable[[str], object]) -> bool:
    """Whether a TSV file is of the kind that quotes nothing: every line is a whole row, and some quote is bare."""
    tabs, bare = set(), False
    for line in filter(str.strip, lines):
        tabs.add(line.count("\t"))
        bare = bare or ('"' in line and not well_quoted(line))
    return bare and len(tabs) == 1
