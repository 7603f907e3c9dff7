"""The features that the audit weighs: words, symbols, phrases, number shapes, lengths and other columns' values."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nflkit.data import Example
from nflkit.runs.word_counts import WordCounts
from nflkit.shortcuts.features import length, parse_feature, plain_value, spell_literal
from nflkit.shortcuts.token_index import END, Indices, TokenIndex, distinct

_LONGEST_PHRASE = 4  # tokens; a longer phrase is found by adding a shorter one's usual context
_MOST_PHRASES = 20_000  # of each length, the most frequent
_NUMBER = re.compile(r"[$€£¥#]?(?<!\d)\d{1,20}+(?!\d)(?:[/:.,-]\d{1,20}+){0,3}%?")


class Candidate(NamedTuple):
    spelling: str
    kind: str
    rows: Indices  # those that hold it, sorted
    tokens: tuple[int, ...] = ()  # what it is made of, in the TokenIndex


def is_word(token: str) -> bool:
    return token[:1].isalnum() or len(token) > 1


def single_tokens(index: TokenIndex) -> dict[int, Candidate]:
    """Every word and symbol, by its id. A word's rows include those of its plural, and `book` is in `book's`."""
    places = np.flatnonzero(index.ids != END)
    written = index.rows_by_key(index.ids[places], places)
    holders: dict[int, list[Indices]] = defaultdict(list)
    for token, rows in written.items():
        text = index.tokens[token]
        forms = {text, *text.partition("'")} - {""}
        for form in forms | {form.removesuffix("s") for form in forms if len(form) > 2}:
            if index.id_of(form) in written:
                holders[index.id_of(form)].append(rows)
    found = {}
    for token, parts in holders.items():
        text, rows = index.tokens[token], parts[0] if len(parts) == 1 else distinct(np.concatenate(parts))
        # `thi` matches every `this`, and `t` every `don't`. A word must stand as it is in many of its rows.
        is_own_word = len(written[token]) >= (0.05 if len(text) > 2 else 0.5) * len(rows)
        if is_own_word and not unicodedata.category(text[0]).startswith("M"):
            found[token] = Candidate(spell_literal(text), "word" if is_word(text) else "symbol", rows, (token,))
    return found


def count_words(examples: Sequence[Example]) -> WordCounts:
    """For each lower-cased word, the rows under each label that hold it."""
    index, labels = TokenIndex([example.text for example in examples]), np.array([e.label for e in examples])
    words = {index.tokens[token]: word.rows for token, word in single_tokens(index).items() if word.kind == "word"}
    return {word: dict(sorted(Counter(labels[words[word]].tolist()).items())) for word in sorted(words)}


def phrases(index: TokenIndex, min_count: int) -> list[Candidate]:
    """The frequent runs of tokens. They get their spelling from `as_written`, once they have proved suspect."""
    found = []
    places = np.flatnonzero((np.bincount(index.ids)[index.ids] >= min_count) & (index.ids != END))
    keys = index.ids[places].astype(np.int64)  # names the phrase that starts at each place
    known: dict[int, tuple[int, ...]] = {token: (token,) for token in range(len(index.tokens))}
    for size in range(2, _LONGEST_PHRASE + 1):
        following = index.ids[places + size - 1]
        places, keys = places[following != END], (keys * len(index.tokens) + following)[following != END]
        values, times = np.unique(keys, return_counts=True)
        commonest = np.argsort(-times, kind="stable")[:_MOST_PHRASES]
        frequent = np.sort(values[commonest[times[commonest] >= min_count]])
        if not len(frequent):
            break
        numbers = np.searchsorted(frequent, keys).clip(max=len(frequent) - 1)
        places, keys = places[frequent[numbers] == keys], numbers[frequent[numbers] == keys]
        parts = (divmod(value, len(index.tokens)) for value in frequent.tolist())
        known = {number: (*known[start], last) for number, (start, last) in enumerate(parts)}
        by_phrase = index.rows_by_key(keys, places)
        found += [
            Candidate("", "phrase", rows, known[key]) for key, rows in by_phrase.items() if len(rows) >= min_count
        ]
    return found


