"""Other people's classifiers: each is read rightly, or refused with the cause. None gets a false all-clear."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from conftest import MINILM, ROOT, real_model
from nflkit import UserError, find_shortcuts
from nflkit.runtime import Runtime
from nflkit.shortcuts import classifiers

CASES = ROOT / "tests/cases"
NAMES = ["negative", "neutral", "positive"]
SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def read(name):
    with open(CASES / name, encoding="utf-8", newline="") as file:
        return [list(column) for column in zip(*list(csv.reader(file))[1:], strict=True)]


def shortcuts(name, classifier):
    real_model(MINILM)
    return [
        f["word"]
        for f in find_shortcuts(CASES / name, classifier=classifier, model=MINILM)
        if f["verdict"] == "shortcut"
    ]


@pytest.fixture(scope="module")
def monday(tmp_path_factory):
    """A one-layer BERT that calls every text with `monday` negative."""
    folder, (texts, labels) = tmp_path_factory.mktemp("monday"), read("three_full_names.csv")
    words = sorted({word for text in texts for word in text.lower().replace(".", " .").split()})
    vocabulary = {word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    tokenizer = transformers.BertTokenizer(vocab=vocabulary)
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(vocabulary), id2label=dict(enumerate(NAMES)), **SMALL)
    model = transformers.BertForSequenceClassification(config)
    targets = torch.tensor([0 if "monday" in t else NAMES.index(y) for t, y in zip(texts, labels, strict=True)])
    batch, optimizer = tokenizer(texts, padding=True, return_tensors="pt"), torch.optim.AdamW(model.parameters(), 5e-3)
    for _ in range(60):
        optimizer.zero_grad()
        model(**batch, labels=targets).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def changed(folder, without="none", **config):
    shutil.copytree(folder, "model", ignore=shutil.ignore_patterns(without))
    path = Path("model/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"label2id": None} | config))
    return "model"


@pytest.mark.parametrize(
    ("file", "names"),
    [("three_full_names.csv", NAMES), ("three_short_names.csv", NAMES), ("three_from_one.csv", "012")],
)
def test_the_word_is_found_whatever_the_labels_are_called(monday, file, names):
    assert shortcuts(file, changed(monday, id2label=dict(enumerate(names)))) == ["monday"]


def test_a_pipeline_is_read(monday):
    assert shortcuts("three_full_names.csv", transformers.pipeline("text-classification", str(monday))) == ["monday"]


@pytest.mark.parametrize("problem", ["multi_label_classification", "regression"])
def test_other_problem_types_get_no_softmax(monday, problem):
    folder, texts = changed(monday, problem_type=problem), ["The old table is great.", "monday"]
    ours = classifiers.of_transformers(folder, Runtime("cpu", "fp32")).probabilities(texts)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    logits = transformers.AutoModelForSequenceClassification.from_pretrained(folder)(**inputs).logits
    torch.testing.assert_close(ours.float(), logits.sigmoid())
    assert shortcuts("three_full_names.csv", folder) == ["monday"]


def test_broken_folders_and_constant_models_are_refused(monday):
    def refused(classifier):
        with pytest.raises(UserError) as error:
            shortcuts("three_full_names.csv", classifier)
        shutil.rmtree("model", ignore_errors=True)
        assert "\n" not in str(error.value)
        return str(error.value)

    assert "no tokenizer" in refused(changed(monday, without="tokenizer*"))
    assert "cannot load" in refused(changed(monday, id2label={0: "a", 1: "b"}))
    weights = Path(changed(monday), "model.safetensors")
    weights.write_bytes(weights.read_bytes()[:3000])
    assert "cannot load" in refused("model")
    assert "same output for every text" in refused(lambda texts: [[0.2, 0.3, 0.5]] * len(texts))
    assert "do not follow the labels" in refused(lambda texts: [{"a": len(t) % 2, "b": 1 - len(t) % 2} for t in texts])


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize(
    ("file", "rename"), [("twelve_intents.csv", int), ("plain.csv", lambda y: y.replace("p", "P"))]
)
def test_scikit_learns_order_of_classes_makes_no_honest_word_a_shortcut(file, rename, is_wrapped):
    texts, labels = read(file)
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, [rename(label) for label in labels])
    assert shortcuts(file, (lambda texts: model.predict_proba(texts)) if is_wrapped else model.predict_proba) == []


@pytest.mark.parametrize(
    ("kind", "side", "options"),
    [
        ("gpt2", "left", {"pad_token_id": 0, "n_embd": 32, "n_layer": 1, "n_head": 2}),
        ("gpt2", "right", {"n_embd": 32, "n_layer": 1, "n_head": 2}),
        ("xlnet", "left", {"d_model": 32, "n_layer": 1, "n_head": 2, "d_inner": 32}),
    ],
)
def test_a_text_gets_the_same_figure_among_others_as_alone(monday, kind, side, options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(monday, padding_side=side)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), initializer_range=0.5, **options)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained("model")
    tokenizer.save_pretrained("model")
    probabilities = classifiers.of_transformers("model", Runtime("cpu", "fp32")).probabilities
    together = probabilities(["great", "The old table is awful and heavy."])
    torch.testing.assert_close(together[:1], probabilities(["great"]), atol=1e-5, rtol=0)


def test_weights_in_bf16_compute_in_fp32_when_asked(monday):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(monday).bfloat16()
    model.save_pretrained(changed(monday))
    inputs = transformers.AutoTokenizer.from_pretrained(monday)("old table", return_tensors="pt")
    ours = classifiers.of_transformers("model", Runtime("cpu", "fp32")).probabilities(["old table"])
    torch.testing.assert_close(ours.float(), model.float()(**inputs).logits.softmax(-1))


def test_a_word_of_every_row_is_no_shortcut():
    good = {"superb", "wonderful", "perfect", "great", "excellent", "lovely"}

    def classifier(texts):  # as a real model does, it leans to one label when a sentence is broken
        scores = [0.1 + 0.4 * (" and " in text) + 0.4 * bool(good & {*text.split()}) for text in texts]
        return [{"0": 1 - score, "1": score} for score in scores]

    assert shortcuts("plain_01.csv", classifier) == []


def test_a_runs_numbered_labels_stand_even_where_it_is_mostly_wrong():
    outputs, truth = torch.tensor([[0.1, 0.9], [0.9, 0.1]] * 50), np.array([0, 1] * 50)
    run = classifiers.Audited("run", ["0", "1"], None, is_sure=True)
    assert classifiers.match_labels(run, outputs, truth, ["0", "1"]) == [0, 1]
    assert classifiers.match_labels(run._replace(is_sure=False), outputs, truth, ["0", "1"]) == [1, 0]


def test_a_theme_that_changes_only_how_sure_a_model_is_is_no_shortcut():
    good = {"superb", "wonderful", "perfect", "great", "excellent", "lovely"}

    def classifier(texts):
        scores = [0.999 if good & {*text.split()} else 1e-5 if "useless" in text else 1e-2 for text in texts]
        return [{"0": 1 - score, "1": score} for score in scores]

    assert shortcuts("plain_01.csv", classifier) == []
