import copy
import json
import os
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from packaging.requirements import Requirement
from safetensors.torch import load_file

from conftest import ROOT, metrics_of
from nflkit import speed, train
from nflkit.encoder import attend, pack
from nflkit.models.checkpoint import open_model
from nflkit.nfl import Classifier
from nflkit.runtime import Runtime
from nflkit.speed import PlainAttention, only_used_words
from nflkit.train import Hyperparameters
from nflkit.training.rows import Rows
from test_encoder import random_texts
from test_nfl import TARGETS, TEXTS
from test_runs import interrupted

CPU = Runtime("cpu", "fp32")


def make_trainer(folder, method, runtime, dropout=0.0):
    torch.manual_seed(0)
    return trainer_of(runtime.place(Classifier(open_model(folder).encoder(dropout), 2, method)), method, runtime)


def trainer_of(model, method, runtime):
    return train.Trainer(model.train(), Hyperparameters(lr=1e-3, head_lr=1e-3, lam=2.0, clip_penalty=False), runtime)


@pytest.mark.parametrize("kind", ["roberta", "deberta"])
def test_the_cpu_kernels_compute_what_torch_does(tiny, kind):
    torch.manual_seed(0)
    model = Classifier(open_model(tiny[kind]).encoder(dropout=0.0), 2, "nfl-pt").requires_grad_().train()
    expected = model(pack(TEXTS))
    with CPU.computing():
        logits = model(pack(TEXTS))
    leaves = list(model.parameters())
    torch.testing.assert_close(logits, expected)
    torch.testing.assert_close(torch.autograd.grad(logits.sum(), leaves), torch.autograd.grad(expected.sum(), leaves))


@pytest.mark.parametrize("kind", ["roberta", "deberta", "modernbert"])
def test_plain_attention_predicts_what_torchs_does(tiny, kind):
    model = Classifier(open_model(tiny[kind]).encoder(), 2, "nfl-pt").eval()
    expected = model(pack(TEXTS))
    with PlainAttention():
        torch.testing.assert_close(model(pack(TEXTS)), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_cpu_dropout_has_the_right_rate_and_scale_and_fresh_masks(dtype):
    ones = torch.ones(999, 201, dtype=dtype)
    CPU.seed_dropout(0, step=0)
    with CPU.computing():
        first, second = F.dropout(ones, 0.1), F.dropout(ones, 0.1)
        assert F.dropout(ones, 0.1, training=False).equal(ones)
    CPU.seed_dropout(0, step=0)
    with CPU.computing():
        assert F.dropout(ones, 0.1).equal(first)
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.9], abs=0.002)
    assert (first == 0).double().mean() == pytest.approx(0.1, abs=0.003)
    assert ((first == 0) & (second == 0)).double().mean() == pytest.approx(0.01, abs=0.001)


def test_training_only_the_used_words_changes_nothing(tiny):
    whole = make_trainer(tiny["roberta"], "nfl-cp", CPU)
    model = copy.deepcopy(whole.objective.model)
    with only_used_words(model.encoder, TEXTS):
        assert len(model.encoder.embeddings.words.weight) < 60
        shrunk = trainer_of(model, "nfl-cp", CPU)
        for _ in range(4):
            torch.testing.assert_close(shrunk.step(pack(TEXTS), TARGETS), whole.step(pack(TEXTS), TARGETS))
    torch.testing.assert_close(
        model.encoder.embeddings.words.weight, whole.objective.model.encoder.embeddings.words.weight
    )


def test_map_texts_keeps_the_order_across_chunks():
    texts = random_texts([2 + i * 37 % 120 for i in range(100)])
    lengths = CPU.map_texts(lambda batch: batch.segments.flatten().bincount()[: len(batch.first)], texts)
    assert lengths.tolist() == [len(text) for text in texts]


def test_batches_for_graphs_have_few_shapes_and_the_same_weights():
    runtime = Runtime("cpu")
    runtime.cuda_graphs = True
    rows = Rows(random_texts(range(3, 43)), torch.zeros(40).long(), torch.ones(40), torch.zeros(40, 2))
    inputs, targets = rows.batch(list(range(8)), runtime)
    assert (len(inputs.ids) % 2, targets.weights.tolist()) == (0, [1 / 8] * 8)


# train.py, and then a look at the threads, which only Linux lists.
TRAIN_AND_LEAVE_NO_THREAD = """
import pathlib
train.main()
threads = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
assert not any("gloo" in name for name in threads), threads
"""


def torchrun(argv, script=TRAIN_AND_LEAVE_NO_THREAD):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    script = f"from nflkit import train\n{script}"
    command = [sys.executable, *launcher, "--no-python", sys.executable, "-c", script, *argv]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


