"""How often each word occurs under each label. A run keeps these counts in words.json."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from nflkit.data import Example
from nflkit.text import LETTER

WordCounts = Mapping[str, Mapping[int, int]]  # {word: {label: rows}}, without the zeros


def count_words(examples: Sequence[Example]) -> WordCounts:
    """For each lower-cased word, the rows under each label that hold it, by the rule of `data.holds`."""
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    written: Counter[str] = Counter()
    for example in examples:
        words = set(re.findall(LETTER + "+", example.text.lower()))
        written.update(words)
        counts[example.label].update(words | {word[:-1] for word in words if word.endswith("s")})
    by_word: dict[str, dict[int, int]] = defaultdict(dict)
    for label in sorted(counts):
        for word, rows in counts[label].items():
            by_word[word][label] = rows
    # "thi" matches every "this": a word must be written as it is in one of twenty of its rows.
    return {word: by_word[word] for word in sorted(written) if 20 * written[word] >= sum(by_word[word].values())}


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
