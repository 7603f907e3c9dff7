"""A feature is anything that a row has or lacks. The audit prints these spellings, and --watch and --debias read them.

monday, 周二, "(Reuters) -"   a word, characters of a script without spaces, a symbol or a phrase
re:\\d+/10                     a regular expression
theme:pan,kitchen,coffee      these words, and words like them
column:source=web             a value of another column
column:source                 each of that column's values, as a group
length:>40                    more than so many words
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from nflkit.data import Example, Plant
from nflkit.errors import UserError
from nflkit.shortcuts.sentence_encoder import sentence_encoder
from nflkit.text import UNSPACED, WORD, fold, literal_pattern, word_pattern

MOST_GROUPS = 200  # values of a column
_PREFIXES = ("re:", "theme:", "column:", "length:")
_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")


@dataclass(frozen=True)
class Feature:
    """Make one with `parse_feature`. It has a pattern, or words, or a column, or a length."""

    spelling: str
    pattern: re.Pattern[str] | None = None
    words: frozenset[str] = frozenset()  # of a theme, folded, and with their plurals
    column: str | None = None
    value: str | None = None  # None: any value of the column
    longer_than: int | None = None

    @property
    def is_in_text(self) -> bool:
        return bool(self.pattern or self.words)

    @property
    def makes_groups(self) -> bool:
        """Whether it says where a row came from, as a theme or a whole column does."""
        return bool(self.words) or (self.column is not None and self.value is None)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where the feature stands in a text. A column or a length stands nowhere."""
        if self.words:
            return [match.span() for match in WORD.finditer(text) if fold(match[0]) in self.words]
        try:
            return [match.span() for match in self.pattern.finditer(text) if match[0]] if self.pattern else []
        except KeyboardInterrupt as stop:  # some regular expressions take for ever on some texts
            raise KeyboardInterrupt(f"stopped while searching the texts for {self.spelling}") from stop

    def holds(self, examples: Sequence[Example]) -> list[bool]:
        if self.column is not None:
            values = column_values(examples, self.column)
            return [value is not None and self.value in (None, value) for value in values]
        if self.longer_than is not None:
            return [length(example.text) > self.longer_than for example in examples]
        return [bool(self.spans(example.text)) for example in examples]

    def by_value(self, examples: Sequence[Example]) -> list["Feature"]:
        """For a whole column, a feature for each value that these rows have. Any other feature stands for itself."""
        if self.column is None or self.value is not None:
            return [self]
        values = sorted({value for value in column_values(examples, self.column) if value is not None})
        if len(values) > MOST_GROUPS:
            raise UserError(f"{self.spelling} has {len(values):,} values: groups need {MOST_GROUPS} or fewer")
        return [Feature(f"column:{self.column}={value}", column=self.column, value=value) for value in values] or [self]


def plain_value(value: str) -> str:
    """Neither a column's name nor its value depends on case, or on how an accent is stored."""
    return unicodedata.normalize("NFC", " ".join(value.split()).casefold())


def column_values(examples: Sequence[Example], name: str) -> list[str | None]:
    """Each row's plain value in the column, or None if the row has no such column."""
    keys = {key for example in examples for key in example.columns}
    keys = {name} if name in keys else {key for key in keys if plain_value(key) == plain_value(name)}
    return [next((plain_value(e.columns[key]) for key in keys if key in e.columns), None) for e in examples]


def length(text: str) -> int:
    """The number of words. In a script without spaces, each character counts as one."""
    return len((text if text.isascii() else _UNSPACED_CHARACTER.sub(" x ", text)).split())


def theme_words(spelling: str) -> list[str]:
    return [fold(word.strip()) for word in spelling.removeprefix("theme:").split(",") if word.strip()]


def parse_feature(spelling: str) -> Feature:
    prefix, _, rest = spelling.partition(":")
    if not spelling.strip():
        raise UserError("a feature is empty: give a word, a phrase or a pattern")
    if not spelling.startswith(_PREFIXES):
        return Feature(spelling, pattern=literal_pattern(spelling))
    if prefix == "column":
        name, equals, value = (part.strip() for part in rest.partition("="))
        if not name:
            raise UserError(f"{spelling}: write column:NAME for a whole column, or column:NAME=VALUE")
        return Feature(spelling, column=name, value=plain_value(value) if equals else None)
    if prefix == "theme":
        words = theme_words(spelling)
        if not words or not all(WORD.fullmatch(word) for word in words):
            raise UserError(f"{spelling}: write a theme as single words with commas, as in theme:pan,kitchen,coffee")
        words += sentence_encoder().like(words)
        return Feature(spelling, words=frozenset([*words, *(word + "s" for word in words if len(word) > 1)]))
    if prefix == "length":
        if not (limit := re.fullmatch(r"\s*>\s*(\d{1,9})", rest)):
            raise UserError(f"{spelling}: write a length as 'length:>40', with the quotes in a shell")
        return Feature(spelling, longer_than=int(limit[1]))
    try:
        # Without the look behind, a search would start anew at each digit of a long number.
        pattern = re.compile(rf"(?<!\d){rest}" if rest.startswith(r"\d+") else rest)
    except (re.error, OverflowError, RecursionError) as error:
        raise UserError(f"{spelling} is not a regular expression ({error}): correct it") from error
    if not rest:
        raise UserError("re: needs a regular expression after the colon, as in 're:\\d+/10'")
    return Feature(spelling, pattern=pattern)


def grouped_features(plants: Sequence[Plant], watched: Sequence[Feature], test: Sequence[Example]) -> list[Feature]:
    """The features that get test groups, each once: the planted words and the watched features."""
    features = [Feature(plant.word, pattern=word_pattern(plant.word)) for plant in plants]
    features += [part for feature in watched for part in feature.by_value(test)]
    return list({f.spelling if f.spelling.startswith("re:") else f.spelling.lower(): f for f in features}.values())


def spell_literal(text: str) -> str:
    """The spelling of a piece of text. It becomes a regular expression if a command line would misread it."""
    text = " ".join(text.split())
    if text.isprintable() and text != "auto" and not text.startswith((*_PREFIXES, "-")):
        return text
    pieces = (re.escape(c) if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    start, end = (r"\b" if c.isascii() and c.isalnum() else "" for c in (text[0], text[-1]))
    return "re:(?i)" + start + "".join(pieces).replace("\\ ", r"\s*") + end
