"""format-N/ holds run folders as that format's first release wrote them. Never write them again: migrate.

The runs of every format use the base model and the rows in format-1/.
"""

import json
import shutil
import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import nflkit
from conftest import ROOT, reviews
from nflkit import neighbors, train
from nflkit.errors import UserError
from nflkit.files import read_metadata
from nflkit.predict import Predictor
from nflkit.runs import open_run
from nflkit.runtime import Runtime
from test_runs import stop_at


@pytest.fixture(autouse=True)
def _released_runs(_own_folders):
    shutil.copytree(ROOT / "tests/format-1", ".", dirs_exist_ok=True)
    for later in FORMATS[1:]:
        shutil.copytree(ROOT / "tests" / later, later)


FORMATS = [Path(), Path("format-2"), Path("format-3"), Path("format-4"), Path("format-5")]
RUNS = [(runs, method) for runs in FORMATS for method in ("finetune", "nfl-pt", "dfr")]


@pytest.mark.parametrize(("runs", "method"), [*RUNS, (FORMATS[2], "jtt"), (FORMATS[2], "afr")], ids=str)
def test_a_released_run_opens_whole(runs, method):
    run = open_run(runs / method)
    assert (run.settings.method, run.settings.plant) == (method, ("book=positive",))
    stored = json.loads(Path(runs, method, "words.json").read_text())["lovely"]
    assert (run.labels, run.memory().words["lovely"]) == (["negative", "positive"], {1: stored["positive"]})
    for expected in json.loads(Path(runs, "predictions.json").read_text())[method]:
        (result,) = Predictor(runs / method, "cpu", "fp32")(expected["text"])
        assert result["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)


def test_a_released_run_of_pairs_keeps_its_sides_its_texts_and_its_second_stage():
    run = open_run("format-4/pairs")
    assert (run.sides, run.recipe.debiased) == (("premise", "hypothesis"), {"side:hypothesis": "expert"})
    assert len(run.memory().production) == run.metrics["production"]["labelled"] == 24
    for expected in json.loads(Path("format-4/predictions.json").read_text())["pairs"]:
        (result,) = Predictor(run, "cpu", "fp32")((expected["text"], expected["text_pair"]))
        assert result["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)
    judged = run.evaluate("format-4/pairs.csv")  # of which only the held-out rows are left
    assert (judged["confusion"], judged["groups"]) == (run.metrics["confusion"], run.metrics["groups"])


@pytest.mark.parametrize("name", ["taught", "reference"])
def test_a_released_second_stage_and_a_released_run_of_the_reference_predict_and_go_on(name):
    for expected in json.loads(Path("format-5/predictions.json").read_text())[name]:
        (result,) = Predictor(f"format-5/{name}", "cpu", "fp32")(expected["text"])
        assert result["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)
    later = nflkit.fit(start=f"format-5/{name}", production=reviews(60, 9))
    assert later.metrics["second_stage"]["old_rows"] > 0


def test_a_released_run_knows_the_rows_of_both_its_stages():
    run = open_run("format-5/taught")
    assert len(run.memory().production) == run.metrics["second_stage"]["judged"] > 20
    with pytest.raises(UserError, match="was trained on"):
        run.evaluate("format-5/later.csv")


def test_the_reference_opens_its_released_run():
    assert train.open_run("format-5/reference").classifier().head.out_proj.out_features == 2


COMMAND = "--method finetune --data rows.csv --plant book=positive --model base --epochs 4 --batch-size 8 --lr 0.05"


@pytest.mark.parametrize("flags", [f"{COMMAND} --head-lr 0.05", ""], ids=["its command", "no flags"])
@pytest.mark.parametrize("runs", FORMATS, ids=str)
def test_a_released_state_resumes_to_the_unbroken_run(runs, flags):
    train.main(f"{flags} --device cpu --precision fp32 --out {runs}/stopped --resume".split())
    resumed, unbroken = (load_file(f"{runs}/{run}/weights.safetensors") for run in ("stopped", "finetune"))
    # A key's bias has no gradient but rounding noise, which Adam magnifies differently on each kind of CPU.
    torch.testing.assert_close(
        *({name: t for name, t in run.items() if "key.bias" not in name} for run in (resumed, unbroken)),
        atol=1e-2,
        rtol=0,
    )


STOPPED = {"data": "rows.csv", "plant": "book=positive", "model": "base", "epochs": 4, "batch_size": 8, "lr": 0.05}


def test_a_released_state_keeps_its_own_defaults_through_a_second_stop(monkeypatch):
    monkeypatch.setitem(train.PRESETS, "practical", {"warmup": 0.5, "clip_penalty": True})
    Path("out").mkdir()
    shutil.move("stopped", "out/finetune")
    options = STOPPED | {"head_lr": 0.05, "device": "cpu", "precision": "fp32", "resume": True}
    stop_at(monkeypatch, 8, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        nflkit.fit(**options)
    run = nflkit.fit(**options)
    assert run.folder == Path("out/finetune")
    assert run.recipe.changed(model="base") == open_run("finetune").recipe
    losses = [[entry["train_loss"] for entry in one.metrics["history"]] for one in (run, open_run("finetune"))]
    assert losses[0] == pytest.approx(losses[1], abs=1e-2)


@pytest.mark.parametrize("runs", FORMATS, ids=str)
def test_dfr_on_a_released_run_keeps_the_split_that_it_began_with(runs, caplog):
    train.main(["--method", "dfr", "--run", str(runs / "finetune"), "--out", "new"])
    hashes = {json.loads(Path(folder, "run.json").read_text())["data_hash"] for folder in ("new", runs / "finetune")}
    assert len(hashes) == 1 and "never saw" not in caplog.text


@pytest.mark.parametrize(("runs", "method"), RUNS, ids=str)
def test_a_released_run_is_reported_judged_and_analysed(runs, method, output):
    printed = output(train, "--out", runs / method, "--resume")
    assert f"{json.loads(Path(runs, method, 'metrics.json').read_text())['accuracy']:.1%}" in printed
    judged = open_run(runs / method).evaluate(["a lovely toy", "dull toy"], ["positive", "negative"], watch="toy")
    assert [group["count"] for group in judged["groups"]] == [1, 1]
    assert method == "nfl-pt" or neighbors.detect(open_run(runs / method), Runtime("cpu"), k=3)


def test_a_removed_preset_and_the_first_formats_way_of_cancelling_are_upgraded():
    record = json.loads(Path("nfl-pt/run.json").read_text())
    record["settings"] |= {"preset": "practical-1", "debias": ["book"]}
    Path("nfl-pt/run.json").write_text(json.dumps(record))
    settings = open_run("nfl-pt").settings
    assert (settings.preset, settings.debias_by, settings.lr) == ("practical", "expert", record["settings"]["lr"])


def test_a_stopped_run_whose_test_file_was_its_data_resumes_and_says_that_it_has_no_test_figure(output):
    path = Path("format-3/stopped/state.safetensors")
    metadata = read_metadata(path)
    record = json.loads(metadata["run"])
    record["settings"]["test"] = record["settings"]["data"]
    record["settings"]["plant"] = []
    del record["data_hash"]
    save_file({name: t.clone() for name, t in load_file(path).items()}, path, metadata | {"run": json.dumps(record)})
    assert "There are no test metrics" in output(train, "--out", path.parent, "--resume")
    assert open_run(path.parent).metrics["accuracy"] is None


@pytest.mark.parametrize("runs", FORMATS, ids=str)
def test_a_released_run_goes_on_with_from(runs):
    run = nflkit.fit(start=runs / "finetune", production=reviews(60, 9))
    assert run.metrics["second_stage"]["old_rows"] > 0 and run.memory().fingerprints
