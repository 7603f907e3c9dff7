"""Debiasing by groups: within each group of rows, every label gets the share that it has in all the rows.

Then a row's group says nothing of its label. Subsampling and reweighting follow Idrissi et al. (2022), and group DRO
follows Sagawa et al. (2020).
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit import data
from nflkit.features.features import Feature
from nflkit.features.sources import rival_sources
from nflkit.nfl import Classifier
from nflkit.rows.row import Row
from nflkit.runtime import Runtime
from nflkit.training.rows import Rows

_DRO_RATE = 0.01

Group = Hashable | None  # None: the row's group is unclear, so it is left out


def groups_of(
    features: Sequence[Feature], examples: Sequence[Row], runtime: Runtime
) -> tuple[list[Group], list[Feature]]:
    """Each row's group, from its values and the features that it holds. Also those themes that are rival sources."""
    themes = [feature for feature in features if feature.words]
    sources = rival_sources(themes, examples, runtime)
    parts: list[Sequence[Any]] = [sources] if sources else []
    for feature in features:
        if feature.has_values:
            parts.append([value or "" for value in feature.values(examples)])
        elif not (sources and feature.words):
            parts.append(feature.holds(examples))
    return [None if None in group else group for group in zip(*parts, strict=True)], themes if sources else []


class Cells:
    """The rows of each group under each label. A group with one label would teach the shortcut, so it is left out."""

    def __init__(self, groups: Sequence[Group], labels: Sequence[int]) -> None:
        by_group: dict[Group, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, (group, label) in enumerate(zip(groups, labels, strict=True)):
            if group is not None:
                by_group[group][label].append(row)
        self.count = len(labels)
        totals = Counter(labels)
        self.every = [rows for cells in by_group.values() for rows in cells.values()]  # also those that are left out
        # the rows in groups that lack some label
        self.strays = sum(len(rows) for c in by_group.values() if len(c) < len(totals) for rows in c.values())
        self.labels: set[int] = set()
        self.rows: list[list[int]] = []
        self.sizes: list[int] = []  # how many of each cell's rows a balanced sample has
        self.fair_sizes: list[float] = []  # how many it would have if its group kept its size and were balanced
        for cells in (cells for cells in by_group.values() if len(cells) > 1):
            scarcest = min(len(rows) / totals[label] for label, rows in cells.items())
            mean = sum(map(len, cells.values())) / sum(totals[label] for label in cells)
            for label, rows in cells.items():
                self.labels.add(label)
                self.rows.append(rows)
                self.sizes.append(max(1, round(scarcest * totals[label])))
                self.fair_sizes.append(mean * totals[label])

    def sample(self, seed: int, purpose: str) -> list[int]:
        pairs = enumerate(zip(self.rows, self.sizes, strict=True))
        return sorted(row for i, (rows, size) in pairs for row in data.sample(rows, size, seed, f"{purpose} cell {i}"))

    def weights(self) -> Tensor:
        """Weights that balance the groups in place of a sample. Their mean is 1."""
        weights = torch.zeros(self.count)
        for rows, fair_size in zip(self.rows, self.fair_sizes, strict=True):
            weights[rows] = fair_size / len(rows)
        return weights / weights.mean()


def equal_draws(cells: Sequence[list[int]], count: int, seed: int, purpose: str) -> list[int]:
    """At least `count` rows, and equally many of each cell. A small cell's rows are repeated."""
    size = math.ceil(count / len(cells))
    repeated = (
        data.shuffled(rows, seed, f"{purpose} {i}") * math.ceil(size / len(rows)) for i, rows in enumerate(cells)
    )
    return [row for rows in repeated for row in rows[:size]]


class GroupDro:
    """After each step, it shifts the rows' weights towards the cells whose loss was high. Cells are drawn equally."""

    def __init__(self, rows: Rows) -> None:
        assert rows.cells is not None
        self.rows = rows
        self.cell_of = rows.cells
        self.set_shares(F.normalize(torch.ones(int(rows.cells.max()) + 1), p=1, dim=0))

    def set_shares(self, shares: Tensor) -> None:
        """`shares` has each cell's share of the loss. They take the place of any class weights."""
        self.shares = shares
        self.rows.weights.copy_(len(shares) * shares[self.cell_of])

    def watch(self, model: Classifier) -> torch.utils.hooks.RemovableHandle:
        def remember(head: Any, inputs: Any, logits: Tensor) -> None:
            self.logits = logits.detach()

        return model.head.register_forward_hook(remember)

    def update(self, indices: list[int]) -> None:
        logits = self.logits.cpu() + self.rows.offsets[indices]
        cells = self.cell_of[indices]
        losses = F.cross_entropy(logits, self.rows.labels[indices], reduction="none")
        means = torch.zeros_like(self.shares).scatter_reduce(0, cells, losses, "mean", include_self=False)
        self.set_shares(F.normalize(self.shares * torch.exp(_DRO_RATE * means), p=1, dim=0))
