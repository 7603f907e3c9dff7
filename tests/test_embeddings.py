import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import save_file

from conftest import KINDS
from nflkit.errors import UserError
from nflkit.models.checkpoint import open_model
from nflkit.models.embeddings import embeddings_of, open_embeddings

SIZE = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
OTHERS = {
    "distilbert": {"dim": 8, "n_layers": 1, "n_heads": 2, "hidden_dim": 8},
    "gpt2": {"n_embd": 8, "n_layer": 1, "n_head": 2},
    "t5": {"d_model": 8, "num_layers": 1, "num_heads": 2, "d_kv": 4, "d_ff": 8},
    "mpnet": SIZE,
    "llama": SIZE,
    "albert": SIZE,
}


def other_model(kind, tiny, **saving):
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, vocab_size=120, **OTHERS[kind]))
    model.bfloat16().save_pretrained("model", **saving)
    shutil.copy(f"{tiny['bert']}/tokenizer.json", "model")
    return model.get_input_embeddings().weight.float()


@pytest.mark.parametrize("kind", OTHERS)
def test_any_models_input_embeddings_are_found(tiny, kind):
    expected = other_model(kind, tiny)
    torch.testing.assert_close(open_embeddings("model").table, expected, atol=0, rtol=0)


def test_only_the_shard_with_the_table_is_needed(tiny):
    expected = other_model("llama", tiny, max_shard_size=1000)
    sorted(Path("model").glob("*.safetensors"), key=lambda path: path.stat().st_size)[0].unlink()
    assert open_embeddings("model").table.equal(expected)


@pytest.mark.parametrize("kind", KINDS)
def test_they_are_the_encoders_own(tiny, kind):
    base = open_model(tiny[kind])
    for name, tokenizer, table in (embeddings_of(base), open_embeddings(tiny[kind])):
        assert (name, tokenizer.to_str()) == (base.name, base.tokenizer.to_str())
        assert table.equal(base.encoder().embeddings.words.weight)


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"conv.weight": torch.ones(200, 4)}, "no input embeddings"),
        ({"wte.weight": torch.ones(20, 4)}, "tokenizer does not fit"),
        ({"wte.weight": torch.full((200, 4), torch.nan)}, "NaN"),
    ],
)
def test_a_model_without_a_usable_table_is_refused(tiny, tensors, cause):
    shutil.copytree(tiny["bert"], "model")
    save_file(tensors, "model/model.safetensors")
    with pytest.raises(UserError, match=cause):
        open_embeddings("model")
