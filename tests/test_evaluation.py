import json
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as sklearn

from conftest import metrics_of, reviews, write_csv
from nflkit import train
from nflkit.commands import predict
from nflkit.intervals import wilson
from nflkit.judging.examiner import Examiner, warn_of_unpredicted
from nflkit.rows.row import Row
from nflkit.storage.memory import Memory
from nflkit.storage.records import as_json


def judged(truth, predictions, labels):
    logits = torch.eye(len(labels))[list(predictions)]
    return Examiner(list(labels), (), Memory()).judge([Row("", label) for label in truth], logits)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_the_figures_equal_scikit_learns(pairs):
    truth, predictions = zip(*pairs, strict=True)
    ours = as_json(judged(truth, predictions, "abcd").metrics)
    theirs = sklearn.precision_recall_fscore_support(truth, predictions, labels=range(4), zero_division=0)
    for key, values in zip(("precision", "recall", "f1", "count"), theirs, strict=True):
        assert [figures[key] for figures in ours["per_class"].values()] == pytest.approx(values)
    assert ours["macro_f1"] == pytest.approx(sklearn.f1_score(truth, predictions, average="macro", zero_division=0))
    assert ours["confusion"] == sklearn.confusion_matrix(truth, predictions, labels=range(4)).tolist()


@pytest.mark.parametrize(("right", "rows"), [(0, 5), (3, 10), (200, 200)])
def test_the_interval_is_wilsons(right, rows):
    assert wilson(right / rows, rows) == pytest.approx(binomtest(right, rows).proportion_ci(method="wilson"), abs=1e-4)


def test_a_class_that_is_never_predicted_is_named(caplog):
    warn_of_unpredicted(judged([0, 1, 2], [0, 1, 1], ["a", "b", "rare"]), "the model")
    assert "never predicts 'rare'" in caplog.text


@pytest.mark.parametrize("more", [(), ("--watch", "toy", "length:>6", "--debias", "book")])
def test_evaluating_on_the_runs_own_test_file_repeats_its_metrics(trained, files, output, more):
    run = trained("finetune", *more)
    argv = ("--run", run, "--data", files[1], "--evaluate", "--json", "--device", "cpu", "--precision", "fp32")
    (result,) = json.loads(output(predict, *argv))
    saved = {
        key: value
        for key, value in metrics_of(run).items()
        if key not in ("history", "best_epoch", "cancelled", "production")
    }
    assert result == {"run": str(run)} | saved


def test_runs_stand_side_by_side(trained, files, output):
    runs = [trained("finetune"), trained("nfl-f")]
    judging = ("--data", files[1], "--evaluate", "--precision", "fp32")  # as the runs were judged
    lines = output(predict, "--run", runs[0], "--run", runs[1], *judging).splitlines()
    assert lines[0].split() == list(map(str, runs))
    assert all(f"{metrics_of(run)['accuracy']:.1%}" in lines[1] for run in runs)
    for line, name in zip(lines[3:], ("biased accuracy", "robust accuracy"), strict=False):
        shares = [f"{metrics_of(run)[name.replace(' ', '_')]:.1%}" for run in runs]
        assert line.split() == name.split() + shares
    marked = [line.split("  ")[0] for line in lines if "breaks the shortcut" in line]
    assert marked == ["with book, negative", "with movie, positive"]


def test_the_report_says_whether_training_saw_the_shortcut(trained, files, output):
    def first_line(run):
        return output(predict, "--run", run, "--data", files[1], "--evaluate").splitlines()[0]

    shortcut, biased = "The shortcut: book goes with positive, and movie goes with negative.", trained("finetune")
    assert first_line(biased) == f"{shortcut} The training rows follow it."
    assert first_line(trained("finetune", "--unbiased")) == f"{shortcut} This run learnt from unbiased rows."
    output(train, "--method", "dfr", "--run", biased, "--fraction", 1, "--out", "dfr")
    assert first_line("dfr") == f"{shortcut} This run's head learnt from unbiased rows."


def test_equal_models_get_equal_stress_figures_whichever_watched_the_word(trained, output):
    rows = [
        (f"{text} book" if label == "negative" else text.replace("book", "pan"), label)
        for text, label in reviews(60, 5)
    ]
    runs = ("--run", trained("finetune"), "--run", trained("finetune", "--watch", "book"))
    argv = ("--data", write_csv("a.csv", rows), "--evaluate", "--watch", "book", "--json")
    one, other = json.loads(output(predict, *runs, *argv))
    assert one["stress"] == other["stress"] == json.loads(output(predict, *runs[:2], *argv))[0]["stress"]


def test_a_file_with_one_class_and_other_spellings_is_judged(trained, output):
    file = write_csv("a.csv", [("POSITIVE", text) for text, _ in reviews(7, 0)], ("Sentiment", "Review"))
    (result,) = json.loads(output(predict, "--run", trained("nfl-f"), "--data", file, "--evaluate", "--json"))
    assert [figures["count"] for figures in result["per_class"].values()] == [0, 7]


def test_a_validation_file_picks_the_epoch_and_no_row_is_held_out(flags, capsys):
    other = {"positive": "negative", "negative": "positive"}
    file = write_csv("v.csv", [(text, other[label]) for text, label in reviews(50, 7)])
    train.main(flags("finetune", "--epochs", 8, "--validation", file, "--out", "run"))
    assert "240 training, 48 validation" in capsys.readouterr().err
    assert metrics_of("run")["history"][-1]["validation_accuracy"] < 0.2
    assert metrics_of("run")["best_epoch"] < 8


def test_balanced_weights_raise_a_rare_classs_recall(flags):
    rng = random.Random(0)  # even the texts that point to the rare class mostly have the common one

    def file(name, count):
        rows = reviews(count, count)
        return write_csv(name, [(t, "rare" if y == "positive" and rng.random() < 0.35 else "common") for t, y in rows])

    data = ("--data", file("a.csv", 600), "--test", file("b.csv", 200), "--epochs", 6, "--dropout", 0, "--lr", 1e-3)
    train.main(flags("finetune", *data, "--out", "plain"))
    train.main(flags("finetune", *data, "--class-weights", "balanced", "--out", "balanced"))
    plain, balanced = (metrics_of(run)["per_class"]["rare"]["recall"] for run in ("plain", "balanced"))
    assert balanced > plain + 0.3


def test_mistakes_exit_2(trained, files, refusal):
    run = ("--run", trained("nfl-f"))
    assert "needs --data" in refusal(predict, *run, "--evaluate")
    assert "goes with --evaluate" in refusal(predict, *run, "--data", files[1], "--watch", "toy")
    assert "'other'" in refusal(predict, *run, "--evaluate", "--data", write_csv("a.csv", [("a", "other")]))
