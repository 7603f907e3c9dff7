"""Debiasing by groups, and the verdict on whether it worked."""

import json
from collections import Counter
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from conftest import metrics_of, reviews, write_csv
from nflkit import data, train
from nflkit.commands import predict
from nflkit.features.features import parse_feature
from nflkit.judging.checks import worst_sign
from nflkit.reports import check_sentences
from nflkit.rows.row import Row
from nflkit.storage.records import as_json
from nflkit.training import resumable
from nflkit.training.balancing import Cells, GroupDro, equal_draws
from nflkit.training.rows import Rows
from test_debias import offsets_of
from test_runs import assert_same_run, interrupted


def check(feature, method, moved, test, before, labels):
    sign = worst_sign(feature, moved, test, before, labels)
    return as_json(check_sentences.checks({feature: sign}, {feature.spelling: method}))[0]


def rows_in(cells, labels):
    return Rows([], torch.tensor(labels), torch.ones(len(labels)), torch.zeros(len(labels), 1), cells=cells)


@given(st.lists(st.tuples(st.sampled_from(["a", "b", None]), st.integers(0, 2)), min_size=1, max_size=300))
def test_within_each_group_the_labels_get_the_shares_that_they_have_in_all_rows(rows):
    groups, labels = zip(*rows, strict=True)
    cells, totals = Cells(groups, labels), Counter(labels)
    drawn = Counter(rows[i] for i in cells.sample(0, "test"))
    weighed = Counter()
    for row, weight in zip(rows, cells.weights().tolist() if cells.rows else [0] * len(rows), strict=True):
        weighed[row] += weight
    for group in ("a", "b", None):
        present = {label for other, label in rows if other == group}
        if group is None or len(present) < 2:
            assert not any(drawn[group, label] or weighed[group, label] for label in present)
            continue
        scarcest = min(rows.count((group, label)) / totals[label] for label in present)
        assert all(abs(drawn[group, label] - scarcest * totals[label]) <= 1 for label in present)
        shares = [weighed[group, label] / totals[label] for label in present]
        assert max(shares) == pytest.approx(min(shares), rel=1e-4)


def test_dro_multiplies_a_cells_share_by_the_exponential_of_its_loss():
    labels = [0, 1, 0, 1]
    rows = rows_in(torch.arange(4), labels)
    dro = GroupDro(rows)
    dro.logits = torch.tensor([[0.0, 9.0], [0.0, 9.0]])  # the first row is wrong, with a loss of 9
    dro.update([0, 1])
    assert (rows.weights[0] / rows.weights[2]).item() == pytest.approx(2.71828**0.09, rel=1e-3)
    assert (rows.weights.mean().item(), rows.weights[2].item()) == pytest.approx((1, rows.weights[3].item()))


def test_dro_draws_its_cells_equally_so_a_small_hard_one_gains_weight():
    cell_of = torch.arange(4).repeat_interleave(torch.tensor([1771, 1900, 20, 21]))
    cells = [(cell_of == cell).nonzero()[:, 0].tolist() for cell in range(4)]
    assert Counter(cell_of[equal_draws(cells, len(cell_of), 0, "test")].tolist()) == dict.fromkeys(range(4), 928)
    dro = GroupDro(rows_in(cell_of, [0] * len(cell_of)))
    losses = torch.tensor([0.3, 0.3, 1.0, 0.3])
    for indices in (data.batches(equal_draws(cells, len(cell_of), 0, "test"), 32, 0, 0) * 3)[:300]:
        right = (-losses[cell_of[indices]]).exp()
        dro.logits = torch.stack([right, 1 - right], dim=1).log()
        dro.update(indices)
    assert dro.shares[2].item() == pytest.approx(0.73, abs=0.01)


