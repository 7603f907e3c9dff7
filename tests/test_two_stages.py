from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file

from conftest import metrics_of, reviews, write_csv
from nflkit import Predictor, train
from nflkit.recipe import make_recipe
from nflkit.runs import open_run
from nflkit.runtime import Runtime
from nflkit.training import resumable, saved_state, two_stages
from test_runs import assert_same_run, interrupted


@pytest.fixture
def fits(monkeypatch):
    """The model and the training rows of each call of `resumable.fit`."""
    calls, fit = [], resumable.fit

    def recorded(model, rows, *rest):
        calls.append((model, rows))
        return fit(model, rows, *rest)

    monkeypatch.setattr(resumable, "fit", recorded)
    return calls


def test_jtt_repeats_just_the_rows_that_its_first_model_got_wrong(flags, fits):
    train.main(flags("jtt", "--upweight", 4, "--out", "run"))
    (first, rows), (second, repeated) = fits
    wrong = Runtime("cpu", "fp32").map_texts(first.eval(), rows.tokens).argmax(1) != rows.labels
    assert 0 < wrong.sum() == metrics_of("run")["jtt_errors"] < len(wrong)
    assert torch.tensor(repeated.used_in(2)).bincount().tolist() == [4 if is_wrong else 1 for is_wrong in wrong]
    assert second is not first


def test_jtts_first_model_gets_more_epochs_on_few_rows_and_says_if_it_learnt_nothing(flags, caplog):
    assert [make_recipe("jtt").for_rows(rows).weighting.first_epochs for rows in (200, 900, 1500, 20_000)] == [
        5,
        2,
        1,
        1,
    ]
    train.main(flags("jtt", "--lr", 0, "--head-lr", 0, "--first-epochs", 1, "--epochs", 1))
    assert "first model is no better than chance" in caplog.text


def test_jtt_without_repeats_is_fine_tuning(flags):
    train.main(flags("jtt", "--upweight", 1, "--out", "jtt"))
    train.main(flags("finetune", "--out", "plain"))
    torch.testing.assert_close(*(load_file(f"{run}/weights.safetensors") for run in ("jtt", "plain")), atol=0, rtol=0)


def test_afr_changes_only_the_last_layer_and_on_rows_that_it_never_trained_on(flags, fits, monkeypatch):
    sizes, refit = [], two_stages.refit
    monkeypatch.setattr(two_stages, "refit", lambda layer, x, *rest: sizes.append(len(x)) or refit(layer, x, *rest))
    train.main(flags("afr", "--out", "free"))
    train.main(flags("afr", "--lambda", 1e6, "--out", "held"))
    assert (len(fits[0][1].used_in(0)), sizes[0]) == (172, 44)  # of 216
    free, held = (load_file(f"{run}/weights.safetensors") for run in ("free", "held"))
    assert {name for name in free if not free[name].equal(held[name])} == {
        "classifier.out_proj.weight",
        "classifier.out_proj.bias",
    }


def test_afrs_last_layer_is_the_minimum_of_the_papers_loss():
    torch.manual_seed(0)
    layer, features, labels = torch.nn.Linear(5, 3), torch.randn(60, 5), torch.tensor([0] * 40 + [2] * 20)
    weight, bias = layer.weight.detach().clone(), layer.bias.detach().clone()
    p = (features @ weight.T + bias).softmax(1).gather(1, labels[:, None])[:, 0]
    shares = torch.exp(-3 * p) * torch.where(labels == 0, 1 / 40, 1 / 20)
    two_stages.refit(layer, features, labels, gamma=3, lam=0.1)
    loss = (shares / shares.sum() * F.cross_entropy(layer(features), labels, reduction="none")).sum()
    loss += 0.1 * ((layer.weight - weight).square().sum() + (layer.bias - bias).square().sum())
    assert max(gradient.abs().max() for gradient in torch.autograd.grad(loss, [*layer.parameters()])) < 1e-3
    assert not layer.weight.allclose(weight, atol=0.05)


@pytest.mark.parametrize(("method", "step", "second_stage"), [("jtt", 3, False), ("jtt", 9, True), ("afr", 8, False)])
def test_a_run_that_stopped_in_either_stage_ends_as_an_unbroken_one(flags, monkeypatch, method, step, second_stage):
    more = ["--first-epochs", 1] * (method == "jtt")
    train.main(flags(method, *more, "--out", "whole"))
    interrupted(monkeypatch, flags(method, *more, "--out", "broken"), step)
    assert (saved_state.read_record(Path("broken")).first_errors is not None) == second_stage
    train.main(flags(method, "--out", "broken", "--resume"))
    assert_same_run("whole", "broken")


@pytest.mark.parametrize(("method", "kind"), [("jtt", "roberta"), ("afr", "roberta"), ("afr", "modernbert")])
def test_an_export_predicts_as_the_run_does(trained, method, kind):
    run, text = open_run(trained(method, kind=kind)), "a very lovely book"
    run.export("exported")
    theirs = transformers.pipeline("text-classification", "exported", top_k=None, device="cpu")(text)[0]
    ours = Predictor(run, "cpu", "fp32")(text)[0]["probabilities"]
    assert {one["label"]: one["score"] for one in theirs} == pytest.approx(ours, abs=1e-4)


def test_afr_takes_a_label_that_its_second_part_lacks(flags):
    rows = write_csv("rows.csv", [*reviews(60, 1), ("so so", "neutral")])
    train.main(flags("afr", "--data", rows, "--out", "run"))
    assert open_run("run").labels == ["negative", "neutral", "positive"]


def test_debias_is_refused_and_another_methods_flag_is_named(flags, refusal, capsys):
    assert "another method" in refusal(train, *flags("jtt", "--debias", "book"))
    train.main(flags("afr", "--upweight", 3, "--epochs", 1))
    assert "makes no use of --upweight" in capsys.readouterr().err
