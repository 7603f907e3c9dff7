"""Writing a classifier as a folder that `transformers` loads."""

import json
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, normalizers
from torch import Tensor

from nflkit.files import write_tensors
from nflkit.models.checkpoint import Pretrained
from nflkit.models.heads import HEAD_NAMES
from nflkit.models.tokenizer_files import special_tokens
from nflkit.text import NO_BREAK_SPACE

_CLASS_STEMS = {"roberta": "Roberta", "xlm-roberta": "XLMRoberta", "bert": "Bert", "deberta-v2": "DebertaV2"}
_CLASS_STEMS |= {"modernbert": "ModernBert"}


def write_for_transformers(
    folder: Path, base: Pretrained, tensors: dict[str, Tensor], labels: list[str], max_length: int, head: str
) -> None:
    """A `...ForSequenceClassification` folder, from all of a classifier's tensors under the Hub's names."""
    stem = _CLASS_STEMS[base.hub_config["model_type"]]
    config: dict[str, Any] = {
        key: value for key, value in base.hub_config.items() if key not in ("torch_dtype", "num_labels")
    } | {
        "architectures": [f"{stem}ForSequenceClassification"],
        "dtype": "float32",
        "problem_type": "single_label_classification",
        "id2label": dict(enumerate(labels)),
        "label2id": {label: i for i, label in enumerate(labels)},
    }
    for ours, theirs in HEAD_NAMES[base.kind].items():
        tensors = {name.replace(ours, theirs): tensor for name, tensor in tensors.items()}
    if base.kind == "modernbert":  # classifier_pooling stays, since we pool as it says
        config |= {"classifier_activation": "gelu", "classifier_bias": False}
    if base.kind == "deberta":
        config |= {"pooler_hidden_act": "gelu" if head == "gelu" else "tanh", "pooler_hidden_size": base.config.hidden}
    types = ["token_type_ids"] if base.config.token_types > 1 else []
    tokenizer_config = special_tokens(base.name, base.revision, base.tokenizer) | {
        "tokenizer_class": "PreTrainedTokenizerFast",  # tokenizer.json exactly as it is
        "model_input_names": ["input_ids", *types, "attention_mask"],
        "model_max_length": max_length,
        "truncation_side": (base.tokenizer.truncation or {}).get("direction", "right"),
        "pad_token": base.tokenizer.id_to_token(config.get("pad_token_id", int(base.kind == "roberta"))),
    }
    tokenizer = Tokenizer.from_str(base.tokenizer.to_str())
    tokenizer.no_truncation()
    plain = [normalizers.Replace(Regex("\r\n?"), "\n"), normalizers.Replace(Regex(NO_BREAK_SPACE), " ")]
    # ModernBERT has tokens for runs of spaces. They are normalised too, and normalizers.Strip would empty them.
    strip = normalizers.Replace(Regex(r"\A\s+(?=\S)|(?<=\S)\s+\z"), "")
    cleaning = [*plain, normalizers.NFC(), strip]  # as clean_text does
    tokenizer.normalizer = normalizers.Sequence(cleaning + [n for n in [base.tokenizer.normalizer] if n is not None])
    write_tensors(folder / "model.safetensors", tensors, {"format": "pt"})
    (folder / "tokenizer.json").write_text(tokenizer.to_str(), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config, indent=2))
    (folder / "config.json").write_text(json.dumps(config, indent=2))
