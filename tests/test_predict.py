import csv
import itertools
import json
import os
from pathlib import Path

import pytest
import transformers

from conftest import KINDS, metrics_of, reviews, write_csv
from nflkit.commands import predict
from nflkit.predict import Predictor
from readers import accuracy_on_leading_rows

TEXTS = ["a great book", "the movie was so very dull and poor", "Café 12, ok!", "toy"]


def test_predictions_are_those_that_the_metrics_measured(trained, files, output):
    run = trained("finetune", "--epochs", 10)
    results = json.loads(output(predict, "--run", run, "--data", files[1], "--json", "--precision", "fp32"))
    assert [r["text"] for r in results] == [text for text, _ in reviews(80, 2)]
    assert accuracy_on_leading_rows(results, reviews(80, 2), run) == metrics_of(run)["accuracy"]
    assert all(sum(r["probabilities"].values()) == pytest.approx(1) for r in results)


def test_an_endless_input_is_streamed_in_order(trained):
    predictor = Predictor(trained("nfl-pt"), precision="fp32")
    alone = [predictor(text)[0]["probabilities"] for text in TEXTS]
    for i, result in enumerate(itertools.islice(predictor.stream(itertools.cycle(TEXTS)), 1100)):
        assert result["probabilities"] == pytest.approx(alone[i % 4], abs=1e-5)


def test_a_written_csv_keeps_the_columns_and_defuses_formulas(trained, output):
    rows = [("007", "=1+1", "-5"), ("2", "a great,\nbook", "@x"), ("3", "", "+1 555")]
    output(
        predict,
        "--run",
        trained("nfl-f"),
        "--data",
        write_csv("in.csv", rows, ("id", "Review", "=n")),
        "--out",
        "o.csv",
    )
    with open("o.csv", encoding="utf-8-sig", newline="") as file:
        header, *written = csv.reader(file)
    assert header == ["id", "Review", "'=n", "predicted_label", "probability_negative", "probability_positive"]
    assert [row[:3] for row in written] == [
        ["007", "'=1+1", "-5"],
        ["2", "a great,\nbook", "'@x"],
        ["3", "", "'+1 555"],
    ]
    assert [row[3] in ("negative", "positive") for row in written] == [True, True, False]


def test_a_bad_row_leaves_an_earlier_output_whole(trained, refusal):
    Path("in.csv").write_text("text\n" + "fine\n" * 1100 + '"open\n')
    Path("out.csv").write_text("text,predicted_label")
    assert "row 1102" in refusal(predict, "--run", trained("nfl-f"), "--data", "in.csv", "--out", "out.csv")
    assert Path("out.csv").read_text() == "text,predicted_label"
    assert "would replace" in refusal(predict, "--run", trained("nfl-f"), "--data", "in.csv", "--out", "./in.csv")


def test_out_replaces_only_predictions(trained, output, refusal):
    argv = ("--run", trained("nfl-f"), "--data", write_csv("in.csv", [("7", "toy")], ("id", "text")), "--out")
    for name in ("o.csv", "o.json", "o.jsonl") * 2:
        output(predict, *argv, name)
    assert json.loads(Path("o.jsonl").read_text())["columns"] == {"id": "7", "text": "toy"}
    assert "holds no predictions" in refusal(predict, *argv, write_csv("train.csv", reviews(4, 0)))
    assert "no ordinary file" in refusal(predict, *argv, ".", "--json")
    assert "ends in .json" in refusal(predict, *argv, "new.csv", "--json")


def test_a_text_cannot_steer_the_terminal(trained, output):
    assert output(predict, "--run", trained("nfl-f"), "a\x1b[2J\nb").endswith("  a\\x1b[2J\\nb\n")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ["finetune", "nfl-f", "nfl-co", "nfl-cp"])
def test_an_export_gives_the_same_probabilities_in_transformers(trained, output, method, kind):
    run = trained(method, kind=kind)
    output(predict, "--run", run, "--export", "exported")
    texts, pipeline = (
        [*TEXTS, " cafe\u0301\r\ntoy\xa0pan\n", "long " * 200],
        transformers.pipeline("text-classification", "exported", device="cpu"),
    )
    theirs = pipeline(texts, top_k=None, truncation=True, batch_size=3)
    for ours, scores in zip(Predictor(run, precision="fp32")(texts), theirs, strict=True):
        assert {s["label"]: s["score"] for s in scores} == pytest.approx(ours["probabilities"], abs=1e-4)


def test_what_cannot_be_exported_is_refused(trained, refusal):
    assert "another method, such as finetune" in refusal(predict, "--run", trained("nfl-pt"), "--export", "exported")
    assert not os.path.exists("exported")
    assert "not an empty folder" in refusal(predict, "--run", trained("nfl-f"), "--export", trained("nfl-pt"))
