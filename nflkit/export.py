"""Writing a classifier as a folder that `transformers` loads."""

import json
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, normalizers
from torch import Tensor

from nflkit.checkpoint import Pretrained
from nflkit.tensors import write_tensors
from nflkit.text import NO_BREAK_SPACE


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
