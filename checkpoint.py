"""Weights in and out of the Hub's format: pretrained encoders, their tokenizers, and export."""

import hashlib
import json
import pickle
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from torch import Tensor

from deberta import Deberta
from encoder import Config, Encoder
from errors import UserError, import_extra
from readers import NO_BREAK_SPACE

_PREFIXES = {"roberta": "roberta", "xlm-roberta": "roberta", "bert": "bert", "deberta-v2": "deberta"}
_HUB_NAMES = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "types": "embeddings.token_type_embeddings",
    "norm": "embeddings.LayerNorm",
    "relative": "encoder.rel_embeddings",
    "relative_norm": "encoder.LayerNorm",
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "mix_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "down_norm": "output.LayerNorm",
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
        """An encoder tensor's name on the Hub, from ours such as `layers.3.up.weight`."""
        *layer, module, leaf = name.split(".")
        suffix = "_proj" if self.kind == "deberta" and module in ("query", "key", "value") else ""
        place = f"encoder.layer.{layer[1]}." if layer else ""
        return f"{self.kind}.{place}{_HUB_NAMES[module]}{suffix}.{leaf}"

    def _stored(self) -> dict[str, Tensor]:
        stored = {}
        for name, tensor in read_tensors(_weights_file(self.name, self.revision)).items():
            name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))  # BERT's old spelling
            stored[f"{self.kind}.{name.removeprefix(self.kind + '.')}"] = tensor
        return stored

    def _take(self, stored: dict[str, Tensor], name: str, shape: tuple[int, ...]) -> Tensor:
        found = stored.pop(self.hub_name(name), None)
        if found is None or found.shape != shape:
            problem = "is missing" if found is None else f"is {list(found.shape)}, not {list(shape)}"
            raise UserError(f"{self.name}: the tensor {self.hub_name(name)} {problem}: use a whole checkpoint")
        return found.to(torch.float32, copy=True)

    def word_embeddings(self) -> Tensor:
        return self._take(self._stored(), "words.weight", (self.config.vocabulary, self.config.hidden))

    def encoder(self, dropout: float = 0.1) -> Encoder:
        """A fresh copy in eval mode. Every tensor comes from the checkpoint, or this fails."""
        with torch.device("meta"):
            encoder = (Deberta if self.kind == "deberta" else Encoder)(replace(self.config, dropout=dropout))
        stored = self._stored()
        state = {name: self._take(stored, name, wanted.shape) for name, wanted in encoder.state_dict().items()}
        if extra := [name for name in stored if name.startswith(f"{self.kind}.encoder.")]:  # the rest are task heads
            raise UserError(f"{self.name}: config.json has no place for the tensor {extra[0]}: use a matching pair")
        encoder.load_state_dict(state, assign=True)
        return encoder.eval()


def open_model(name: str, revision: str | None = None) -> Pretrained:
    """A folder, or a model on the Hub. What is cached is used without asking the network."""
    local = Path(name).is_dir()
    if local and (Path(name) / "run.json").exists():
        raise UserError(f"{name} is a run, not a pretrained model: give it to --run, or export it with predict.py")
    if local:
        name = str(Path(name).resolve())
    elif not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        raise UserError(f"the model {name} is neither a folder nor a Hub name: check --model")
    config_file = _fetch(name, revision, "config.json")
    try:
        hub_config = json.loads(config_file.read_text(encoding="utf-8"))
        config = _config(name, hub_config)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{config_file} does not describe a model ({error!r}): fetch it again") from error
    if local:
        revision = digest(_weights_file(name, None), config_file, _fetch(name, None, "tokenizer.json", "spm.model"))
    else:
        revision = config_file.parent.name  # the cache keeps each commit in a folder of its name
    tokenizer = _tokenizer(_fetch(name, revision, "tokenizer.json", "spm.model"))
    if tokenizer.get_vocab_size() > config.vocabulary or len(tokenizer.encode("").ids) != 2:
        raise UserError(f"{name}: the tokenizer does not fit the model: use the one it was trained with")
    return Pretrained(name, revision, hub_config, config, tokenizer)


def digest(*paths: Path) -> str:
    """One hash of these files' contents."""
    whole = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def _fetch(name: str, revision: str | None, *filenames: str) -> Path:
    """The first of these files that the model has."""
    if Path(name).is_absolute():
        for filename in filenames:
            if (Path(name) / filename).is_file():
                return Path(name) / filename
    else:
        import huggingface_hub as hub

        try:
            for filename in filenames:
                if isinstance(cached := hub.try_to_load_from_cache(name, filename, revision=revision), str):
                    return Path(cached)
            for filename in filenames:
                try:
                    return Path(hub.hf_hub_download(name, filename, revision=revision))
                except hub.errors.EntryNotFoundError as error:
                    if isinstance(error, hub.errors.LocalEntryNotFoundError):  # not absent: out of reach
                        raise
        except Exception as error:  # the client's errors share no base class
            raise UserError(
                f"cannot download the model {name} ({type(error).__name__}): check its name and the network,"
                " or give --model a local folder"
            ) from error
    raise UserError(f"the model {name} has no {' or '.join(filenames)}: save it with transformers' save_pretrained")


