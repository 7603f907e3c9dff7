"""Precision, recall and F1 for each class, as scikit-learn defines them, and how far to trust a figure."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nflkit.terminal import listed, log

_MOST_CLASSES_IN_MATRIX = 1000
_BINS = 10
_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9)


def class_metrics(truth: Sequence[int], predictions: Sequence[int], labels: Sequence[str]) -> dict[str, Any]:
    """A figure with no rows is 0. Macro F1 leaves out the labels that are neither true nor predicted."""
    pairs, true, predicted = Counter(zip(truth, predictions, strict=True)), Counter(truth), Counter(predictions)
    per_class = {
        label: {
            "precision": pairs[i, i] / max(1, predicted[i]),
            "recall": pairs[i, i] / max(1, true[i]),
            "f1": 2 * pairs[i, i] / max(1, true[i] + predicted[i]),
            "count": true[i],
        }
        for i, label in enumerate(labels)
    }
    classes, confusion = range(len(labels)), None
    if len(labels) <= _MOST_CLASSES_IN_MATRIX:
        confusion = [[pairs[row, column] for column in classes] for row in classes]
    macro_f1 = fmean(per_class[labels[i]]["f1"] for i in classes if true[i] or predicted[i])
    return {"macro_f1": macro_f1, "per_class": per_class, "confusion": confusion}


def recalls(truth: Sequence[int], predictions: Sequence[int]) -> dict[int, tuple[float, int]]:
    """The recall of each label that has rows, and their number."""
    right = Counter(label for label, predicted in zip(truth, predictions, strict=True) if label == predicted)
    return {label: (right[label] / rows, rows) for label, rows in Counter(truth).items()}


def mean_recall(truth: Sequence[int], predictions: Sequence[int]) -> float:
    return fmean(recall for recall, _ in recalls(truth, predictions).values())


def recall_interval(truth: Sequence[int], predictions: Sequence[int]) -> tuple[float, float]:
    """The mean recall's 95% interval, from those of the labels' recalls as Newcombe combines them."""
    found, mean = recalls(truth, predictions).values(), mean_recall(truth, predictions)
    down, up = (math.hypot(*(interval(r, rows)[end] - r for r, rows in found)) / len(found) for end in (0, 1))
    return mean - down, mean + up


def roc_auc(truth: Sequence[int], logits: Tensor) -> float | None:
    """The chance that a label's row scores higher for that label than another row does, as a mean over the labels."""
    areas, scores = [], logits.double().log_softmax(1)
    for label in sorted(set(truth)):
        is_label = torch.tensor(truth) == label
        own, others = scores[is_label, label], scores[~is_label, label].sort().values
        if len(others):  # a tie counts as a half
            beaten = (torch.searchsorted(others, own) + torch.searchsorted(others, own, right=True)) / 2
            areas.append(beaten.double().mean().item() / len(others))
    return fmean(areas) if areas else None


def calibration_error(truth: Sequence[int], logits: Tensor) -> float:
    """The mean gap between the likeliest label's probability and how often it is right, in ten bins of probability."""
    confidences, predictions = logits.double().softmax(1).max(1)
    gaps, bins = confidences - (predictions == torch.tensor(truth)).double(), (confidences * _BINS).ceil().long()
    return bins.bincount(gaps).abs().sum().item() / len(truth)


def by_threshold(truth: Sequence[int], logits: Tensor, labels: Sequence[str]) -> list[dict[str, Any]]:
    """With two labels: each one's precision and recall if it is given from some probability on."""
    table = []
    for i, label in enumerate(labels if len(labels) == 2 else ()):
        for least in _THRESHOLDS:
            is_given, is_true = logits.softmax(1)[:, i] >= least, torch.tensor(truth) == i
            right, given, true = (int(rows.sum()) for rows in (is_given & is_true, is_given, is_true))
            shares = {"precision": right / given if given else None, "recall": right / true if true else None}
            table.append({"label": label, "threshold": least} | shares)
    return table


def warn_of_unpredicted(truth: Sequence[int], predictions: Sequence[int], labels: Sequence[str], model: str) -> None:
    if never := [labels[i] for i in sorted(set(truth) - set(predictions))]:
        problem = f"never predicts {listed(never)}"
        if len(set(predictions)) == 1 and len(predictions) > 1:
            problem = f"predicts only one class, {labels[predictions[0]]!r}"
        log.warning(f"{model} {problem}: try more rows, more --epochs, another --seed or --class-weights balanced")


def interval(share: float, rows: int, z: float = 1.96) -> tuple[float, float]:
    """Wilson's interval for a share that was measured on so many rows. By default it is the 95% one."""
    centre = (share + z**2 / (2 * rows)) / (1 + z**2 / rows)
    half = z / (1 + z**2 / rows) * math.sqrt(share * (1 - share) / rows + z**2 / (4 * rows**2))
    return max(0.0, centre - half), min(1.0, centre + half)


def student_t(degrees: float) -> float:
    """The 97.5% quantile. Its logarithm is nearly a straight line in 1 / degrees, so a few values give the rest."""
    known = {math.inf: 1.960, 10: 2.228, 4: 2.776, 3: 3.182, 2: 4.303, 1: 12.706}
    return math.exp(np.interp(1 / degrees, [1 / n for n in known], np.log(list(known.values()))))
