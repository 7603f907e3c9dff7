"""Pretrained encoders, read from the Hub's format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from nflkit import encoder
from nflkit.encoder import Encoder, digest
from nflkit.errors import UserError
from nflkit.files import check_values, read_tensors
from nflkit.models.checkpoint_files import fetch, find, locate, read_config, weight_files
from nflkit.models.configs import KINDS, encoder_config
from nflkit.models.deberta import Deberta
from nflkit.models.modernbert import ModernBert
from nflkit.models.tokenizer_files import open_tokenizer, tokenizer_files

_NETWORKS: dict[str, type[Encoder]] = {"deberta": Deberta, "modernbert": ModernBert}


@dataclass(frozen=True)
class Pretrained(encoder.Pretrained):
    """The reference's M_θ₀, for every family and every form of checkpoint. Its weights are fetched when asked for."""

    hub_config: dict[str, Any]

    def tensors(self) -> dict[str, Tensor]:
        """All that the checkpoint holds, with any head."""
        stored: dict[str, Tensor] = {}
        for file in weight_files(self.name, self.revision):
            stored |= read_tensors(file)
        return stored

    def encoder(self, dropout: float = 0.1) -> Encoder:
        """A fresh copy in eval mode. Every tensor comes from the checkpoint, or this fails."""
        network = _NETWORKS.get(self.kind, Encoder)
        found = network.from_tensors(replace(self.config, dropout=dropout), self.tensors())
        check_values(self.name, {network.hub_name(name): tensor for name, tensor in found.state_dict().items()})
        return found

    def stored_name(self, name: str) -> str:
        part, _, rest = name.partition(".")
        if part != "encoder":
            return super().stored_name(name)
        prefix = "model" if self.kind == "modernbert" else self.kind
        return f"{prefix}.{_NETWORKS.get(self.kind, Encoder).hub_name(rest)}"


def open_model(name: str, revision: str | None = None, ignored_tokenizer_options: Sequence[str] = ()) -> Pretrained:
    """A folder, a weights file in one, or a model on the Hub. What is cached is used without asking the network."""
    name = locate(name)
    if revision is None and find(name, None, "adapter_config.json", optional=True):
        raise UserError(
            f"{name} holds an adapter, such as LoRA's: merge it with PEFT's merge_and_unload, and save that"
        )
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
    tokenizer = open_tokenizer(name, revision, ignored_tokenizer_options)
    if tokenizer.get_vocab_size() > config.vocabulary or len(tokenizer.encode("").ids) != 2:
        raise UserError(f"{name}: the tokenizer does not fit the model: use the one it was trained with")
    return Pretrained(name, revision, KINDS[hub_config["model_type"]], config, tokenizer, hub_config)
