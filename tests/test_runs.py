import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from conftest import PLANT, ROOT, metrics_of, reviews, write_csv
from nflkit import train
from nflkit.commands import predict
from nflkit.encoder import pack
from nflkit.recipe import make_recipe
from nflkit.runtime import Runtime
from nflkit.storage import run as runs
from nflkit.training import run_folder, saved_state
from test_encoder import random_texts


def stop_at(monkeypatch, step, action):
    """Do something right after a given step of the next training. The steps count from 0."""
    with_notes = train.with_notes

    def with_action(loop, epochs):
        for progress in with_notes(loop, epochs):
            if progress.batch and progress.step == step + 1 and not done:
                done.append(True)
                action()
            yield progress

    done = []
    monkeypatch.setattr(train, "with_notes", with_action)


def interrupted(monkeypatch, argv, step=8, number=signal.SIGINT):
    stop_at(monkeypatch, step, lambda: signal.raise_signal(number))
    with pytest.raises(SystemExit) as stop:
        train.main(argv)
    assert stop.value.code == 130


def assert_same_run(one, other):
    assert metrics_of(one) == metrics_of(other)
    weights = [load_file(f"{folder}/weights.safetensors") for folder in (one, other)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize("method", ["finetune", "nfl-f", "nfl-co", "nfl-cp", "nfl-pt", "dfr"])
def test_a_moved_run_reloads_to_the_same_logits(flags, trained, method, monkeypatch):
    more, saved, save_run = ["--run", trained("finetune")] * (method == "dfr"), [], run_folder.save_run
    monkeypatch.setattr(run_folder, "save_run", lambda *args: (saved.append(args[2]), save_run(*args)))
    train.main(flags(method, *more, "--out", "run"))
    assert sorted(os.listdir("run")) == [
        "metrics.json",
        "rows.json",
        "rows.safetensors",
        "run.json",
        "weights.safetensors",
        "words.json",
    ]
    os.rename("run", "moved")
    batch = pack(random_texts([9, 4, 30]))
    assert runs.open_run("moved").classifier()(batch).equal(saved[0](batch))


def test_a_run_holds_only_what_differs_under_the_hubs_names(trained, tiny):
    head = {f"classifier.{layer}.{leaf}" for layer in ("dense", "out_proj") for leaf in ("weight", "bias")}
    assert set(load_file(trained("nfl-pt") / "weights.safetensors")) == head | {"prompts"}
    encoder = {name for name in load_file(f"{tiny['roberta']}/model.safetensors") if name.startswith("roberta.")}
    assert set(load_file(trained("finetune") / "weights.safetensors")) == head | encoder


def test_a_finished_run_is_never_lost(flags, refusal):
    train.main(flags("nfl-f"))
    first = metrics_of("out/nfl-f")
    train.main(flags("nfl-f", "--seed", 1))
    assert metrics_of("out/nfl-f-2") != first
    assert "already holds a run" in refusal(train, *flags("nfl-f", "--out", "out/nfl-f"))
    assert "--seed was 0" in refusal(train, *flags("nfl-f", "--out", "out/nfl-f", "--resume", "--seed", 1))
    train.main(flags("nfl-f", "--out", "out/nfl-f", "--resume"))
    assert metrics_of("out/nfl-f") == first


def test_two_trainers_never_share_a_folder(flags, refusal):
    with run_folder.open_folder(make_recipe("nfl-f"), None, False, Runtime()) as taken:
        assert "another training" in refusal(train, *flags("nfl-f", "--out", taken.path))
        train.main(flags("nfl-f"))
    assert os.listdir("out") == ["nfl-f-2"]


@pytest.mark.parametrize(
    ("method", "step", "number"),
    [
        ("finetune", 2, signal.SIGINT),
        ("nfl-f", 5, signal.SIGTERM),  # the last step of an epoch
        ("nfl-co", 8, signal.SIGTERM),
        ("nfl-cp", 17, signal.SIGINT),  # the last of all
        ("nfl-pt", 13, signal.SIGINT),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(flags, trained, monkeypatch, method, step, number):
    unbroken = trained(method)
    interrupted(monkeypatch, flags(method, *PLANT), step, number)
    train.main(flags(method, *PLANT, "--resume"))
    assert_same_run(f"out/{method}", unbroken)


def test_resume_finds_the_stopped_run_with_the_same_settings(flags, trained, monkeypatch):
    unbroken = trained("nfl-pt")
    for seed in (0, 1):
        interrupted(monkeypatch, flags("nfl-pt", *PLANT, "--seed", seed))
    train.main(flags("nfl-pt", *PLANT, "--resume"))
    assert_same_run("out/nfl-pt", unbroken)


def test_the_epochs_that_few_rows_got_are_saved_and_resumed(tiny, files, monkeypatch, refusal):
    argv = ["--method", "finetune", "--model", tiny["roberta"], "--data", files[0], "--limit", "60", "--resume"]
    interrupted(monkeypatch, argv, step=7)
    assert "--epochs was 10" in refusal(train, *argv, "--epochs", 2)
    train.main(argv)
    assert len(metrics_of("out/finetune")["history"]) == 10


def test_dfr_keeps_its_sources_test_rows_and_knows_its_source(tiny, files, refusal):
    for seed in (0, 1):
        train.main(["--method", "finetune", "--model", tiny["bert"], "--data", files[0], "--lr", f"{seed + 1}e-3"])
    train.main(["--method", "dfr", "--run", "out/finetune", "--seed", "5"])
    assert len({json.loads(Path(f"out/{name}/run.json").read_text())["data_hash"] for name in ("finetune", "dfr")}) == 1
    again = ("--method", "dfr", "--run", "out/finetune-2", "--seed", 5, "--out", "out/dfr", "--resume")
    assert "weights of the run that it starts from differ" in refusal(train, *again)


def test_resuming_after_kill_9(flags, trained, capsys):
    killer = (
        "import os, sys, torch, train; torch.set_num_threads(1); rate = train.schedule;"
        "train.schedule = lambda step, *rest: os.kill(os.getpid(), 9) if step == 9 else rate(step, *rest);"
        "train.main(sys.argv[1:])"
    )
    argv = flags("nfl-cp", *PLANT, "--out", "run", "--resume")
    killed = subprocess.run([sys.executable, "-c", killer, *argv], env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert killed.returncode == -9
    train.main(argv)
    assert "resuming at step 6" in capsys.readouterr().err
    assert_same_run("run", trained("nfl-cp"))


def test_resume_refuses_changed_settings_or_data_and_a_truncated_state(flags, refusal, monkeypatch):
    argv = flags("nfl-pt", "--out", "run", "--resume")
    interrupted(monkeypatch, argv)
    assert "unfinished run" in refusal(predict, "--run", "run", "text")
    assert "--epochs was 3" in refusal(train, *argv, "--epochs", 4)
    assert "the data differ" in refusal(train, *argv, "--data", write_csv("other.csv", reviews(240, 9)))
    os.truncate("run/state.safetensors", 5000)
    assert "truncated" in refusal(train, *argv)


def test_a_full_disk_leaves_the_last_good_state(flags, trained, refusal, monkeypatch):
    def write_half(path, *_):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    argv, write = flags("nfl-pt", *PLANT, "--out", "run", "--resume"), saved_state.write_tensors
    stop_at(monkeypatch, 8, lambda: monkeypatch.setattr(saved_state, "write_tensors", write_half))
    assert "No space left" in refusal(train, *argv)
    assert os.listdir("run") == ["state.safetensors"]
    monkeypatch.setattr(saved_state, "write_tensors", write)
    train.main(argv)
    assert_same_run("run", trained("nfl-pt"))


@pytest.mark.parametrize("name", ["run.json", "weights.safetensors"])
def test_a_truncated_run_is_a_clear_error(trained, refusal, name):
    os.truncate(Path(shutil.copytree(trained("nfl-pt"), "run")) / name, 50)
    assert f"{name} is missing, truncated" in refusal(predict, "--run", "run", "text")


def test_a_newer_format_or_another_base_model_is_refused(trained, tiny, refusal):
    path = Path(shutil.copytree(trained("nfl-pt"), "run")) / "run.json"
    record = json.loads(path.read_text())
    for change, cause in (({"format": 99}, "newer"), ({"model": tiny["bert"]}, "changed"), ({"model": "/no"}, "moved")):
        path.write_text(json.dumps(record | change))
        assert cause in refusal(predict, "--run", "run", "text")
