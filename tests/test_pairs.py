"""Pairs of texts: reading, tokenising, training, predicting, auditing and cancelling."""

import json
import random
import shutil
from pathlib import Path

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

import nflkit
from conftest import KINDS, MINILM, THINGS, metrics_of, real_model, reviews, write_csv
from nflkit import Predictor, UserError, train
from nflkit.commands import audit, predict
from nflkit.models.checkpoint import open_model
from nflkit.models.tokenization import count_unknown, tokenize
from nflkit.rows.relation import fingerprints, relate
from nflkit.rows.row import Row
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
    assert (dataset.task.sides, dataset.train[0].input) == (header[:2], pairs(9, 0)[0][:2])


def test_other_headers_take_a_flag_and_one_side_can_be_read_alone(file, caplog):
    own = write_csv("a.csv", pairs(9, 0), ("claim", "text", "label"))
    assert examples_of(own, pair_column="claim").task.sides == ("text", "claim")
    assert examples_of(file, text_column="hypothesis").task.sides == () and "will not read 'premise'" in caplog.text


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
    for more in (["one"], ["--data", files[1]], ["--data", files[1], "--evaluate"]):
        assert "label" in (message := refusal(predict, "--run", run.folder, *more)) or "takes pairs" in message
    assert "takes single texts" in refusal(predict, "--run", trained("nfl-f"), "--data", file)
    with pytest.raises(UserError, match="takes single texts"):
        Predictor(trained("nfl-f"))([("a title", "a body")])
    first = json.loads(output(predict, "--run", run.folder, "--data", file, "--json"))[0]
    assert Predictor(run)(pairs(400, 0)[0][:2])[0]["text_pair"] == first["text_pair"]
    assert nflkit.fit(method="dfr", run=run.folder).sides == HEADER[:2]


def test_one_pair_on_the_command_line_and_the_exports_hint(tiny, file, output):
    run = nflkit.fit(file, model=tiny["bert"], epochs=1, limit=40)
    (found,) = json.loads(output(predict, "--run", run.folder, "a fine book", "it is a book", "--json"))
    assert found == Predictor(run)(("a fine book", "it is a book"))[0]
    assert '{"text": a, "text_pair": b}' in output(predict, "--run", run.folder, "--export", "exported")


def test_a_roberta_with_berts_tokenizer_and_one_token_type_takes_pairs(tiny, file):
    shutil.copytree(tiny["roberta"], "mixed")
    shutil.copy(Path(tiny["bert"], "tokenizer.json"), "mixed")
    config = transformers.AutoConfig.from_pretrained("mixed", type_vocab_size=1, pad_token_id=0)
    transformers.AutoModel.from_config(config).save_pretrained("mixed")
    run = nflkit.fit(file, model="mixed", epochs=1, limit=40)
    assert tokenize(run.base.tokenizer, [("a", "b")], 9)[0][0][:, 1].max() == 1 and run.metrics["accuracy"] > 0


def test_words_are_planted_watched_and_edited_in_the_second_text(tiny, file):
    options = {"model": tiny["bert"], "method": "nfl-f", "epochs": 1}
    run = nflkit.fit(file, plant="never=other", watch="lovely", debias="never", **options)
    assert {group["word"] for group in run.metrics["groups"]} == {"never"}  # only first texts are lovely
    assert run.memory().words["never"].keys() == {0} and run.metrics["checks"][0]["feature"] == "never"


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
    assert text.startswith('"side:hypothesis" alone gives a mean recall of 8') and '"never"' in text.splitlines()[0]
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


def test_a_run_whose_second_column_is_called_text_never_swaps_a_pair(tiny):
    rows = pairs(120, 0)
    stance = write_csv("stance.csv", rows, ("topic", "text", "label"))
    later, test = pairs(110, 1), pairs(30, 2)
    production = [row[:2] for row in later] + [("how was it", "Same.")]
    flags = {"text_column": "topic", "pair_column": "text", "test": test, "production": production}
    dataset = examples_of(stance, **flags)
    assert [row.input for row in dataset.test] == [row[:2] for row in test]
    assert {row.input for row in dataset.production} <= set(production)
    run = nflkit.fit(stance, text_column="topic", pair_column="text", model=tiny["bert"], epochs=1)
    for header in (("text", "text_pair", "label"), HEADER):
        results = Predictor(run)(Path(write_csv("new.csv", test, header)))
        assert [(result["text"], result["text_pair"]) for result in results] == [row[:2] for row in test]


def test_pairs_that_share_only_a_long_passage_are_no_copies():
    passage = " ".join(f"word{letter}{other}" for letter in "abcdefgh" for other in "abcdefgh")
    questions = ["who was it", "where did they go", "WHO was it?"]
    first, other, copy = relate(fingerprints([Row(question, 0, first=passage) for question in questions])).copy_of
    assert first == copy != other


def test_runs_with_other_sides_are_judged_together(tiny, file, output):
    own = nflkit.fit(file, model=tiny["bert"], epochs=1, debias="side:hypothesis", out="both")
    nflkit.fit(file, model=tiny["bert"], epochs=1, text_column="hypothesis", out="one")
    later = write_csv("later.csv", pairs(60, 5), HEADER)
    found = json.loads(output(predict, "--run", "one", "--run", "both", "--data", later, "--evaluate", "--json"))
    assert [bool(result["groups"]) for result in found] == [False, True]
    with pytest.raises(UserError, match="takes pairs"):
        nflkit.fit([row[1:] for row in pairs(60, 0)], method="dfr", run=own.folder)
    with pytest.raises(UserError, match="a tuple for each pair"):
        Predictor(own)(("a", "b", "c"))


def test_a_pair_of_unknown_tokens_is_counted():
    tokenizer = real_model(MINILM).tokenizer
    tokens, _ = tokenize(tokenizer, [("🙂", "🙂"), ("🙂", "fine"), "🙂"], 20)
    assert [count_unknown(tokenizer, [one]) for one in tokens] == [1, 0, 1]


def test_each_side_has_its_figure_and_its_own_rows(tiny, output):
    rows = [
        (first, f"{700 + (label == 'same')} {1000 + i // 2}", label)
        for i, (first, _, label) in enumerate(pairs(200, 0))
    ]
    numbers = write_csv("numbers.csv", rows, HEADER)
    text = output(audit, numbers, "--model", tiny["bert"])
    assert all(f'"{name}" alone gives' in text for name in ("side:premise", "side:hypothesis", "pair:overlap"))
    found = nflkit.find_shortcuts(numbers, model=tiny["bert"])[0]
    assert found["word"] == "side:hypothesis" and found["share"] == 1 and found["count"] <= 100
    assert all(example["text"].replace(" ", "").isdigit() for example in found["examples"])


def test_a_model_that_rightly_compares_the_two_texts_has_no_shortcut(tiny):
    def classifier(inputs):
        chances = [0.95 if set(THINGS) & set(first.split()) & set(second.split()) else 0.05 for first, second in inputs]
        return [{"other": 1 - chance, "same": chance} for chance in chances]

    found = nflkit.find_shortcuts(pairs(600, 3, negated=0.05), classifier=classifier, model=tiny["roberta"], top=99)
    assert all(finding["reliance"] < 0.5 for finding in found if finding["word"] in THINGS)
    assert {finding["word"] for finding in found} & set(THINGS)
    assert not [finding["word"] for finding in found if finding["verdict"] == "shortcut"]
