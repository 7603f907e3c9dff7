"""Naive Bayes on the tokens that a text holds. It stands in for a model wherever none can be trained."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit.rows.word_counts import WordCounts


class Bayes:
    """The classifier with these counts, applied to some rows. Every label is equally likely beforehand."""

    def __init__(
        self, counts: WordCounts, classes: int, rows: Iterable[Iterable[str]], own: Sequence[int] = ()
    ) -> None:
        """If the counts are of these very rows, give their labels as `own`. Each row is then judged by the others."""
        self._place = {token: i for i, token in enumerate(counts)}
        table = torch.zeros(max(1, len(counts)), classes)
        cells = [(i, label, n) for i, count in enumerate(counts.values()) for label, n in count.items()]
        places, labels, numbers = torch.from_numpy(np.array(cells, dtype=np.int64).reshape(-1, 3)).T
        table[places, labels] = numbers.float()
        shares = (table.sum(0) / table.sum().clamp(min=1)).clamp(min=1e-9)
        self._evidence = (table / shares + 2).log()  # as if each token were also in two neutral rows
        self._without_own = ((table - 1).clamp(min=0) / shares + 2).log() - self._evidence
        bags = [sorted({self._place[token] for token in row if token in self._place}) for row in rows]
        self._ids = torch.from_numpy(np.fromiter((i for bag in bags for i in bag), np.int64))
        self._rows = torch.arange(len(bags)).repeat_interleave(torch.tensor([len(bag) for bag in bags]))
        self._own = torch.tensor(own, dtype=torch.long)
        self._count = len(bags)
        self._logits = self._sum(self._ids, self._rows)

    def _sum(self, ids: Tensor, rows: Tensor) -> Tensor:
        logits = F.embedding_bag(ids, self._evidence, torch.searchsorted(rows, torch.arange(self._count)), mode="sum")
        if len(self._own):
            logits.index_put_((rows, self._own[rows]), self._without_own[ids, self._own[rows]], accumulate=True)
        return logits

    def logits(self, without: Collection[str] = ()) -> Tensor:
        """[N, C], from all tokens but these."""
        is_left_out = torch.zeros(len(self._place), dtype=torch.bool)
        is_left_out[[self._place[token] for token in without if token in self._place]] = True
        places = is_left_out[self._ids].nonzero()[:, 0]
        return self._logits - self._sum(self._ids[places], self._rows[places])
