"""From texts to a trained model's logits. Testing, auditing and labelling all go through here."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nflkit.errors import UserError
from nflkit.models.checkpoint import Pretrained
from nflkit.models.tokenization import Text, read_texts
from nflkit.nfl import Classifier
from nflkit.runs.run import Run
from nflkit.runtime import Runtime
from nflkit.settings import Settings
from nflkit.tables.labels import find_label
from nflkit.terminal import listed


@dataclass(frozen=True)
class TextClassifier:
    name: str  # in messages
    model: Classifier
    base: Pretrained
    labels: list[str]
    settings: Settings
    runtime: Runtime
    sides: tuple[str, ...]  # as a Run's

    @classmethod
    def of(cls, run: Run, runtime: Runtime) -> "TextClassifier":
        model = run.classifier()
        model.encoder.requires_grad_(False)
        return cls(str(run.folder), runtime.place(model), run.base, run.labels, run.settings, runtime, run.sides)

    def logits(self, texts: Sequence[Text], description: str = "", unread: Counter[str] | None = None) -> Tensor:
        """[texts, labels]. A description shows a progress bar, and `unread` counts what `read_texts` counts."""
        max_length = self.settings.max_length or self.base.config.max_length
        tokens = read_texts(self.base.tokenizer, texts, max_length, Counter() if unread is None else unread)
        if not tokens:
            return torch.empty(0, len(self.labels))
        return self.runtime.map_texts(self.model.eval(), tokens, description)


def parse_threshold(spelling: str | None, labels: Sequence[str]) -> tuple[int, float] | None:
    """Read `LABEL=P`."""
    if spelling is None:
        return None
    name, _, number = (part.strip() for part in str(spelling).rpartition("="))
    if len(labels) != 2:
        raise UserError(f"--threshold needs a run with two labels, and this one has {len(labels):,}")
    if (label := find_label(name, labels)) is None or not re.fullmatch(r"0?\.\d+|0|1(\.0*)?", number):
        raise UserError(f"--threshold {spelling}: write LABEL=P, with one of {listed(labels)} and a P from 0 to 1")
    return label, float(number)


def decide(logits: Tensor, threshold: tuple[int, float] | None = None) -> list[int]:
    """Each row's likeliest label. With a threshold, its label is given from its probability on, and else the other."""
    if threshold is None:
        return logits.argmax(1).tolist()
    label, least = threshold
    return [label if p >= least else 1 - label for p in logits.softmax(1)[:, label].tolist()]
