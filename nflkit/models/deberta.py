"""DeBERTaV3: BERT's layers, with relative positions inside attention in place of absolute ones at the input.

Shapes are as in encoder.py; S is twice the number of buckets.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nflkit.encoder import Batch, Config, Embeddings, Encoder, SelfAttention, attend, empty_embedding, select


@dataclass(frozen=True)
class DebertaConfig(Config):
    buckets: int = 256  # relative distances fall into this many buckets in each direction
    max_distance: int = 512  # the distance that the last bucket reaches


class _Positions(NamedTuple):
    """What a DeBERTa layer gets in place of a plain mask."""

    mask: Tensor  # [R, 1, W, W]
    embeddings: Tensor  # [1, S, D], one for each bucket
    buckets: Tensor  # [R, H, W, W], the bucket of each query and key


def _bucket(distance: Tensor, buckets: int, max_distance: int) -> Tensor:
    """Near distances keep their value; far ones share buckets that widen logarithmically."""
    near = buckets // 2
    size = distance.abs().clamp(min=near)
    far = torch.ceil(torch.log(size / near) / math.log((max_distance - 1) / near) * (near - 1)) + near
    return torch.where(distance.abs() <= near, distance, far.long() * distance.sign())


class _WordEmbeddings(Embeddings):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        del self.positions, self.token_types

    def forward(self, batch: Batch) -> Tensor:
        return self.dropout(self.norm(self.words(batch.ids)))


class _DisentangledAttention(SelfAttention):
    def forward(self, x: Tensor, positions: Any, prompt: Tensor | None, keep: Tensor | None) -> Tensor:
        q, k, v = (self.split_heads(project(x)) for project in (self.query, self.key, self.value))
        dropout = self.config.dropout if self.training else 0.0
        relative = nn.functional.dropout(positions.embeddings, dropout)
        relative_q, relative_k = (self.split_heads(project(relative))[0] for project in (self.query, self.key))
        # With `@`, broadcasting would copy the relative embeddings for every row, and a vocabulary has many rows.
        content_to_position = torch.einsum("rhwe,hse->rhws", q, relative_k).gather(-1, positions.buckets)
        position_to_content = torch.einsum("rhwe,hse->rhsw", k, relative_q).gather(-2, positions.buckets)
        scale = 1 / math.sqrt(3 * q.shape[-1])  # three terms make up a score
        bias = (scale * (content_to_position + position_to_content)).masked_fill(~positions.mask, -math.inf)
        # A prompt has no position, so `attend` gives it the content score alone.
        return self.output(select(attend(q, k, v, bias, prompt, dropout, scale), keep))


class Deberta(Encoder):
    config: DebertaConfig
    HUB_NAMES = Encoder.HUB_NAMES | {"relative": "encoder.rel_embeddings", "relative_norm": "encoder.LayerNorm"}
    HUB_NAMES |= {f"attention.{part}": f"attention.self.{part}_proj" for part in ("query", "key", "value")}

    def __init__(self, config: DebertaConfig) -> None:
        super().__init__(config)
        self.embeddings = _WordEmbeddings(config)
        for layer in self.layers:
            layer.attention = _DisentangledAttention(config)
        self.relative = empty_embedding(2 * config.buckets, config.hidden)
        self.relative_norm = nn.LayerNorm(config.hidden, config.eps)

    def forward(self, batch: Batch, prompts: Tensor | None = None, keep: Tensor | None = None) -> Tensor:
        config, x = self.config, self.embeddings(batch)
        # A text is contiguous in its row, so distances within the row are distances within the text.
        column = torch.arange(x.shape[1], device=x.device)
        buckets = _bucket(column[:, None] - column, config.buckets, config.max_distance) + config.buckets
        buckets = buckets.clamp(0, 2 * config.buckets - 1).expand(len(x), config.heads, -1, -1)
        positions = _Positions(batch.mask(), self.relative_norm(self.relative.weight)[None], buckets)
        for i, layer in enumerate(self.layers):
            prompt = None if prompts is None else prompts[i]
            x = layer(x, positions, prompt, keep if i == len(self.layers) - 1 else None)
        return x
