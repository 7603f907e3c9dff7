"""From texts to a trained model's logits. Testing, auditing and labelling all go through here."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nflkit.models.checkpoint import Pretrained
from nflkit.models.tokenization import read_texts
from nflkit.nfl import Classifier
from nflkit.runs.run import Run
from nflkit.runtime import Runtime
from nflkit.settings import Settings


@dataclass(frozen=True)
class TextClassifier:
    name: str  # in messages
    model: Classifier
    base: Pretrained
    labels: list[str]
    settings: Settings
    runtime: Runtime

    @classmethod
    def of(cls, run: Run, runtime: Runtime) -> "TextClassifier":
        model = run.classifier()
        model.encoder.requires_grad_(False)
        return cls(str(run.folder), runtime.place(model), run.base, run.labels, run.settings, runtime)

    @property
    def max_length(self) -> int:
        return self.settings.max_length or self.base.config.max_length

    def logits(self, texts: Sequence[str], description: str = "", unread: Counter[str] | None = None) -> Tensor:
        """[texts, labels]. A description shows a progress bar, and `unread` counts what `read_texts` counts."""
        tokens = read_texts(self.base.tokenizer, texts, self.max_length, Counter() if unread is None else unread)
        if not tokens:
            return torch.empty(0, len(self.labels))
        return self.runtime.map_texts(self.model.eval(), tokens, description)
