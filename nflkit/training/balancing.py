"""Cancelling by groups: within each group of rows, every label gets the share that it has in all the rows.

Then a row's group says nothing of its label. Subsampling and reweighting follow Idrissi et al. (2022), and group DRO
follows Sagawa et al. (2020).
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit import data
from nflkit.nfl import Classifier
from nflkit.shortcuts.features import Feature, column_values, theme_words
from nflkit.shortcuts.sentence_encoder import row_vectors, sentence_encoder
from nflkit.shortcuts.themes import decide_the_label, sort_into_sources

SAMPLING = ("subsample", "dro")  # the ways that draw a balanced sample for each epoch
BY_GROUPS = (*SAMPLING, "reweight")
_DRO_RATE = 0.01
_STRAY_SHARE = 0.05  # so many of the rows may be in groups that lack some labels

Group = Hashable | None  # None: the row's group is unclear, so it is left out


def groups_of(features: Sequence[Feature], examples: Sequence[data.Example], device: str) -> list[Group]:
    """Each row's group: its values in the columns, its source among the themes, and which other features it holds."""
    sources = _sources([feature for feature in features if feature.words], examples, device)
    parts: list[Sequence[Any]] = []
    for feature in features:
        if feature.column is not None and feature.value is None:
            parts.append([value or "" for value in column_values(examples, feature.column)])
        elif not (sources and feature.words):
            parts.append(feature.holds(examples))
    if sources:
        parts.append(sources)
    return [None if None in group else group for group in zip(*parts, strict=True)]


def _sources(themes: Sequence[Feature], examples: Sequence[data.Example], device: str) -> list[int | None]:
    """If the themes are rival sources, each row's, even if it holds none of their words. Else an empty list."""
    if len(themes) < 2:
        return []
    centres = torch.stack([sentence_encoder().centre(theme_words(theme.spelling)) for theme in themes])
    labels = torch.tensor([example.label for example in examples])
    sources = sort_into_sources(row_vectors(tuple(example.text for example in examples), device), centres, labels)
    if are_in_most_rows(themes, examples) or decide_the_label(sources, labels):
        return [None if source < 0 else source for source in sources.tolist()]
    return []


def are_in_most_rows(themes: Sequence[Feature], examples: Sequence[data.Example]) -> bool:
    return 2 * sum(map(any, zip(*(theme.holds(examples) for theme in themes), strict=True))) >= len(examples)


class Cells:
    """The rows of each pair of a group and a label. A group with one label would teach the tie, so it is left out."""

    def __init__(self, groups: Sequence[Group], labels: Sequence[int]) -> None:
        by_group: dict[Group, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, (group, label) in enumerate(zip(groups, labels, strict=True)):
            if group is not None:
                by_group[group][label].append(row)
        self.count, totals = len(labels), Counter(labels)
        self.labels: set[int] = set()
        incomplete = [rows for cells in by_group.values() if 1 < len(cells) < len(totals) for rows in cells.values()]
        self.is_complete = sum(map(len, incomplete)) < _STRAY_SHARE * len(labels)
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


class GroupDro:
    """After each step, it shifts the rows' weights towards the cells whose loss was high."""

    def __init__(self, cells: Cells, rows: data.Rows) -> None:
        self.rows = rows  # the cells' shares take the place of any class weights
        self.cell_of = torch.zeros(cells.count, dtype=torch.long)
        for cell, indices in enumerate(cells.rows):
            self.cell_of[indices] = cell
        self.sampled = torch.tensor(cells.sizes) / sum(cells.sizes)
        self.set_shares(torch.full((len(cells.rows),), 1 / len(cells.rows)))

    def set_shares(self, shares: Tensor) -> None:
        """`shares` has each cell's share of the loss."""
        self.shares = shares
        self.rows.weights.copy_((shares / self.sampled)[self.cell_of])

    def watch(self, model: Classifier) -> torch.utils.hooks.RemovableHandle:
        def remember(head: Any, inputs: Any, logits: Tensor) -> None:
            self.logits = logits.detach()

        return model.head.register_forward_hook(remember)

    def update(self, indices: list[int]) -> None:
        losses = F.cross_entropy(
            self.logits.cpu() + self.rows.offsets[indices], self.rows.labels[indices], reduction="none"
        )
        means = torch.zeros_like(self.shares).scatter_reduce(
            0, self.cell_of[indices], losses, "mean", include_self=False
        )
        self.set_shares(F.normalize(self.shares * torch.exp(_DRO_RATE * means), p=1, dim=0))
