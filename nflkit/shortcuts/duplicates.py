"""Rows that repeat another row, or a part of it. They are no new evidence, so the audit counts them once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nflkit.shortcuts.token_index import END, TokenIndex

_RUN = 4  # tokens in the runs by which rows are compared
_SHARED = 0.8  # the share of its runs that a near-duplicate has from one other row


class Duplicates(NamedTuple):
    kept: NDArray[np.bool_]  # one row for each label of each set of near-duplicates
    conflicts: list[tuple[int, int]]  # pairs of rows with nearly the same text and different labels


def find_duplicates(index: TokenIndex, labels: Sequence[int]) -> Duplicates:
    ends = np.flatnonzero(index.ids == END)
    lengths = np.diff(ends) - 1
    first_with_text: dict[bytes, int] = {}
    texts = (index.ids[start:end].tobytes() for start, end in zip(ends[:-1], ends[1:], strict=True))
    original = np.array([first_with_text.setdefault(text, row) for row, text in enumerate(texts)])
    copies, sources = _near_copies(index, lengths, is_first=original == np.arange(len(original)))
    source = np.arange(len(original))
    source[copies] = sources
    original = source[original]
    while (original[original] != original).any():  # the source may itself be part of a longer row
        original = original[original]

    kept, conflicts = np.zeros(len(labels), dtype=bool), []
    seen: set[tuple[int, int]] = set()
    for row in np.argsort(-lengths, kind="stable").tolist():
        first = int(original[row])
        if (first, labels[row]) not in seen:
            seen.add((first, labels[row]))
            kept[row] = True
            # A part of a text may rightly have another label than the whole.
            if labels[row] != labels[first] and lengths[row] >= 0.9 * lengths[first]:
                conflicts.append((first, row))
    return Duplicates(kept, sorted(conflicts))


def _near_copies(index: TokenIndex, lengths: NDArray, is_first: NDArray[np.bool_]) -> tuple[NDArray, NDArray]:
    """The rows that have most of their runs of tokens from one longer row, and those longer rows."""
    count = max(0, len(index.ids) - _RUN)
    hashes, whole = np.zeros(count, dtype=np.uint64), is_first[index.rows[:count]]
    for offset in range(_RUN):
        tokens = index.ids[offset : offset + count]
        hashes *= np.uint64(0x9E3779B97F4A7C15)  # any large odd number mixes the ids well
        hashes += tokens.astype(np.uint64)
        whole &= tokens != END
    hashes, rows = hashes[whole], index.rows[:count][whole]
    if not len(rows):
        return rows, rows

    longest_first = np.argsort(-lengths, kind="stable")
    rank = np.argsort(longest_first).astype(np.int32)
    order = np.argsort(hashes)
    hashes, rows = hashes[order], rows[order]
    starts = np.flatnonzero(np.concatenate([[True], hashes[1:] != hashes[:-1]]))
    del order, hashes
    sizes = np.diff(starts, append=len(rows))
    owners = np.repeat(longest_first[np.minimum.reduceat(rank[rows], starts)], sizes)  # the longest row with the run
    # A signature or a template is in many rows. It may be a shortcut, and must not make its rows count as one.
    telling = np.repeat(sizes <= max(20, len(lengths) // 100), sizes)
    totals = np.bincount(rows[telling], minlength=len(lengths))
    borrowed = telling & (owners != rows)
    pairs, shared = np.unique(rows[borrowed].astype(np.int64) * len(lengths) + owners[borrowed], return_counts=True)
    copies, sources = np.divmod(pairs, len(lengths))
    enough = shared >= _SHARED * totals[copies]
    return copies[enough], sources[enough]
