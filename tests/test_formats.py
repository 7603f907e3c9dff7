"""format-N/ holds run folders as that format's first release wrote them. Never write them again: migrate.

The runs of every format use the base model and the rows in format-1/.
"""

import json
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from conftest import ROOT
from nflkit import train
from nflkit.predict import Predictor
from nflkit.runs import open_run
from nflkit.runtime import Runtime
from nflkit.settings import PRESETS, make_settings
from nflkit.training.first_release import as_first_meant
from nflkit.training.run_folder import read_header
from test_runs import stop_at


@pytest.fixture(autouse=True)
def _released_runs(_own_folders):
    shutil.copytree(ROOT / "tests/format-1", ".", dirs_exist_ok=True)
    for later in ("format-2", "format-3"):
        shutil.copytree(ROOT / "tests" / later, later)


FORMATS = [Path(), Path("format-2"), Path("format-3")]
RUNS = [(runs, method) for runs in FORMATS for method in ("finetune", "nfl-pt", "dfr")]


@pytest.mark.parametrize(("runs", "method"), [*RUNS, (FORMATS[2], "jtt"), (FORMATS[2], "afr")], ids=str)
def test_a_released_run_opens_whole(runs, method):
    run = open_run(runs / method)
    assert (run.settings.method, run.settings.plant) == (method, ("book=positive",))
    stored = json.loads(Path(runs, method, "words.json").read_text())["lovely"]
    assert (run.labels, run.words()["lovely"]) == (["negative", "positive"], {1: stored["positive"]})
    for expected in json.loads(Path(runs, "predictions.json").read_text())[method]:
        (result,) = Predictor(runs / method, "cpu", "fp32")(expected["text"])
        assert result["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)


@pytest.mark.parametrize("runs", FORMATS, ids=str)
def test_a_released_state_resumes_to_the_unbroken_run(runs):
    flags = "--method finetune --data rows.csv --plant book=positive --model base --epochs 4 --batch-size 8 --lr 0.05"
    train.main(f"{flags} --head-lr 0.05 --device cpu --precision fp32 --out {runs}/stopped --resume".split())
    resumed, unbroken = (load_file(f"{runs}/{run}/weights.safetensors") for run in ("stopped", "finetune"))
    # A key's bias has no gradient but rounding noise, which Adam magnifies differently on each kind of CPU.
    torch.testing.assert_close(
        *({name: t for name, t in run.items() if "key.bias" not in name} for run in (resumed, unbroken)),
        atol=1e-2,
        rtol=0,
    )


STOPPED = {"data": "rows.csv", "plant": "book=positive", "model": "base", "epochs": 4, "batch_size": 8, "lr": 0.05}


def test_a_released_state_keeps_its_own_defaults_through_a_second_stop(monkeypatch):
    monkeypatch.setitem(PRESETS, "practical", {"finetune": {"warmup": 0.5, "clip_penalty": True}})
    Path("out").mkdir()
    shutil.move("stopped", "out/finetune")
    settings = make_settings("finetune", head_lr=0.05, **STOPPED)
    stop_at(monkeypatch, read_header(Path("out/finetune"))[1]["step"], lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train.train(settings, runtime=Runtime("cpu", "fp32"), resume=True)
    folder, metrics = train.train(settings, runtime=Runtime("cpu", "fp32"), resume=True)
    assert (folder, open_run(folder).settings) == (Path("out/finetune"), open_run("finetune").settings)
    losses = [[entry["train_loss"] for entry in m["history"]] for m in (metrics, open_run("finetune").metrics)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-2)


def test_the_first_releases_bare_command_still_means_its_data_and_its_rates():
    saved = json.loads(Path("nfl-pt/run.json").read_text())["settings"] | {"batch_size": 32}  # as with no flag
    then = as_first_meant(make_settings("nfl-pt"), saved)
    assert (then.data, then.epochs, then.batch_size, then.lr, then.head_lr) == ("reviews", 3, 32, 1e-2, 1e-3)
    assert (then.head, then.prompt_dropout) == ("roberta", 0)
    chosen = as_first_meant(replace(make_settings("nfl-pt", data="demo"), epochs=9), saved)
    assert (chosen.data, chosen.epochs) == ("demo", 9)


def test_a_value_that_a_program_set_stays_though_it_is_now_the_default():
    saved = json.loads(Path("nfl-pt/run.json").read_text())["settings"] | {"epochs": 2, "head_lr": 1e-4}
    then = as_first_meant(replace(make_settings("nfl-pt"), epochs=2, head_lr=1e-4), saved)
    assert (then.epochs, then.head_lr) == (2, 1e-4)
