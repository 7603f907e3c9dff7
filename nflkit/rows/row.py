"""A row of a user's file: the reference's Example, with where it came from and what it belongs with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nflkit.data import Example
from nflkit.errors import UserError
from nflkit.tables.columns import plain_name, plain_value
from nflkit.terminal import listed
from nflkit.text import has_word

NO_LABEL = -1  # of a production text
Text = str | tuple[str, str]  # a text, or a pair of them
Key = tuple[int, int]  # its kind, and a number. Rows that share a key belong together.


class Fingerprint(NamedTuple):
    """The hashes by which a row's relatives are found. A run keeps them in place of its texts."""

    exact: int
    wording: int  # the same for a copy in another case, or with other numbers or links
    sides: tuple[int, ...] = ()  # the wording of its text, or of each text of a pair
    trigrams: tuple[np.ndarray, ...] = ()  # of each of those
    groups: tuple[int, ...] = ()  # its values in the group columns


@dataclass(frozen=True, slots=True)
class Row(Example):
    """Of a pair, `text` is the second text."""

    number: int | None = field(default=None, compare=False)  # in its source
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)  # its values in the other columns
    first: str | None = None  # of a pair
    source: str = field(default="", compare=False)
    # relation.py works these out.
    fingerprint: Fingerprint = field(default=Fingerprint(0, 0), compare=False, repr=False)
    keys: frozenset[Key] = field(default=frozenset(), compare=False, repr=False)
    copy_of: int | None = field(default=None, compare=False)  # shared by copies and near copies
    group: int | None = field(default=None, compare=False)  # shared by rows that a split moves together

    @property
    def input(self) -> Text:
        return self.text if self.first is None else (self.first, self.text)

    def holds(self, word: str) -> bool:
        """As in the reference, and also for phrases, symbols and scripts without spaces."""
        return has_word(self.text, word)


def column_values(rows: Sequence[Row], name: str, must_exist: bool = False) -> list[str | None]:
    """Each row's plain value in one of the other columns, or None if the row has no such column."""
    present = list(dict.fromkeys(key for row in rows for key in row.columns))
    keys = [key for key in present if plain_name(key) == plain_name(name)]
    if not keys and (must_exist or f"{plain_name(name)}_1" in map(plain_name, present)):
        others = listed(present) or "none"
        raise UserError(f"no single column is called {name!r}: besides the text and the label, there are {others}")
    return [next((plain_value(row.columns[key]) for key in keys if key in row.columns), None) for row in rows]
