"""From texts to a trained model's logits. Testing, auditing and labelling all go through here."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from nflkit.errors import UserError
from nflkit.models.checkpoint import Pretrained
from nflkit.models.tokenization import read_texts
from nflkit.nfl import Classifier
from nflkit.rows.row import Text
from nflkit.runtime import Runtime
from nflkit.storage.run import Run
from nflkit.tables.labels import find_label
from nflkit.terminal import listed


@dataclass(frozen=True)
class TextClassifier:
    name: str  # in messages
    model: Classifier
    base: Pretrained
    labels: list[str]
    max_length: int
    runtime: Runtime

    @classmethod
    def of(cls, run: Run, runtime: Runtime) -> "TextClassifier":
        model = run.classifier()
        runtime.for_prediction(model.encoder)
        return cls(str(run.folder), runtime.place(model), run.base, run.labels, run.max_length, runtime)

    def logits(self, texts: Sequence[Text], description: str = "", unread: Counter[str] | None = None) -> Tensor:
        """[texts, labels]. A description shows a progress bar, and `unread` counts what `read_texts` counts."""
        tokens = read_texts(self.base.tokenizer, texts, self.max_length, Counter() if unread is None else unread)
        if not tokens:
            return torch.empty(0, len(self.labels))
        return self.runtime.map_texts(self.model.eval(), tokens, description)


class Threshold(NamedTuple):
    label: int
    value: float
    is_precision: bool = False  # whether the value is a wanted precision, for which a threshold is to be found


def parse_threshold(spelling: str | None, labels: Sequence[str], may_be_precision: bool = False) -> Threshold | None:
    """Read `LABEL=P` or `LABEL@P`."""
    if spelling is None:
        return None
    if len(labels) != 2:
        raise UserError(f"--threshold needs a run with two labels, and this one has {len(labels):,}")
    found = re.fullmatch(r"(.+?)\s*([=@])\s*(0?\.\d+|0|1(?:\.0*)?)", str(spelling).strip())
    if not found or (label := find_label(found[1], labels)) is None:
        raise UserError(f"--threshold {spelling}: write LABEL=P, with one of {listed(labels)} and a P from 0 to 1")
    if found[2] == "@" and not may_be_precision:
        raise UserError(
            f"--threshold {spelling} needs labelled rows to find a threshold on: add --data FILE --evaluate"
        )
    return Threshold(label, float(found[3]), found[2] == "@")


def decide(logits: Tensor, threshold: Threshold | None = None) -> list[int]:
    """Each row's likeliest label. With a threshold, its label is given from its probability on, and else the other."""
    if threshold is None or threshold.is_precision:
        return logits.argmax(1).tolist()
    probabilities = logits.softmax(1)[:, threshold.label].tolist()
    return [threshold.label if p >= threshold.value else 1 - threshold.label for p in probabilities]
