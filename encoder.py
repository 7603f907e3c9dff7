"""RoBERTa, the language model M of the paper, with NFL-PT's optional prompts. BERT is the same network.

Most code pads each text of a batch to the longest. Here texts are *packed*: they lie end to end in rows, and a mask
keeps them from attending to each other. The outputs are the same, and there is far less padding to compute.

Shapes: N texts lie in R rows of width W. D is the hidden size, split into H heads of size E.
There are L layers and P prompts.
"""

import bisect
import hashlib
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from safetensors.torch import load_file
from tokenizers import Tokenizer, normalizers
from torch import Tensor, nn

if TYPE_CHECKING or not __package__:
    from data import UserError
else:  # once installed, these files are the modules of a package
    from .data import UserError

DEFAULT_MODEL = "FacebookAI/roberta-base"  # section 3.2
Tokens = NDArray[np.int32]  # one text's token ids, from <s> to </s>. A pair of texts has (id, type) for each token.


class Batch(NamedTuple):
    """Packed texts."""

    ids: Tensor  # [R, W] token ids
    positions: Tensor  # [R, W] each token's position in its own text
    types: Tensor  # [R, W] 0, or for BERT 1 in the second text of a pair
    segments: Tensor  # [R, W] each token's text, from 0 to N - 1; padding has the number N
    first: Tensor  # [N] where each text starts in the flattened rows

    def mask(self) -> Tensor:
        """A token attends to its own text only. Padding attends to padding, so no attention row is fully masked."""
        return self.segments[:, None, :, None] == self.segments[:, None, None, :]  # [R, 1, W, W]


def best_fit(lengths: Sequence[int], width: int, row_multiple: int) -> tuple[list[int], int]:
    """Put each text, longest first, in the fullest row that has room. Gives their starts and the number of rows."""
    starts = [0] * len(lengths)
    rows = 0
    gaps: list[tuple[int, int]] = []  # each row's free room and where it starts, smallest first
    for i in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        fitting = bisect.bisect_left(gaps, (lengths[i], 0))
        if fitting < len(gaps):
            room, starts[i] = gaps.pop(fitting)
        else:
            room, starts[i] = width, rows * width
            rows += 1
        bisect.insort(gaps, (room - lengths[i], starts[i] + lengths[i]))
    return starts, math.ceil(rows / row_multiple) * row_multiple


