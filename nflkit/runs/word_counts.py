"""How often each word occurs under each label. A run keeps these counts in words.json."""

from collections import Counter
from collections.abc import Mapping

WordCounts = Mapping[str, Mapping[int, int]]  # {word: {label: rows}}, without the zeros


def label_shares(counts: WordCounts) -> dict[int, float]:
    """Each label's share of all words: the share that a neutral word would have, whatever the texts' lengths."""
    totals: Counter[int] = Counter()
    for count in counts.values():
        totals.update(count)
    return {label: rows / totals.total() for label, rows in totals.items()}


def leaning(count: Mapping[int, int], shares: Mapping[int, float]) -> int:
    """The label that a word's rows favour most, by a z-test against `label_shares`."""
    rows = sum(count.values())
    return max(count, key=lambda c: (count[c] - rows * shares[c]) / (shares[c] * (1 - shares[c]) + 1e-9) ** 0.5)
