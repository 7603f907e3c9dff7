"""Sorting rows into sources, each of which has a theme. A row need not hold any of its theme's words."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit.features.features import Feature, theme_words
from nflkit.features.sentence_encoder import row_vectors, sentence_encoder
from nflkit.rows.row import Row
from nflkit.runtime import Runtime
from nflkit.thresholds import DECIDES, UNCLEAR


def balanced(labels: Tensor) -> Tensor:
    """Weights by which every label counts the same. Their mean is 1."""
    return len(labels) / (len(labels.unique()) * labels.bincount()[labels])


def centres_of(themes: Sequence[str]) -> Tensor:
    return torch.stack([sentence_encoder().centre(theme_words(spelling)) for spelling in themes])


def sort_into_sources(texts: Tensor, centres: Tensor, labels: Tensor) -> Tensor:
    """Each text's source, or -1 if that is unclear.

    The texts' vectors [N, D] first go to the nearest of the themes' centres [K, D]. Then each source's own texts take
    the place of its centre, as in k-means. Every label counts the same, or else a large source would be cut in two.
    """
    weights = balanced(labels)
    texts = texts - (weights[:, None] * texts).mean(0)
    for _ in range(2):
        nearest = (texts @ centres.T).argmax(1)
        centres = F.normalize(torch.zeros_like(centres).index_add(0, nearest, weights[:, None] * texts))
    closeness, sources = (texts @ centres.T).topk(2)
    margin = closeness[:, 0] - closeness[:, 1]
    return torch.where(margin > UNCLEAR * (weights * margin.square()).mean().sqrt(), sources[:, 0], -1)


def decide_the_label(sources: Tensor, labels: Tensor) -> bool:
    """Whether each source stands for a label of its own, and on average has most of that label's sorted rows."""
    counts = F.one_hot(labels[sources >= 0], int(labels.max()) + 1).float()  # [rows, C]
    counts = counts.new_zeros(int(sources.max()) + 1, counts.shape[1]).index_add(0, sources[sources >= 0], counts)
    recalls, favoured = (counts / counts.sum(0).clamp(min=1)).max(1)
    return len(favoured.unique()) == len(favoured) > 1 and bool(recalls.mean() >= DECIDES)


def rival_sources(themes: Sequence[Feature], examples: Sequence[Row], runtime: Runtime) -> list[int | None]:
    """If the themes are sources that decide the label, each row's. Else an empty list."""
    if len(themes) < 2:
        return []
    vectors = row_vectors(tuple(example.text for example in examples), runtime)
    labels = torch.tensor([example.label for example in examples])
    sources = sort_into_sources(vectors, centres_of([theme.spelling for theme in themes]), labels)
    return [None if source < 0 else source for source in sources.tolist()] if decide_the_label(sources, labels) else []
