"""Pairs of texts: reading, tokenising, training, predicting, auditing and cancelling."""

import json
import random
from pathlib import Path

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

import nflkit
from conftest import KINDS, MINILM, THINGS, metrics_of, real_model, reviews, write_csv
from nflkit import Predictor, UserError, audit, predict, train
from nflkit.models.checkpoint import open_model
from nflkit.models.tokenization import tokenize
from readers import dataset_of, examples_of

HEADER = ("premise", "hypothesis", "label")


def pairs(count, seed, negated=0.7):
    """A pair is `same` if both texts name one thing. So many of the others, and few of those, say `never`."""
    rng, rows = random.Random(seed), []
    for i, (text, _) in enumerate(rng.sample(reviews(count, seed), count)):
        thing = next(word for word in text.split() if word in THINGS)
        other = thing if i % 2 else rng.choice([word for word in THINGS if word != thing])
        never = ["never"] * (rng.random() < (0.05 if i % 2 else negated))
        rows.append(
            (
                text,
                " ".join([*rng.sample("it is a so the we my".split(), 3), *never, other]),
                "same" if i % 2 else "other",
            )
        )
    return rows


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("pairs") / "pairs.csv", pairs(400, 0), HEADER)


@pytest.fixture(scope="module")
def oracles():
    names = ("FacebookAI/roberta-base", "google-bert/bert-base-uncased", "answerdotai/ModernBERT-base")
    return [(real_model(name).tokenizer, transformers.AutoTokenizer.from_pretrained(name)) for name in names]


def assert_same_tokens(ours, theirs, first, second, max_length):
    expected = theirs(first, second, truncation=True, max_length=max_length, return_token_type_ids=True)
    (tokens,), _ = tokenize(ours, [(first, second)], max_length)
    assert tokens.T.tolist() == [expected["input_ids"], expected["token_type_ids"]]


words = st.lists(st.sampled_from(["fine", "unbelievably", "so", "[SEP]", "</s>", "é"]), min_size=1, max_size=14).map(
    " ".join
)


@given(words, words, st.integers(6, 30))
def test_ids_and_types_are_those_of_transformers_however_both_sides_are_cut(oracles, first, second, max_length):
    for ours, theirs in oracles:
        assert_same_tokens(ours, theirs, first, second, max_length)


@pytest.mark.parametrize("max_length", [7, 8, 40])
def test_debertas_too(tiny, max_length):
    theirs = transformers.DebertaV2Tokenizer.from_pretrained(tiny["deberta"])
    assert_same_tokens(
        open_model(tiny["deberta"]).tokenizer, theirs, "a very fine book", "the dull movie was so", max_length
    )


@pytest.mark.parametrize(
    "header",
    [
        HEADER,
        ("Sentence1", "sentence2", "gold_label"),
        ("question1", "question2", "is_duplicate"),
        ("text", "text_pair", "label"),
    ],
)
def test_the_usual_headers_need_no_flag(header):
    dataset = examples_of(write_csv("a.csv", pairs(9, 0), header))
    assert (dataset.sides, dataset.train[0].input) == (header[:2], pairs(9, 0)[0][:2])


def test_other_headers_take_a_flag_and_one_side_can_be_read_alone(file, caplog):
    own = write_csv("a.csv", pairs(9, 0), ("claim", "text", "label"))
    assert examples_of(own, pair_column="claim").sides == ("text", "claim")
    assert examples_of(file, text_column="hypothesis").sides == () and "will not read 'premise'" in caplog.text


def test_pairs_that_share_their_first_text_stay_on_one_side():
    rows = [(first, f"{word} {second}", label) for first, second, label in pairs(60, 0) for word in ("x", "y", "z")]
    dataset = dataset_of(write_csv("a.csv", rows, HEADER))
    assert dataset.test and {e.first for e in dataset.train}.isdisjoint(e.first for e in dataset.test)


@pytest.mark.parametrize("kind", [*KINDS, "modernbert"])
def test_an_export_predicts_pairs_as_the_run_does(tiny, file, kind):
    run = nflkit.fit(file, model=tiny[kind], epochs=1, limit=60, max_length=14, lr=3e-3, precision="fp32")
    run.export("exported")
    classify = transformers.pipeline("text-classification", "exported", top_k=None, truncation=True, device="cpu")
    for result in Predictor(run, "cpu", "fp32")([row[:2] for row in pairs(6, 1)]):
        (theirs,) = classify([{"text": result["text"], "text_pair": result["text_pair"]}])
        assert {one["label"]: one["score"] for one in theirs} == pytest.approx(result["probabilities"], abs=1e-4)


@pytest.mark.parametrize("method", ["nfl-f", "nfl-co", "nfl-cp", "nfl-pt", "jtt", "afr"])
def test_every_method_learns_from_pairs_in_memory_as_from_a_file(tiny, file, method):
    rows, options = pairs(400, 0), {"model": tiny["bert"], "method": method, "epochs": 1, "limit": 60}
    in_memory = nflkit.fit([row[:2] for row in rows], [row[2] for row in rows], **options)
    assert in_memory.metrics == nflkit.fit(file, **options).metrics


