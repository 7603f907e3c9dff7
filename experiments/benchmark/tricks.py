"""Our speed tricks, and how to turn each one off. The product has no such switches, so its code is patched."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit.data import Tokens
from nflkit.encoder import Batch
from nflkit.nfl import Classifier
from nflkit.runtime import Runtime, cpu, used_words


class Trick(NamedTuple):
    task: str  # on which its gain is measured
    owner: object  # the module or class whose attribute gives way to the plain version
    attribute: str
    plain: object
    cpu_only: bool = False

    def turned_off(self) -> AbstractContextManager[Any]:
        return mock.patch.object(self.owner, self.attribute, self.plain)


def _pad(runtime: Runtime, texts: Sequence[Tokens]) -> Batch:
    """One text in each row."""
    lengths = torch.tensor([len(text) for text in texts])
    rows, columns = torch.arange(len(texts)), torch.arange(int(lengths.max()))
    in_text = columns < lengths[:, None]
    ids = torch.full(in_text.shape, int(texts[0][0]))
    ids[in_text] = torch.cat([torch.from_numpy(text).long() for text in texts])
    return Batch(ids, columns * in_text, torch.where(in_text, rows[:, None], len(texts)), first=rows * len(columns))


def _features_from_all_tokens(model: Classifier, batch: Batch) -> Tensor:
    prompts = None if model.prompts is None else model.prompt_dropout(model.prompts)
    return model.encoder.pool(model.encoder(batch, prompts), batch)


TRICKS = {
    "packing": Trick("finetune", Runtime, "pack", _pad),
    "dropout": Trick("finetune", cpu.FastDropout, "dropout", staticmethod(F.dropout), cpu_only=True),
    "attention": Trick(
        "finetune", cpu.FastDropout, "attention", staticmethod(F.scaled_dot_product_attention), cpu_only=True
    ),
    "allocator": Trick("finetune", cpu, "keep_freed_memory", lambda: None, cpu_only=True),
    "used-words": Trick("finetune", used_words, "only_used_words", lambda encoder, texts: nullcontext()),
    "first-tokens": Trick("finetune", Classifier, "features", _features_from_all_tokens),
    "cast-once": Trick("nfl-pt", Runtime, "place", lambda runtime, module: module.to(runtime.device)),
    "plain-attention": Trick("predict", cpu, "_SHORT_ROW", 0, cpu_only=True),
}
