"""Pretrained encoders, read from the Hub's format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from nflkit.encoder import Config, Encoder
from nflkit.errors import UserError
from nflkit.files import digest
from nflkit.models.checkpoint_files import fetch, find, locate, read_config, weight_files
from nflkit.models.configs import KINDS, encoder_config
from nflkit.models.deberta import Deberta
from nflkit.models.modernbert import ModernBert
from nflkit.models.tokenizer_files import open_tokenizer, tokenizer_files

_NETWORKS: dict[str, type[Encoder]] = {"deberta": Deberta, "modernbert": ModernBert}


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
        return KINDS[self.hub_config["model_type"]]

    @property
    def usual_length(self) -> int:
        """How many tokens of a text are read, unless --max-length says otherwise."""
        return min(512, self.config.max_length)

    def encoder(self, dropout: float = 0.1) -> Encoder:
        """A fresh copy in eval mode. Every tensor comes from the checkpoint, or this fails."""
        files = weight_files(self.name, self.revision)
        return _NETWORKS.get(self.kind, Encoder).from_pretrained(replace(self.config, dropout=dropout), *files)

    def stored_name(self, name: str) -> str:
        """A classifier tensor's name in a run folder: the Hub's, so that renaming our modules breaks no run."""
        part, _, rest = name.partition(".")
        if part == "encoder":
            prefix = "model" if self.kind == "modernbert" else self.kind
            return f"{prefix}.{_NETWORKS.get(self.kind, Encoder).hub_name(rest)}"
        return f"classifier.{rest}" if part == "head" else name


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
    return Pretrained(name, revision, hub_config, config, tokenizer)
