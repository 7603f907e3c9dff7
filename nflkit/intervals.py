"""How far to trust a metric. Every interval is a 95% one, and counts groups of related rows where there are any."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np

Z = 1.96
Interval = tuple[float, float]


def independent_rows(groups: Iterable[Hashable]) -> float:
    """How many unrelated rows these are worth, if the rows of a group stand or fall together. None is no group."""
    sizes = Counter(groups)
    alone = sizes.pop(None, 0)
    squares = alone + sum(size**2 for size in sizes.values())
    return (alone + sizes.total()) ** 2 / squares if squares else 0.0


def wilson(share: float, rows: float, z: float = Z) -> Interval:
    """Wilson's interval for a share that was measured on so many rows."""
    if not rows:
        return 0.0, 1.0
    centre = (share + z**2 / (2 * rows)) / (1 + z**2 / rows)
    half = z / (1 + z**2 / rows) * math.sqrt(share * (1 - share) / rows + z**2 / (4 * rows**2))
    return max(0.0, centre - half), min(1.0, centre + half)


def z_among(tests: int) -> float:
    """The z at which chance alone makes any of so many tests clear at most one time in twenty (Bonferroni)."""
    return NormalDist().inv_cdf(1 - 0.025 / max(1, tests))


class Recall(NamedTuple):
    share: float
    rows: float  # independent ones


def recalls(truth: Sequence[int], predictions: Sequence[int], groups: Sequence[Hashable] = ()) -> dict[int, Recall]:
    """The recall of each label that has rows."""
    rows_of: dict[int, list[int]] = defaultdict(list)
    for row, label in enumerate(truth):
        rows_of[label].append(row)
    found = {}
    for label, rows in sorted(rows_of.items()):
        count = independent_rows(groups[row] for row in rows) if groups else len(rows)
        found[label] = Recall(fmean(predictions[row] == label for row in rows), count)
    return found


def mean_recall(truth: Sequence[int], predictions: Sequence[int]) -> float:
    return fmean(recall.share for recall in recalls(truth, predictions).values())


def mean_recall_interval(by_label: Iterable[Recall]) -> Interval:
    """Price and Bonett's (2004). With K labels, each gets 2/K more right rows and 4/K more rows."""
    found = list(by_label)
    sizes = np.array([recall.rows for recall in found]) + 4 / len(found)
    shares = (np.array([recall.share * recall.rows for recall in found]) + 2 / len(found)) / sizes
    half = Z * math.sqrt((shares * (1 - shares) / sizes).sum()) / len(found)
    return max(0.0, float(shares.mean()) - half), min(1.0, float(shares.mean()) + half)


class Score(NamedTuple):
    """A mean of accuracies, each on a part of the rows, such as a label's. It keeps what a paired interval needs."""

    value: float
    pulls: dict[Hashable, float]  # by how much each group of rows moves the value from what its parts would expect
    step: float  # the mean square of the change in the value from getting one more group right


def score(parts: Sequence[Sequence[tuple[Hashable, bool]]]) -> Score:
    """Each part lists its rows, as a row's group and whether it is right. A row in no group needs a name of its own."""
    pulls: dict[Hashable, float] = defaultdict(float)
    accuracies = [fmean(is_right for _, is_right in part) for part in parts]
    for part, accuracy in zip(parts, accuracies, strict=True):
        for group, is_right in part:
            pulls[group] += (is_right - accuracy) / len(part) / len(parts)
    steps = [1 / (len(parts) * independent_rows(group for group, _ in part)) ** 2 for part in parts]
    return Score(fmean(accuracies), pulls, fmean(steps))


def paired_margin(ours: Sequence[Score], theirs: Sequence[Score]) -> float:
    """Half the width of the interval for the difference of two models on the same rows. Each has a score per seed.

    A row that both get right, or both wrong, says nothing of which is better. As in Bonett and Price (2012), each model
    is granted one more row that only it gets right, so that a few rows prove little.
    """
    differences: dict[Hashable, float] = defaultdict(float)
    for sign, scores in ((1, ours), (-1, theirs)):
        for one in scores:
            for group, pull in one.pulls.items():
                differences[group] += sign * pull / len(scores)
    granted = sum(fmean(one.step for one in scores) for scores in (ours, theirs))
    return Z * math.sqrt(sum(difference**2 for difference in differences.values()) + granted)


def student_t(degrees: float) -> float:
    """The 97.5% quantile. Its logarithm is nearly a straight line in 1 / degrees, so a few values give the rest."""
    known = {math.inf: 1.960, 10: 2.228, 4: 2.776, 3: 3.182, 2: 4.303, 1: 12.706}
    return math.exp(np.interp(1 / degrees, [1 / n for n in known], np.log(list(known.values()))))
