"""Precision, recall and F1 for each class as scikit-learn defines them, and what a model's probabilities are worth."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

import torch
from torch import Tensor

from nflkit.intervals import independent_rows, wilson
from nflkit.rows.row import Row
from nflkit.storage.metrics import AtThreshold, ForPrecision, OfClass
from nflkit.storage.prediction import Threshold

_MOST_CLASSES_IN_MATRIX = 1000
_BINS = 10
_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9)


def independent(rows: Iterable[Row]) -> float | None:
    """How many unrelated rows these are worth, or None if they are all unrelated."""
    groups = [row.group for row in rows]
    worth = independent_rows(groups)
    return worth if worth < len(groups) else None


def per_class(rows: Sequence[Row], predictions: Sequence[int], labels: Sequence[str]) -> dict[str, OfClass]:
    """A metric with no rows is 0."""
    rows_of: list[list[Row]] = [[] for _ in labels]
    for row in rows:
        rows_of[row.label].append(row)
    given = Counter(predictions)
    right = Counter(row.label for row, predicted in zip(rows, predictions, strict=True) if row.label == predicted)
    return {
        label: OfClass(
            precision=right[i] / max(1, given[i]),
            recall=right[i] / max(1, len(rows_of[i])),
            f1=2 * right[i] / max(1, len(rows_of[i]) + given[i]),
            count=len(rows_of[i]),
            independent=independent(rows_of[i]),
        )
        for i, label in enumerate(labels)
    }


def macro_f1(classes: Sequence[OfClass], predictions: Sequence[int]) -> float:
    """It leaves out the labels that are neither true nor predicted."""
    given = set(predictions)
    return fmean(one.f1 for i, one in enumerate(classes) if one.count or i in given)


def confusion(truth: Sequence[int], predictions: Sequence[int], classes: int) -> list[list[int]] | None:
    if classes > _MOST_CLASSES_IN_MATRIX:
        return None
    pairs = Counter(zip(truth, predictions, strict=True))
    return [[pairs[true, predicted] for predicted in range(classes)] for true in range(classes)]


def roc_auc(truth: Sequence[int], logits: Tensor) -> float | None:
    """The chance that a label's row scores higher for that label than another row does, as a mean over the labels."""
    scores = logits.double().log_softmax(1)
    areas = []
    for label in sorted(set(truth)):
        is_label = torch.tensor(truth) == label
        own = scores[is_label, label]
        others = scores[~is_label, label].sort().values
        if len(others):  # an equal score counts as a half
            beaten = (torch.searchsorted(others, own) + torch.searchsorted(others, own, right=True)) / 2
            areas.append(beaten.double().mean().item() / len(others))
    return fmean(areas) if areas else None


def calibration_error(truth: Sequence[int], logits: Tensor) -> float:
    """The mean gap between the likeliest label's probability and how often it is right, in ten bins of probability."""
    confidences, predictions = logits.double().softmax(1).max(1)
    gaps = confidences - (predictions == torch.tensor(truth)).double()
    bins = (confidences * _BINS).ceil().long()
    return bins.bincount(gaps).abs().sum().item() / len(truth)


def by_threshold(truth: Sequence[int], logits: Tensor, labels: Sequence[str]) -> list[AtThreshold]:
    """With two labels: each one's precision and recall if it is given from some probability on."""
    table = []
    for i, label in enumerate(labels if len(labels) == 2 else ()):
        is_true = torch.tensor(truth) == i
        for least in _THRESHOLDS:
            is_given = logits.softmax(1)[:, i].double() >= least
            right, given, true = (int(rows.sum()) for rows in (is_given & is_true, is_given, is_true))
            table.append(AtThreshold(label, least, right / given if given else None, right / true if true else None))
    return table


def for_precision(rows: Sequence[Row], logits: Tensor, wanted: Threshold, labels: Sequence[str]) -> ForPrecision:
    """The lowest threshold at which the whole interval of the label's precision is at least the wanted one.

    There is none if all rows have that label, as any threshold would then seem precise.
    """
    probabilities = logits.softmax(1)[:, wanted.label].tolist()
    order = sorted(range(len(rows)), key=lambda i: -probabilities[i])
    true = sum(row.label == wanted.label for row in rows)
    found = ForPrecision(labels[wanted.label], wanted.value)
    sizes: Counter[int | None] = Counter()  # of the groups among the rows so far
    squares = right = 0
    for given, i in enumerate(order, 1):
        right += rows[i].label == wanted.label
        squares += 1 if rows[i].group is None else 2 * sizes[rows[i].group] + 1
        sizes[rows[i].group] += 1
        below = probabilities[order[given]] if given < len(order) else -1.0
        interval = wilson(right / given, given**2 / squares)
        if below < probabilities[i] and interval[0] >= wanted.value and right and true < len(rows):
            threshold = _shortest_between(below, probabilities[i])
            found = ForPrecision(found.label, wanted.value, threshold, right / given, interval, right / true)
    return found


def _shortest_between(below: float, at_most: float) -> float:
    """A number with few digits, which a user can type."""
    rounded_down = (int(at_most * 10**digits) / 10**digits for digits in range(2, 16))
    return next((value for value in rounded_down if below < value <= at_most), at_most)
