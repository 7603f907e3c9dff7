import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file, save_file

from conftest import ROOT
from nflkit.checkpoint import open_model
from nflkit.errors import UserError

UP = "roberta.encoder.layer.1.intermediate.dense.weight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop(UP), "layer.1.intermediate.dense.weight is missing"),
        (lambda tensors: tensors.update({UP: torch.zeros(3, 3)}), r"is \[3, 3\], not \[48, 32\]"),
        (lambda tensors: tensors.update({UP.replace("1", "2"): torch.zeros(3)}), "no place for the tensor"),
    ],
)
def test_every_tensor_is_accounted_for(tiny, change, message):
    shutil.copytree(tiny["roberta"], "model")
    tensors = {name: tensor.clone() for name, tensor in load_file("model/model.safetensors").items()}
    change(tensors)
    save_file(tensors, "model/model.safetensors")
    with pytest.raises(UserError, match=message):
        open_model("model").encoder()


@pytest.mark.parametrize("kind", ["roberta", "deberta"])
def test_any_truncated_file_is_a_clear_error(tiny, kind):
    for name in sorted(set(os.listdir(tiny[kind])) - {"generation_config.json"}):
        shutil.copytree(tiny[kind], "model", dirs_exist_ok=True)
        os.truncate(f"model/{name}", 101)
        with pytest.raises(UserError, match=name):
            open_model("model").encoder()


@pytest.mark.parametrize(
    ("kind", "change"),
    [("bert", {"model_type": "gpt2"}), ("bert", {"hidden_act": "relu"}), ("deberta", {"conv_kernel_size": 3})],
)
def test_unsupported_models_are_refused(tiny, kind, change):
    config = Path(shutil.copytree(tiny[kind], "model")) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(UserError, match="unsupported"):
        open_model("model")


def test_deberta_tokenizer_matches_transformers_and_sentencepiece(tiny):
    texts = [
        "A  fine   movie. ",
        "ﬁne Ｂook\tand\nmore",
        "café 你好 ok",
        *(ROOT / "corpus/train.csv").read_text().split("\n"),
    ]
    ours = [encoding.ids for encoding in open_model(tiny["deberta"]).tokenizer.encode_batch(texts[:80])]
    assert ours == transformers.DebertaV2Tokenizer.from_pretrained(tiny["deberta"])(texts[:80]).input_ids
    pieces = sentencepiece.SentencePieceProcessor(model_file=f"{tiny['deberta']}/spm.model")
    assert ours == pieces.encode(texts[:80], add_bos=True, add_eos=True)


@pytest.mark.parametrize("kind", ["roberta", "deberta"])
def test_a_cached_model_works_offline_and_another_is_a_clear_error(tiny, kind, tmp_path):
    cached = tmp_path / "hub/models--some--model"
    shutil.copytree(tiny[kind], cached / "snapshots" / ("a" * 40))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("a" * 40)
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}

    def ask(model):
        command = [sys.executable, ROOT / "neighbors.py", "--token", "book", "--model", model]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert "cosine" in ask("some/model").stdout
    if kind == "roberta":
        refused = ask("other/model")
        assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
        assert "cannot download the model other/model" in refused.stderr
