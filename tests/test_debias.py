import json
import random
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from conftest import PLANT, metrics_of, real_model, reviews, write_csv
from nflkit import train
from nflkit.data import Example, Plant, plant
from nflkit.settings import DEFAULT_MODEL, make_settings
from nflkit.shortcuts.features import parse_feature
from nflkit.tables.datasets import FileFormat, load_examples
from nflkit.training import debias, first_release, stress
from test_runs import assert_same_run, interrupted


def plan_for(examples, *features):
    job = SimpleNamespace(settings=make_settings("finetune", debias=list(features)), labels=["a", "b"])
    return {feature.spelling: way for feature, way in debias._choose(job, examples).ways.items()}


def test_offsets_explain_the_word_and_leave_the_prior():
    rows = [Example("a book", 1)] * 100 + [Example("a pan", 0)] * 300 + [Example("a pan", 1)] * 100
    rows += [Example("Books!", 0), Example("pans", 0)]
    unchanged, offsets = debias.cancel(debias.Plan({parse_feature("book"): "expert"}, []), rows, 500, 2, seed=0)
    assert unchanged == rows
    assert offsets[0, 1] - offsets[0, 0] > 4
    assert torch.equal(offsets[-2], offsets[0])
    assert not offsets[100:500].any()
    assert not offsets[-1].any()


def test_the_rows_are_edited_only_where_features_cover_a_label():
    rows = [Example("wire x", 1)] * 50 + [Example("wire y", 1)] * 45 + [Example("z", 1)] * 5 + [Example("z", 0)] * 99
    assert plan_for(rows, "x") == {"x": "expert"}
    assert plan_for(rows, "wire", "x") == {"wire": "edit", "x": "expert"}
    assert plan_for(rows, "x", "y") == {"x": "edit", "y": "edit"}


def test_a_column_that_repeats_the_label_is_refused():
    rows = [Example("text", i % 2, i, {"copy": str(i % 2)}) for i in range(100)]
    with pytest.raises(debias.UserError, match="nothing would be left to learn"):
        plan_for(rows, "column:copy=1")


def test_cancelling_weakens_a_shortcut_and_leaves_the_groups(flags):
    rng = random.Random(0)  # many labels are noise, so the planted words are the better cue
    noisy = [(t, rng.choice(["positive", "negative"]) if rng.random() < 0.6 else y) for t, y in reviews(900, 1)]
    data = ("--data", write_csv("a.csv", noisy), "--test", write_csv("b.csv", reviews(300, 2)), *PLANT, "--dropout", 0)
    train.main(flags("finetune", *data, "--epochs", 12, "--out", "plain"))
    train.main(flags("finetune", *data, "--epochs", 12, "--debias", "book", "movie", "--out", "cancelled"))
    plain, cancelled = metrics_of("plain"), metrics_of("cancelled")
    assert cancelled["robust_accuracy"] > plain["robust_accuracy"] + 0.15
    assert [g["count"] for g in plain["groups"]] == [g["count"] for g in cancelled["groups"]]


def test_a_mark_on_every_row_of_a_label_is_unlearnt(flags):
    def file(name, rows):
        return write_csv(name, [(f"$ {text}" if label == "positive" else text, label) for text, label in rows])

    data = ("--data", file("a.csv", reviews(400, 1)), "--test", file("b.csv", reviews(100, 2)), "--epochs", 8)
    train.main(flags("finetune", *data, "--watch", "$", "--out", "plain"))
    train.main(flags("finetune", *data, "--debias", "$", "--out", "edited"))
    plain, edited = metrics_of("plain"), metrics_of("edited")
    assert plain["missing_groups"] == [{"word": "$", "label": "negative"}]
    assert plain["stress"][0]["inserted"] < 0.7
    assert min(edited["accuracy"], edited["stress"][0]["removed"], edited["stress"][0]["inserted"]) > 0.9
    assert json.loads(Path("edited/run.json").read_text())["cancelled"] == {"$": "edit"}


def test_with_nothing_suspect_auto_says_so_and_changes_nothing(flags, capsys):
    train.main(flags("finetune", "--debias", "auto", "--out", "auto"))
    assert "nothing is cancelled" in capsys.readouterr().err
    train.main(flags("finetune", "--out", "plain"))
    assert metrics_of("auto") == metrics_of("plain")


def test_a_stopped_run_keeps_its_plan_whatever_a_later_audit_says(flags, monkeypatch):
    argv = flags("nfl-pt", *PLANT, "--debias", "auto")
    monkeypatch.setattr(debias, "_shortcuts", lambda *_: ["book"])
    train.main([*argv, "--out", "whole"])
    interrupted(monkeypatch, [*argv, "--out", "broken"])
    monkeypatch.setattr(debias, "_shortcuts", lambda *_: ["movie"])
    train.main([*argv, "--out", "broken", "--resume"])
    assert_same_run("broken", "whole")
    assert "validation_accuracy_without_offsets" in metrics_of("broken")["history"][0]


def test_the_first_releases_auto_still_picks_its_words():
    rows = plant(load_examples("reviews", FileFormat(), 0).train, [Plant("book", 1), Plant("movie", 0)], 0)
    plan = first_release.plan(make_settings("finetune", debias="auto"), rows, real_model(DEFAULT_MODEL))
    assert plan == {"book": "expert", "movie": "expert"}


def test_stress_shows_a_model_that_reads_only_the_feature():
    def logits(texts):
        return torch.tensor([[0.5, "/10" in text] for text in texts])

    test = [Example("fine 8/10", 1), Example("good", 1), Example("bad", 0), Example("poor", 0)]
    figures = stress.stress(
        parse_feature(r"re:\d+/10"), ["b"], test, [1, 0, 0, 0], SimpleNamespace(labels=["a", "b"], logits=logits)
    )
    assert (figures["removed"], figures["inserted"], figures["cost"]) == (0.5, 0.25, 0.5)
