"""The benchmark measures what it says. Nothing here asserts a speed."""

import json
import math
import random

import pytest
import torch

import bench
from benchmark import contenders, peers, turns
from conftest import reviews, write_csv
from nflkit.runtime import Runtime
from pretend_gpu import any_gpu


@pytest.fixture
def setup(tiny, files, monkeypatch):
    monkeypatch.setattr(contenders, "PROMPTS", 4)
    monkeypatch.setattr(peers, "PROMPTS", 4)
    return contenders.read_setup(files[0], tiny["roberta"], Runtime("cpu", "fp32"))


@pytest.mark.parametrize("task", contenders.TASKS)
def test_both_sides_get_the_same_texts(setup, task):
    ours, theirs = (
        sorted(text.tolist() for turn in contenders.make_round(task, setup, by_length) for b in turn for text in b)
        for by_length in (False, True)
    )
    assert ours == theirs and len(ours) >= 4 * contenders.BATCH


def assert_learns(work, turn):
    torch.manual_seed(0)
    losses = [torch.stack(work(turn)).mean().item() for _ in range(12)]
    assert min(losses[-3:]) < losses[0]


@pytest.mark.parametrize("task", contenders.TASKS[:4])
def test_both_sides_really_learn(setup, task, monkeypatch):
    for module in (contenders, peers):
        monkeypatch.setattr(module, "RATE", 3e-3)
        monkeypatch.setattr(module, "LAMBDA", 0.01)
    turn = contenders.make_round(task, setup, True)[0]
    with contenders.ours(task, setup) as work:
        assert_learns(work, turn)
    assert_learns(peers.peer(task, setup, "best"), turn)


def test_the_captured_peer_records_its_step_and_learns(setup, monkeypatch):
    monkeypatch.setattr(peers, "RATE", 3e-3)
    turn = contenders.make_round("finetune", setup, True)[0]
    with any_gpu():
        runtime = Runtime("cuda", "fp32")
        assert_learns(peers.peer("finetune", setup._replace(runtime=runtime), "captured"), turn)
    assert runtime.graphs_recorded == 1


def test_the_peer_computes_our_vocabulary_table(setup):
    turn = contenders.make_round("vocabulary", setup, True)[0]
    turn = [[text for text in turn[0] if text[1] > 4]]  # transformers gives padding a position of its own
    with contenders.ours("vocabulary", setup) as work:
        torch.testing.assert_close(work(turn), peers.peer("vocabulary", setup, "best")(turn)[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("trick", contenders.TRICKS)
def test_turning_a_trick_off_leaves_the_result(setup, trick):
    turn, results = contenders.make_round("predict", setup, False)[0], []
    for without in ("", trick):
        torch.manual_seed(0)
        with contenders.ours("predict", setup, without) as work:
            results.append(work(turn))
    torch.testing.assert_close(*results, atol=1e-5, rtol=0)


def test_the_interval_holds_the_true_ratio_about_19_times_in_20():
    rng, held = random.Random(0), 0
    for _ in range(400):
        spells = [(1 + i % 4) * rng.lognormvariate(0, 0.2) for i in range(16)]
        times = [[factor * spell * rng.lognormvariate(0, 0.1) for spell in spells] for factor in (1, 1.3)]
        held += abs(math.log(sum(times[1]) / sum(times[0]) / 1.3)) <= turns.margin(times)
    assert 0.91 < held / 400 < 0.99


@pytest.fixture
def measured(tiny, files, output):
    return lambda *more: json.loads(output(bench, "--data", files[0], "--model", tiny["roberta"], "--json", *more))


def test_json_has_each_task_with_an_interval_and_both_peaks(measured):
    (found,) = measured("--tasks", "predict", "--peers", "best", "--quick")
    assert (found["task"], found["peer"]) == ("predict", "best") and found["our_peak_gb"] > 0 < found["peak_gb"]
    assert found["interval"][0] < found["speedup"] < found["interval"][1]
    assert found["speedup"] == pytest.approx(found["our_examples_per_second"] / found["examples_per_second"])


def test_whole_commands_give_both_accuracies(measured):
    found = measured("--command", write_csv("test.csv", reviews(20, 5)), "--precision", "fp32")
    assert [one["command"] for one in found] == ["train.py", "Trainer", "Trainer", "train.py"]
    assert found[0]["accuracy"] == found[3]["accuracy"] > 0 < found[1]["accuracy"]


def test_scaling_has_ten_times_the_rows_and_all_entries_are_scored(measured, trained):
    small, large = measured("--scaling")
    assert large["rows"] == 10 * small["rows"] and len(large) == 4
    assert measured("--all-entries", trained("finetune"))[0]["entries"] > 100
