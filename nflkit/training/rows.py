"""Tokenised rows: the reference's, with what the toolkit adds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from nflkit import train
from nflkit.features.sources import balanced
from nflkit.models.checkpoint import Pretrained
from nflkit.models.tokenization import read_texts
from nflkit.rows.row import Row


@dataclass
class Rows(train.Rows):
    examples: Sequence[Row] = ()  # what the tokens were made from
    by_epoch: Sequence[Sequence[int]] | None = None  # each epoch's rows, unless every epoch has them all
    cells: Tensor | None = None  # [N] for group DRO: the number of each row's group and label

    def used_in(self, epoch: int) -> Sequence[int]:
        return super().used_in(epoch) if self.by_epoch is None else self.by_epoch[epoch]

    def only(self, indices: Sequence[int]) -> "Rows":
        """These rows, each as often as it is named."""
        chosen = list(indices)
        tokens = [self.tokens[i] for i in chosen]
        examples = [self.examples[i] for i in chosen]
        return Rows(tokens, self.labels[chosen], self.weights[chosen], self.offsets[chosen], examples)


def one_after_another(parts: Sequence[Rows]) -> Rows:
    width = max(part.offsets.shape[1] for part in parts)
    return Rows(
        tokens=[tokens for part in parts for tokens in part.tokens],
        labels=torch.cat([part.labels for part in parts]),
        weights=torch.cat([part.weights for part in parts]),
        offsets=torch.cat([part.offsets.expand(-1, width) for part in parts]),
        examples=[example for part in parts for example in part.examples],
    )


def as_epochs(epochs: Sequence[Rows]) -> Rows:
    """One set of rows, in which each of these is an epoch. They must be equally large."""
    rows = one_after_another(epochs)
    size = len(epochs[0].tokens)
    rows.by_epoch = [range(epoch * size, (epoch + 1) * size) for epoch in range(len(epochs))]
    return rows


@dataclass(frozen=True)
class Tokeniser:
    """Makes a run's Rows, and counts the texts that its model cannot read in full."""

    base: Pretrained
    max_length: int
    balances_classes: bool = False
    unread: Counter[str] = field(default_factory=Counter)

    def __call__(self, examples: Sequence[Row]) -> Rows:
        tokens = read_texts(self.base.tokenizer, [row.input for row in examples], self.max_length, self.unread)
        labels = torch.tensor([row.label for row in examples], dtype=torch.long)
        weights = balanced(labels) if self.balances_classes and examples else torch.ones(len(labels))
        return Rows(tokens, labels, weights, torch.zeros(len(labels), 1), examples)
