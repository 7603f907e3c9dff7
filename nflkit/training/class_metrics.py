"""Precision, recall and F1 for each class, as scikit-learn defines them, and how far to trust a figure."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nflkit.tables.labels import listed

_MOST_CLASSES_IN_MATRIX = 1000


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


def warn_of_unpredicted(truth: Sequence[int], predictions: Sequence[int], labels: Sequence[str], model: str) -> None:
    log = logging.getLogger("nfl")
    if never := [labels[i] for i in sorted(set(truth) - set(predictions))]:
        problem = f"never predicts {listed(never)}"
        if len(set(predictions)) == 1 and len(predictions) > 1:
            problem = f"predicts only one class, {labels[predictions[0]]!r}"
        log.warning(f"{model} {problem}: try more rows, more --epochs, another --seed or --class-weights balanced")


def interval(share: float, rows: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share that was measured on so many rows."""
    z = 1.96
    centre = (share + z**2 / (2 * rows)) / (1 + z**2 / rows)
    half = z / (1 + z**2 / rows) * math.sqrt(share * (1 - share) / rows + z**2 / (4 * rows**2))
    return max(0.0, centre - half), min(1.0, centre + half)


def student_t(degrees: float) -> float:
    """The 97.5% quantile. Its logarithm is nearly a straight line in 1 / degrees, so a few values give the rest."""
    known = {math.inf: 1.960, 10: 2.228, 4: 2.776, 3: 3.182, 2: 4.303, 1: 12.706}
    return math.exp(np.interp(1 / degrees, [1 / n for n in known], np.log(list(known.values()))))
