"""The code for CUDA: on a real GPU where there is one, and on the pretend one elsewhere.

A test runs there by taking the fixture `gpu`, or for a part of it with `any_gpu()`.
"""

import json
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

import nflkit
from conftest import MINILM, PLANT, metrics_of, real_model, reviews
from nflkit import neighbors, nfl, speed, train
from nflkit.commands import audit
from nflkit.encoder import pack
from nflkit.runs import open_run
from nflkit.runtime import Runtime
from pretend_gpu import GpuError, any_gpu, pretend_gpu
from test_encoder import random_texts
from test_nfl import TARGETS
from test_runs import interrupted
from test_runtime import make_trainer, torchrun

REAL = torch.cuda.is_available()
# A real GPU adds up in another order than the CPU, and not always in the same one. Adam magnifies the difference.
CLOSE = 1e-3 if REAL else 1e-5
SHORT = (*PLANT, "--limit", 60, "--epochs", 2, "--batch-size", 24, "--lr", 3e-4, "--prompts", 4)  # 2 steps an epoch
OTHER_FAMILIES = [*nfl.VARIANTS] if REAL else ["nfl-co", "nfl-pt"]  # the pretend GPU is slow
CUDA = ("--device", "cuda")


@pytest.fixture
def gpu():
    with any_gpu():
        yield


def losses(folder):
    return [entry[key] for entry in metrics_of(folder)["history"] for key in ("train_loss", "validation_loss")]


@pytest.mark.parametrize(
    ("method", "kind"),
    [(method, "roberta") for method in ("finetune", "nfl-f", "nfl-co", "nfl-cp", "nfl-pt", "afr")]
    + [(method, kind) for method in OTHER_FAMILIES for kind in ("deberta", "modernbert")],
)
def test_every_method_trains_as_on_the_cpu(flags, method, kind):
    argv = flags(method, *SHORT, "--dropout", 0, kind=kind)
    train.main([*argv, "--out", "cpu"])
    with any_gpu():
        train.main([*argv, *CUDA, "--no-cuda-graphs", "--out", "gpu"])
        train.main([*argv, *CUDA, "--precision", "bf16", "--cuda-graphs", "--out", "graphs"])
    assert losses("gpu") == pytest.approx(losses("cpu"), abs=CLOSE)
    assert losses("graphs") == pytest.approx(losses("cpu"), abs=3e-2)


@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_a_comparison_trains_and_judges_both_stages_of_jtt(tiny, files, gpu, cuda_graphs):
    quick = {"model": tiny["roberta"], "limit": 60, "epochs": 1, "watch": "book", "device": "cuda"}
    (found,) = nflkit.compare(files[0], systems="jtt", seeds=0, cuda_graphs=cuda_graphs, **quick)
    metrics = metrics_of(found["runs"][0])
    assert metrics["jtt_errors"] > 0 and found["accuracy"]["mean"] == pytest.approx(metrics["accuracy"], abs=0.05)


def test_dfr_fits_the_same_head(flags, trained):
    argv = flags("dfr", "--run", trained("finetune"))
    train.main([*argv, "--out", "cpu"])
    with any_gpu():
        train.main([*argv, *CUDA, "--out", "gpu"])
    torch.testing.assert_close(*(load_file(f"{run}/weights.safetensors") for run in ("cpu", "gpu")), atol=0.05, rtol=0)


@pytest.mark.parametrize("more", [[], ["--no-cuda-graphs"], ["--debias-by", "dro", "--cuda-graphs"]])
def test_a_resumed_run_ends_as_an_unbroken_one(flags, monkeypatch, gpu, more):
    argv = flags("nfl-cp", *SHORT, *CUDA, "--debias", "book", *more)
    train.main([*argv, "--out", "whole"])
    interrupted(monkeypatch, [*argv, "--out", "broken"], step=2)
    train.main([*argv, "--out", "broken", "--resume"])
    assert losses("broken") == pytest.approx(losses("whole"), abs=CLOSE)


def test_a_run_that_stopped_on_a_gpu_goes_on_on_the_cpu(flags, monkeypatch):
    argv = flags("finetune", *SHORT, "--dropout", 0)
    train.main([*argv, "--out", "whole"])
    with any_gpu():
        interrupted(monkeypatch, [*argv, *CUDA, "--out", "broken"], step=0)
    train.main([*argv, "--out", "broken", "--resume"])
    assert losses("broken") == pytest.approx(losses("whole"), abs=CLOSE)


