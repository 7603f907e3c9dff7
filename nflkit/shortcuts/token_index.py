"""All the texts as one array of word ids, in which the audit counts words and phrases quickly."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from nflkit.text import TOKEN, fold

Indices = NDArray[np.int32]
END = 0  # the id that stands before and after each text


class TokenIndex:
    """A token is a word, a symbol, or a character of a script without spaces. Case makes no difference."""

    def __init__(self, texts: Sequence[str]) -> None:
        written_ids: dict[str, int] = defaultdict(count(1).__next__, {"": END})
        stream = array("i", [END])
        for text in texts:
            stream.extend(map(written_ids.__getitem__, TOKEN.findall(text)))
            stream.append(END)
        as_written = np.frombuffer(stream, dtype=np.int32)

        self._id_of: dict[str, int] = {}
        folded = [self._id_of.setdefault(fold(token), len(self._id_of)) for token in written_ids]
        first_form = dict(zip(reversed(folded), reversed(written_ids), strict=True))
        # The lower case of a Turkish İ is two characters, which would not match it.
        self.tokens = [first_form[i].replace("İ", "i").lower().replace("’", "'") for i in range(len(self._id_of))]
        self.ids: Indices = np.array(folded, dtype=np.int32)[as_written]
        self.rows: Indices = np.cumsum(self.ids == END, dtype=np.int32) - 1  # the row of each place in `ids`
        self.row_count = len(texts)

        # A name such as Accra is written with a capital nearly always, and an embedding knows it best in that form.
        self.usual_forms = list(self.tokens)
        times, lower_case_times = np.bincount(as_written), np.zeros(len(self.tokens))
        forms = list(written_ids)
        for form, token, occurrences in zip(forms, folded, times, strict=True):
            lower_case_times[token] += occurrences if form.islower() else 0
        for token in np.flatnonzero(lower_case_times < 0.1 * np.bincount(self.ids)).tolist():
            self.usual_forms[token] = self.tokens[token].capitalize()

    def id_of(self, token: str) -> int:
        """The token's id, or END if no text has it."""
        return self._id_of.get(fold(token), END)

    def keep_rows(self, kept: NDArray[np.bool_]) -> None:
        """Forget the other rows. Those that stay are numbered anew."""
        staying = np.concatenate([kept, [True]])[self.rows]  # the last END belongs to no row
        self.ids = self.ids[staying]
        self.rows = np.cumsum(self.ids == END, dtype=np.int32) - 1
        self.row_count = int(kept.sum())

    def rows_by_key(self, keys: NDArray[np.integer], places: NDArray[np.integer] | slice) -> dict[int, Indices]:
        """For each key, the sorted rows of the places that have it."""
        pairs = distinct(keys.astype(np.int64) * self.row_count + self.rows[places])
        sorted_keys, rows = pairs // self.row_count, (pairs % self.row_count).astype(np.int32)
        starts = np.flatnonzero(np.diff(sorted_keys, prepend=-1))
        return dict(zip(sorted_keys[starts].tolist(), np.split(rows, starts[1:]), strict=False))

    def places(self, tokens: Sequence[int]) -> NDArray[np.intp]:
        """Where this run of tokens starts."""
        places = np.flatnonzero(self.ids == tokens[0])
        for offset, token in enumerate(tokens[1:], 1):
            places = places[self.ids[places + offset] == token]
        return places

    def with_usual_context(self, tokens: Sequence[int]) -> list[int]:
        """The tokens, with whatever stands beside them nine times in ten: `reuters` becomes `( reuters ) -`."""
        grown, places = list(tokens), self.places(tokens)
        enough = 0.9 * len(places)
        for leftwards in (True, False):
            while len(grown) < 200 and len(places):
                beside = self.ids[places - 1 if leftwards else places + len(grown)]
                usual = int(np.bincount(beside).argmax())
                if usual == END or (beside == usual).sum() < enough:
                    break
                places = places[beside == usual] - int(leftwards)
                grown = [usual, *grown] if leftwards else [*grown, usual]
        return grown


def distinct(values: NDArray[np.integer]) -> NDArray:
    """The different values, sorted. For long arrays of integers this is many times faster than `np.unique`."""
    values = np.sort(values)
    return values[np.concatenate([[True], values[1:] != values[:-1]])] if len(values) else values


def places_of_shared(rows: Indices, others: Indices) -> NDArray[np.intp]:
    """The places in `rows` of those that are also in `others`. Both are sorted, and the shorter decides the time."""
    if len(rows) <= len(others):
        return np.flatnonzero(others.take(others.searchsorted(rows), mode="clip") == rows)
    places = rows.searchsorted(others)
    return places[rows.take(places, mode="clip") == others]
