"""Families of like words, such as the names of cities. Each may be too rare to judge, while together they are not."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit.thresholds import FAMILY_SIZES, TIGHT_FAMILY


def group_words(vectors: Tensor) -> list[list[int]]:
    """Groups of several sizes among unit vectors [W, D]. The labels have no part in this choice."""
    sizes = [size for size in FAMILY_SIZES if 3 * size <= len(vectors)]
    if not sizes:
        return []

    def nearest(centres: Tensor, count: int) -> Tensor:
        return torch.cat([(some @ vectors.T).topk(count).indices for some in centres.split(1024)])

    groups, around_each_word = [], nearest(vectors, sizes[-1])
    for size in sizes:
        members = _tightest(around_each_word[:, :size], vectors)
        for _ in range(3):  # move each group to the words around its centre
            members = nearest(F.embedding_bag(members, vectors, mode="mean"), size) if len(members) else members
        groups += _tightest(members, vectors).tolist()
    return groups


def _tightest(groups: Tensor, vectors: Tensor) -> Tensor:
    """Of groups [G, size], those that are tighter than chance, and have at most half their words in tighter ones."""
    size, kept, taken = groups.shape[1], [], set[int]()
    tightness = F.embedding_bag(groups, vectors, mode="mean").norm(dim=1)
    for i in tightness.argsort(descending=True, stable=True).tolist():
        group = groups[i].tolist()
        # The mean of `size` unrelated unit vectors has the length 1 / √size.
        if tightness[i] > TIGHT_FAMILY / math.sqrt(size) and len(taken.intersection(group)) <= size / 2:
            kept.append(i)
            taken.update(group)
    return groups[kept]