# 180 training rows: the last batch has 5 texts for two processes, or 1.
@pytest.mark.parametrize(("method", "batch_size"), [("nfl-co", 25), ("nfl-cp", 179)])
def test_two_processes_match_one_and_resume(flags, monkeypatch, capsys, method, batch_size):
    argv = flags(method, "--limit", 200, "--dropout", 0, "--batch-size", batch_size, "--watch", "book", "--lr", 1e-3)
    train.main([*argv, "--out", "one"])
    assert "180 training" in capsys.readouterr().err
    if resumed := method == "nfl-co":
        interrupted(monkeypatch, argv, step=2)
    done = torchrun([*argv, "--resume"] if resumed else argv)
    assert (done.stdout.count("robust accuracy"), os.listdir("out")) == (1, [method])
    assert ("resuming at step 3" in done.stderr) == resumed
    one, two = metrics_of("one"), metrics_of(f"out/{method}")
    for entry, expected in zip(two.pop("history"), one.pop("history"), strict=True):
        assert entry == pytest.approx(expected, abs=1e-5)
    assert two.pop("calibration_error") == pytest.approx(one.pop("calibration_error"), abs=1e-5)
    assert one == two
    weights = [load_file(f"{folder}/weights.safetensors") for folder in ("one", f"out/{method}")]
    # A key's bias cancels in the softmax, so its gradient is rounding noise, which Adam magnifies.
    weights = [{name: t for name, t in tensors.items() if "key.bias" not in name} for tensors in weights]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


@pytest.mark.parametrize("device", ["cuda:0", "mps"])
def test_processes_cannot_share_one_gpu(flags, refusal, monkeypatch, device):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert "cannot share" in refusal(train, *flags("finetune", "--device", device))


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_training_works_where_the_caller_has_turned_gradients_off(flags, context):
    argv = flags("nfl-pt", "--limit", 40, "--epochs", 1)
    train.main([*argv, "--out", "usual"])
    with context():
        train.main([*argv, "--out", "inside"])
        assert not torch.is_grad_enabled()
    assert metrics_of("inside") == metrics_of("usual")


def test_a_cpu_takes_each_step_eagerly_whatever_the_flag_says(flags):
    train.main(flags("nfl-f", "--cuda-graphs", "--out", "run"))
    machine = json.loads(Path("run/run.json").read_text())["machine"]
    assert machine == {"device": "cpu", "precision": "fp32", "cuda_graphs": False}


def test_users_get_the_range_of_torch_and_ci_gets_one_release_in_it():
    def requirements(name):
        return [line for line in (ROOT / name).read_text().splitlines() if not line.startswith("#")]

    ranges = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert requirements("requirements.txt") == ranges
    (pin,) = requirements(".ci/constraints.txt")
    assert pin.removeprefix("torch==") in Requirement(ranges[0]).specifier


def test_on_an_apple_gpu_attention_avoids_the_fused_kernel():
    runtime, q = Runtime("cpu", "fp32"), torch.randn(2, 3, 2, 64).transpose(1, 2)
    runtime.device = torch.device("mps")
    with torch.profiler.profile() as profile, runtime.computing():
        attended = attend(q, q, q, torch.ones(2, 1, 3, 3, dtype=torch.bool), None, 0.0)
    assert not [event for event in profile.events() if "scaled_dot_product" in event.name]
    torch.testing.assert_close(attended, attend(q, q, q, torch.ones(2, 1, 3, 3, dtype=torch.bool), None, 0.0))


def test_another_release_of_torch_gets_its_own_vocabulary_table(monkeypatch):
    module = torch.nn.Linear(2, 2)
    before = speed.identity(module)
    monkeypatch.setattr(torch, "__version__", "2.8.0")
    assert speed.identity(module) != before


def test_each_step_of_a_users_own_loop_has_another_dropout():
    runtime, masks = Runtime("cpu", "fp32"), []
    for _ in range(2):
        with runtime.computing():
            masks.append(torch.nn.functional.dropout(torch.ones(100), 0.5))
    assert not masks[0].equal(masks[1])


@pytest.mark.skipif(not Runtime("cpu").reorders_weights, reason="needs a CPU with bf16")
def test_reordered_weights_give_the_same_products_and_gradients():
    torch.manual_seed(0)
    layer = Runtime("cpu", "bf16").place(torch.nn.Linear(48, 24).requires_grad_(False))
    x = torch.randn(3, 5, 48, requires_grad=True)

    def product_and_gradient():
        product = layer(x.bfloat16().transpose(0, 1))
        return product, torch.autograd.grad(product.square().sum() + product.sum(), x)[0].bfloat16()

    with speed.ReorderedWeights():
        reordered = product_and_gradient()
    assert "FrozenLinear" in reordered[0].grad_fn.name()
    torch.testing.assert_close(reordered, product_and_gradient(), atol=1e-2, rtol=2e-2)
