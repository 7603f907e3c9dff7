"""The shortcuts of a sample of production: features that give the label away there, and did not in training.

A second stage learns them, and they flatter every metric on rows of the same sample.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nflkit.features.features import parse_feature
from nflkit.intervals import mean_recall, z_among
from nflkit.rows.row import Row
from nflkit.shortcuts.candidates import Corpus
from nflkit.thresholds import FEWEST_ROWS, FLATTERS, LEFT

_MOST = 3


class OwnShortcut(NamedTuple):
    feature: str
    recall: float  # the mean recall that it gives alone, on those rows


def own_shortcuts(labelled: Sequence[Row], training: Sequence[Row]) -> list[OwnShortcut]:
    """With no training rows to compare with, words are passed over, as they may be what the label means."""
    labels = sorted({row.label for row in labelled})
    if len(labelled) < FEWEST_ROWS or len(labels) < 2:
        return []
    corpus = Corpus(labelled, min_count=FEWEST_ROWS)
    candidates = [*corpus.endings(), *corpus.forms(), *corpus.single_tokens()]
    candidates = [one for one in candidates if len(one.rows) >= corpus.min_count and (training or one.kind != "word")]
    z = z_among(len(candidates))
    clear = [one for one in candidates if one.explained / len(labels) >= FLATTERS and one.strength > z]
    old_labels = np.array([row.label for row in training])
    found: list[OwnShortcut] = []
    tokens: set[str] = set()
    for suspect in sorted(clear, key=lambda one: -one.explained):
        held = np.array(parse_feature(suspect.word).holds(training), dtype=bool)
        is_label = old_labels == labels[suspect.label]
        explained_before = held[is_label].mean() - held[~is_label].mean() if 0 < is_label.sum() < len(held) else 0.0
        if explained_before >= LEFT * suspect.explained or not tokens.isdisjoint(suspect.tokens):
            continue
        tokens.update(suspect.tokens)
        other = (suspect.label + 1) % len(labels)
        predictions = np.where(np.isin(np.arange(len(labelled)), suspect.rows), suspect.label, other)
        found.append(OwnShortcut(suspect.word, mean_recall(corpus.labels.tolist(), predictions.tolist())))
    return found[:_MOST]
