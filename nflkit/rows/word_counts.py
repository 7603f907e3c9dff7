"""How often each word occurs under each label, and which label a word or any other feature favours."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nflkit.text import stems, tokens_of

WordCounts = Mapping[str, Mapping[int, int]]  # {word: {label: rows}}, without the zeros


def count_bags(bags: Iterable[Iterable[str]], labels: Iterable[int]) -> dict[str, dict[int, int]]:
    """Each bag has the different words of one row."""
    by_label: dict[int, Counter[str]] = defaultdict(Counter)
    for bag, label in zip(bags, labels, strict=True):
        by_label[label].update(bag)
    counts: dict[str, dict[int, int]] = defaultdict(dict)
    for label in sorted(by_label):
        for word, rows in by_label[label].items():
            counts[word][label] = rows
    return dict(sorted(counts.items()))


def whole_words(written: Mapping[str, int]) -> dict[str, list[str]]:
    """From each token's number of rows, each word and symbol with the tokens that hold it: `book` and `books`."""
    forms: dict[str, list[str]] = defaultdict(list)
    for token in written:
        for word in (token, *stems(token)):
            forms[word].append(token)

    def is_word(word: str) -> bool:
        """`thi` would match every `this`, and `t` every `don't`. Only a Korean noun seldom stands as it is."""
        rows = sum(written[token] for token in forms[word])
        return "가" <= word[0] <= "힣" or written.get(word, 0) >= rows / (20 if len(word) > 2 else 2)

    return {word: tokens for word, tokens in forms.items() if is_word(word)}


def count_words(texts: Sequence[str], labels: Sequence[int]) -> WordCounts:
    """For each lower-cased word, the rows under each label that hold it."""
    bags, words_in = [set(tokens_of(text)) for text in texts], defaultdict(list)
    for word, tokens in whole_words(Counter(token for bag in bags for token in bag)).items():
        for token in tokens if word[0].isalnum() else ():
            words_in[token].append(word)
    return count_bags(({word for token in bag for word in words_in[token]} for bag in bags), labels)


def label_totals(counts: Mapping[str, Mapping[Any, int]]) -> Counter[Any]:
    totals: Counter[Any] = Counter()
    for count in counts.values():
        totals.update(count)
    return totals


def favoured(count: Mapping[int, int], label_rows: Sequence[int]) -> list[int]:
    """The labels that have a greater share of a feature's rows than of all rows. The first leads by a z-test."""
    rows, all_rows = sum(count.values()), sum(label_rows)

    def z(label: int) -> float:
        share = label_rows[label] / all_rows
        return (count[label] - rows * share) / (share * (1 - share) + 1e-9) ** 0.5

    return sorted((label for label in count if count[label] and z(label) >= 0), key=z, reverse=True)
