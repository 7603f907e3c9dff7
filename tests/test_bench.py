import json
from concurrent.futures import Executor, Future
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from scipy import stats
from torch.utils._python_dispatch import TorchDispatchMode

import bench
from benchmark import contenders, pairs, workload
from benchmark.tricks import TRICKS
from benchmark.workload import TURNS, Setup, make_round
from conftest import reviews
from nflkit.models.checkpoint import Pretrained, open_model
from nflkit.models.tokenization import tokenize
from nflkit.runtime import Runtime, cpu


class ThisProcess(Executor):
    """Stands in for a contender's own process, which would spend seconds on its imports."""

    def __init__(self):
        self.work, self.contexts = None, ExitStack()

    def submit(self, function, *args):
        contenders._work, contenders._contexts = self.work, self.contexts
        future = Future()
        future.set_result(function(*args))
        self.work = contenders._work
        return future

    def shutdown(self, wait):
        self.contexts.close()


def in_this_process(monkeypatch):
    monkeypatch.setattr(contenders, "new_process", ThisProcess)
    monkeypatch.setattr(workload, "BATCH", 2)
    monkeypatch.setattr(workload, "GPU_STEPS", 1)


@pytest.fixture
def setup(tiny):
    tokens, _ = tokenize(open_model(tiny["roberta"]).tokenizer, [text for text, _ in reviews(400, 0)], 64)
    return Setup(tiny["roberta"], [(ids.tolist(), i % 2) for i, ids in enumerate(tokens)], Runtime("cpu", "bf16"))


def in_fp32(setup):
    return Setup(setup.model, setup.texts, Runtime("cpu", "fp32"))


@pytest.mark.parametrize("task", ["finetune", "predict"])
def test_all_contenders_get_the_same_texts_and_best_gets_them_grouped(setup, task):
    batches = {name: sum(make_round(name, task, setup, open_model(setup.model)), []) for name in ("ours", "best")}
    assert sorted(sum(batches["ours"], [])) == sorted(sum(batches["best"], []))
    kinds = {name: max(len({len(ids) for ids, _ in batch}) for batch in some) for name, some in batches.items()}
    assert kinds["best"] <= 2 < kinds["ours"]


@pytest.mark.parametrize("task", ["finetune", "nfl-co", "nfl-cp", "nfl-pt"])
@pytest.mark.parametrize("name", ["ours", "recipe", "tuned", "best"])
def test_every_contender_really_steps(setup, task, name, monkeypatch):
    steps, step = [], torch.optim.AdamW.step

    def counting(self):
        steps.append(all(p.grad is not None and p.grad.isfinite().all() for p in self.param_groups[0]["params"]))
        step(self)

    monkeypatch.setattr(torch.optim.AdamW, "step", counting)
    with contenders.build(name, task, setup) as work:
        work([setup.texts[:16]] * 2)
    assert steps == [True, True]


def test_bests_direct_gradient_is_the_one_that_autograd_finds(setup, monkeypatch):
    gradients, train = {}, torch.nn.Module.train
    monkeypatch.setattr(torch.nn.Module, "train", lambda model, _=True: train(model, False))  # their dropouts differ

    def drift(optimizer):
        parameters = optimizer.param_groups[0]["params"]
        gradients[name] = [parameter.grad.clone() for parameter in parameters]
        for parameter in parameters:
            parameter.data *= 1.01

    monkeypatch.setattr(torch.optim.AdamW, "step", drift)
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *_: None)
    for name in ("tuned", "best"):
        torch.manual_seed(0)
        with contenders.build(name, "nfl-cp", in_fp32(setup)) as work:
            work([setup.texts[:8]] * 2)
    torch.testing.assert_close(gradients["best"], gradients["tuned"])


@pytest.mark.parametrize("name", ["ours", "best"])
def test_best_has_our_allocator_setting_and_casts_frozen_matrices_once(setup, monkeypatch, name):
    calls, frozen, forward = [], set(), torch.nn.Linear.forward

    def watching(self, x):
        frozen.update([] if self.weight.requires_grad else [self.weight.dtype])
        return forward(self, x)

    monkeypatch.setattr(cpu, "keep_freed_memory", lambda: calls.append(True))
    monkeypatch.setattr(torch.nn.Linear, "forward", watching)
    with contenders.build(name, "nfl-pt", setup) as work:
        work([setup.texts[:8]])
    assert (calls, frozen) == ([True], {torch.bfloat16})


@pytest.mark.parametrize("peer", ["recipe", "tuned"])
def test_the_peers_compute_our_vocabulary_table(setup, peer):
    turn, setup = [[([0, i, 2], 0) for i in range(5, 40)]], in_fp32(setup)
    with contenders.build("ours", "vocabulary", setup) as ours, contenders.build(peer, "vocabulary", setup) as theirs:
        torch.testing.assert_close(ours(turn), theirs(turn)[0], atol=1e-4, rtol=0)


