import json
import os
import shlex
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import nflkit
from conftest import KINDS, LONGER, PLANT, THINGS, metrics_of, reviews, write_csv
from nflkit import train
from nflkit.recipe import make_recipe
from nflkit.runs import open_run

METHODS = ["finetune", "nfl-f", "nfl-co", "nfl-cp", "nfl-pt"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_on_every_encoder(trained, method, kind):
    metrics = metrics_of(trained(method, kind=kind))
    assert [entry["epoch"] for entry in metrics["history"]] == [1, 2, 3]
    assert metrics["history"][-1]["validation_loss"] != metrics["history"][0]["validation_loss"]
    with_a_word = sum("book" in text or "movie" in text for text, _ in reviews(80, 2))
    assert 0 <= with_a_word - sum(group["count"] for group in metrics["groups"]) <= metrics["related_rows"] <= 3


@pytest.mark.parametrize("method", ["finetune", "nfl-co", "nfl-cp", "nfl-pt"])
def test_the_practical_preset_gives_few_rows_more_epochs(method):
    epochs = [make_recipe(method).for_rows(rows).hyper.epochs for rows in (4, 300, 500, 1499, 1500, 20_000)]
    assert epochs == [10, 10, 6, 3, 2, 2]


@pytest.mark.parametrize(
    "recipe",
    [
        make_recipe("nfl-pt", epochs=2),
        make_recipe("nfl-cp", "paper"),
        make_recipe("nfl-f"),
        make_recipe("dfr", run="a"),
    ],
)
def test_other_epochs_stay_as_they_are_with_few_rows(recipe):
    assert recipe.for_rows(100).hyper.epochs == recipe.hyper.epochs


def test_fine_tuning_learns_the_task(trained):
    assert metrics_of(trained("finetune", *LONGER))["biased_accuracy"] > 0.95


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("method", ["nfl-co", "nfl-pt"])
def test_the_seed_decides_the_result(flags, method, precision):
    for out, seed in (("a", 0), ("b", 0), ("c", 1000000007)):
        train.main(flags(method, "--out", out, "--seed", seed, "--precision", precision, "--epochs", 1))
    assert metrics_of("a") == metrics_of("b") != metrics_of("c")


def test_the_report_explains_its_figures_and_marks_the_groups_that_break_the_shortcut(flags, output):
    text = output(train, *flags("finetune", *PLANT))
    for part in ("where the shortcut works", "with book or movie", "under 20 rows", "out/finetune --token book movie"):
        assert part in text
    breaking = [line.split()[:2] for line in text.splitlines() if "breaks the shortcut" in line]
    assert breaking == [["book", "negative"], ["movie", "positive"]]
    assert "worst group" not in text  # no group has 20 rows
    unplanted = output(train, *flags("nfl-f"))
    assert "biased" not in unplanted  # it would repeat the accuracy
    assert all(part in unplanted for part in ("macro F1", "recall", "true \\ predicted"))


def test_the_report_ends_with_the_baseline_on_the_same_rows(flags, output, tiny):
    command = output(train, *flags("nfl-f", *PLANT, "--limit", 70, "--seed", 3, "--max-length", 9)).splitlines()[-1]
    train.main(shlex.split(command)[2:])
    ours, baseline = open_run("out/nfl-f"), open_run("out/finetune")
    assert (baseline.settings.preset, baseline.max_length, baseline.base.name) == ("paper", 9, tiny["roberta"])
    assert baseline.memory().words == ours.memory().words
    default = output(train, "--method", "nfl-f", "--model", tiny["bert"], "--epochs", 1, "--resume").splitlines()[-1]
    assert default == f"  python train.py --method finetune --preset paper --model {tiny['bert']}"


def test_truncation_is_reported(flags, capsys):
    train.main(flags("nfl-f", "--max-length", 3, "--head-lr", 0, "--limit", 100))
    assert "178 texts were truncated to 3 tokens" in capsys.readouterr().err


def test_the_best_epoch_is_kept(flags, monkeypatch):
    seen = []

    def validate(model, *_):
        seen.append(model.head.dense.weight.detach().clone())
        return {"validation_loss": 1.0, "validation_accuracy": [0.5, 0.9, 0.7][len(seen) - 1]}

    monkeypatch.setattr(train, "validate", validate)
    train.main(flags("finetune", "--out", "run"))
    assert metrics_of("run")["best_epoch"] == 2
    assert load_file("run/weights.safetensors")["classifier.dense.weight"].equal(seen[1])
    assert not seen[1].equal(seen[2])


def test_the_rate_rises_then_falls_in_straight_lines():
    assert [train.schedule(step, 4, 0.0) for step in range(4)] == [1, 0.75, 0.5, 0.25]
    assert [train.schedule(step, 6, 1 / 3) for step in range(6)] == [0.5, 1, 1, 0.75, 0.5, 0.25]


def test_the_paper_preset_and_overrides():
    assert [make_recipe(method, "paper").hyper.epochs for method in METHODS] == [6, 20, 6, 6, 100]
    s = make_recipe("nfl-cp", "paper", epochs=1, lr=None).hyper
    assert (s.epochs, s.lr, s.head_lr, s.lam, s.warmup, s.clip_penalty) == (1, 5e-5, 5e-5, 15_000, 0, True)


def test_the_ideal_model_has_as_many_rows_unplanted_and_the_same_groups(trained):
    biased, ideal = trained("finetune"), trained("finetune", "--unbiased")
    words = [json.loads((run / "words.json").read_text()) for run in (biased, ideal)]
    assert [list(w["book"]) for w in words] == [["positive"], ["negative", "positive"]]
    assert len({sum(sum(w[thing].values()) for thing in THINGS) for w in words}) == 1
    groups = [[(g["word"], g["label"]) for g in metrics_of(run)["groups"]] for run in (biased, ideal)]
    assert groups[0] == groups[1]


def test_watching_reports_groups_without_planting(tiny):
    train.main(["--method", "nfl-f", "--model", tiny["bert"], "--plant", "none", "--watch", "Movie", "--epochs", "1"])
    metrics = metrics_of("out/nfl-f")
    assert [(g["word"], g["count"]) for g in metrics["groups"]] == [("Movie", 110), ("Movie", 110)]
    assert metrics["biased_accuracy"] == metrics["accuracy"]


def test_dfr_keeps_its_runs_test_rows_and_is_never_tested_on_a_row_that_the_run_learnt(trained, files):
    run = trained("finetune")
    for data in (None, os.path.relpath(files[0])):
        settings = nflkit.fit(data, method="dfr", run=run).settings
        assert (settings.test, settings.plant) == (files[1], PLANT[1:])
    other = nflkit.fit(write_csv("a.csv", reviews(240, 1) + reviews(100, 7)), method="dfr", run=run)
    assert other.metrics["related_rows"] > 20


def test_one_word_needs_no_list():
    settings = make_recipe("finetune", plant="none", watch="book", debias="auto").shortcuts
    assert (settings.plant, settings.watch, settings.debias) == ((), ("book",), ("auto",))


def test_three_classes_with_dfr_and_debiasing(flags):
    rows = [(text, "other" if "toy" in text else label) for text, label in reviews(300, 3)]
    data = ("--data", write_csv("a.csv", rows[:240]), "--test", write_csv("b.csv", rows[240:]))
    train.main(flags("finetune", *data, *LONGER, "--out", "run"))
    train.main(["--method", "dfr", "--run", "run", "--debias", "book", "--out", "dfr"])
    assert metrics_of("run")["accuracy"] >= 0.85 <= metrics_of("dfr")["accuracy"]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--method", "nfl-x"], "invalid choice: 'nfl-x'"),
        (["--data", "absent.csv"], "absent.csv: no such file"),
        (["--test", "absent.csv"], "absent.csv: no such file"),
        (["--text-column", "body"], "no 'body' column"),
        (["--plant", "zebra=positive"], "'zebra' never occurs"),
        (["--plant", "book=neutral"], "no label 'neutral'"),
        (["--debias", "zebra"], "'zebra' never occurs"),
        (["--model", "./absent"], "neither a folder nor a Hub name"),
        (["--device", "cuda:99"], "--device cuda:99 does not work"),
        (["--device", "tpu"], "--device tpu is unknown"),
        (["--epochs", "0"], "--epochs 0 is out of range"),
        (["--lambda", "nan"], "--lambda nan is out of range"),
        (["--max-length", "129"], "give 128 or less"),
        (["--encoding", "klingon"], "--encoding klingon is unknown"),
        (["--method", "dfr"], "--run"),
        (["--fraction", "0.5"], "--method dfr"),
        (["--lr", "1e12", "--head-lr", "1e12"], "NaN or infinite: lower --lr"),
    ],
)
def test_a_mistake_exits_2_and_leaves_no_run(flags, refusal, more, cause):
    assert cause in refusal(train, *flags("finetune", *more))
    assert not list(Path().glob("out/*"))


def test_running_out_of_gpu_memory_gets_advice(flags, refusal, monkeypatch):
    def step(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(train.Trainer, "step", step)
    assert "--batch-size" in refusal(train, *flags("finetune"))


def test_a_model_that_predicts_one_class_is_pointed_out(flags, capsys):
    rows = [(f"the same {text}", label) for text, label in reviews(40, 0)]
    train.main(flags("nfl-f", "--test", write_csv("same.csv", rows), "--max-length", 4))
    assert "predicts only one class" in capsys.readouterr().err
    assert os.path.exists("out/nfl-f/metrics.json")
