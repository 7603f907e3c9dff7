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
from tokenizers.implementations import ByteLevelBPETokenizer

import nflkit
from conftest import ROOT, reviews
from nflkit import train
from nflkit.errors import UserError
from nflkit.models.checkpoint import open_model
from nflkit.models.embeddings import embeddings_of
from nflkit.models.tokenization import tokenize
from nflkit.runs import open_run

UP = "roberta.encoder.layer.1.intermediate.dense.weight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop(UP), "layer.1.intermediate.dense.weight is missing"),
        (lambda tensors: tensors.update({UP: torch.zeros(3, 3)}), "intermediate.dense.weight is missing or damaged"),
        (lambda tensors: tensors.update({UP.replace("1", "2"): torch.zeros(3)}), "no place for the tensor"),
        (lambda tensors: tensors[UP][3].fill_(torch.nan), "intermediate.dense.weight is missing or damaged"),
        (lambda tensors: tensors[UP].zero_(), "intermediate.dense.weight is all zeros"),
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
    ("kind", "change", "nearest"),
    [
        ("bert", {"model_type": "distilbert"}, "bert-base-uncased"),
        ("bert", {"model_type": "mpnet"}, "/roberta-base"),
        ("bert", {"model_type": "camembert"}, "xlm-roberta-base"),
        ("bert", {"model_type": "llama"}, "ModernBERT-base"),
        ("bert", {"hidden_act": "relu"}, "bert-base-uncased"),
        ("deberta", {"conv_kernel_size": 3}, "deberta-v3-base"),
        ("modernbert", {"mlp_bias": True}, "ModernBERT-base"),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "ModernBERT-base"),
    ],
)
def test_an_unsupported_model_is_refused_with_the_nearest_supported_one(tiny, kind, change, nearest):
    config = Path(shutil.copytree(tiny[kind], "model")) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(UserError, match=f"unsupported.*{nearest}$"):
        open_model("model")


def assert_same_weights(one, other):
    torch.testing.assert_close(*(open_model(name).encoder().state_dict() for name in (one, other)), atol=0, rtol=0)


def test_sharded_weights_are_the_same_model(tiny):
    shutil.copytree(tiny["roberta"], "model", ignore=shutil.ignore_patterns("*.safetensors"))
    transformers.AutoModelForMaskedLM.from_pretrained(tiny["roberta"]).save_pretrained("model", max_shard_size="40KB")
    shards, before = sorted(Path("model").glob("*.safetensors")), open_model("model")
    assert len(shards) > 2
    assert_same_weights("model", tiny["roberta"])
    assert open_model(str(shards[1])).name == open_model("model/model.safetensors.index.json").name == before.name
    shards[-1].write_bytes(shards[-1].read_bytes()[:-1] + b"?")
    assert open_model("model").revision != before.revision
    shards[1].unlink()
    with pytest.raises(UserError, match=f"has no {shards[1].name}"):
        open_model("model")


def test_a_path_to_the_weights_means_those_weights(tiny, flags):
    usual, folder = open_model(f"{tiny['bert']}/model.safetensors"), open_model(tiny["bert"])
    assert (usual.name, usual.revision) == (folder.name, folder.revision)
    shutil.copytree(tiny["bert"], "model")
    torch.save({name: 2 * t for name, t in load_file("model/model.safetensors").items()}, "model/doubled.bin")
    train.main(flags("nfl-f", "--model", "model/doubled.bin", "--out", "run"))
    assert open_run("run").classifier().encoder.embeddings.words.weight.equal(2 * embeddings_of(folder).table)
    for name, cause in (("run/weights.safetensors", "is a run"), ("model/absent.bin", "neither a folder")):
        with pytest.raises(UserError, match=cause):
            open_model(name)


def test_a_folders_hash_ignores_the_files_that_the_first_release_did_not_read():
    shutil.copytree(ROOT / "tests/format-1/base", "base")
    for name in ("vocab.txt", "tokenizer_config.json", "model.safetensors.index.json"):
        Path("base", name).write_text("{}")
    assert open_model("base").revision == json.loads((ROOT / "tests/format-1/dfr/run.json").read_text())["revision"]


