"""The names of a table's columns, and which of them usually hold the text and the label."""

import re
import unicodedata
from collections.abc import Sequence

USUAL = {"text": ("text", "sentence", "review", "comment_text"), "label": ("label", "sentiment", "target", "class")}
_PAIRS = ({"premise", "hypothesis"}, {"question", "sentence"}, {"question", "passage"})  # as GLUE and SuperGLUE


def plain_name(column: str) -> str:
    """What all spellings of a column's name share, such as `Comment Text` and `comment_text`."""
    return "_".join(unicodedata.normalize("NFC", column).replace("\ufeff", "").strip('" ').casefold().split())


def text_names(text_column: str | None) -> set[str]:
    """The plain names by which a header shows that it has a text column."""
    return {*USUAL["text"], plain_name(str(text_column or "text"))}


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


def other_half(text_column: str, columns: Sequence[str]) -> str | None:
    """The column that makes a pair with the text column, as `text_pair` does with `text`. None if there is none."""
    text = plain_name(text_column)
    stem = re.sub(r"(?<=\D)_?[12]$|_[ab]$", "", text)
    for column in columns:
        name = plain_name(column)
        same_stem = re.fullmatch(rf"{re.escape(stem)}(_pair|_?[12]|_[ab])", name)
        if name != text and ((same_stem and not stem.isdigit()) or {text, name} in _PAIRS):
            return column
    return None
