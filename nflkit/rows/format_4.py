"""How runs up to format 4 grouped their rows and hashed them. This is a migration: never change what it computes.

A stopped run must go on with the rows that it began with, and DFR must hold out the rows that its run held out.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from nflkit.rows import copies, relation, splits
from nflkit.rows.dataset import Dataset
from nflkit.rows.row import Row, column_values
from nflkit.text import joined


def with_test_rows(dataset: Dataset, given_groups: Sequence[str], seed: int) -> Dataset:
    """The data set with the groups, the test rows and the hash that such a run gave it."""
    rows = dataset.train
    is_random = rows[0].group is None
    if not is_random:
        groups = _families(rows, _group_values([*rows, *dataset.validation, *dataset.test], given_groups)[: len(rows)])
        rows = [replace(row, group=group) for row, group in zip(rows, groups, strict=True)]
    test = dataset.test
    if not is_random and {row.fingerprint.exact for row in test} <= {row.fingerprint.exact for row in rows}:
        test = []
    if not test:
        split = splits.draw(rows, 0.2, seed, "test", as_format_4=True)
        rows, test = [rows[i] for i in split.learnt], [rows[i] for i in split.held_out]

    first_place: dict[object, int] = {}
    for place, row in enumerate(row for file in dataset.production_files for row in file.rows):
        first_place.setdefault(row.input, place)
    production = sorted(dataset.production, key=lambda row: first_place.get(row.input, 0))
    others = dataset.validation + production
    sizes = (len(rows), len(test)) if others else (len(rows),)
    digest = hashlib.sha256(repr((dataset.labels, *sizes)).encode())
    for row in rows + test + others:
        digest.update(f"{row.label} {len(row.text)} {row.text}{row.first or ''}".encode())
    return replace(dataset, train=rows, test=test, digest=digest.hexdigest(), is_format_4=True)


def _can_group(values: Sequence[str | None]) -> bool:
    filled = [value for value in values if value]
    return 10 <= len(set(filled)) < len(filled)


def _group_values(rows: Sequence[Row], given: Sequence[str]) -> list[str | None]:
    """Of the given column, or of the plainly named one with the fewest groups."""
    columns = [column_values(rows, name) for name in relation.group_columns(rows[:1], given, must_exist=False)]
    usable = [values for values in columns if given or _can_group(values)]
    return min(usable, key=lambda values: len(set(values)), default=[])


def _equal_pairs(values: Iterable[Hashable]) -> Iterator[tuple[int, int]]:
    first: dict[Hashable, int] = {}
    return ((row, first.setdefault(value, row)) for row, value in enumerate(values) if value)


def _families(rows: Sequence[Row], groups: Sequence[str | None]) -> list[int]:
    texts = [joined(row.input) for row in rows]
    firsts = [row.first for row in rows]
    links = [*_equal_pairs(groups), *_equal_pairs(firsts if _can_group(firsts) else ())]
    found = copies.connected(len(texts), chain(links, _near_pairs(texts)))
    if any(groups) and 2 * max(Counter(found).values()) > len(texts):
        found = copies.connected(len(texts), links)
    if len(set(found)) < min(2 * len({row.label for row in rows}), len(set(texts))):
        found = copies.connected(len(texts), chain(links, _equal_pairs(texts)))
    return found


def _near_pairs(texts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Rows with the same wording, or where one has half of its rarer trigrams from the other."""
    wordings = [" ".join(filter(None, map(copies.without_varying, text.split()))) or text for text in texts]
    yield from _equal_pairs(wordings)
    row_of = {words: row for row, words in enumerate(wordings)}
    longest_first = sorted(row_of, key=len, reverse=True)
    trigrams = [list(zip(words, words[1:], words[2:], strict=False)) for words in map(str.split, longest_first)]
    counts = Counter(chain.from_iterable(trigrams))
    telling = [[one for one in some if counts[one] <= max(20, len(texts) // 100)] for some in trigrams]
    owner: dict[tuple[str, ...], int] = {}
    for text, some in enumerate(telling):
        votes: dict[int, int] = defaultdict(int)
        for one in some:
            votes[owner.setdefault(one, text)] += 1
        votes.pop(text, None)
        if votes:
            source = max(votes, key=lambda other: (votes[other], other))
            if len(set(some) & set(telling[source])) >= 0.5 * len(set(some)):
                yield row_of[longest_first[text]], row_of[longest_first[source]]