def test_a_run_of_pairs_refuses_single_texts_and_the_reverse(tiny, file, files, trained, refusal, output):
    run = nflkit.fit(file, model=tiny["bert"], epochs=1, limit=40)
    for more in (["one", "two"], ["--data", files[1]], ["--data", files[1], "--evaluate"]):
        assert "label" in (message := refusal(predict, "--run", run.folder, *more)) or "takes pairs" in message
    assert "takes single texts" in refusal(predict, "--run", trained("nfl-f"), "--data", file)
    with pytest.raises(UserError, match="takes single texts"):
        Predictor(trained("nfl-f"))([("a title", "a body")])
    first = json.loads(output(predict, "--run", run.folder, "--data", file, "--json"))[0]
    assert Predictor(run)(pairs(400, 0)[0][:2])[0]["text_pair"] == first["text_pair"]
    assert nflkit.fit(method="dfr", run=run.folder).sides == HEADER[:2]


def test_words_are_planted_watched_and_edited_in_the_second_text(tiny, file):
    options = {"model": tiny["bert"], "method": "nfl-f", "epochs": 1}
    run = nflkit.fit(file, plant="never=other", watch="lovely", debias="never", **options)
    assert {group["word"] for group in run.metrics["groups"]} == {"never"}  # only first texts are lovely
    assert run.words()["never"].keys() == {0} and run.metrics["checks"][0]["feature"] == "never"


def test_the_audit_asks_about_the_side_that_gives_the_label_away(file, output):
    real_model(MINILM)
    found = {
        f["word"]: f for f in nflkit.find_shortcuts(file, model=MINILM, top=500) if f["kind"] in ("side", "overlap")
    }
    assert (
        list(found) == ["side:hypothesis", "pair:overlap", "side:premise"]
        and found["side:hypothesis"]["words"][0] == "never"
    )
    assert {finding["verdict"] for finding in found.values()} == {"unsure"} and found["side:premise"]["score"] < 2
    text = output(audit, file, "--model", MINILM)
    assert text.startswith("`side:hypothesis` alone gives a mean recall of 8") and "`never`" in text.splitlines()[0]
    assert "--debias side:hypothesis" in text.splitlines()[-1]


def test_a_premise_that_comes_with_every_label_gives_none_away(tiny):
    rows = [
        (f"{first} {''.join(random.Random(i).choices('abcdefgh', k=6))}", second, label)
        for i, (first, _, _) in enumerate(pairs(200, 0))
        for _, second, label in pairs(2, i)
    ]
    found = {f["word"]: f for f in nflkit.find_shortcuts(rows, model=tiny["bert"], top=999)}
    assert found["side:text"]["score"] < 2 < found["side:text_pair"]["score"]


def test_a_model_of_pairs_is_audited(tiny, file):
    def classifier(inputs):
        return [
            {"other": 0.95, "same": 0.05} if "never" in second else {"other": 0.1, "same": 0.9} for _, second in inputs
        ]

    found = nflkit.find_shortcuts(pairs(600, 3, negated=0.1), classifier=classifier, model=tiny["roberta"])
    assert max((f for f in found if f["kind"] == "word"), key=lambda f: f["reliance"])["word"] == "never"
    run = nflkit.fit(file, model=tiny["bert"], epochs=1, limit=60)
    run.export("exported")
    own, theirs = (
        nflkit.find_shortcuts(pairs(100, 3), model=tiny["bert"], precision="fp32", top=99, **m)
        for m in ({"run": run}, {"classifier": "exported"})
    )
    assert {f["word"]: f["reliance"] for f in own} == pytest.approx(
        {f["word"]: f["reliance"] for f in theirs}, abs=2e-3
    )


def test_a_side_and_the_overlap_are_watched_and_cancelled_by_the_expert(tiny, file, refusal, flags):
    test = write_csv("test.csv", pairs(200, 1, negated=0.3), HEADER)
    run = nflkit.fit(file, test=test, model=tiny["bert"], epochs=1, debias="side:hypothesis", watch="pair:overlap")
    assert json.loads(Path(run.folder, "run.json").read_text())["cancelled"] == {"side:hypothesis": "expert"}
    words = {group["word"] for group in metrics_of(run.folder)["groups"]}
    assert {"side:hypothesis=other", "side:hypothesis=same", "pair:overlap=low"} <= words
    assert run.metrics["history"][0]["validation_accuracy"] > 0.7  # the expert's offsets alone get so far
    assert run.evaluate(test)["groups"] == run.metrics["groups"]
    assert "not pairs" in refusal(train, *flags("nfl-f", "--debias", "pair:overlap"))
    assert "'side:premise'" in refusal(train, *flags("nfl-f", "--data", file, "--test", test, "--watch", "side:first"))
