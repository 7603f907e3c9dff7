"""What a robust accuracy can hide: how a model answers when a feature is moved, and whether debiasing it worked."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import cycle
from statistics import fmean
from typing import Literal, NamedTuple

from nflkit.features.editing import Piece, put_in, take_out
from nflkit.features.features import Feature
from nflkit.intervals import independent_rows, mean_recall, recalls, wilson, z_among
from nflkit.rows.row import Row
from nflkit.storage.metrics import Stress
from nflkit.storage.prediction import TextClassifier
from nflkit.thresholds import FEWEST_ROWS, MOST_COST, MOST_GAP

Moved = dict[str, list[int]]  # the predictions for all test rows with a feature "removed", and with it "inserted"
Outcome = Literal["worked", "unknown", "failed"]
_OUTCOMES = ("worked", "unknown", "failed")  # from the best to the worst


class Evidence(Enum):
    COST = auto()  # moving the feature lowers a label's recall
    GAP = auto()  # a label's recall differs between the rows with the feature and the others
    LOW_RECALL = auto()  # a label's recall is no better than chance
    FEW_ROWS = auto()


class Sign(NamedTuple):
    """What one label's test rows show."""

    outcome: Outcome
    size: float
    evidence: Evidence
    label: str = ""
    rows: int = 0
    part: str = ""  # how the feature was moved, or the spelling of its value
    recalls: tuple[float, ...] = ()


def move(
    feature: Feature, favoured: Sequence[str], test: Sequence[Row], before: list[int], model: TextClassifier
) -> Moved:
    """It is inserted into the rows of the labels that it avoids. A change that no row would get is left out."""
    parts = [take_out(feature, row.text) for row in test]
    removed = {i: rest for i, (rest, pieces) in enumerate(parts) if pieces}
    donors = [pieces[:1] for _, pieces in parts if pieces]
    if not donors and feature.kind == "literal":
        donors = [[Piece(feature.spelling, 0)]]
    takers = [i for i, row in enumerate(test) if model.labels[row.label] not in favoured and i not in removed]
    inserted = {i: put_in(test[i].text, pieces) for i, pieces in zip(takers, cycle(donors), strict=False)}
    moved = {}
    for change, texts in (("removed", removed), ("inserted", inserted)):
        if texts:
            logits = model.logits([replace(test[i], text=text).input for i, text in texts.items()])
            new = dict(zip(texts, logits.argmax(1).tolist(), strict=True))
            moved[change] = [new.get(i, predicted) for i, predicted in enumerate(before)]
    return moved


def stress(feature: Feature, moved: Moved, truth: list[int], before: list[int]) -> Stress:
    accuracies = {change: fmean(a == b for a, b in zip(truth, after, strict=True)) for change, after in moved.items()}
    cost = max((mean_recall(truth, before) - mean_recall(truth, after) for after in moved.values()), default=None)
    return Stress(feature.spelling, accuracies.get("removed"), accuracies.get("inserted"), cost)


def worst_sign(feature: Feature, moved: Moved, test: Sequence[Row], before: list[int], labels: Sequence[str]) -> Sign:
    """Among many groups, one looks bad by chance. So the more comparisons there are, the clearer a failure must be."""
    present = sorted({row.label for row in test})
    rows_of = {label: [i for i, row in enumerate(test) if row.label == label] for label in present}
    parts = feature.parts(test)
    z = z_among(len(present) * (len(moved) + len(parts)))
    signs = []
    for label, rows in rows_of.items():
        for change, after in moved.items():
            losses = [(before[i] == label) - (after[i] == label) for i in rows]
            signs.append(_cost(losses, z)._replace(label=labels[label], part=change))
        for part, held in parts.items():
            inside = [(test[i].group, before[i] == label) for i in rows if held[i]]
            outside = [(test[i].group, before[i] == label) for i in rows if not held[i]]
            gap = _gap(inside, outside, z)
            if not moved or gap.outcome == "failed":  # a feature that can be moved needs no counterexamples
                signs.append(gap._replace(label=labels[label], part=part))
    signs += _low_recalls(test, before, labels)
    return max(signs, key=lambda sign: (_OUTCOMES.index(sign.outcome), sign.size))


def _cost(losses: list[int], z: float) -> Sign:
    """A loss is 1 for a row that the move made wrong, and -1 for one that it made right."""
    cost = fmean(losses)
    outcome: Outcome = "worked" if cost <= MOST_COST and len(losses) >= FEWEST_ROWS else "unknown"
    if cost > MOST_COST and sum(losses) > z * math.sqrt(sum(map(abs, losses))):
        outcome = "failed"
    return Sign(outcome, cost, Evidence.COST, rows=len(losses))


def _gap(inside: list[tuple[int | None, bool]], outside: list[tuple[int | None, bool]], z: float) -> Sign:
    """Each row is given as its group, and whether it is right."""
    fewest = min(len(inside), len(outside))
    if fewest < FEWEST_ROWS:
        return Sign("unknown", 0.0, Evidence.FEW_ROWS, rows=fewest)
    shares = tuple(fmean(is_right for _, is_right in side) for side in (inside, outside))
    worths = [independent_rows(group for group, _ in side) for side in (inside, outside)]
    worse, better = sorted(zip(shares, worths, strict=True))
    gap = better[0] - worse[0]
    outcome: Outcome = "worked"
    if gap > MOST_GAP:
        outcome = "failed" if wilson(*worse, z)[1] < wilson(*better, z)[0] else "unknown"
    return Sign(outcome, gap, Evidence.GAP, recalls=shares)


def _low_recalls(test: Sequence[Row], before: list[int], labels: Sequence[str]) -> Iterator[Sign]:
    """A model that never gives a label is unmoved by any feature, which proves nothing."""
    for label, recall in recalls([row.label for row in test], before).items():
        if recall.share <= 1 / len(labels):
            yield Sign("unknown", 1 - recall.share, Evidence.LOW_RECALL, labels[label], recalls=(recall.share,))