def _weights_file(name: str, revision: str | None) -> Path:
    return _fetch(name, revision, "model.safetensors", "pytorch_model.bin")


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
    return replace(config, buckets=hub["position_buckets"], max_distance=reach if reach > 0 else config.max_length)


def _tokenizer(path: Path) -> Tokenizer:
    try:
        tokenizer = _from_sentencepiece(path) if path.name == "spm.model" else Tokenizer.from_file(str(path))
    except UserError:
        raise
    except Exception as error:  # tokenizers raises the bare class
        raise UserError(f"{path} is damaged ({error}): fetch it again") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _from_sentencepiece(path: Path) -> Tokenizer:
    """DeBERTaV3's tokenizer, for repositories that hold only its SentencePiece model."""
    proto = import_extra("sentencepiece.sentencepiece_model_pb2", "deberta").ModelProto.FromString(path.read_bytes())
    if not proto.HasField("normalizer_spec"):  # a file cut between two pieces still parses
        raise ValueError("it ends early")
    tokenizer = Tokenizer(models.Unigram([(p.piece, p.score) for p in proto.pieces], proto.trainer_spec.unk_id))
    table = proto.normalizer_spec.precompiled_charsmap
    spaces = [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
    tokenizer.normalizer = normalizers.Sequence([normalizers.Precompiled(table), *spaces] if table else spaces)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"])
    ends = [(token, tokenizer.token_to_id(token)) for token in ("[CLS]", "[SEP]")]
    tokenizer.post_processor = processors.TemplateProcessing(single="[CLS] $A [SEP]", special_tokens=ends)
    return tokenizer


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return torch.load(path, "cpu", weights_only=True) if path.suffix == ".bin" else load_file(path)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
        raise UserError(f"{path} is missing, truncated or damaged: restore it from a whole copy") from error


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    path.touch()
    mode = path.stat().st_mode  # safetensors would leave the file readable by its owner alone
    try:
        save_file({name: t.detach().cpu().contiguous() for name, t in tensors.items()}, path, metadata)
    except SafetensorError as error:
        raise OSError(str(error)) from error
    path.chmod(mode)


def write_for_transformers(
    folder: Path, base: Pretrained, tensors: dict[str, Tensor], labels: list[str], max_length: int
) -> None:
    """A `...ForSequenceClassification` folder, from all of a classifier's tensors under the Hub's names."""
    hub_type = base.hub_config["model_type"]
    stem = {"roberta": "Roberta", "xlm-roberta": "XLMRoberta", "bert": "Bert", "deberta-v2": "DebertaV2"}[hub_type]
    config: dict[str, Any] = {
        key: value for key, value in base.hub_config.items() if key not in ("torch_dtype", "num_labels")
    } | {
        "architectures": [f"{stem}ForSequenceClassification"],
        "dtype": "float32",
        "problem_type": "single_label_classification",
        "id2label": dict(enumerate(labels)),
        "label2id": {label: i for i, label in enumerate(labels)},
    }
    if base.kind != "roberta":  # their pooler, with tanh, is the head's dense layer
        pooler = "bert.pooler.dense" if base.kind == "bert" else "pooler.dense"
        tensors = {n.replace("classifier.dense", pooler).replace(".out_proj", ""): t for n, t in tensors.items()}
    if base.kind == "deberta":
        config |= {"pooler_hidden_act": "tanh", "pooler_hidden_size": base.config.hidden}
    tokenizer_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",  # tokenizer.json exactly as it is
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": max_length,
        "pad_token": base.tokenizer.id_to_token(config.get("pad_token_id", int(base.kind == "roberta"))),
    }
    tokenizer = Tokenizer.from_str(base.tokenizer.to_str())
    plain = [normalizers.Replace(Regex("\r\n?"), "\n"), normalizers.Replace(Regex(NO_BREAK_SPACE), " ")]
    cleaning = [*plain, normalizers.NFC(), normalizers.Strip()]  # as clean_text does
    tokenizer.normalizer = normalizers.Sequence(cleaning + [n for n in [base.tokenizer.normalizer] if n is not None])
    write_tensors(folder / "model.safetensors", tensors, {"format": "pt"})
    (folder / "tokenizer.json").write_text(tokenizer.to_str(), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config, indent=2))
    (folder / "config.json").write_text(json.dumps(config, indent=2))
