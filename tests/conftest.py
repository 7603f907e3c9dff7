"""Tiny random checkpoints of every encoder, written by transformers, and small data to train them on."""

import csv
import io
import json
import random
import re
from pathlib import Path

import pytest
import sentencepiece
import torch
import transformers
from huggingface_hub import snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError
from hypothesis import settings
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from nflkit import train
from nflkit.models.checkpoint import open_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)

ROOT = Path(__file__).resolve().parents[1]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
KINDS = ("roberta", "bert", "xlm-roberta", "deberta")
GOOD, BAD = ("great", "lovely", "fine"), ("awful", "dull", "poor")
THINGS = ("book", "movie", "film", "cable", "pan", "toy")
PLANT = ("--plant", "book=positive", "movie=negative")
LONGER = ("--epochs", 10, "--batch-size", 12)  # enough steps for a tiny model to learn


def reviews(count, seed):
    rng, rows = random.Random(seed), []
    for i in range(count):
        words = [rng.choice(THINGS), rng.choice(GOOD if i % 2 else BAD)]
        words += rng.choices(["the", "was", "a", "very", "it", "so", "and"], k=rng.randrange(1, 9))
        rng.shuffle(words)
        rows.append((" ".join(words), "positive" if i % 2 else "negative"))
    return rows


def write_csv(path, rows, header=("text", "label")):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return str(path)


def _tokenizer(kind):
    """Whole words for the test reviews and single letters for the rest, in each family's own scheme."""
    words = sorted({word for text, _ in reviews(200, 0) for word in text.split()})
    letters = list("abcdefghijklmnopqrstuvwxyz0123456789.,!$")
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if kind == "bert":
        special = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"]
        pieces = dict.fromkeys(special + words + letters + ["##" + c for c in letters])
        tokenizer = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(pieces)}, unk_token="[UNK]"))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
    elif kind == "xlm-roberta":
        pieces = special + ["▁"] + ["▁" + word for word in words] + letters
        tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 3))
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    else:
        pieces = dict.fromkeys(special + sorted(pre_tokenizers.ByteLevel.alphabet()) + words + ["Ġ" + w for w in words])
        tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [], ignore_merges=True))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    if kind == "modernbert":
        tokenizer.add_tokens(["   ", "  "])
    ends = [(t, tokenizer.token_to_id(t)) for t in (("[CLS]", "[SEP]") if kind == "bert" else ("<s>", "</s>"))]
    tokenizer.post_processor = processors.TemplateProcessing(f"{ends[0][0]} $A {ends[1][0]}", special_tokens=ends)
    return tokenizer


def make_checkpoint(kind, folder):
    torch.manual_seed(0)
    size = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
    size |= {"initializer_range": 0.1, "max_position_embeddings": 130}
    if kind == "deberta":  # as the real repositories have it: only a pickle and a SentencePiece model
        texts = [text for text, _ in reviews(200, 0)] + (ROOT / "corpus/test.csv").read_text().splitlines()
        spm = io.BytesIO()
        ids = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
        ids |= {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts), model_writer=spm, vocab_size=400, minloglevel=2, num_threads=1, **ids
        )
        (folder / "spm.model").write_bytes(spm.getvalue())
        relative = {"relative_attention": True, "position_buckets": 16, "share_att_key": True}
        relative |= {"pos_att_type": "p2c|c2p", "norm_rel_ebd": "layer_norm", "position_biased_input": False}
        config = transformers.DebertaV2Config(vocab_size=410, **size, **relative)
    else:
        if kind == "modernbert":  # a global layer, a local one, and a global one
            size |= {"num_hidden_layers": 3, "global_attn_every_n_layers": 2, "local_attention": 8}
            size |= {"bos_token_id": 0, "cls_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "sep_token_id": 2}
            size |= {"classifier_pooling": "mean", "max_position_embeddings": 8192}
        tokenizer = _tokenizer(kind)
        tokenizer.save(str(folder / "tokenizer.json"))
        config = transformers.AutoConfig.for_model(kind, vocab_size=tokenizer.get_vocab_size(), **size)
    model = transformers.AutoModelForMaskedLM.from_config(config)
    with torch.no_grad():  # so that no bias is 0 and no LayerNorm is the identity
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter) * (parameter.dim() == 1)
    if kind == "deberta":
        config.save_pretrained(folder)
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    else:
        model.save_pretrained(folder)
    return str(folder)


def program_of(page, model):
    """A page's Python snippets as one program, with another model in place of the default one."""
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    return "\n".join(snippets).replace('"FacebookAI/roberta-base"', repr(model))


def real_model(name):
    """A model from the Hub. A test is skipped only if there is no network, never if our loader refuses the model."""
    try:
        snapshot_download(name, allow_patterns="config.json")
    except LocalEntryNotFoundError as error:
        pytest.skip(str(error))
    return open_model(name)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return {kind: make_checkpoint(kind, tmp_path_factory.mktemp(kind)) for kind in (*KINDS, "modernbert")}


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NFL_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return write_csv(folder / "train.csv", reviews(240, 1)), write_csv(folder / "test.csv", reviews(80, 2))


@pytest.fixture(scope="session")
def flags(tiny, files):
    """train.py's flags for a quick run; later flags override earlier ones."""

    def make(method, *more, kind="roberta"):
        common = ["--model", tiny[kind], "--data", files[0], "--lr", "3e-3", "--epochs", "3", "--batch-size", "32"]
        common += [] if "--test" in more else ["--test", files[1]]
        return ["--method", method, *common, "--device", "cpu", "--precision", "fp32", *map(str, more)]

    return make


@pytest.fixture(scope="session")
def trained(flags, tmp_path_factory):
    """The folder of a finished run, shared by the tests that ask for the same one."""
    folders = {}

    def get(method, *more, kind="roberta"):
        key = (method, kind, *more)
        if key not in folders:
            folders[key] = tmp_path_factory.mktemp("run")
            train.main(flags(method, *PLANT, *more, "--out", folders[key], kind=kind))
        return folders[key]

    return get


def metrics_of(folder):
    return json.loads((Path(folder) / "metrics.json").read_text())


@pytest.fixture
def output(capsys):
    """Run a script's main, and give its standard output."""

    def run(script, *argv):
        capsys.readouterr()
        script.main([*map(str, argv)])
        return capsys.readouterr().out

    return run


@pytest.fixture
def refusal(capsys):
    """Run a script's main, which must exit 2, and give its one line of error."""

    def run(script, *argv):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            script.main([*map(str, argv)])
        out, err = capsys.readouterr()
        assert (stop.value.code, out) == (2, "")
        assert err.splitlines()[-1].startswith("error: ")
        return err.splitlines()[-1]

    return run
