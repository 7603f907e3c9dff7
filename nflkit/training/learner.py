"""How a trained model learns labelled production rows.

A sample of production has shortcuts of its own, and may lack a label. So each epoch mixes it with as many old rows.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nflkit import data, train
from nflkit.features.sources import balanced
from nflkit.nfl import Classifier
from nflkit.runtime import Runtime
from nflkit.thresholds import ENOUGH_ROWS
from nflkit.train import Hyperparameters
from nflkit.training.balancing import equal_draws
from nflkit.training.rows import Rows, Tokeniser, as_epochs, one_after_another

_TEXTS, _FEWEST_EPOCHS, _MOST_EPOCHS = 400, 3, 8  # the epochs that go through so many new rows, within these bounds
_BATCH = 16
_NEVER = 1e4  # an offset that takes a label out of a row's loss


@dataclass
class Learner:
    """A model that can take the second stage any number of times, always from the end of the first."""

    model: Classifier
    old: Rows  # as the first stage saw them
    classes: int
    hyper: Hyperparameters
    tokenise: Tokeniser
    runtime: Runtime

    def __post_init__(self) -> None:
        self.first_stage = self.runtime.place(self.model).copy_of_trained()
        by_label: dict[int, list[int]] = {}
        for row in self.old.used_in(0):
            if self.old.weights[row] > 0:
                by_label.setdefault(int(self.old.labels[row]), []).append(row)
        self.old_by_label = dict(sorted(by_label.items()))

    def logits(self, rows: Rows) -> Tensor:
        return self.runtime.map_texts(self.model.eval(), rows.tokens).reshape(-1, self.classes)

    def forget(self) -> None:
        self.model.load_state_dict(self.first_stage, strict=False)

    def learn(self, new: Rows) -> None:
        self.forget()
        if count := len(new.tokens):
            epochs = max(_FEWEST_EPOCHS, min(_MOST_EPOCHS, round(_TEXTS / count)))
            new = self.weighted(new)
            self.fit([one_after_another([new, self.old_sample(count, f"mix {epoch}")]) for epoch in range(epochs)])

    def fit(self, epochs: list[Rows], share_of_rates: float = 1.0) -> None:
        """Go on from the weights as they are, at this share of the first stage's learning rates."""
        first = self.hyper
        rates = {name: share_of_rates * rate for name in ("lr", "head_lr", "bias_lr") if (rate := getattr(first, name))}
        hyper = replace(first, epochs=len(epochs), batch_size=min(_BATCH, first.batch_size), **rates)
        rows = as_epochs(epochs)
        for _ in train.training_loop(self.model, rows, rows.only([]), hyper, self.runtime):
            pass

    def weighted(self, new: Rows) -> Rows:
        """Every label counts the same, as it does in the mean recall.

        A label that no row has, new or old, is left out of the loss. Every row would push it down, and none up.
        """
        is_present = torch.isin(torch.arange(self.classes), torch.tensor([*new.labels.tolist(), *self.old_by_label]))
        offsets = torch.where(is_present, 0.0, -_NEVER).expand(len(new.labels), -1)
        return replace(new, weights=balanced(new.labels), offsets=offsets)

    def old_sample(self, count: int, purpose: str) -> Rows:
        """With as many rows of each label."""
        if not self.old_by_label:
            return self.old.only([])
        drawn = equal_draws(list(self.old_by_label.values()), count, self.hyper.seed, purpose)
        sample = self.old.only(data.sample(drawn, count, self.hyper.seed, purpose))
        means = torch.zeros(self.classes).scatter_reduce(0, sample.labels, sample.weights, "mean", include_self=False)
        return replace(sample, weights=sample.weights / means[sample.labels])

    def old_rows_of_each_label(self) -> Rows:
        by_label = self.old_by_label.values()
        return self.old.only([row for rows in by_label for row in data.sample(rows, ENOUGH_ROWS, 0, "each label")])
