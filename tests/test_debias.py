import json
import random
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from conftest import PLANT, metrics_of, reviews, write_csv
from nflkit import train
from nflkit.errors import UserError
from nflkit.features.expert import expert_logits, inputs_of
from nflkit.features.features import parse_feature
from nflkit.judging import checks
from nflkit.recipe import make_recipe
from nflkit.rows.dataset import Dataset
from nflkit.rows.files import Task
from nflkit.rows.row import Row
from nflkit.runtime import Runtime
from nflkit.training import debiasing
from test_runs import assert_same_run, interrupted


def ways_for(examples, *features):
    return debiasing.plan(features, examples, Dataset(Task(["a", "b"])), make_recipe("finetune"), Runtime("cpu"))


def offsets_of(spelling, rows, classes):
    labels = torch.tensor([row.label for row in rows])
    return expert_logits(inputs_of([parse_feature(spelling)], rows), labels, slice(None), classes)


@pytest.mark.parametrize("others", [1000, 3000])
def test_the_expert_leaves_the_classifier_the_prior_of_all_rows(others):
    rows = [Row("a book", 1)] * 550 + [Row("a pan", 1)] * 450 + [Row("a pan", 0)] * others
    offsets, prior = offsets_of("book", rows, 2), torch.tensor([others, 1000]).log()
    # A classifier that knows only that prior is then right about the rows with the word, and about those without it.
    assert (offsets[[0, -1]] + prior).softmax(1)[:, 1].tolist() == pytest.approx([1, 450 / (450 + others)], abs=0.02)


def test_a_part_of_the_text_is_edited_and_a_length_goes_to_the_expert():
    rows = [Row("wire x", 1)] * 50 + [Row("z", 1)] * 50 + [Row("z", 0)] * 99
    assert ways_for(rows, "x", "re:w.re", "length:>1") == {"x": "edit", "re:w.re": "edit", "length:>1": "expert"}


def test_a_column_that_repeats_the_label_is_refused():
    rows = [Row("text", i % 2, i, {"copy": str(i % 2)}) for i in range(100)]
    with pytest.raises(UserError, match="nothing would be left to learn"):
        ways_for(rows, "column:copy=1")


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
    assert "nothing is debiased" in capsys.readouterr().err
    train.main(flags("finetune", "--out", "plain"))
    assert metrics_of("auto") == metrics_of("plain")


def test_a_stopped_run_keeps_its_plan_whatever_a_later_audit_says(flags, monkeypatch):
    argv = flags("nfl-pt", *PLANT, "--debias", "auto", "--debias-by", "expert")
    monkeypatch.setattr(debiasing, "audited", lambda *_: (["book"], []))
    train.main([*argv, "--out", "whole"])
    interrupted(monkeypatch, [*argv, "--out", "broken"])
    monkeypatch.setattr(debiasing, "audited", lambda *_: (["movie"], []))
    train.main([*argv, "--out", "broken", "--resume"])
    assert_same_run("broken", "whole")
    assert "validation_accuracy_without_offsets" in metrics_of("broken")["history"][0]


def test_stress_shows_a_model_that_reads_only_the_feature():
    def logits(texts):
        return torch.tensor([[0.5, "/10" in text] for text in texts])

    test = [Row("fine 8/10", 1), Row("good", 1), Row("bad", 0), Row("poor", 0)]
    feature, before = parse_feature(r"re:\d+/10"), [1, 0, 0, 0]
    moved = checks.move(feature, ["b"], test, before, SimpleNamespace(labels=["a", "b"], logits=logits))
    figures = checks.stress(feature, moved, [1, 1, 0, 0], before)
    assert (figures.removed, figures.inserted, figures.cost) == (0.5, 0.25, 0.5)