def test_fit_uses_the_second_gpu_alone_and_keeps_the_random_state(tiny, files):
    with any_gpu(2):
        before = torch.cuda.get_rng_state(1)
        run = nflkit.fit(files[0], model=tiny["roberta"], method="nfl-co", limit=40, epochs=1, device="cuda:1")
        assert torch.cuda.current_device() == 0
        assert torch.cuda.get_rng_state(1).equal(before)
    assert len(run.metrics["history"]) == 1


def test_neighbors_are_those_of_the_cpu(trained):
    def similarities(device):
        reports = nflkit.find_neighbors(["book", "zebra"], run, k=5, device=device, precision="fp32")
        found = [n["similarity"] for report in reports for n in report["before"] + report["after"]]
        return found + [report["spurious_score"] / 100 for report in reports]

    run = trained("finetune")
    expected = similarities("cpu")
    with any_gpu():
        assert similarities("cuda") == pytest.approx(expected, abs=CLOSE)
        assert similarities("cuda") == pytest.approx(expected, abs=CLOSE)  # now from the cached tables


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", CLOSE), ("bf16", 3e-2)])
def test_predictions_are_those_of_the_cpu(trained, precision, tolerance):
    def positive(device, precision):
        results = nflkit.Predictor(run, device, precision)(["a lovely book", "so dull and poor " * 9, "pan"])
        return [result["probabilities"]["positive"] for result in results]

    run = trained("finetune")
    expected = positive("cpu", "fp32")
    with any_gpu():
        assert positive("cuda", precision) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("flag", ["--run", "--classifier"])
def test_a_models_audit_is_that_of_the_cpu(trained, files, tiny, output, flag):
    def reliances(device):
        argv = (files[1], flag, model, "--model", tiny["roberta"], "--precision", "fp32", "--json", "--top", 99)
        return {found["word"]: found["reliance"] for found in json.loads(output(audit, *argv, "--device", device))}

    model = trained("finetune")
    if flag == "--classifier":
        open_run(model).export("exported")
        model = "exported"
    expected = reliances("cpu")
    assert len(expected) > 10
    with any_gpu():
        assert reliances("cuda") == pytest.approx(expected, abs=2e-3)


TRAIN_ON_TWO_GPUS = """
from pretend_gpu import any_gpu
with any_gpu(2):
    train.main()
"""


def test_two_processes_with_a_gpu_each_match_the_cpu(flags):
    argv = flags("nfl-cp", *SHORT, "--dropout", 0)
    train.main([*argv, "--out", "one"])
    done = torchrun([*argv, *CUDA, "--out", "two"], TRAIN_ON_TWO_GPUS)
    assert "cuda:0 in fp32, 2 processes" in done.stderr
    assert losses("two") == pytest.approx(losses("one"), abs=CLOSE)


def step_losses(folder, method, cuda_graphs):
    """The losses of six steps on batches of two shapes, while the learning rate changes."""
    runtime = Runtime("cuda", "fp32", cuda_graphs)
    trainer = make_trainer(folder, method, runtime)
    found = []
    with runtime.graphed(trainer.step, trainer.optimizer) as step:
        for i, length in enumerate([30, 100, 20, 110, 40, 90]):
            for group in trainer.optimizer.param_groups:
                group["lr"] = 1e-3 / (1 + i)
            batch = pack(random_texts([5, length, 12, 3]), 64, 2)
            found.append(step(runtime.send(batch), runtime.send(TARGETS)))
    return torch.stack(found).tolist()


def assert_graphs_agree(folder, method, tolerance=1e-6):
    assert step_losses(folder, method, True) == pytest.approx(step_losses(folder, method, False), abs=tolerance)


@pytest.mark.parametrize("method", ["finetune", "nfl-co", "nfl-cp", "nfl-pt"])
def test_the_graphed_step_agrees_with_the_eager_one(tiny, gpu, method):
    assert_graphs_agree(tiny["roberta"], method, 1e-4 if REAL else 1e-6)


def used_graphs(folder):
    return json.loads(Path(folder, "run.json").read_text())["machine"]["cuda_graphs"]


@pytest.mark.parametrize(
    ("method", "kind", "more", "expected"),
    [
        ("finetune", "roberta", [], True),
        ("nfl-pt", "modernbert", [], True),
        ("finetune", "roberta", ["--no-cuda-graphs"], False),
        ("finetune", "roberta", ["--debias", "very", "--debias-by", "dro"], False),
    ],
)
def test_graphs_are_the_default_but_for_group_dro(flags, gpu, method, kind, more, expected):
    train.main(flags(method, *SHORT, *CUDA, *more, "--out", "run", kind=kind))
    assert used_graphs("run") == expected


