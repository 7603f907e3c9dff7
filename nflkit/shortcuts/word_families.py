"""Families of like words, such as the names of cities. Each may be too rare to judge, while together they are not."""

import math
import re
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit.shortcuts.candidates import Candidate
from nflkit.shortcuts.token_index import distinct
from nflkit.text import MARKS

_SIZES = (6, 18, 54, 162)


def group_words(vectors: Tensor) -> list[list[int]]:
    """Groups of several sizes among unit vectors [W, D]. The labels have no part in this choice."""
    sizes = [size for size in _SIZES if 3 * size <= len(vectors)]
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
        if tightness[i] > 1.5 / math.sqrt(size) and len(taken.intersection(group)) <= size / 2:
            kept.append(i)
            taken.update(group)
    return groups[kept]


def as_family(words: Sequence[Candidate], spellings: Sequence[str]) -> Candidate:
    """One feature for these words, the most frequent first. `spellings` has the text of each token."""
    words = sorted(words, key=lambda word: -len(word.rows))
    tokens = tuple(word.tokens[0] for word in words)
    choices = "|".join(re.escape(spellings[token]).replace("'", "['’]") for token in tokens)
    rows = distinct(np.concatenate([word.rows for word in words]))
    start = end = r"\b"
    if not choices.isascii() and (marks := "".join(sorted(set("".join(spellings)) & set(MARKS)))):
        start, end = rf"(?<![\w{marks}])", rf"(?![\w{marks}])"  # to \b, a vowel sign is no part of a word
    return Candidate(f"re:(?i){start}(?:{choices})s?{end}", "family", rows, tokens)