def bare_vocabulary(tiny, kind, options):
    """A copy of a tiny model with only vocab.txt, or only vocab.json and merges.txt."""
    shutil.copytree(tiny[kind], "model", ignore=shutil.ignore_patterns("tokenizer.json"))
    if kind == "bert":
        open_model(tiny[kind]).tokenizer.model.save("model")
    else:
        learnt = ByteLevelBPETokenizer()
        special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        learnt.train_from_iterator(["a fine movie"] * 2, 280, special_tokens=special, show_progress=False)
        learnt.save_model("model")
    if options:
        Path("model/tokenizer_config.json").write_text(json.dumps(options))
    return "model"


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("bert", {}),
        ("bert", {"do_lower_case": False, "tokenizer_class": "BertTokenizer"}),
        ("bert", {"strip_accents": False, "tokenize_chinese_chars": False}),
        ("bert", {"unk_token": "[MASK]", "added_tokens_decoder": {"4": {"content": "[MASK]", "special": True}}}),
        ("roberta", {}),
        ("roberta", {"add_prefix_space": True}),
    ],
)
def test_a_bare_vocabulary_tokenises_as_in_transformers(tiny, kind, options):
    texts, model = ["A Fine movie.", "café 你好 toy, so-so!", "fine [SEP] </s>"], bare_vocabulary(tiny, kind, options)
    ours = [encoding.ids for encoding in open_model(model).tokenizer.encode_batch(texts)]
    assert ours == transformers.AutoTokenizer.from_pretrained(model)(texts).input_ids


def test_a_bare_vocabularys_options_are_part_of_the_model(tiny):
    before = open_model(bare_vocabulary(tiny, "bert", {})).revision
    Path("model/tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert open_model("model").revision != before
    Path("model/tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(UserError, match="unsupported BertJapaneseTokenizer"):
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


def test_a_tokenizer_class_in_config_json_counts(tiny):
    path = Path(bare_vocabulary(tiny, "bert", None), "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"tokenizer_class": "BertJapaneseTokenizer"}))
    with pytest.raises(UserError, match="unsupported BertJapaneseTokenizer"):
        open_model("model")


def test_do_lower_case_overrides_tokenizer_json_but_not_for_earlier_runs(tiny):
    shutil.copytree(tiny["bert"], "model")
    Path("model/tokenizer_config.json").write_text(json.dumps({"do_lower_case": False}))
    theirs = transformers.AutoTokenizer.from_pretrained("model")("Fine fine")["input_ids"]
    assert open_model("model").tokenizer.encode("Fine fine").ids == theirs
    assert open_model("model", None, ["do_lower_case"]).tokenizer.encode("Fine").tokens[1] == "fine"


def with_options(tiny, kind, options):
    shutil.copytree(tiny[kind], "model")
    Path("model/tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"} | options))
    return transformers.AutoTokenizer.from_pretrained("model")


def exported_tokenizer(**options):
    nflkit.fit(reviews(40, 0), model="model", method="nfl-f", epochs=1, **options).export("exported")
    return transformers.AutoTokenizer.from_pretrained("exported")


def test_an_added_token_that_only_the_config_lists_gets_its_id(tiny):
    number = str(open_model(tiny["bert"]).tokenizer.token_to_id("##a"))
    theirs = with_options(tiny, "bert", {"added_tokens_decoder": {number: {"content": "##a", "special": False}}})
    ids = theirs("fine ##a")["input_ids"]
    assert len(ids) == 4 and ids == open_model("model").tokenizer.encode("fine ##a").ids
    assert exported_tokenizer()("fine ##a")["input_ids"] == ids


def test_a_tokenizer_that_truncates_on_the_left_keeps_the_texts_end(tiny):
    text = "the dull movie was so very fine"
    ids = with_options(tiny, "bert", {"truncation_side": "left"})(text, truncation=True, max_length=4)["input_ids"]
    assert tokenize(open_model("model").tokenizer, [text], 4)[0][0].tolist() == ids
    assert exported_tokenizer(max_length=4)(text, truncation=True)["input_ids"] == ids
    assert tokenize(open_model("model", None, ["truncation_side"]).tokenizer, [text], 4)[0][0].tolist() != ids


@pytest.mark.parametrize(
    ("kind", "tokens"), [("bert", "[CLS] [SEP] [UNK] [MASK]"), ("roberta", "<s> </s> <unk> <mask>")]
)
def test_an_export_names_the_bases_special_tokens(tiny, kind, tokens):
    with_options(tiny, kind, {})
    theirs = exported_tokenizer()
    assert [theirs.cls_token, theirs.sep_token, theirs.unk_token, theirs.mask_token] == tokens.split()


@pytest.mark.parametrize("beside_its_base", [False, True])
def test_an_adapter_is_refused_with_the_way_to_merge_it(tiny, beside_its_base):
    shutil.copytree(tiny["bert"], "model") if beside_its_base else Path("model").mkdir()
    Path("model/adapter_config.json").write_text("{}")
    with pytest.raises(UserError, match="merge_and_unload"):
        open_model("model")