def test_fit_has_the_keyword_and_a_second_stage_trains_on_a_gpu(tiny, files, gpu):
    quick = {"model": tiny["bert"], "limit": 40, "epochs": 1, "device": "cuda"}
    assert not used_graphs(nflkit.fit(files[0], cuda_graphs=False, **quick).folder)
    run = nflkit.fit(files[0], method="nfl-f", production=reviews(30, 7), **quick)
    assert used_graphs(run.folder) and run.metrics["production"]["labelled"] > 20


@pytest.mark.parametrize(("limit", "value", "recorded"), [("MOST_SHAPES", 1, 1), ("MOST_TOKENS", 10, 0)])
def test_further_shapes_and_large_batches_are_taken_eagerly(tiny, gpu, monkeypatch, limit, value, recorded):
    monkeypatch.setattr(speed.GraphedStep, limit, value)
    graphs = mock.Mock(wraps=torch.cuda.CUDAGraph)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", graphs)
    assert_graphs_agree(tiny["roberta"], "finetune", 1e-4 if REAL else 1e-6)
    assert graphs.call_count == recorded


@pytest.mark.parametrize("recordings", [0, 1])
def test_a_recording_that_runs_out_of_memory_leaves_the_training_whole(tiny, gpu, monkeypatch, caplog, recordings):
    clip, begun = torch.nn.utils.clip_grad_norm_, []

    def failing(*args):
        if torch.cuda.is_current_stream_capturing():
            begun.append(True)
            if len(begun) > recordings:
                raise torch.OutOfMemoryError  # after the backward pass has been recorded
        return clip(*args)

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", failing)
    assert_graphs_agree(tiny["roberta"], "nfl-cp", 1e-4 if REAL else 1e-6)
    assert len(begun) == recordings + 1 and "goes on without them" in caplog.text


def test_a_step_that_lacks_the_recordings_memory_is_taken_again_without_them(tiny, gpu, monkeypatch, caplog):
    clip, recorded, failed = torch.nn.utils.clip_grad_norm_, [], []

    def failing(*args):
        if torch.cuda.is_current_stream_capturing():
            recorded.append(True)
        elif recorded and not failed:
            failed.append(True)
            raise RuntimeError("CUDA error: out of memory")
        return clip(*args)

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", failing)
    assert_graphs_agree(tiny["roberta"], "nfl-cp", 1e-4 if REAL else 1e-6)
    assert len(recorded) == len(failed) == 1 and "goes on without them" in caplog.text


def test_validation_that_lacks_the_recordings_memory_is_taken_again_without_them(flags, gpu, monkeypatch, caplog):
    argv = flags("finetune", *SHORT, *CUDA, "--dropout", 0)
    train.main([*argv, "--out", "whole"])
    forward, failed = nfl.Classifier.forward, []

    def failing(model, inputs):
        if not model.training and not failed:
            failed.append(True)
            raise torch.OutOfMemoryError
        return forward(model, inputs)

    monkeypatch.setattr(nfl.Classifier, "forward", failing)
    train.main([*argv, "--out", "short"])
    assert losses("short") == pytest.approx(losses("whole"), abs=CLOSE) and "goes on without them" in caplog.text


def test_a_step_that_cannot_be_recorded_names_the_flag(flags, refusal):
    with pretend_gpu(), torch.autograd.set_detect_anomaly(True):
        assert "--no-cuda-graphs" in refusal(train, *flags("finetune", *SHORT, *CUDA))


def test_the_reference_trains_and_finds_neighbors_as_on_the_cpu(tiny, output):
    argv = ["--method", "nfl-cp", "--model", tiny["roberta"], "--limit", 120, "--epochs", 1, "--dropout", 0]
    argv += ["--max-length", 16, "--precision", "fp32"]
    output(train, *argv, "--device", "cpu", "--out", "cpu")
    with any_gpu():
        output(train, *argv, *CUDA, "--out", "gpu")
        assert "spurious score" in output(neighbors, "--token", "book", "--run", "gpu", "--k", 5, *CUDA)
    assert losses("gpu") == pytest.approx(losses("cpu"), abs=CLOSE)


def test_a_second_stage_teaches_itself_on_a_gpu(tiny, trained, gpu):
    production = [*reviews(40, 7), *((text, None) for text, _ in reviews(150, 8))]
    run = nflkit.fit(start=trained("finetune"), production=production, device="cuda")
    assert run.metrics["second_stage"]["self_taught"] > 50 and used_graphs(run.folder)


