"""What becomes of a feature in production: is it the same, gone, or broken?

A feature's tie is how much more often its rows have its label than other rows do. Where rows have no labels, naive
Bayes labels each text from everything but the feature. Another mix of labels would imitate a change, so a change must
show both under training's mix and under the one that production seems to have.
"""

from collections.abc import Sequence

import numpy as np

from nflkit.data import Example
from nflkit.features.bayes import Bayes
from nflkit.features.features import parse_feature
from nflkit.metrics import interval
from nflkit.shortcuts.candidates import Suspect
from nflkit.shortcuts.verdicts import Judge
from nflkit.text import tokens_of
from nflkit.thresholds import CLEAR, LEFT


class Production:
    def __init__(self, examples: Sequence[Example], judge: Judge) -> None:
        """The examples' labels are numbered as the corpus numbers them, and are negative where there is none."""
        self.examples, self.judge, corpus = examples, judge, judge.corpus
        self.labels, classes = np.array([example.label for example in examples]), len(corpus.label_rows)
        self.bayes = Bayes(corpus.counts, classes, (tokens_of(example.text) for example in examples))
        # Production's mix of labels is the one under which naive Bayes' confusions give its predictions there.
        confusion = np.zeros((classes, classes))
        np.add.at(confusion, (judge.bayes.logits().argmax(1).numpy(), corpus.labels), 1)
        predicted = np.bincount(self.bayes.logits().argmax(1).numpy(), minlength=classes) / len(examples)
        mix = np.linalg.lstsq(confusion / corpus.label_rows, predicted, rcond=None)[0].clip(min=0.01)
        self.mixes = [np.ones(len(corpus.labels)), (mix / corpus.label_rows)[corpus.labels]]  # as weights of the rows

    def change(self, suspect: Suspect, held: np.ndarray) -> tuple[str, bool]:
        """The change in a feature that these production rows hold, and whether their own labels showed it."""
        corpus, judge = self.judge.corpus, self.judge
        in_training = np.isin(np.arange(len(corpus.labels)), suspect.rows)
        most = interval(held.mean(), len(held), CLEAR)[1]
        if all(most < LEFT * np.average(in_training, weights=mix) for mix in self.mixes):
            return "gone", False
        known = self.labels >= 0
        if known.any():
            mix = ((np.bincount(self.labels[known], minlength=len(corpus.label_rows)) + 1) / corpus.label_rows)[
                corpus.labels
            ]
            before = _tie(in_training, corpus.labels == suspect.label, mix)
            if (change := _compare([before], _tie(held[known], self.labels[known] == suspect.label))) != "unknown":
                return change, True
        tokens = judge.tokens_in(suspect)
        said_before, said_now = (b.logits(tokens).argmax(1).numpy() == suspect.label for b in (judge.bayes, self.bayes))
        return _compare([_tie(in_training, said_before, mix) for mix in self.mixes], _tie(held, said_now)), False

    def judge_feature(self, suspect: Suspect) -> None:
        """Two signs make a shortcut: it changes, and it is a form, unrelated to its label, or belied by labels."""
        held = np.array(parse_feature(suspect.word).holds(self.examples))
        change, by_labels = self.change(suspect, held)
        suspect.change = change
        before = len(suspect.rows) / len(self.judge.corpus.labels)
        shares = f"It is in {before:.1%} of the training rows, and in {held.mean():.1%} of the production texts."
        if change == "same" and by_labels:
            suspect.verdict, suspect.asks = "genuine", False
            suspect.reasons = [shares, "The labelled production rows tie it to the same label."]
        elif change in ("same", "unknown"):  # the rest of a text can hold its source too, so `same` overrules nothing
            suspect.reasons = [shares, *suspect.reasons]
        else:
            is_belied = change == "broken" and (
                by_labels and suspect.kind != "theme" or self.judge.is_unrelated(suspect)
            )
            if suspect.verdict == "unsure" and (is_belied or self.judge.is_form(suspect)):
                suspect.verdict, suspect.reasons = "shortcut", []
            elif suspect.verdict == "unsure":
                suspect.reasons = ["An honest feature can change too, and cancelling one does harm."]
            broken = "In production, its rows no longer " + (
                "have that label." if by_labels else "read like that label."
            )
            suspect.reasons = [shares, *[broken] * (change == "broken"), *suspect.reasons]


def _tie(held: np.ndarray, has_label: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """The tie and its variance. Each side has two more rows, one of either label, so that a few rows prove little."""
    weights = np.ones(len(held)) if weights is None else weights / weights.mean()
    shares = [((weights * has_label)[side].sum() + 1) / (weights[side].sum() + 2) for side in (held, ~held)]
    return shares[0] - shares[1], sum(
        p * (1 - p) / (side.sum() + 2) for p, side in zip(shares, (held, ~held), strict=True)
    )


def _compare(before: Sequence[tuple[float, float]], now: tuple[float, float]) -> str:
    tie, variance = now
    if all(tie < LEFT * old and old - tie > CLEAR * (variance + old_variance) ** 0.5 for old, old_variance in before):
        return "broken"
    return "same" if tie > CLEAR * variance**0.5 and tie >= LEFT * min(old for old, _ in before) else "unknown"
