"""Train only the rows of the word table that the data use, which saves the optimizer most of a large table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from nflkit.data import Tokens
from nflkit.encoder import Encoder


class _SomeWords(nn.Embedding):
    """Some rows of a word table, looked up by their ids in the whole one."""

    def __init__(self, whole: nn.Embedding, ids: Tensor) -> None:
        super().__init__(len(ids), whole.embedding_dim, device="meta")
        self.weight = nn.Parameter(whole.weight.data[ids])
        self.row = torch.zeros(whole.num_embeddings, dtype=torch.long, device=ids.device)
        self.row[ids] = torch.arange(len(ids), device=ids.device)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self.row[input])


@contextmanager
def only_used_words(encoder: Encoder, *texts: Sequence[Tokens]) -> Iterator[None]:
    """Inside this context, a trained word table holds only the rows that the texts use.

    Without weight decay AdamW never moves a row that gets no gradient, so the result is the same.
    """
    embeddings, whole = encoder.embeddings, encoder.embeddings.words
    if not whole.weight.requires_grad:
        yield
        return
    counts = np.bincount(np.concatenate([*chain(*texts)]).ravel())
    ids = torch.from_numpy(np.flatnonzero(counts)).to(whole.weight.device)
    embeddings.words = _SomeWords(whole, ids)
    try:
        yield
    finally:
        whole.weight.data[ids] = embeddings.words.weight.data
        embeddings.words = whole
