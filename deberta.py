"""DeBERTaV3 on packed rows: BERT's layers, with relative positions inside attention.

Shapes are as in encoder.py; S is twice the number of buckets.
"""

import math

import torch
from torch import Tensor, nn

from encoder import Batch, Config, Encoder, Layer, attend, embedding


def _bucket(distance: Tensor, buckets: int, max_distance: int) -> Tensor:
    """Near distances keep their value; far ones share buckets that widen logarithmically."""
    near = buckets // 2
    size = distance.abs().clamp(min=near)
    far = torch.ceil(torch.log(size / near) / math.log((max_distance - 1) / near) * (near - 1)) + near
    return torch.where(distance.abs() <= near, distance, far.long() * distance.sign())


class Deberta(Encoder):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        del self.positions, self.types  # no absolute positions, no token types
        self.relative = embedding(2 * config.buckets, config.hidden)
        self.relative_norm = nn.LayerNorm(config.hidden, config.eps)

    def forward(self, batch: Batch, prompts: Tensor | None = None, keep: Tensor | None = None) -> Tensor:
        c = self.config
        x = self.drop(self.norm(self.words(batch.ids)))  # [R, W, D]
        relative = self.relative_norm(self.relative.weight)[None]  # [1, S, D]
        # A text is contiguous in its row, so distances within the row are distances within the text.
        place = torch.arange(x.shape[1], device=x.device)
        index = (_bucket(place[:, None] - place, c.buckets, c.max_distance) + c.buckets).clamp(0, 2 * c.buckets - 1)
        index = index.expand(len(x), c.heads, -1, -1)  # [R, H, W queries, W keys]
        hidden_from = ~batch.mask()
        scale = 1 / math.sqrt(3 * c.hidden // c.heads)  # three terms make up a score
        dropout = c.dropout if self.training else 0.0
        for i, layer in enumerate(self.layers):
            assert isinstance(layer, Layer)
            q, k, v = layer.project(x)
            r = self.drop(relative)
            content_to_position = (q @ layer.split(layer.key(r)).mT).gather(-1, index)
            position_to_content = (layer.split(layer.query(r)) @ k.mT).gather(-2, index)
            bias = (scale * (content_to_position + position_to_content)).masked_fill(hidden_from, -math.inf)
            # A prompt has no position, so `attend` gives it the content score alone.
            attended = attend(q, k, v, bias, None if prompts is None else prompts[i], dropout, scale)
            x = layer(x, attended, keep if i == c.layers - 1 else None)
        return x
