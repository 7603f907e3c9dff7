"""The names of a table's columns, and which of them usually hold the text and the label."""

import re
import unicodedata
from collections.abc import Sequence

from nflkit.tables.reading import Names, each

USUAL = {
    "text": ("text", "sentence", "review", "comment_text"),
    "label": ("label", "sentiment", "target", "class", "gold_label", "is_duplicate"),
}
_STEMS = ("sentence", "question", "text")
PAIRS = [("premise", "hypothesis"), ("question", "sentence"), ("question", "passage"), ("text", "text_pair")]
PAIRS += [(stem + a, stem + b) for stem in _STEMS for a, b in (("1", "2"), ("_1", "_2"), ("_a", "_b"))]


def plain_name(column: str) -> str:
    """What all spellings of a column's name share, such as `Comment Text` and `comment_text`."""
    return "_".join(unicodedata.normalize("NFC", column).replace("\ufeff", "").strip('" ').casefold().split())


def text_names(text_column: Names) -> set[str]:
    """The plain names by which a header shows that it has a text column."""
    return {*USUAL["text"], *(second for _, second in PAIRS), *map(plain_name, each(text_column))}


def distinct_names(columns: Sequence[str]) -> list[str]:
    """Names that can be a dict's keys: the second column called `note` becomes `note_2`."""
    names: dict[str, None] = {}
    taken = set(columns)
    for column in columns:
        name, copy = column, 1
        while name in names or (copy > 1 and name in taken):
            copy += 1
            name = f"{column}_{copy}"
        names[name] = None
    return list(names)


def plain_value(value: str) -> str:
    """A value does not depend on case, on how an accent is stored, or on whether a whole number is written as 1.0."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFC", " ".join(value.split()).casefold()))
