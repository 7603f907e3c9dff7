"""RoBERTa, the language model M of the paper, with NFL-PT's optional prompts. BERT and XLM-R are the same network.

Shapes: N texts lie end to end in R rows of width W. D is the hidden size, split into H heads of size E.
There are L layers and P prompts.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nflkit.files import check_checkpoint, read_tensors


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


class Batch(NamedTuple):
    """Texts laid end to end in rows, as `data.pack` makes them."""

    ids: Tensor  # [R, W] token ids
    positions: Tensor  # [R, W] each token's position in its own text
    types: Tensor  # [R, W] 0, or for BERT 1 in the second text of a pair
    segments: Tensor  # [R, W] each token's text, from 0 to N - 1; padding has the number N
    first: Tensor  # [N] where each text starts in the flattened rows

    def mask(self) -> Tensor:
        """A token attends to its own text only. Padding attends to padding, so no attention row is fully masked."""
        return self.segments[:, None, :, None] == self.segments[:, None, None, :]  # [R, 1, W, W]


def empty_embedding(rows: int, size: int) -> nn.Embedding:
    """A table that is left uninitialised, since a checkpoint always fills it."""
    return nn.Embedding.from_pretrained(torch.empty(rows, size), freeze=False)


class Embeddings(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.first_position = config.first_position
        self.words = empty_embedding(config.vocabulary, config.hidden)
        self.positions = empty_embedding(config.first_position + config.max_length, config.hidden)
        self.token_types = empty_embedding(config.token_types, config.hidden)
        self.norm = nn.LayerNorm(config.hidden, config.eps)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, batch: Batch) -> Tensor:
        x = self.words(batch.ids) + self.positions(batch.positions + self.first_position)
        x = x + self.token_types(batch.types)
        return self.dropout(self.norm(x))  # [R, W, D]


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, prompt: Tensor | None, dropout: float, scale: float | None = None
) -> Tensor:
    """Attention from [R, H, W, E] to [R, W, D]. The mask is either boolean or a bias to add to the scores."""
    if prompt is not None:
        # NFL-PT (P-tuning v2): P trained keys and values go in front of the texts' own, and every token sees them.
        keys, values = prompt.to(k.dtype)[:, None].expand(-1, len(k), -1, -1, -1)  # each [R, H, P, E]
        k, v = torch.cat([keys, k], dim=2), torch.cat([values, v], dim=2)  # [R, H, P + W, E]
        mask = F.pad(mask, (keys.shape[2], 0), value=True if mask.dtype == torch.bool else 0.0)
    y = F.scaled_dot_product_attention(q, k, v, attn_mask=mask, dropout_p=dropout, scale=scale)
    return y.transpose(1, 2).flatten(2)


def select(x: Tensor, keep: Tensor | None) -> Tensor:
    """All of x [R, W, D], or only [K, D] for the K tokens whose indices in the flattened rows are in `keep`."""
    return x if keep is None else x.flatten(0, 1)[keep]


class SelfAttention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.query = nn.Linear(config.hidden, config.hidden)
        self.key = nn.Linear(config.hidden, config.hidden)
        self.value = nn.Linear(config.hidden, config.hidden)
        self.output = nn.Linear(config.hidden, config.hidden)

    def split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.config.heads, -1)).transpose(1, 2)  # [R, W, D] to [R, H, W, E]

    def forward(self, x: Tensor, mask: Tensor, prompt: Tensor | None, keep: Tensor | None) -> Tensor:
        q, k, v = (self.split_heads(project(x)) for project in (self.query, self.key, self.value))
        attended = attend(q, k, v, mask, prompt, self.config.dropout if self.training else 0.0)
        return self.output(select(attended, keep))


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.intermediate = nn.Linear(config.hidden, config.intermediate)
        self.output = nn.Linear(config.intermediate, config.hidden)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(F.gelu(self.intermediate(x)))


class Layer(nn.Module):
    """A transformer layer that normalises after each residual sum."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.attention = SelfAttention(config)
        self.attention_norm = nn.LayerNorm(config.hidden, config.eps)
        self.feed_forward = FeedForward(config)
        self.feed_forward_norm = nn.LayerNorm(config.hidden, config.eps)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, mask: Tensor, prompt: Tensor | None, keep: Tensor | None) -> Tensor:
        attended = self.attention(x, mask, prompt, keep)
        x = self.attention_norm(select(x, keep) + self.dropout(attended))
        return self.feed_forward_norm(x + self.dropout(self.feed_forward(x)))


class Encoder(nn.Module):
    # {the name of one of our modules: its name in a checkpoint from the Hugging Face Hub}
    HUB_NAMES = {
        "embeddings.words": "embeddings.word_embeddings",
        "embeddings.positions": "embeddings.position_embeddings",
        "embeddings.token_types": "embeddings.token_type_embeddings",
        "embeddings.norm": "embeddings.LayerNorm",
        "layers": "encoder.layer",
        "attention.query": "attention.self.query",
        "attention.key": "attention.self.key",
        "attention.value": "attention.self.value",
        "attention.output": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "feed_forward.intermediate": "intermediate.dense",
        "feed_forward.output": "output.dense",
        "feed_forward_norm": "output.LayerNorm",
    }

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))

    def forward(self, batch: Batch, prompts: Tensor | None = None, keep: Tensor | None = None) -> Tensor:
        """The last layer's output, as `select` picks it. `prompts` [L, 2, H, P, E] has each layer's keys and values."""
        x, mask = self.embeddings(batch), batch.mask()
        for i, layer in enumerate(self.layers):
            prompt = None if prompts is None else prompts[i]
            # After the last attention, only the tokens in `keep` are needed.
            x = layer(x, mask, prompt, keep if i == len(self.layers) - 1 else None)
        return x

    def pool(self, hidden: Tensor, batch: Batch) -> Tensor:
        """[N, D]: each text's features, from the whole last layer. They are the output at its first token."""
        return select(hidden, batch.first)

    def features(self, batch: Batch, prompts: Tensor | None = None) -> Tensor:
        """The same features, computed without the rest of the last layer."""
        return self(batch, prompts, keep=batch.first)

    @classmethod
    def hub_name(cls, name: str) -> str:
        """Our `layers.3.attention.key.bias` is the Hub's `encoder.layer.3.attention.self.key.bias`."""
        module, kind = name.rsplit(".", 1)
        if module.startswith("layers."):
            _, number, module = module.split(".", 2)
            return f"{cls.HUB_NAMES['layers']}.{number}.{cls.HUB_NAMES[module]}.{kind}"
        return f"{cls.HUB_NAMES[module]}.{kind}"

    @classmethod
    def from_pretrained(cls, config: Config, *files: Path) -> Self:
        """M_θ₀, in eval mode, with the weights in a checkpoint's model.safetensors or in its shards."""
        stored = {}
        for file in files:
            for name, tensor in read_tensors(file).items():
                name = re.sub(r"^(roberta|bert|deberta|model)\.", "", name)
                stored[name.replace(".gamma", ".weight").replace(".beta", ".bias")] = tensor  # BERT's old spelling
        with torch.device("meta"):  # build the modules without the cost of random weights
            encoder = cls(config)
        empty = encoder.state_dict()
        check_checkpoint(files[0], stored, {cls.hub_name(name): tensor.shape for name, tensor in empty.items()})
        weights = {name: stored[cls.hub_name(name)].to(torch.float32, copy=True) for name in empty}
        encoder.load_state_dict(weights, assign=True)
        return encoder.eval()
