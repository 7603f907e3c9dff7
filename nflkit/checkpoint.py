"""Pretrained encoders, read from the Hub's format."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor

from nflkit.deberta import Deberta, DebertaConfig
from nflkit.encoder import Config, Encoder
from nflkit.errors import UserError
from nflkit.files import digest
from nflkit.hub import fetch, read_config
from nflkit.tensors import check_values, read_tensors
from nflkit.tokenizer_files import load_tokenizer, tokenizer_files
from nflkit.weights import locate, weight_files

_PREFIXES = {"roberta": "roberta", "xlm-roberta": "roberta", "bert": "bert", "deberta-v2": "deberta"}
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
# The variants that our encoders compute: {key: (its default in transformers, the value we need)}
_REQUIRED: dict[str, tuple[Any, Any]] = {
    "hidden_act": ("gelu", "gelu"),
    "position_embedding_type": ("absolute", "absolute"),
    "is_decoder": (False, False),
}
_REQUIRED_OF_DEBERTA: dict[str, tuple[Any, Any]] = {
    "relative_attention": (False, True),
    "share_att_key": (False, True),
    "norm_rel_ebd": ("none", "layer_norm"),
    "position_biased_input": (True, False),
    "type_vocab_size": (0, 0),
    "conv_kernel_size": (0, 0),
}


@dataclass(frozen=True)
class Pretrained:
    """M_θ₀, as `open_model` finds it. Its weights are fetched only when asked for."""

    name: str  # on the Hub, or an absolute path
    revision: str  # the Hub's commit, or the hash of a folder's files
    hub_config: dict[str, Any]
    config: Config
    tokenizer: Tokenizer

    @property
    def kind(self) -> str:
        return _PREFIXES[self.hub_config["model_type"]]

    def hub_name(self, name: str) -> str:
        """An encoder tensor's name on the Hub, from ours such as `layers.3.attention.query.weight`."""
        module, _, leaf = name.rpartition(".")
        place = ""
        if module.startswith("layers."):
            _, number, module = module.split(".", 2)
            place = f"encoder.layer.{number}."
        suffix = "_proj" if self.kind == "deberta" and _HUB_NAMES[module].startswith("attention.self.") else ""
        return f"{self.kind}.{place}{_HUB_NAMES[module]}{suffix}.{leaf}"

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
                stored[f"{self.kind}.{name.removeprefix(self.kind + '.')}"] = tensor
        return stored

    def _take(self, stored: dict[str, Tensor], name: str, shape: tuple[int, ...]) -> Tensor:
        found = stored.pop(self.hub_name(name), None)
        if found is None or found.shape != shape:
            problem = "is missing" if found is None else f"is {list(found.shape)}, not {list(shape)}"
            raise UserError(f"{self.name}: the tensor {self.hub_name(name)} {problem}: use a whole checkpoint")
        tensor = found.to(torch.float32, copy=True)
        check_values(self.name, {self.hub_name(name): tensor})
        return tensor

    def word_embeddings(self) -> Tensor:
        return self._take(self._stored(), "embeddings.words.weight", (self.config.vocabulary, self.config.hidden))

    def encoder(self, dropout: float = 0.1) -> Encoder:
        """A fresh copy in eval mode. Every tensor comes from the checkpoint, or this fails."""
        config = replace(self.config, dropout=dropout)
        with torch.device("meta"):
            encoder = Deberta(config) if isinstance(config, DebertaConfig) else Encoder(config)
        stored = self._stored()
        state = {name: self._take(stored, name, wanted.shape) for name, wanted in encoder.state_dict().items()}
        if extra := [name for name in stored if name.startswith(f"{self.kind}.encoder.")]:  # the rest are task heads
            raise UserError(f"{self.name}: config.json has no place for the tensor {extra[0]}: use a matching pair")
        encoder.load_state_dict(state, assign=True)
        return encoder.eval()


def open_model(name: str, revision: str | None = None) -> Pretrained:
    """A folder, a weights file in one, or a model on the Hub. What is cached is used without asking the network."""
    name = locate(name)
    config_file = fetch(name, revision, "config.json")
    hub_config = read_config(config_file)
    try:
        config = _config(name, hub_config)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{config_file} does not describe a model ({error!r}): fetch it again") from error
    if Path(name).is_absolute():
        revision = digest(*weight_files(name, None), config_file, *tokenizer_files(name, None))
    else:
        revision = config_file.parent.name  # the cache keeps each commit in a folder of its name
    tokenizer = load_tokenizer(tokenizer_files(name, revision))
    if tokenizer.get_vocab_size() > config.vocabulary or len(tokenizer.encode("").ids) != 2:
        raise UserError(f"{name}: the tokenizer does not fit the model: use the one it was trained with")
    return Pretrained(name, revision, hub_config, config, tokenizer)


def _config(name: str, hub: dict[str, Any]) -> Config:
    kind = _PREFIXES.get(hub.get("model_type", ""))
    if kind is None:
        raise UserError(f"{name} is of the unsupported type {hub.get('model_type')}: use {', '.join(_PREFIXES)}")
    for key, (default, needed) in (_REQUIRED | (_REQUIRED_OF_DEBERTA if kind == "deberta" else {})).items():
        if hub.get(key, default) != needed:
            raise UserError(f"{name} has the unsupported {key} {hub.get(key, default)}: use a model with {needed}")
    first_position = hub.get("pad_token_id", 1) + 1 if kind == "roberta" else 0
    config = Config(
        vocabulary=hub["vocab_size"],
        hidden=hub["hidden_size"],
        layers=hub["num_hidden_layers"],
        heads=hub["num_attention_heads"],
        intermediate=hub["intermediate_size"],
        max_length=hub["max_position_embeddings"] - first_position,
        first_position=first_position,
        token_types=hub.get("type_vocab_size", 2),
        eps=hub.get("layer_norm_eps", 1e-7 if kind == "deberta" else 1e-12),
    )
    if kind != "deberta":
        return config
    terms = hub.get("pos_att_type") or []
    if set(terms.split("|") if isinstance(terms, str) else terms) != {"p2c", "c2p"} or hub["position_buckets"] < 2:
        raise UserError(f"{name} has unsupported relative positions: use a DeBERTaV3 model")
    reach = hub.get("max_relative_positions", -1)
    max_distance = reach if reach > 0 else config.max_length
    return DebertaConfig(**vars(config), buckets=hub["position_buckets"], max_distance=max_distance)