def pack(texts: Sequence[Tokens], width_multiple: int = 64, row_multiple: int = 1) -> Batch:
    """Lay the texts end to end, in rows that are about as wide as the longest."""
    lengths = [len(text) for text in texts]
    narrowest = math.ceil(max(lengths) / width_multiple) * width_multiple
    layouts = {}
    for width in range(narrowest, narrowest + 65, max(8, width_multiple)):  # try rows that are up to 64 tokens wider
        layouts[width] = best_fit(lengths, width, row_multiple)
        if layouts[width][1] * width < 1.02 * sum(lengths):  # under 2% of padding is left
            break
    # Wider rows need less padding, but more attention. At a width of about 1,500, attention doubles a token's cost.
    width = min(layouts, key=lambda width: layouts[width][1] * width * (1500 + width))
    starts, rows = layouts[width]

    tokens = np.concatenate(texts)
    text_of = np.repeat(np.arange(len(texts)), lengths)  # for each token
    position_of = np.arange(len(tokens)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    places = np.array(starts)[text_of] + position_of

    def in_rows(values: Any, padding: Any) -> Tensor:
        flat = np.full(rows * width, padding, dtype=np.int64)
        flat[places] = values
        return torch.from_numpy(flat).view(rows, width)

    ids, types = tokens.T if tokens.ndim == 2 else (tokens, 0)
    return Batch(
        ids=in_rows(ids, padding=ids[0]),  # padding may hold any valid id
        positions=in_rows(position_of, padding=0),
        types=in_rows(types, padding=0),
        segments=in_rows(text_of, padding=len(texts)),
        first=torch.tensor(starts),
    )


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

    @classmethod
    def from_hub(cls, hub: dict[str, Any]) -> "Config":
        """From the content of a checkpoint's config.json."""
        first_position = hub.get("pad_token_id", 1) + 1 if hub["model_type"].endswith("roberta") else 0
        return Config(
            vocabulary=hub["vocab_size"],
            hidden=hub["hidden_size"],
            layers=hub["num_hidden_layers"],
            heads=hub["num_attention_heads"],
            intermediate=hub["intermediate_size"],
            max_length=hub["max_position_embeddings"] - first_position,
            first_position=first_position,
            token_types=hub.get("type_vocab_size", 2),
            eps=hub.get("layer_norm_eps", 1e-12),
        )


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
        x = x + self.token_types(batch.types.clamp(max=self.token_types.num_embeddings - 1))  # RoBERTa has one type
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
    def from_tensors(cls, config: Config, stored: dict[str, Tensor]) -> Self:
        """An encoder in eval mode, with the weights of a checkpoint. Any head in the checkpoint is passed over."""
        # A checkpoint may put its family before each name. The toolkit's encoders load through here too.
        stored = {re.sub(r"^(roberta|bert|deberta|model)\.", "", name): tensor for name, tensor in stored.items()}
        # BERT's first checkpoints have other names for a LayerNorm's tensors.
        stored = {name.replace(".gamma", ".weight").replace(".beta", ".bias"): t for name, t in stored.items()}
        with torch.device("meta"):  # build the modules without the cost of random weights
            encoder = cls(config)
        weights = {}
        for name, empty in encoder.state_dict().items():
            tensor = stored.pop(cls.hub_name(name), None)
            if tensor is None or tensor.shape != empty.shape or not tensor.sum(dtype=torch.float32).isfinite():
                raise UserError(f"the model's tensor {cls.hub_name(name)} is missing or damaged: fetch it again")
            weights[name] = tensor.to(torch.float32, copy=True)
        if extra := [name for name in stored if name.startswith(("encoder.", "layers."))]:
            raise UserError(f"the model's config.json has no place for the tensor {extra[0]}: use a matching pair")
        encoder.load_state_dict(weights, assign=True)
        return encoder.eval()


@dataclass(frozen=True)
class Pretrained:
    """M_θ₀, the model before any training, and its tokenizer."""

    name: str  # on the Hub, or an absolute path
    revision: str  # the Hub's commit, or the hash of a folder's files
    kind: str  # such as "roberta"
    config: Config
    tokenizer: Tokenizer

    def encoder(self, dropout: float = 0.1) -> Encoder:
        """A fresh copy."""
        stored = load_file(model_file(self.name, "model.safetensors", self.revision))
        return Encoder.from_tensors(replace(self.config, dropout=dropout), stored)

    def tokenize(self, texts: Sequence[str], max_length: int) -> list[Tokens]:
        """The ids of `<s> text </s>` for each text. A long text loses its end, but keeps the </s>."""
        encodings = self.tokenizer.encode_batch_fast(texts)
        return [np.array(one.ids[:-1][: max_length - 1] + one.ids[-1:], dtype=np.int32) for one in encodings]

    def stored_name(self, name: str) -> str:
        """A classifier's tensor is saved under the Hub's name, so that renaming our modules breaks no run."""
        part, _, rest = name.partition(".")
        if part == "encoder":
            return f"{self.kind}.{Encoder.hub_name(rest)}"
        return f"classifier.{rest}" if part == "head" else name


def model_file(model: str, filename: str, revision: str | None = None) -> Path:
    """One file of a model that is in a folder or on the Hugging Face Hub. What is cached needs no network."""
    if Path(model).exists():
        return Path(model, filename)
    import huggingface_hub as hub  # it takes a while to import

    cached = hub.try_to_load_from_cache(model, filename, revision=revision)
    return Path(cached if isinstance(cached, str) else hub.hf_hub_download(model, filename, revision=revision))


def digest(*paths: Path) -> str:
    """One hash of these files' contents."""
    whole = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def load(name: str, revision: str | None = None) -> Pretrained:
    """A RoBERTa or a BERT that has config.json, tokenizer.json and model.safetensors."""
    is_folder = Path(name).exists()
    try:
        config_file = model_file(name, "config.json", revision)
        hub = json.loads(config_file.read_bytes())
        network = (hub["model_type"], hub.get("hidden_act", "gelu"), hub.get("position_embedding_type", "absolute"))
        if network not in (("roberta", "gelu", "absolute"), ("bert", "gelu", "absolute")) or hub.get("is_decoder"):
            raise ValueError("it is no plain RoBERTa or BERT")
        if Path(name, "adapter_config.json").exists():
            raise ValueError("it holds an adapter that is not merged")
        config = Config.from_hub(hub)
        revision = config_file.parent.name  # the Hub's cache keeps each commit in a folder of its name
        tokenizer_file = model_file(name, "tokenizer.json", revision)
        tokenizer = Tokenizer.from_file(str(tokenizer_file))
        if isinstance(normalizer := tokenizer.normalizer, normalizers.BertNormalizer):
            options_file = model_file(name, "tokenizer_config.json", revision)  # it has the last word on BERT's casing
            options = json.loads(options_file.read_bytes()) if options_file.exists() else {}
            normalizer.lowercase = options.get("do_lower_case", normalizer.lowercase)
        weights_file = model_file(name, "model.safetensors", revision)
        if is_folder:
            revision = digest(weights_file, config_file, tokenizer_file)
    except Exception as error:  # the errors of these libraries share no base class
        raise UserError(f"cannot load the model {name}: {str(error).partition(chr(10))[0]}") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return Pretrained(str(Path(name).resolve()) if is_folder else name, revision, hub["model_type"], config, tokenizer)