def test_two_processes_debias_two_themes_with_no_graphs(flags):
    real_model(MINILM)
    themes = ("--debias", "theme:book,film", "theme:pan,cable")
    torchrun([*flags("finetune", *SHORT, *themes), *CUDA, "--cuda-graphs", "--out", "two"], TRAIN_ON_TWO_GPUS)
    assert len(metrics_of("two")["cancelled"]) == 2 and not used_graphs("two")


# The rest needs the pretend GPU, even beside a real one.


def test_a_training_step_never_waits_for_the_gpu(tiny):
    with pretend_gpu() as machine:
        runtime = Runtime("cuda", "bf16")
        trainer = make_trainer(tiny["roberta"], "nfl-co", runtime, dropout=0.1)
        machine.waits.clear()
        loss = trainer.step(runtime.send(runtime.pack(random_texts([5, 30, 12, 3]))), runtime.send(TARGETS))
        assert machine.waits == []
        loss.item()
        assert len(machine.waits) == 1


@pytest.mark.parametrize("device", ["auto", "cuda"])
@pytest.mark.parametrize("error", ["no kernel image is available", "The NVIDIA driver on your system is too old"])
def test_a_gpu_that_this_build_cannot_use_gets_the_other_builds_name(flags, refusal, device, error):
    with pretend_gpu(), mock.patch("torch.ones", side_effect=RuntimeError(error)):
        message = refusal(train, *flags("finetune", "--device", device))
    assert error in message and "--device cpu" in message and "cu126" in message


def test_a_v100_trains_in_fp32():
    with pretend_gpu(), mock.patch("torch.cuda.get_device_capability", lambda device: (7, 0)):
        assert str(Runtime()) == "cuda:0 in fp32"


def test_each_gpu_records_on_a_stream_of_its_own(tiny, files):
    with pretend_gpu():
        for device in ("cuda:0", "cuda:1"):
            run = nflkit.fit(files[0], model=tiny["roberta"], method="nfl-f", limit=40, epochs=1, device=device)
            assert used_graphs(run.folder)


def penalty_on(device):
    return lambda hidden, initial, batch: hidden.sum() * torch.ones(len(batch.first), device=device)


@pytest.mark.parametrize(
    ("owner", "name", "mistake", "message"),
    [
        (Runtime, "send", lambda self, tensors: tensors, "same device"),
        (Runtime, "place", lambda self, module: module, "same device"),
        (nfl, "output_penalty", penalty_on("cpu"), "same device"),
        (nfl, "output_penalty", penalty_on("cuda:1"), "same device"),
        (nfl, "output_penalty", lambda hidden, initial, batch: initial.numpy().sum(), "NumPy"),
        (nfl, "output_penalty", lambda hidden, initial, batch: initial.sum().item(), "graph is recorded"),
        (nfl, "output_penalty", lambda hidden, initial, batch: hidden[batch.positions > 0].sum(), "graph is recorded"),
    ],
)
def test_a_planted_mistake_of_placement_is_caught(tiny, monkeypatch, owner, name, mistake, message):
    if owner is nfl:
        monkeypatch.setitem(nfl.VARIANTS, "nfl-co", replace(nfl.VARIANTS["nfl-co"], output_penalty=mistake))
    else:
        monkeypatch.setattr(owner, name, mistake)
    with pretend_gpu(), pytest.raises((GpuError, nflkit.UserError), match=message):
        step_losses(tiny["roberta"], "nfl-co", cuda_graphs=True)


def forget_the_new_batch(patch):
    recording = speed._Recording

    def reading_a_copy(graph, batch, loss):
        return recording(graph, [tensor.clone() for tensor in batch], loss)

    patch.setattr(speed, "_Recording", reading_a_copy)


def record_the_learning_rate_as_a_number(patch):
    step = train.Trainer.step

    def with_a_number(self, inputs, targets):
        for group in self.optimizer.param_groups:
            if not torch.cuda.is_current_stream_capturing():
                group["number"] = float(group["lr"])
            group["lr"] = group["number"]
        return step(self, inputs, targets)

    patch.setattr(train.Trainer, "step", with_a_number)


@pytest.mark.parametrize("plant", [forget_the_new_batch, record_the_learning_rate_as_a_number])
def test_a_planted_mistake_in_a_graph_is_caught(tiny, monkeypatch, plant):
    plant(monkeypatch)
    with pretend_gpu(), pytest.raises(AssertionError):
        assert_graphs_agree(tiny["roberta"], "nfl-pt")
