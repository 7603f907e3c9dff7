"""Copies and near copies among texts. A split keeps them on one side, and the audit counts them once."""

import hashlib
import re
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import count

import numpy as np

from nflkit.text import FORMS, UNSPACED, WORD

_RUN = 3  # words in the runs by which texts are compared
_PIECE = re.compile(f"{WORD.pattern}|[{UNSPACED}]")
_VARYING = re.compile(rf"{FORMS['link']}|{FORMS['mention']}|\d+(?:[.,:/-]\d+)*")


def wording(text: str) -> str:
    """What a text shares with its copies in another case, or with other numbers, links, names or punctuation."""
    return " ".join(filter(None, map(_plain, text.split()))) or text


@lru_cache(maxsize=100_000)
def _plain(chunk: str) -> str:
    return " ".join(_PIECE.findall(_VARYING.sub("0", chunk.casefold())))


def fingerprint(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def equal_pairs(values: Iterable[Hashable]) -> Iterator[tuple[int, int]]:
    """Each row with the first row that has the same value. An empty value is like no other."""
    first: dict[Hashable, int] = {}
    return ((row, first.setdefault(value, row)) for row, value in enumerate(values) if value)


def near_pairs(texts: Sequence[str], shared: float) -> Iterator[tuple[int, int]]:
    """Pairs of rows with the same wording, or where one has the share `shared` of its runs of words from the other."""
    wordings = [wording(text) for text in texts]
    yield from equal_pairs(wordings)
    row_of = {words: row for row, words in enumerate(wordings)}
    longest_first = sorted(row_of, key=len, reverse=True)
    runs, holders = _runs(longest_first)
    _, first, place, sizes = np.unique(runs, return_index=True, return_inverse=True, return_counts=True)
    # A signature or a template is in many texts. It may be a shortcut, and must not make its texts count as one.
    is_telling = sizes[place] <= max(20, len(texts) // 100)
    runs, holders, owners = runs[is_telling], holders[is_telling], holders[first][place][is_telling]

    # A run's owner is the longest text that has it. Each text is compared with the one that owns most of its runs.
    pairs, votes = np.unique((holders * len(texts) + owners)[holders != owners], return_counts=True)
    likeliest = dict(divmod(pair, len(texts)) for pair in pairs[np.argsort(votes, kind="stable")].tolist())
    starts = np.searchsorted(holders, np.arange(len(longest_first) + 1)).tolist()
    for copy, source in likeliest.items():
        own, others = (set(runs[starts[i] : starts[i + 1]].tolist()) for i in (copy, source))
        if len(own & others) >= shared * len(own):
            yield row_of[longest_first[copy]], row_of[longest_first[source]]


def near_copies(texts: Sequence[str | tuple[str, str]], shared: float) -> list[int]:
    """For each row, the first of its near copies. Two pairs are copies only if both of their texts are."""
    sides = zip(*((text,) if isinstance(text, str) else text for text in texts), strict=True)
    by_side = [families(len(texts), near_pairs(side, shared)) for side in sides]
    return [first for _, first in equal_pairs(zip(*by_side, strict=True))]


def _runs(wordings: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """A hash of every run of words, and the number of the text that holds it."""
    id_of: dict[str, int] = defaultdict(count().__next__)
    stream, lengths = array("Q"), []
    for words in map(str.split, wordings):
        stream.extend(map(id_of.__getitem__, words))
        lengths.append(len(words))
    ids, holders = np.array(stream, dtype=np.uint64), np.repeat(np.arange(len(lengths)), lengths)
    size = max(0, len(ids) - _RUN + 1)
    hashes = np.zeros(size, dtype=np.uint64)
    for offset in range(_RUN):
        hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + ids[offset : offset + size]  # any large odd number will do
    is_whole = holders[:size] == holders[_RUN - 1 :]
    return hashes[is_whole], holders[:size][is_whole]


def families(rows: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """For each row, the first of all the rows that these pairs connect it with."""
    parent = list(range(rows))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for pair in pairs:
        first, second = sorted(map(root, pair))
        parent[second] = first
    return [root(row) for row in range(rows)]