class Recording(TorchDispatchMode):
    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls.append((operator, [argument.shape for argument in args if isinstance(argument, torch.Tensor)]))
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("trick", TRICKS)
def test_turning_a_trick_off_changes_the_work_and_not_the_result(setup, monkeypatch, trick):
    def observe(name):
        torch.manual_seed(0)
        calls.clear()
        with contenders.build(name, TRICKS[trick].task, setup) as work, Recording(calls):
            return work([setup.texts[:8]]), calls.copy()

    calls, encoder = [], Pretrained.encoder
    monkeypatch.setattr(cpu, "keep_freed_memory", lambda: calls.append("allocator"))
    monkeypatch.setattr(Pretrained, "encoder", lambda base: encoder(base, dropout=1e-9))  # whose masks drop nothing
    (result, work), (plain_result, plain_work) = observe("ours"), observe(trick)
    torch.testing.assert_close(plain_result, result, atol=2e-3, rtol=0)
    assert plain_work != work == observe("ours")[1]


def noisy(rng, factor, noise):
    return lambda number: factor * (1 + number % TURNS) * rng.lognormal(0, noise)


@pytest.mark.parametrize(("shared", "own"), [(0, 0.08), (0.15, 0.02)])
def test_the_interval_holds_the_true_ratio_19_times_in_20(shared, own):
    rng, held = np.random.default_rng(0), []
    work = np.tile([[2.5, 1.3], [2.5, 2.6], [2.5, 3.9], [2.5, 5.2]], (4, 1))  # ours is even, and best's is sorted
    for _ in range(1000):
        timed = work * rng.lognormal(0, shared, (len(work), 1)) * rng.lognormal(0, own, work.shape)
        ours, theirs = timed.sum(axis=0)
        held.append(abs(np.log(theirs / ours / 1.3)) <= pairs.margin(timed))
    assert np.mean(held) == pytest.approx(0.95, abs=0.025)


def test_stopping_on_a_narrow_interval_does_not_spoil_it():
    rng, held = np.random.default_rng(0), []
    for _ in range(1000):
        timed = pairs.time_rounds(noisy(rng, 1, 0.08), noisy(rng, 1.3, 0.08), seconds=200)
        ours, theirs = np.sum(timed, axis=0)
        held.append(abs(np.log(theirs / ours / 1.3)) <= pairs.margin(timed))
    assert np.mean(held) == pytest.approx(0.95, abs=0.025)


def test_students_t():
    assert all(pairs.student_t(n) == pytest.approx(stats.t.ppf(0.975, n), abs=0.01) for n in (4, 8, 12, 100))


@pytest.mark.parametrize("degrees", [1, 1.5, 2.5])
def test_students_t_for_few_degrees(degrees):
    assert pairs.student_t(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=0.03)


@pytest.mark.parametrize(("noise", "seconds", "rounds"), [(0.001, 1e9, 4), (0.3, 0, 2), (0.3, 95, 5)])
def test_rounds_go_on_until_the_interval_is_narrow_or_the_time_is_up(noise, seconds, rounds):
    rng = np.random.default_rng(0)
    assert len(pairs.time_rounds(noisy(rng, 1, noise), noisy(rng, 1, noise), seconds)) == rounds * TURNS


def test_each_contender_goes_first_on_each_turn_equally_often():
    order = []
    pairs.time_rounds(
        lambda n: order.append(("ours", n % TURNS)) or 1, lambda n: order.append(("best", n % TURNS)) or 1, 0
    )
    assert sorted(order[::2]) == sorted(order[1::2]) == sorted(set(order))


@pytest.fixture
def argv(tiny, files):
    return "--data", files[0], "--model", tiny["roberta"], "--device", "cpu", "--quick"


def test_json_has_the_released_keys_for_each_peer_and_an_interval_for_best(argv, files, output, monkeypatch):
    in_this_process(monkeypatch)
    rows = json.loads(output(bench, *argv, "--tasks", "predict", "--long-data", files[1], "--json"))
    expected = [("predict", "recipe"), ("predict", "tuned"), ("predict", "best"), ("finetune-long", "best")]
    assert [(r["task"], r["peer"]) for r in rows] == expected
    for r in rows:
        assert r.keys() >= {"startup_seconds", "examples_per_second", "spread", "peak_gb", "operations_per_second"}
        assert r["speedup"] * r["examples_per_second"] == pytest.approx(r["ours"]["examples_per_second"])
        assert r["interval"][0] < r["speedup"] < r["interval"][1] if r["peer"] == "best" else r["interval"] is None


def test_a_tricks_gain_is_measured_in_processes_of_their_own(argv, output):
    (row,) = json.loads(output(bench, *argv, "--tricks", "cast-once", "--json"))
    assert (row["trick"], row["task"], row["pairs"]) == ("cast-once", "nfl-pt", 2 * TURNS)


def test_the_profile_finds_the_operators_of_both(argv, output, monkeypatch):
    in_this_process(monkeypatch)
    rows = json.loads(output(bench, *argv, "--profile", "--tasks", "finetune", "--json"))
    assert [r["contender"] for r in rows] == ["ours", "best"]
    unused = [[kind for kind, seconds in r["seconds"].items() if seconds == 0] for r in rows]
    assert unused == [["PyTorch's random draws"]] * 2


def test_all_entries_are_scored(tiny, trained, output):
    size = open_model(tiny["roberta"]).tokenizer.get_vocab_size()
    assert f"for {size} entries" in output(bench, "--all-entries", trained("finetune"))
