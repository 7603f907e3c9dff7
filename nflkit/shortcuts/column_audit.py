"""Whole columns: how much of the label each gives away, and whether a model could read it from the texts."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nflkit.shortcuts.features import MOST_GROUPS, column_values
from nflkit.shortcuts.scoring import Scorer
from nflkit.tables.labels import label_key

_GIVES_AWAY = 0.2  # less is not worth a mention
_REVEALED = 0.75  # an area under the ROC curve
_MOST_VALUES_TRIED = 5
_MOST_WORDS = 5000


class Column(NamedTuple):
    name: str
    gives_away: float  # from 0, if its value says nothing of the label, to 1, if it decides it
    revealed: float | None  # how well the texts tell its values apart within a label; None if no label has two
    restates_label: bool

    @property
    def may_show(self) -> bool:
        return self.revealed is None or self.revealed >= _REVEALED


def audit_columns(scorer: Scorer, label_names: Sequence[str]) -> list[Column]:
    """The columns that say something of the label."""
    found, label_keys = [], {label_key(name) for name in label_names}
    for name in dict.fromkeys(name for example in scorer.examples for name in example.columns):
        values = [value or "" for value in column_values(scorer.examples, name)]
        count = Counter(values)
        if "=" in name or not name.isprintable() or not 2 <= len(count) <= MOST_GROUPS:
            continue
        groups = np.unique(values, return_inverse=True)[1]
        if (gives_away := _gives_away(groups, scorer.labels)) < _GIVES_AWAY:
            continue
        column = Column(name, gives_away, _revealed(groups, scorer), restates_label=False)
        is_vote = 2 * sum(rows for value, rows in count.items() if label_key(value) in label_keys) > len(values)
        is_number = all(re.fullmatch(r"[-+\d.,e%]*", value) for value in count)
        # Stars, scores and counts of votes are numbers that the texts reveal no further than they reveal the label.
        # A code for each label could as well be a source, so it is not set aside.
        is_score = is_number and (len(count) > scorer.classes or column.revealed is not None)
        is_hidden = (column.revealed or 0) < _REVEALED
        found.append(column._replace(restates_label=is_hidden and (is_vote or is_score)))
    return found


def _gives_away(groups: np.ndarray, labels: np.ndarray) -> float:
    """The mean recall of guessing each row's label from the other rows of its group, scaled so that chance is 0."""
    sizes = np.bincount(labels)
    table = np.zeros((groups.max() + 1, len(sizes)))
    np.add.at(table, (groups, labels), 1)
    shares = table / sizes
    best = np.sort(shares, axis=1)[:, -2:]
    rival = np.where(shares == best[:, 1:], best[:, :1], best[:, 1:])  # the highest share among the other labels
    recalls = (table * ((table - 1) / sizes > rival)).sum(0) / sizes
    return float((recalls.mean() - 1 / len(sizes)) / (1 - 1 / len(sizes)))


def _revealed(groups: np.ndarray, scorer: Scorer) -> float | None:
    """How well naive Bayes, learning from every second row, tells a value from the rest among rows of one label."""
    learns = np.arange(len(groups)) % 2 == 0
    wins = pairs = 0.0
    for value in np.argsort(-np.bincount(groups))[:_MOST_VALUES_TRIED]:
        has_value, evidence = groups == value, np.zeros(len(groups))
        inside, outside = has_value & learns, ~has_value & learns
        share = (inside.sum() + 1) / (learns.sum() + 2)
        for word in scorer.words[:_MOST_WORDS]:
            hits, misses = inside[word.rows].sum() + share, outside[word.rows].sum() + 1 - share
            evidence[word.rows] += np.log(hits / misses * (1 - share) / share)
        for label in np.unique(scorer.labels[has_value]):
            judged = ~learns & (scorer.labels == label)
            others = np.sort(evidence[judged & ~has_value])
            own = evidence[judged & has_value]
            if min(len(own), len(others)) >= 5:
                wins += (others.searchsorted(own, "left") + others.searchsorted(own, "right")).sum() / 2
                pairs += len(own) * len(others)
    return wins / pairs if pairs else None
