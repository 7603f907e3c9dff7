"""ModernBERT (Warner et al. 2024): rotary positions, local attention in most layers, a gated feed-forward network,
normalisation before each block, and no biases.

Shapes are as in encoder.py.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nflkit.encoder import Batch, Config, Embeddings, Encoder, attend, select
from nflkit.nfl import INIT_STD


@dataclass(frozen=True, kw_only=True)
class ModernBertConfig(Config):
    is_local: tuple[bool, ...]  # for each layer
    reach: int  # in a local layer, a token sees this many tokens on each side
    global_theta: float  # the base of the rotary frequencies
    local_theta: float
    pooling: str  # "mean" or "cls"


class _Positions(NamedTuple):
    """What a ModernBERT layer gets in place of a plain mask."""

    mask: Tensor  # [R, 1, W, W]
    cos: Tensor  # [R, 1, W, E / 2], of each token's angle at each frequency
    sin: Tensor

    def rotate(self, x: Tensor) -> Tensor:
        """Turn each pair (x_i, x_{i + E/2}) by its angle, so that q · k depends only on the two tokens' distance."""
        a, b = x.chunk(2, dim=-1)
        return torch.cat([a * self.cos - b * self.sin, b * self.cos + a * self.sin], dim=-1).to(x.dtype)


def _positions(batch: Batch, mask: Tensor, theta: float, head_size: int) -> _Positions:
    frequencies = 1 / theta ** (torch.arange(0, head_size, 2, device=mask.device) / head_size)
    angles = batch.positions[:, None, :, None] * frequencies
    return _Positions(mask, angles.cos(), angles.sin())


def _norm(config: Config) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden, config.eps, bias=False)


class _WordEmbeddings(Embeddings):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        del self.positions, self.token_types, self.dropout
        self.norm = _norm(config)

    def forward(self, batch: Batch) -> Tensor:
        return self.norm(self.words(batch.ids))


class _RotaryAttention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.query_key_value = nn.Linear(config.hidden, 3 * config.hidden, bias=False)
        self.output = nn.Linear(config.hidden, config.hidden, bias=False)

    def forward(self, x: Tensor, positions: _Positions, prompt: Tensor | None, keep: Tensor | None) -> Tensor:
        q, k, v = self.query_key_value(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)  # each [R, H, W, E]
        # A prompt's keys are not rotated, and every token sees them, in a local layer too.
        attended = attend(positions.rotate(q), positions.rotate(k), v, positions.mask, prompt, dropout=0.0)
        return self.output(select(attended, keep))


class _GatedFeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.intermediate = nn.Linear(config.hidden, 2 * config.intermediate, bias=False)
        self.output = nn.Linear(config.intermediate, config.hidden, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.intermediate(x).chunk(2, dim=-1)
        return self.output(F.gelu(value) * gate)


class _Layer(nn.Module):
    def __init__(self, config: Config, is_first: bool) -> None:
        super().__init__()
        self.attention_norm = nn.Identity() if is_first else _norm(config)  # the embeddings end in a norm
        self.attention = _RotaryAttention(config)
        self.feed_forward_norm = _norm(config)
        self.feed_forward = _GatedFeedForward(config)
        self.dropout = nn.Dropout(config.dropout)  # the only one in the encoder

    def forward(self, x: Tensor, positions: _Positions, prompt: Tensor | None, keep: Tensor | None) -> Tensor:
        attended = self.attention(self.attention_norm(x), positions, prompt, keep)
        x = select(x, keep) + self.dropout(attended)
        return x + self.feed_forward(self.feed_forward_norm(x))


class NormalisedHead(nn.Module):
    """The head of ModernBertForSequenceClassification, with GELU and a LayerNorm where RoBERTa's has tanh."""

    def __init__(self, hidden: int, classes: int, dropout: float, eps: float) -> None:
        super().__init__()
        self.dense = nn.Linear(hidden, hidden, bias=False)
        self.norm = nn.LayerNorm(hidden, eps, bias=False)
        self.dropout = nn.Dropout(dropout)
        self.out_proj = nn.Linear(hidden, classes)
        nn.init.normal_(self.dense.weight, std=INIT_STD)
        nn.init.normal_(self.out_proj.weight, std=INIT_STD)
        nn.init.zeros_(self.out_proj.bias)

    def forward(self, features: Tensor) -> Tensor:
        return self.out_proj(self.dropout(self.norm(F.gelu(self.dense(features)))))


class ModernBert(Encoder):
    """It has its own pooling."""

    config: ModernBertConfig
    HUB_NAMES = {
        "embeddings.words": "embeddings.tok_embeddings",
        "embeddings.norm": "embeddings.norm",
        "layers": "layers",
        "attention_norm": "attn_norm",
        "attention.query_key_value": "attn.Wqkv",
        "attention.output": "attn.Wo",
        "feed_forward_norm": "mlp_norm",
        "feed_forward.intermediate": "mlp.Wi",
        "feed_forward.output": "mlp.Wo",
        "final_norm": "final_norm",
    }

    def __init__(self, config: ModernBertConfig) -> None:
        super().__init__(config)
        self.embeddings = _WordEmbeddings(config)
        self.layers = nn.ModuleList(_Layer(config, is_first=i == 0) for i in range(config.layers))
        self.final_norm = _norm(config)

    def forward(self, batch: Batch, prompts: Tensor | None = None, keep: Tensor | None = None) -> Tensor:
        config, x, mask = self.config, self.embeddings(batch), batch.mask()
        # A text is contiguous in its row, so distances within the row are distances within the text.
        column = torch.arange(x.shape[1], device=x.device)
        is_near = (column[:, None] - column).abs() <= config.reach
        everywhere = _positions(batch, mask, config.global_theta, config.hidden // config.heads)
        nearby = _positions(batch, mask & is_near, config.local_theta, config.hidden // config.heads)
        for i, layer in enumerate(self.layers):
            prompt = None if prompts is None else prompts[i]
            x = layer(x, nearby if config.is_local[i] else everywhere, prompt, keep if i == config.layers - 1 else None)
        return self.final_norm(x)

    def pool(self, hidden: Tensor, batch: Batch) -> Tensor:
        """[N, D] from the last layer: each text's first token, or the mean of its tokens, as the checkpoint says."""
        if self.config.pooling == "cls":
            return select(hidden, batch.first)
        hidden, texts, count = hidden.flatten(0, 1), batch.segments.flatten(), len(batch.first)
        sums = hidden.new_zeros(count + 1, hidden.shape[1]).index_add(0, texts, hidden)  # the last row is the padding's
        ones = torch.ones_like(texts, dtype=torch.float32)  # on Apple's GPUs, index_add may not take int64
        lengths = ones.new_zeros(count + 1).index_add(0, texts, ones)
        return sums[:count] / lengths[:count, None]

    def features(self, batch: Batch, prompts: Tensor | None = None) -> Tensor:
        return self.pool(self(batch, prompts), batch)
