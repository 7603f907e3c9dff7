"""The features that the audit weighs: words, symbols, phrases, forms, number shapes, lengths and columns' values."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nflkit.features.features import length, parse_feature, spell_literal
from nflkit.rows.row import Row
from nflkit.rows.word_counts import count_bags, favoured, whole_words
from nflkit.shortcuts import meaning
from nflkit.shortcuts.reasons import Change, Reason, Verdict
from nflkit.tables.columns import plain_value
from nflkit.text import FORMS, tokens_of, with_stems, word_pattern
from nflkit.thresholds import CLEAR, USUALLY

_PHRASES, _SHAPES = 300, 20  # how many are weighed
_NUMBER = re.compile(r"[$€£¥#]?(?<!\d)\d{1,20}+(?!\d)(?:[/:.,-]\d{1,20}+){0,3}%?")
# This must have every sign that _NUMBER has. A number's shape needs at least two characters: a digit and a sign.
_DIGITS_AND_SIGNS = re.compile(r"[\d$€£¥#/:.,%-]{2,}")


@dataclass(eq=False)
class Suspect:
    word: str  # the feature's spelling
    kind: str
    rows: np.ndarray  # those that hold it
    tokens: tuple[str, ...] = ()  # what it is made of
    label: int = 0  # the one that it favours most
    share: float = 0.0  # of its rows, under that label
    coverage: tuple[float, float] = (0.0, 0.0)  # its share of that label's rows, and of the others
    strength: float = 0.0  # how much more frequent it is under that label, in standard deviations
    score: float = 0.0  # the same, beyond what its meaning explains
    expected: Any = None  # [C] the log-odds ratios that its meaning predicts
    verdict: Verdict = "unsure"
    reasons: list[Reason] = field(default_factory=list)
    asks: bool = False  # whether it decides the label so far that the user must say what it is
    change: Change | None = None  # what becomes of it in production, if that was tested
    # Of a column, a side or the overlap
    recall_alone: float | None = None  # by cross-validation
    leading_value: str | None = None  # the spelling of the value whose rows these are
    grown_value: tuple[str, float, float] | None = None  # the value that gains most in production, with both shares

    @property
    def explained(self) -> float:
        return self.coverage[0] - self.coverage[1]

    @cached_property
    def words(self) -> set[str]:
        return with_stems(self.tokens)

    @property
    def is_punctuation(self) -> bool:
        return len(self.tokens) == 1 and self.tokens[0] in ".,;:!?'\"()-–—“”‘…。，、！？"


class Corpus:
    """Labelled rows, with their tokens. The C classes are only the labels that have rows."""

    def __init__(self, examples: Sequence[Row], min_count: int) -> None:
        self.rows = examples
        self.min_count = max(1, min_count)
        self.labels = np.unique([example.label for example in examples], return_inverse=True)[1]
        self.label_rows = np.bincount(self.labels)
        self.tokens = [tokens_of(example.text) for example in examples]
        holders = defaultdict(list)
        for row, tokens in enumerate(self.tokens):
            for token in set(tokens):
                holders[token].append(row)
        self.forms_of = whole_words({token: len(holders[token]) for token in sorted(holders)})
        self.rows_of = {word: union(holders[token] for token in forms) for word, forms in self.forms_of.items()}
        self.words = sorted((w for w in self.rows_of if kind_of(w) == "word"), key=lambda w: -len(self.rows_of[w]))
        self.counts = count_bags(map(set, self.tokens), self.labels.tolist())
        # A neutral word is more frequent under the label with the longer texts.
        # So its prior is each label's share of all words.
        sizes = np.bincount(self.labels, [1 + len(set(tokens)) for tokens in self.tokens])
        self.prior = torch.from_numpy(sizes / sizes.sum())

    def count(self, rows: Sequence[np.ndarray]) -> Tensor:
        """[F, C]: how many of each feature's rows have each label."""
        counts = [np.bincount(self.labels[some], minlength=len(self.label_rows)) for some in rows]
        return torch.from_numpy(np.array(counts, dtype=float).reshape(len(rows), len(self.label_rows)))

    def suspect(self, spelling: str, kind: str, rows: Any = None, tokens: Iterable[str] = ()) -> Suspect:
        """A feature with its counts. Without `rows`, they are those that its spelling matches."""
        rows = np.flatnonzero(parse_feature(spelling).holds(self.rows)) if rows is None else np.asarray(rows, int)
        count = np.bincount(self.labels[rows], minlength=len(self.label_rows))
        label = [*favoured(dict(enumerate(count.tolist())), self.label_rows.tolist()), 0][0]
        usual = self.label_rows[label] / len(self.labels)
        size = max(1, len(rows))
        variance = size * usual * (1 - usual) * (1 - size / len(self.labels))
        strength = float((count[label] - size * usual) / (variance + 1) ** 0.5)
        in_label = float(count[label] / self.label_rows[label])
        elsewhere = float((len(rows) - count[label]) / max(1, len(self.labels) - self.label_rows[label]))
        share = float(count[label] / size)
        return Suspect(spelling, kind, rows, tuple(tokens), label, share, (in_label, elsewhere), strength)

    def single_tokens(self) -> list[Suspect]:
        """Every word, hashtag and symbol that is frequent enough. A word's rows include those of its plural."""
        frequent = [word for word, rows in self.rows_of.items() if len(rows) >= self.min_count and kind_of(word)]
        return [self.suspect(spell_literal(word), kind_of(word), self.rows_of[word], [word]) for word in frequent]

    def phrases(self) -> list[Suspect]:
        """The pairs of tokens that go most with a label. `grown` makes longer phrases of them."""
        usable = {word for word, rows in self.rows_of.items() if len(rows) >= self.min_count and kind_of(word)}
        by_label: list[Counter[tuple[str, str]]] = [Counter() for _ in self.label_rows]
        for tokens, label in zip(self.tokens, self.labels.tolist(), strict=True):
            by_label[label].update(set(pairwise(tokens)))
        pairs = sorted(
            {p for c in by_label for p, n in c.items() if n >= max(3, self.min_count) and usable.issuperset(p)}
        )
        counts = torch.tensor([[count[pair] for count in by_label] for pair in pairs]).reshape(-1, len(by_label))
        z = meaning.z_scores(counts, self.prior).abs().amax(1)
        found = []
        for pair in (pairs[i] for i in z.argsort(descending=True, stable=True)[:_PHRASES].tolist() if z[i] > CLEAR):
            rows = np.intersect1d(self.rows_of[pair[0]], self.rows_of[pair[1]], assume_unique=True).tolist()
            found.append(self.suspect("", "phrase", [r for r in rows if pair in pairwise(self.tokens[r])], pair))
        return found

    def grown(self, suspect: Suspect) -> Suspect | None:
        """With whatever usually stands beside it, and as the rows spell it: `reuters` becomes `(Reuters) -`."""
        tokens = list(suspect.tokens)
        texts = [self.tokens[row] for row in suspect.rows[:: 1 + len(suspect.rows) // 200]]
        places = [
            (t, i)
            for t in texts
            for i, token in enumerate(t)
            if token == tokens[0] and t[i : i + len(tokens)] == tokens
        ]
        enough = USUALLY * max(len(places), len(texts))
        for leftwards in (True, False):
            while len(tokens) < 200 and places:
                beside = ["".join(t[max(0, i - 1) : i] if leftwards else t[i + len(tokens) :][:1]) for t, i in places]
                usual, times = Counter(beside).most_common(1)[0]
                if not kind_of(usual) or times < enough:
                    break
                places = [(t, i - leftwards) for (t, i), token in zip(places, beside, strict=True) if token == usual]
                tokens = [usual, *tokens] if leftwards else [*tokens, usual]
        for edge in (0, -1):  # the punctuation of the sentence around a feature is no part of it
            if tokens[edge] != suspect.tokens[edge] and tokens[edge] in ".,!?。，":
                del tokens[edge]
        kinds = sorted(map(kind_of, tokens))  # one comma after a word does not make a phrase
        if suspect.kind != "phrase" and (len(tokens) == 1 or (suspect.kind, kinds) == ("word", ["symbol", "word"])):
            return suspect
        pattern = word_pattern(" ".join(tokens))
        written = [match[0] for row in suspect.rows[:50] if (match := pattern.search(self.rows[row].text))]
        if not written:
            return None
        text = min(written, key=lambda text: (len(text), not text.islower()))  # the shortest has no plural s
        is_markup = re.fullmatch(r"(<[^<>]*>\s*|&#?\w+;\s*)+|\W+", text)
        whole = self.suspect(spell_literal(text), "symbol" if is_markup else "phrase", None, tokens)
        whole.score, whole.expected = suspect.score, suspect.expected
        return whole

    def forms(self) -> list[Suspect]:
        """Links, hashtags and mentions, and shapes of numbers such as `\\d+/10`, `\\d+:\\d+` and `\\$\\d+`."""
        found = []
        for name, pattern in FORMS.items():
            tokens = [token for token in self.counts if re.match(pattern, token)]
            found.append(self.suspect(f"form:{name}", "form", union(self.rows_of.get(t, ()) for t in tokens), tokens))
        numbers = (re.escape(number) for example in self.rows for number in _NUMBER.findall(example.text))
        shapes = Counter(re.sub(digits, r"\\d+", number) for number in numbers for digits in (r"\d+", r"\d+(?=/)"))
        common = [shape for shape, _ in shapes.most_common() if r"\d+" in shape and shape != r"\d+"][:_SHAPES]
        digits = [token for token in self.counts if token.isdigit()]
        with_digits = union(
            map(self.rows_of.get, (t for t in self.counts if re.search(r"\d", t) and t in self.rows_of))
        )
        # A shape matches only digits and signs. Those alone are far faster to search than the whole texts.
        shortened = [Row(" ".join(_DIGITS_AND_SIGNS.findall(self.rows[row].text)), 0) for row in with_digits]
        for shape in common:
            held = parse_feature(f"re:{shape}").holds(shortened)
            found.append(self.suspect(f"re:{shape}", "pattern", with_digits[held], digits))
        return found

    def endings(self) -> list[Suspect]:
        """The marks that texts end in. One source may end its headlines with a full stop, and another not."""
        ends = np.array([example.text[-1:] for example in self.rows])
        return [
            self.suspect(f"re:{re.escape(mark)}\\Z", "pattern", np.flatnonzero(ends == mark), [mark]) for mark in ".!?"
        ]

    def outside_the_text(self) -> list[Suspect]:
        """Some lengths, and each value of the other columns."""
        words = np.array([length(example.text) for example in self.rows])
        limits = sorted({int(limit) for limit in np.quantile(words, np.arange(1, 10) / 10)})
        lengths = [self.suspect(f"length:>{limit}", "length", np.flatnonzero(words > limit)) for limit in limits]
        rows: dict[str, list[int]] = defaultdict(list)
        for row, example in enumerate(self.rows):
            for name, value in example.columns.items():
                if len(value) <= 100 and "=" not in name and (name + value).isprintable():
                    rows[f"column:{name}={plain_value(value)}"].append(row)
        values = [self.suspect(name, "column", held) for name, held in rows.items() if len(held) >= self.min_count]
        return lengths + values


def kind_of(token: str) -> str:
    """`word`, `form` for a hashtag or a mention, or `symbol`. A link and a lone accent are of no kind."""
    if not token or re.match(FORMS["link"], token) or unicodedata.category(token[0]).startswith("M"):
        return ""
    return "word" if token[0].isalnum() or token[0] == "_" else "form" if len(token) > 1 else "symbol"


def union(parts: Iterable[Any]) -> np.ndarray:
    """The different rows, sorted."""
    rows = np.sort(np.concatenate([np.zeros(0, int), *(np.asarray(part, int) for part in parts)]))
    return rows[np.diff(rows, prepend=-1) > 0]
