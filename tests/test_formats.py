"""format-1/ holds run folders as that format's first release wrote them. Never write them again: migrate."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import train
from conftest import ROOT
from predict import Predictor
from runs import open_run


@pytest.fixture(autouse=True)
def _released_runs(_own_folders):
    shutil.copytree(ROOT / "tests/format-1", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("method", ["finetune", "nfl-pt", "dfr"])
def test_a_released_run_opens_whole(method):
    run = open_run(method)
    assert (run.settings.method, run.settings.plant) == (method, ("book=positive",))
    stored = json.loads(Path(method, "words.json").read_text())["lovely"]
    assert (run.labels, run.words()["lovely"]) == (["negative", "positive"], {1: stored["positive"]})
    for expected in json.loads(Path("predictions.json").read_text())[method]:
        (result,) = Predictor(method, "cpu", "fp32")(expected["text"])
        assert result["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)


def test_a_released_state_resumes_to_the_unbroken_run():
    flags = "--method finetune --data rows.csv --plant book=positive --model base --epochs 4 --batch-size 8 --lr 0.05"
    train.main(f"{flags} --head-lr 0.05 --device cpu --precision fp32 --out stopped --resume".split())
    resumed, unbroken = (load_file(f"{run}/weights.safetensors") for run in ("stopped", "finetune"))
    # A key's bias has no gradient but rounding noise, which Adam magnifies differently on each kind of CPU.
    torch.testing.assert_close(
        *({name: t for name, t in run.items() if "key.bias" not in name} for run in (resumed, unbroken)),
        atol=1e-2,
        rtol=0,
    )