def shops(name, count, share, seed):
    """Reviews in which a share of the positive ones come from the web shop, whose texts say so."""
    rows = []
    for i, (text, label) in enumerate(reviews(count, seed)):
        is_web = (label == "positive") == (i // 2 % 10 < 10 * share)
        rows.append((f"$ {text}" if is_web else text, label, "web" if is_web else "Mail"))
    return write_csv(name, rows, ("text", "label", "shop"))


@pytest.fixture
def grouped(flags):
    files = ("--data", shops("a.csv", 300, 0.9, 1), "--test", shops("b.csv", 160, 0.5, 2))
    return lambda *more, method="finetune": flags(method, *files, "--debias", "column:Shop", *more)


@pytest.mark.parametrize("way", ["expert", "subsample", "reweight", "dro"])
def test_each_way_is_saved_and_resumes_to_the_same_weights(grouped, way, monkeypatch):
    argv = grouped("--debias-by", way, "--batch-size", 8)
    train.main([*argv, "--out", "whole"])
    interrupted(monkeypatch, [*argv, "--out", "broken"])
    train.main([*argv, "--out", "broken", "--resume"])
    assert_same_run("broken", "whole")
    assert json.loads(Path("whole/run.json").read_text())["cancelled"] == {"column:Shop": way}
    groups = metrics_of("whole")["groups"][1:3]
    assert [(group["word"], group["count"]) for group in groups] == [("column:Shop=mail", 39), ("column:Shop=web", 39)]


def test_the_preset_counts_the_rows_after_subsampling_and_a_finished_run_is_recognised(tiny, grouped, output):
    argv = ["--method", "finetune", "--model", tiny["roberta"], "--data", "a.csv", "--test", "b.csv", "--out", "run"]
    argv += ["--debias", "column:shop", "--precision", "fp32"]
    text = output(train, *argv)
    settings = json.loads(Path("run/run.json").read_text())["settings"]
    assert (settings["epochs"], settings["batch_size"], metrics_of("run")["best_epoch"]) == (10, 8, 10)
    assert "worst group accuracy" in text and "gap" not in text
    assert output(train, *argv, "--resume") == text
    judging = ("--data", "b.csv", "--evaluate", "--json", "--precision", "fp32")
    judged = json.loads(output(predict, "--run", "run", *judging))[0]
    assert judged["checks"] == metrics_of("run")["checks"]


def test_with_enough_rows_the_validation_rows_are_balanced_too(flags, monkeypatch):
    seen = []
    fit = resumable.fit
    monkeypatch.setattr(resumable, "fit", lambda model, *rest: seen.extend(rest[:2]) or fit(model, *rest))
    train.main(flags("nfl-f", "--data", shops("a.csv", 2000, 0.8, 1), "--debias", "column:shop"))
    training, validation = seen
    assert training.by_epoch[0] == training.by_epoch[-1] and len(training.by_epoch[0]) < len(training.tokens) / 2
    assert validation.weights.max() > 2.5 * validation.weights.min() > 0


def test_a_changed_column_stops_a_resume(grouped, refusal, monkeypatch):
    interrupted(monkeypatch, grouped("--out", "run"), step=2)
    Path("a.csv").write_text(Path("a.csv").read_text().replace(",Mail", ",web", 1))
    assert "the data differ" in refusal(train, *grouped("--out", "run", "--resume"))


def test_mistakes_are_refused(grouped, flags, refusal):
    assert "not a part of the text" in refusal(train, *grouped("--debias-by", "edit"))
    assert "nothing would be left" in refusal(train, *grouped("--data", shops("c.csv", 100, 1, 1)))
    assert "never occurs" in refusal(train, *flags("finetune", "--debias", "column:absent"))
    assert "add those" in refusal(train, *flags("finetune", "--debias-by", "dro"))


def test_a_word_that_never_occurs_does_not_stop_the_others(flags, caplog):
    train.main(flags("nfl-f", "--debias", "book", "zebra", "--out", "run"))
    assert metrics_of("run")["cancelled"] == ["book"] and "'zebra' never occurs" in caplog.text


@pytest.mark.parametrize(("flipped", "verdict"), [(12, "failed"), (2, "unknown"), (1, "worked")])
def test_a_word_is_judged_by_what_moving_it_costs_the_label_that_it_costs_most(flipped, verdict):
    test = [Row("a", label) for label in range(10) for _ in range(50)]
    before = [example.label for example in test]
    moved = {"inserted": [9] * flipped + before[flipped:]}  # the mean recall falls by under 3 points
    result = check(parse_feature("a"), "expert", moved, test, before, "0123456789")
    assert (result["verdict"], "--debias-by edit" in result["advice"]) == (verdict, verdict == "failed")


def test_cancelling_a_word_that_carries_its_label_is_no_success():
    test = [Row("moron", 1)] * 200 + [Row("idiot", 1)] * 300 + [Row("fine", 0)] * 100
    before = [0] * 60 + [1] * 440 + [0] * 100
    result = check(parse_feature("moron"), "edit", {"removed": before}, test, before, ["fine", "abusive"])
    assert result["verdict"] == "failed" and "Of the abusive rows, 70% are right with it" in result["reason"]
    assert check(parse_feature("moron"), "edit", {"removed": [1] * 600}, test, [1] * 600, "ab")["verdict"] == "unknown"


@pytest.mark.parametrize(("rows", "wrong", "verdict"), [(50, 0, "worked"), (50, 40, "failed"), (5, 0, "unknown")])
def test_a_column_is_judged_by_its_groups(rows, wrong, verdict):
    test = [Row("", label, None, {"shop": shop}) for shop in "ab" for label in (0, 1) for _ in range(rows)]
    predictions = [1] * wrong + [example.label for example in test[wrong:]]
    assert check(parse_feature("column:shop"), "subsample", {}, test, predictions, "xy")["verdict"] == verdict


def test_a_column_with_a_group_that_lacks_a_label_is_left_to_the_expert(flags, caplog):
    rows = []
    for i, (text, label) in enumerate(reviews(300, 1)):
        rows.append((text, "neutral", "Mail") if i % 3 == 0 else (text, label, "web" if i % 5 else "Mail"))
    file = write_csv("a.csv", rows, ("text", "label", "shop"))
    train.main(flags("nfl-f", "--data", file, "--test", file, "--debias", "column:shop"))
    assert "column:shop (by a product of experts)" in caplog.text and "groups that lack a label" in caplog.text


def test_the_expert_for_a_column_leaves_the_classifier_each_labels_share_of_all_rows():
    cells = {("web", 0): 300, ("web", 1): 300, ("mail", 0): 100, ("mail", 1): 100, ("mail", 2): 400}
    rows = [Row("", label, None, {"shop": shop}) for (shop, label), count in cells.items() for _ in range(count)]
    offsets = offsets_of("column:shop", rows, 3)
    # A classifier that knows only those shares, a third each, is then right about each group's shares.
    assert offsets[[0, -1]].softmax(1).flatten().tolist() == pytest.approx([0.5, 0.5, 0, 1 / 6, 1 / 6, 2 / 3], abs=0.02)


def test_the_rows_of_groups_that_lack_a_label_are_counted():
    labels = [0, 1, 2] * 100
    assert Cells(["web"] * 298 + ["typo"] * 2, labels).strays == 2
    assert Cells(["web" if label == 2 or i < 150 else "mail" for i, label in enumerate(labels)], labels).strays == 100
