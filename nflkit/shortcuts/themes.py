"""Themes: groups of like words that lean to a label together, as when that label's rows came from one source.

The audit's score cannot see them, since each of the words is explained by its neighbors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit.shortcuts import meaning
from nflkit.shortcuts.candidates import Candidate
from nflkit.shortcuts.features import parse_feature
from nflkit.shortcuts.scoring import Scorer
from nflkit.shortcuts.sentence_encoder import ALIKE, SentenceEncoder
from nflkit.shortcuts.token_index import END, distinct

_MOST_LABELS, _FEWEST_ROWS = 30, 30  # only the largest labels get themes
_LEANING_WORDS, _SPELT_WORDS = 400, 10
_TRIED, _LISTED = 6, 2  # themes of each label
_LEAST_GAP = 0.15
_UNCLEAR = 0.4  # standard deviations from the border between two sources
_DECIDES = 0.8  # the share of a label's rows that its source must have


class Theme(NamedTuple):
    candidate: Candidate
    words: list[str]  # those in its spelling, the most telling first
    label: int
    share: float  # of that label's rows, those that hold it
    others: float  # the same for the other labels' rows

    @property
    def gap(self) -> float:
        return self.share - self.others


def find_themes(scorer: Scorer, encoder: SentenceEncoder, labels: np.ndarray) -> list[Theme]:
    """The themes, widest gap first. `labels` has one for each of the scorer's rows, or -1 to leave it out."""
    is_used, tokens = labels >= 0, scorer.index.tokens
    known = [w for w in scorer.words if is_used[w.rows].sum() >= 3 and tokens[w.tokens[0]] in encoder.place]
    sizes, total, found = np.bincount(labels[is_used]), is_used.sum(), list[Theme]()
    largest = [int(label) for label in np.argsort(-sizes)[:_MOST_LABELS] if _FEWEST_ROWS <= sizes[label] < total]
    if not known:
        return []
    spellings, rows = [tokens[word.tokens[0]] for word in known], np.array([is_used[word.rows].sum() for word in known])
    for label in largest:
        is_label = labels == label
        hits = np.array([is_label[word.rows].sum() for word in known])
        prior = torch.tensor([hits.sum() / rows.sum()])
        z = meaning.z_scores(torch.tensor(np.stack([hits, rows - hits], 1)), torch.cat([prior, 1 - prior]))[:, 0]
        leaning = [i for i in z.argsort(descending=True, stable=True)[:_LEANING_WORDS].tolist() if z[i] > 1.7]
        themes = []
        for group in _group(encoder.vectors([spellings[i] for i in leaning]), z[leaning].float()):
            words = [spellings[leaning[i]] for i in group]
            candidate = _candidate(words, scorer)
            inside = int(is_label[candidate.rows].sum())
            shares = (inside / sizes[label], (is_used[candidate.rows].sum() - inside) / (total - sizes[label]))
            themes.append(Theme(candidate, words, label, *map(float, shares)))
        found += sorted(themes, key=lambda theme: -theme.gap)[:_LISTED]
    return sorted((theme for theme in found if theme.gap >= _LEAST_GAP), key=lambda theme: -theme.gap)


def _group(vectors: Tensor, z: Tensor) -> list[list[int]]:
    """Groups among the unit vectors of words that are sorted by how far they lean, `z`. Each lists its first words."""
    groups: list[list[int]] = []
    free = torch.ones(len(vectors), dtype=torch.bool)
    alike = (vectors @ vectors.T >= ALIKE).float()
    while len(groups) < _TRIED and free.any():
        # Start from the word whose like words lean most, and move to their centre.
        start = int(((alike @ (z * free)) * free).argmax())
        members = (alike[start] > 0) & free
        for _ in range(3):
            first = members.nonzero()[:_SPELT_WORDS, 0]
            members = (vectors @ F.normalize(vectors[first].mean(0), dim=0) >= ALIKE) & free
        groups.append(first.tolist())
        free &= ~members
        free[start] = False
    return [group for group in groups if len(group) >= 3]


def _candidate(words: Sequence[str], scorer: Scorer) -> Candidate:
    feature, index = parse_feature("theme:" + ",".join(words)), scorer.index
    is_member = np.zeros(len(index.tokens), dtype=bool)
    is_member[[index.id_of(word) for word in feature.words]] = True
    is_member[END] = False  # the id of a word that no text has
    for token in scorer.contractions:
        is_member[token] = not feature.words.isdisjoint(index.tokens[token].split("'"))
    rows = distinct(index.rows[is_member[index.ids]])
    return Candidate(feature.spelling, "theme", rows, tuple(index.id_of(word) for word in words))


def sort_into_sources(texts: Tensor, centres: Tensor, labels: Tensor) -> Tensor:
    """Each text's source, or -1 if that is unclear.

    The texts' vectors [N, D] first go to the nearest of the themes' centres [K, D]. Then each source's own texts take
    the place of its centre, as in k-means, which finds the texts that use none of a theme's words. Every label
    counts the same, or else a large source would be cut in two.
    """
    weights = len(labels) / (len(labels.unique()) * labels.bincount()[labels])  # their mean is 1
    texts = texts - (weights[:, None] * texts).mean(0)
    for _ in range(2):
        nearest = (texts @ centres.T).argmax(1)
        centres = F.normalize(torch.zeros_like(centres).index_add(0, nearest, weights[:, None] * texts))
    closeness, sources = (texts @ centres.T).topk(2)
    margin = closeness[:, 0] - closeness[:, 1]
    return torch.where(margin > _UNCLEAR * (weights * margin.square()).mean().sqrt(), sources[:, 0], -1)


def decide_the_label(sources: Tensor, labels: Tensor) -> bool:
    """Whether each source stands for a label of its own, and on average has most of that label's sorted rows."""
    counts = F.one_hot(labels[sources >= 0], int(labels.max()) + 1).float()  # [rows, C]
    counts = counts.new_zeros(int(sources.max()) + 1, counts.shape[1]).index_add(0, sources[sources >= 0], counts)
    recalls, favoured = (counts / counts.sum(0).clamp(min=1)).max(1)
    return len(favoured.unique()) == len(favoured) > 1 and bool(recalls.mean() >= _DECIDES)
