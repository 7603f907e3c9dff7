"""How two models differ on the same rows: by how much one leads, and which labels it gives up."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

from nflkit.intervals import Score, recalls, score
from nflkit.rows.row import Row
from nflkit.thresholds import GIVEN_UP, LEFT, LIKELY


def outcomes(rows: Sequence[Row], predictions: Sequence[int]) -> list[tuple[Hashable, bool]]:
    """Each row's group, and whether it is right."""
    groups = [("alone", row.fingerprint.exact) if row.group is None else row.group for row in rows]
    return [(group, row.label == label) for group, row, label in zip(groups, rows, predictions, strict=True)]


def recall_score(rows: Sequence[Row], predictions: Sequence[int]) -> Score:
    """The mean recall of the labels that have rows."""
    by_label = defaultdict(list)
    for row, outcome in zip(rows, outcomes(rows, predictions), strict=True):
        by_label[row.label].append(outcome)
    return score(list(by_label.values()))


def given_up(truth: Sequence[int], ours: Sequence[int], theirs: Sequence[int]) -> list[int]:
    """The labels of which our predictions clearly keep under half of their recall.

    It is no loss to trade one label for another that they had given up themselves, so ours must also be the lowest.
    """
    our_recalls, their_recalls = recalls(truth, ours), recalls(truth, theirs)
    too_low = max(GIVEN_UP, min((recall.share for recall in their_recalls.values()), default=0))
    lost = []
    for label, recall in our_recalls.items():
        if recall.share < min(too_low, LEFT * their_recalls[label].share):
            losses = [(b == label) - (a == label) for y, a, b in zip(truth, ours, theirs, strict=True) if y == label]
            if sum(losses) >= LIKELY * math.sqrt(sum(map(abs, losses))):
                lost.append(label)
    return lost
