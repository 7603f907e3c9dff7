"""What becomes of a feature in production: is it the same, gone, or broken?

A feature's correlation is how much more often its rows have its label than other rows do. Where rows have no labels,
naive Bayes labels each text without reading the feature, or any shortcut. Another mix of labels would imitate a change,
so a change must show both under training's mix and under the one that production seems to have.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from nflkit.features.bayes import Bayes
from nflkit.features.features import Feature, parse_feature
from nflkit.intervals import mean_recall_interval, recalls, wilson
from nflkit.rows.row import Row
from nflkit.shortcuts.candidates import Suspect, union
from nflkit.shortcuts.reasons import Change, Reason
from nflkit.shortcuts.verdicts import Judge
from nflkit.text import tokens_of
from nflkit.thresholds import CLEAR, FEWEST_ROWS, LEFT


class _Correlation(NamedTuple):
    size: float
    variance: float


class Production:
    def __init__(self, rows: Sequence[Row], judge: Judge, shortcuts: Sequence[Suspect]) -> None:
        """The rows' labels are numbered as the corpus numbers them, and are negative where there is none."""
        self.rows = rows
        self.judge = judge
        corpus = judge.corpus
        classes = len(corpus.label_rows)
        self.tokens = [set(tokens_of(row.text)) for row in rows]
        self.bayes = Bayes(corpus.counts, classes, self.tokens)
        self.unread = {token for one in shortcuts if one.kind != "theme" for token in judge.tokens_in(one)}
        predicted_before, predicted_now = self._predictions(self.unread)

        self.labels = np.array([row.label for row in rows])
        self.labels_are_random = not self._are_mistakes(predicted_now, classes)

        # Production's mix of labels is the one under which naive Bayes' confusions give its predictions there.
        confusion = np.zeros((classes, classes))
        np.add.at(confusion, (predicted_before, corpus.labels), 1)
        shares = np.bincount(predicted_now, minlength=classes) / len(rows)
        mix = np.linalg.lstsq(confusion / corpus.label_rows, shares, rcond=None)[0].clip(min=0.01)
        self.mixes = [np.ones(len(corpus.labels)), (mix / corpus.label_rows)[corpus.labels]]  # as weights of the rows

    def _are_mistakes(self, predicted: np.ndarray, classes: int) -> bool:
        """Whether the labelled rows were chosen for being some model's mistakes.

        Naive Bayes is then clearly worse than chance on them, or clearly less sure of them than of the other texts.
        """
        known = self.labels >= 0
        by_label = recalls(self.labels[known].tolist(), predicted[known].tolist())
        if len(by_label) > 1 and mean_recall_interval(by_label.values())[1] < 1 / classes:
            return True
        if min(known.sum(), (~known).sum()) < FEWEST_ROWS:
            return False
        first, second = self.bayes.logits(self.unread).topk(2).values.T.numpy()
        ranks = (first - second).argsort().argsort() / len(first)
        error = ranks.std() * (1 / known.sum() + 1 / (~known).sum()) ** 0.5
        return bool(ranks[~known].mean() - ranks[known].mean() > CLEAR * error)

    def _predictions(self, without: Collection[str]) -> list[np.ndarray]:
        """Naive Bayes' labels for the training rows, and for production."""
        return [bayes.logits(without).argmax(1).numpy() for bayes in (self.judge.bayes, self.bayes)]

    def _change(self, rows: np.ndarray, held: np.ndarray, label: int, tokens: Collection[str]) -> tuple[Change, bool]:
        """The change in a feature of these training rows and production rows, and whether their labels showed it."""
        corpus = self.judge.corpus
        in_training = np.isin(np.arange(len(corpus.labels)), rows)
        most = wilson(held.mean(), len(held), CLEAR)[1]
        if all(most < LEFT * np.average(in_training, weights=mix) for mix in self.mixes):
            return "gone", False
        known = self.labels >= 0
        if known.any() and self.labels_are_random:
            shares = np.bincount(self.labels[known], minlength=len(corpus.label_rows)) + 1
            before = _correlation(in_training, corpus.labels == label, (shares / corpus.label_rows)[corpus.labels])
            change = _compare([before], _correlation(held[known], self.labels[known] == label))
            if change != "unknown":
                return change, True
        said_before, said_now = (labels == label for labels in self._predictions({*tokens, *self.unread}))
        befores = [_correlation(in_training, said_before, mix) for mix in self.mixes]
        return _compare(befores, _correlation(held, said_now)), False

    def judge_feature(self, suspect: Suspect) -> None:
        """Call it for the strongest features first, since a broken one must not mislead naive Bayes about the next."""
        held = np.array(parse_feature(suspect.word).holds(self.rows))
        tokens = self.judge.tokens_in(suspect)
        suspect.change, by_labels = self._change(suspect.rows, held, suspect.label, tokens)
        reasons = [Reason.SHARES]
        if suspect.kind == "theme":  # the rest of a text is of its source too, so production cannot overrule training
            reasons += suspect.reasons
        elif suspect.change == "same":
            suspect.verdict = "genuine" if by_labels or suspect.verdict == "genuine" else "unsure"
            reasons.append(Reason.HOLDS_BY_LABELS if by_labels else Reason.HOLDS)
        elif suspect.change == "broken":
            doubt = None if suspect.verdict == "shortcut" else self._why_it_may_be_genuine(suspect)
            reasons.append(Reason.BROKEN_BY_LABELS if by_labels else Reason.BROKEN)
            if doubt:
                reasons.append(doubt)
            else:
                suspect.verdict = "shortcut"
                self.unread.update(tokens)
        elif suspect.change == "gone" and suspect.verdict == "unsure":
            if self.judge.is_form(suspect):
                suspect.verdict = "shortcut"
            else:
                reasons.append(Reason.MAY_CHANGE_ANYWAY)
        else:
            reasons += suspect.reasons
        suspect.reasons = reasons

    def _why_it_may_be_genuine(self, suspect: Suspect) -> Reason | None:
        """Texts of another kind weaken every correlation, so a broken feature may still be what its label means."""
        if suspect.verdict == "genuine":
            return Reason.NEAR_NAME
        if self._like_words_hold(suspect):
            return Reason.LIKE_WORDS_HOLD
        if not self.judge.is_form(suspect) and self.judge.carries_the_label(suspect):
            return Reason.CARRIES_LABEL
        return None

    def _like_words_hold(self, suspect: Suspect) -> bool:
        """`wonderful` means what `great` does, which still works. `she` means what `her` does, which is broken too."""
        like = self.judge.like_words(suspect)
        if not self.judge.like_words_agree(suspect):
            return False
        corpus = self.judge.corpus
        tokens = {form for word in like for form in corpus.forms_of[word]}
        like_held = np.array([not tokens.isdisjoint(own) for own in self.tokens])
        rows = union(corpus.rows_of[word] for word in like)
        change, _ = self._change(rows, like_held, suspect.label, {*tokens, *self.judge.tokens_in(suspect)})
        return change != "broken"

    def compare_values(self, suspect: Suspect, feature: Feature) -> None:
        """For a column or the overlap of pairs: find the value whose share of the rows differs most in production."""
        before, now = (feature.values(rows) for rows in (self.judge.corpus.rows, self.rows))
        if not any(now):
            return
        shares = {
            value: (before.count(value) / len(before), now.count(value) / len(now)) for value in {*before} if value
        }
        value = max(sorted(shares), key=lambda value: shares[value][1] - shares[value][0])
        old, new = shares[value]
        has_grown = LEFT * wilson(new, len(now), CLEAR)[0] > old
        suspect.change = "shifted" if has_grown else "unknown"
        suspect.grown_value = (value, old, new)


def _correlation(held: np.ndarray, has_label: np.ndarray, weights: np.ndarray | None = None) -> _Correlation:
    """Each side has two more rows, one of either label, so that a few rows prove little."""
    weights = np.ones(len(held)) if weights is None else weights / weights.mean()
    shares, variance = [], 0.0
    for side in (held, ~held):
        shares.append(((weights * has_label)[side].sum() + 1) / (weights[side].sum() + 2))
        variance += shares[-1] * (1 - shares[-1]) / (side.sum() + 2)
    return _Correlation(shares[0] - shares[1], variance)


def _compare(befores: Sequence[_Correlation], now: _Correlation) -> Change:
    def has_fallen(before: _Correlation) -> bool:
        is_clear = before.size - now.size > CLEAR * (now.variance + before.variance) ** 0.5
        return is_clear and now.size < LEFT * before.size

    if all(map(has_fallen, befores)):
        return "broken"
    is_there = now.size > CLEAR * now.variance**0.5
    return "same" if is_there and now.size >= LEFT * min(before.size for before in befores) else "unknown"
