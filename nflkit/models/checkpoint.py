"""Pretrained encoders, read from the Hub's format."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor

from nflkit.encoder import Config, Encoder
from nflkit.errors import UserError
from nflkit.files import check_values, digest, read_tensors
from nflkit.models.checkpoint_files import fetch, locate, read_config, weight_files
from nflkit.models.configs import KINDS, encoder_config
from nflkit.models.deberta import Deberta, DebertaConfig
from nflkit.models.modernbert import ModernBert, ModernBertConfig
from nflkit.models.tokenizer_files import open_tokenizer, tokenizer_files

_HUB_NAMES = {
    "embeddings.words": "embeddings.word_embeddings",
    "embeddings.positions": "embeddings.position_embeddings",
    "embeddings.token_types": "embeddings.token_type_embeddings",
    "embeddings.norm": "embeddings.LayerNorm",
    "relative": "encoder.rel_embeddings",
    "relative_norm": "encoder.LayerNorm",
    "attention.query": "attention.self.query",
    "attention.key": "attention.self.key",
    "attention.value": "attention.self.value",
    "attention.output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "feed_forward.intermediate": "intermediate.dense",
    "feed_forward.output": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
}
_MODERNBERT_NAMES = {
    "embeddings.words": "embeddings.tok_embeddings",
    "embeddings.norm": "embeddings.norm",
    "attention_norm": "attn_norm",
    "attention.query_key_value": "attn.Wqkv",
    "attention.output": "attn.Wo",
    "feed_forward_norm": "mlp_norm",
    "feed_forward.intermediate": "mlp.Wi",
    "feed_forward.output": "mlp.Wo",
    "final_norm": "final_norm",
}


@dataclass(frozen=True)
class Pretrained:
    """M_θ₀, as `open_model` finds it. Its weights are fetched only when asked for."""

    name: str  # on the Hub, or an absolute path
    revision: str  # the Hub's commit, or the hash of a folder's files
    hub_config: dict[str, Any]
    config: Config
    tokenizer: Tokenizer
    follows_case: bool = True  # see open_tokenizer; the runs of formats 1 and 2 were trained without it

    @property
    def kind(self) -> str:
        return KINDS[self.hub_config["model_type"]]

    @property
    def _prefix(self) -> str:
        """On the Hub, the name of every tensor of the encoder starts with this."""
        return "model." if self.kind == "modernbert" else f"{self.kind}."

    @property
    def _layers_prefix(self) -> str:
        return self._prefix + ("layers." if self.kind == "modernbert" else "encoder.layer.")

    def hub_name(self, name: str) -> str:
        """An encoder tensor's name on the Hub, from ours such as `layers.3.attention.query.weight`."""
        module, _, leaf = name.rpartition(".")
        place = self._prefix
        if module.startswith("layers."):
            _, number, module = module.split(".", 2)
            place = f"{self._layers_prefix}{number}."
        if self.kind == "modernbert":
            return f"{place}{_MODERNBERT_NAMES[module]}.{leaf}"
        suffix = "_proj" if self.kind == "deberta" and _HUB_NAMES[module].startswith("attention.self.") else ""
        return f"{place}{_HUB_NAMES[module]}{suffix}.{leaf}"

    def stored_name(self, name: str) -> str:
        """A classifier tensor's name in a run folder: the Hub's, so that renaming our modules breaks no run."""
        part, _, rest = name.partition(".")
        if part == "encoder":
            return self.hub_name(rest)
        return f"classifier.{rest}" if part == "head" else name

    def _stored(self) -> dict[str, Tensor]:
        stored = {}
        for path in weight_files(self.name, self.revision):
            for name, tensor in read_tensors(path).items():
                name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))  # BERT's old spelling
                stored[self._prefix + name.removeprefix(self._prefix)] = tensor
        return stored

    def _take(self, stored: dict[str, Tensor], name: str, shape: tuple[int, ...]) -> Tensor:
        found = stored.pop(self.hub_name(name), None)
        if found is None or found.shape != shape:
            problem = "is missing" if found is None else f"is {list(found.shape)}, not {list(shape)}"
            raise UserError(f"{self.name}: the tensor {self.hub_name(name)} {problem}: use a whole checkpoint")
        tensor = found.to(torch.float32, copy=True)
        check_values(self.name, {self.hub_name(name): tensor})
        return tensor

    def encoder(self, dropout: float = 0.1) -> Encoder:
        """A fresh copy in eval mode. Every tensor comes from the checkpoint, or this fails."""
        config = replace(self.config, dropout=dropout)
        with torch.device("meta"):
            encoder = _build(config)
        stored = self._stored()
        state = {name: self._take(stored, name, wanted.shape) for name, wanted in encoder.state_dict().items()}
        inside = (self._layers_prefix, f"{self._prefix}encoder.")  # the rest are task heads
        if extra := [name for name in stored if name.startswith(inside)]:
            raise UserError(f"{self.name}: config.json has no place for the tensor {extra[0]}: use a matching pair")
        encoder.load_state_dict(state, assign=True)
        return encoder.eval()


def _build(config: Config) -> Encoder:
    if isinstance(config, ModernBertConfig):
        return ModernBert(config)
    return Deberta(config) if isinstance(config, DebertaConfig) else Encoder(config)


def open_model(name: str, revision: str | None = None, follows_case: bool = True) -> Pretrained:
    """A folder, a weights file in one, or a model on the Hub. What is cached is used without asking the network."""
    name = locate(name)
    config_file = fetch(name, revision, "config.json")
    hub_config = read_config(config_file)
    try:
        config = encoder_config(name, hub_config)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{config_file} does not describe a model ({error!r}): fetch it again") from error
    if Path(name).is_absolute():
        revision = digest(*weight_files(name, None), config_file, *tokenizer_files(name, None))
    else:
        revision = config_file.parent.name  # the cache keeps each commit in a folder of its name
    tokenizer = open_tokenizer(name, revision, follows_case)
    if tokenizer.get_vocab_size() > config.vocabulary or len(tokenizer.encode("").ids) != 2:
        raise UserError(f"{name}: the tokenizer does not fit the model: use the one it was trained with")
    return Pretrained(name, revision, hub_config, config, tokenizer, follows_case)
