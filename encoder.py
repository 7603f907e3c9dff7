"""RoBERTa and BERT on packed rows, with optional per-layer prompts.

Shapes: N texts lie in R rows of width W. D is the hidden size, split into H heads of size E.
There are L layers and P prompts.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class Config:
    vocabulary: int
    hidden: int
    layers: int
    heads: int
    intermediate: int
    max_length: int
    first_position: int  # BERT counts from 0, RoBERTa from its padding id + 1
    token_types: int
    eps: float
    dropout: float = 0.1
    buckets: int = 0  # DeBERTa only: relative distances fall into this many buckets each way,
    max_distance: int = 0  # which reach this far


class Batch(NamedTuple):
    """Texts laid end to end in rows, as `data.pack` makes them."""

    ids: Tensor  # [R, W] token ids
    positions: Tensor  # [R, W] each token's place in its own text
    segments: Tensor  # [R, W] each token's text, 0 to N - 1; a row's slack is segment N
    first: Tensor  # [N] where each text starts in the flattened rows

    def mask(self) -> Tensor:
        """Block-diagonal: a token sees its own text only. Slack sees slack, so no query is blind."""
        return self.segments[:, None, :, None] == self.segments[:, None, None, :]  # [R, 1, W, W]


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, prompt: Tensor | None, dropout: float, scale: float | None = None
) -> Tensor:
    """Attention from [R, H, W, E] to [R, W, D]. The mask is boolean, or a bias on the scores."""
    if prompt is not None:
        # P-tuning v2: P more keys and values, which every text in every row sees.
        keys, values = prompt.to(k.dtype)[:, None].expand(-1, len(k), -1, -1, -1)  # each [R, H, P, E]
        k, v = torch.cat([keys, k], dim=2), torch.cat([values, v], dim=2)  # [R, H, P + W, E]
        mask = F.pad(mask, (keys.shape[2], 0), value=True if mask.dtype == torch.bool else 0.0)
    y = F.scaled_dot_product_attention(q, k, v, attn_mask=mask, dropout_p=dropout, scale=scale)
    return y.transpose(1, 2).flatten(2)


def embedding(rows: int, size: int) -> nn.Embedding:
    """A table left uninitialised, since a checkpoint always fills it."""
    return nn.Embedding.from_pretrained(torch.empty(rows, size), freeze=False)


class Layer(nn.Module):
    """A post-norm transformer layer, in two halves: `project` before attention, `forward` after."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.query = nn.Linear(config.hidden, config.hidden)
        self.key = nn.Linear(config.hidden, config.hidden)
        self.value = nn.Linear(config.hidden, config.hidden)
        self.mix = nn.Linear(config.hidden, config.hidden)
        self.mix_norm = nn.LayerNorm(config.hidden, config.eps)
        self.up = nn.Linear(config.hidden, config.intermediate)
        self.down = nn.Linear(config.intermediate, config.hidden)
        self.down_norm = nn.LayerNorm(config.hidden, config.eps)
        self.drop = nn.Dropout(config.dropout)

    def split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)  # [R, W, D] to [R, H, W, E]

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.split(self.query(x)), self.split(self.key(x)), self.split(self.value(x))

    def forward(self, x: Tensor, attended: Tensor, keep: Tensor | None) -> Tensor:
        if keep is not None:  # tokens no longer meet, so the unwanted ones can go now
            x, attended = x.flatten(0, 1)[keep], attended.flatten(0, 1)[keep]
        x = self.mix_norm(x + self.drop(self.mix(attended)))
        return self.down_norm(x + self.drop(self.down(F.gelu(self.up(x)))))


class Encoder(nn.Module):
    """The language model M of the paper."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.words = embedding(config.vocabulary, config.hidden)
        self.positions = embedding(config.first_position + config.max_length, config.hidden)
        self.types = embedding(config.token_types, config.hidden)
        self.norm = nn.LayerNorm(config.hidden, config.eps)
        self.drop = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))

    def forward(self, batch: Batch, prompts: Tensor | None = None, keep: Tensor | None = None) -> Tensor:
        """The last layer's output [R, W, D], or [K, D] at the K flat indices in `keep`.

        `prompts` is [L, 2, H, P, E]: keys and values for every layer.
        """
        x = self.words(batch.ids) + self.positions(batch.positions + self.config.first_position)
        x = self.drop(self.norm(x + self.types.weight[0]))  # [R, W, D]
        mask = batch.mask()
        dropout = self.config.dropout if self.training else 0.0
        for i, layer in enumerate(self.layers):
            assert isinstance(layer, Layer)
            q, k, v = layer.project(x)
            attended = attend(q, k, v, mask, None if prompts is None else prompts[i], dropout)
            x = layer(x, attended, keep if i == self.config.layers - 1 else None)
        return x