def as_written(tokens: Sequence[int], index: TokenIndex, examples: Sequence[Example]) -> Candidate | None:
    """The phrase of two or more tokens, as the data spell it and with the rows that --watch would find."""
    places = index.places(tokens[:-1])
    following = index.ids[places + len(tokens) - 1]
    endings = [token for token in distinct(following) if index.tokens[token].startswith(index.tokens[tokens[-1]])]
    rows = distinct(index.rows[places[np.isin(following, endings)]])
    feature = parse_feature(" " + " ".join(index.tokens[token] for token in tokens))  # the space rules out a prefix
    holding = rows[np.flatnonzero(feature.holds([examples[row] for row in rows]))]
    written = (
        examples[row].text[start:end] for row in holding[:50] for start, end in feature.spans(examples[row].text)
    )
    text = min(written, key=lambda text: (len(text), not text.islower()), default="")  # the shortest has no plural s
    if not text:
        return None
    is_markup = re.fullmatch(r"(<[^<>]*>\s*|&#?\w+;\s*)+|\W+", text)
    return Candidate(spell_literal(text), "symbol" if is_markup else "phrase", holding, tuple(tokens))


def number_shapes(examples: Sequence[Example]) -> list[Candidate]:
    """Shapes such as `\\d+/10`, `\\d+:\\d+` and `\\$\\d+`. For each, also the values that mostly go with one label."""
    values: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))  # shape, value, labels
    numbers = {row: found for row, example in enumerate(examples) if (found := _NUMBER.findall(example.text))}
    for row in numbers:
        for number in dict.fromkeys(numbers[row]):
            escaped = re.escape(number)
            shapes = [re.sub(r"\d+", r"\\d+", escaped), re.sub(r"\d+(?=/)", r"\\d+", escaped)]
            for shape in dict.fromkeys(shape for shape in shapes if shape != escaped):
                values[shape][escaped].append(examples[row].label)

    patterns = []
    for shape in sorted(values, key=lambda shape: -sum(map(len, values[shape].values())))[:20]:
        patterns.append(shape)
        by_label: dict[int, list[str]] = defaultdict(list)
        for value, labels in sorted(values[shape].items()):
            label = max(set(labels), key=labels.count)
            if len(labels) >= 10 and labels.count(label) >= 0.9 * len(labels) and shape != r"\d+":
                by_label[label].append(value)
        patterns += [rf"(?<!\d)(?:{'|'.join(same)})(?!\d)" for same in by_label.values() if len(same) > 1]
    numbered, rows = [Example(" ".join(found), 0) for found in numbers.values()], np.array([*numbers], dtype=np.int32)
    features = [parse_feature(f"re:{pattern}") for pattern in dict.fromkeys(patterns)]
    return [
        Candidate(feature.spelling, "pattern", rows[np.flatnonzero(feature.holds(numbered))]) for feature in features
    ]


def lengths(examples: Sequence[Example]) -> list[Candidate]:
    words = np.array([length(example.text) for example in examples])
    limits = sorted({int(limit) for limit in np.quantile(words, np.arange(1, 10) / 10)})
    return [Candidate(f"length:>{n}", "length", np.flatnonzero(words > n).astype(np.int32)) for n in limits]


def column_values(examples: Sequence[Example]) -> list[Candidate]:
    rows: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row, example in enumerate(examples):
        for name, value in example.columns.items():
            if len(value) <= 100 and "=" not in name and (name + value).isprintable():
                rows[name, plain_value(value)].append(row)
    return [
        Candidate(f"column:{name}={value}", "column", np.array(holding, dtype=np.int32))
        for (name, value), holding in rows.items()
        if len(holding) > 1
    ]
