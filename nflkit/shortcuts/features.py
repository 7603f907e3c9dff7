"""A feature is anything that a row has or lacks. The audit prints these spellings, and --watch and --debias read them.

monday, 周二, "(Reuters) -"   a word, characters of a script without spaces, a symbol or a phrase
re:\\d+/10                     a regular expression
column:source=web             a value of another column
length:>40                    more than so many words
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nflkit.data import Example, Plant
from nflkit.errors import UserError
from nflkit.text import UNSPACED, literal_pattern, word_pattern

_PREFIXES = ("re:", "column:", "length:")
_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")


@dataclass(frozen=True)
class Feature:
    """Make one with `parse_feature`. Just one of the three fields after the spelling is set."""

    spelling: str
    pattern: re.Pattern[str] | None = None
    column: tuple[str, str] | None = None  # its name and the value
    longer_than: int | None = None

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where the feature stands in a text. A column or a length stands nowhere."""
        return [match.span() for match in self.pattern.finditer(text) if match[0]] if self.pattern else []

    def holds(self, examples: Sequence[Example]) -> list[bool]:
        if self.column:
            name, value = self.column
            return [column_value(example, name) == value.casefold() for example in examples]
        if self.longer_than is not None:
            return [length(example.text) > self.longer_than for example in examples]
        assert self.pattern is not None
        return [any(match[0] for match in self.pattern.finditer(example.text)) for example in examples]


def column_value(example: Example, name: str) -> str | None:
    """Neither the column's name nor its value depends on case."""
    return next((value.casefold() for key, value in example.columns.items() if key.casefold() == name.casefold()), None)


def length(text: str) -> int:
    """The number of words. In a script without spaces, each character counts as one."""
    return len((text if text.isascii() else _UNSPACED_CHARACTER.sub(" x ", text)).split())


def parse_feature(spelling: str) -> Feature:
    prefix, _, rest = spelling.partition(":")
    if not spelling.strip():
        raise UserError("a feature is empty: give a word, a phrase or a pattern")
    if not spelling.startswith(_PREFIXES):
        return Feature(spelling, pattern=literal_pattern(spelling))
    if prefix == "column":
        name, equals, value = (part.strip() for part in rest.partition("="))
        if not (name and equals):
            raise UserError(f"{spelling}: write a column's value as column:NAME=VALUE")
        return Feature(spelling, column=(name, value))
    if prefix == "length":
        if not (words := re.fullmatch(r"\s*>\s*(\d{1,9})", rest)):
            raise UserError(f"{spelling}: write a length as 'length:>40', with the quotes in a shell")
        return Feature(spelling, longer_than=int(words[1]))
    try:
        pattern = re.compile(rest)
    except (re.error, OverflowError, RecursionError) as error:
        raise UserError(f"{spelling} is not a regular expression ({error}): correct it") from error
    if not rest:
        raise UserError("re: needs a regular expression after the colon, as in 're:\\d+/10'")
    return Feature(spelling, pattern=pattern)


def grouped_features(plants: Sequence[Plant], watched: Sequence[Feature]) -> list[Feature]:
    """The features that get test groups, each once: the planted words and the watched features."""
    features = [Feature(plant.word, pattern=word_pattern(plant.word)) for plant in plants] + list(watched)
    return list({f.spelling if f.spelling.startswith("re:") else f.spelling.lower(): f for f in features}.values())


def spell_literal(text: str) -> str:
    """The spelling of a piece of text. It becomes a regular expression if a command line would misread it."""
    text = " ".join(text.split())
    if text.isprintable() and text != "auto" and not text.startswith((*_PREFIXES, "-")):
        return text
    pieces = (re.escape(c) if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    start, end = (r"\b" if c.isascii() and c.isalnum() else "" for c in (text[0], text[-1]))
    return "re:(?i)" + start + "".join(pieces).replace("\\ ", r"\s*") + end
