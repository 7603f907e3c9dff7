"""The six root files stand alone, and the toolkit trains exactly as they do."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import nflkit
from conftest import PLANT, ROOT, metrics_of, reviews, write_csv
from nflkit import neighbors, nfl, train
from nflkit.commands import predict
from nflkit.commands import train as toolkit

FILES = ("data.py", "encoder.py", "nfl.py", "speed.py", "train.py", "neighbors.py")
# Wherever the package is installed, this makes it missing.
WITHOUT_TOOLKIT = (
    "import runpy, sys; sys.modules['nflkit'] = None; sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
)
L1 = """

def l1_penalty(weights, initial):
    return sum((now - then).abs().sum() for now, then in zip(weights, initial))


VARIANTS["nfl-l1"] = Variant("an L1 penalty", trains="encoder", parameter_penalty=l1_penalty, defaults={"lam": 0.25})
"""


def copy_reference():
    for name in FILES:
        shutil.copy(ROOT / name, name)
    shutil.copytree(ROOT / "corpus", "corpus")


def python(*argv):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"OMP_NUM_THREADS": "1"}
    return subprocess.run([sys.executable, *map(str, argv)], env=environment, capture_output=True, text=True)


@pytest.fixture
def corpus():
    Path("mine").mkdir()
    write_csv("mine/train.csv", reviews(200, 1))
    write_csv("mine/test.csv", reviews(80, 2))
    return "mine"


def test_the_first_command_and_the_lesson_run_without_the_toolkit(tiny):
    copy_reference()
    small = ("--model", tiny["roberta"], "--limit", 200, "--max-length", 32, "--epochs", 1)
    for argv, expected in [
        (("train.py", "--method", "nfl-pt", *small), "robust accuracy"),
        (("train.py", "--method", "finetune", "--preset", "paper", *small), "breaks the shortcut"),
        (("neighbors.py", "--token", "movie", "book", "--run", "out/finetune"), "spurious score"),
        (("train.py", "--method", "nfl-cp", *small), "out/nfl-cp"),
    ]:
        done = python("-c", WITHOUT_TOOLKIT, *argv)
        assert done.returncode == 0 and expected in done.stdout, done.stderr
    done = python("-c", WITHOUT_TOOLKIT, "train.py", "--method", "finetune", "--debias", "auto")
    assert done.returncode == 2 and done.stderr.startswith("error: there is no flag --debias. The toolkit does more")


def test_the_toolkit_is_named_only_at_the_two_doors():
    lines = [
        (name, line.strip()) for name in FILES for line in (ROOT / name).read_text().splitlines() if "nflkit" in line
    ]
    assert lines == [
        (f"{name}.py", f"from nflkit.commands import {name} as toolkit") for name in ("train", "neighbors")
    ]


def test_a_variant_that_is_added_to_nfl_py_trains_with_its_own_defaults_and_the_toolkit_predicts_with_it(tiny, corpus):
    copy_reference()
    shutil.copytree(ROOT / "nflkit", "nflkit")
    shutil.copy(ROOT / "predict.py", "predict.py")
    with open("nfl.py", "a") as file:
        file.write(L1)
    common = ("--model", tiny["roberta"], "--corpus", corpus, "--epochs", 2, "--lr", 1e-3)
    assert "with λ = 0.25" in python("train.py", "--method", "nfl-l1", *common).stderr
    assert json.loads(Path("out/nfl-l1/run.json").read_text())["settings"]["method"] == "nfl-l1"
    assert python("predict.py", "--run", "out/nfl-l1", "a fine book").stdout.startswith(("positive", "negative"))

    train.main([*map(str, common), "--method", "finetune"])
    name = "roberta.encoder.layer.0.output.dense.weight"
    start = load_file(f"{tiny['roberta']}/model.safetensors")[name]
    held, free = (
        (load_file(f"out/{run}/weights.safetensors")[name] - start).abs().sum() for run in ("nfl-l1", "finetune")
    )
    assert held < free / 2


def test_a_penalty_without_a_weight_is_refused(monkeypatch):
    monkeypatch.setitem(nfl.VARIANTS, "new", nfl.Variant("", "encoder", {}, parameter_penalty=nfl.parameter_penalty))
    with pytest.raises(nflkit.UserError, match="--lambda"):
        train.hyperparameters("new")


@pytest.mark.parametrize("more", [[], ["--preset", "paper", "--unbiased", "--limit", "90", "--seed", "3"]])
@pytest.mark.parametrize("method", nfl.VARIANTS)
def test_the_reference_and_the_toolkit_give_the_same_weights(tiny, corpus, method, more):
    argv = ["--method", method, "--model", tiny["bert"], "--corpus", corpus, *PLANT, "--epochs", "2", *more]
    train.main([*argv, "--out", "reference"])
    toolkit.main([*argv, "--out", "toolkit"])
    assert "written_by" in Path("reference/run.json").read_text()
    torch.testing.assert_close(
        *(load_file(f"{run}/weights.safetensors") for run in ("reference", "toolkit")), atol=0, rtol=0
    )
    theirs = metrics_of("toolkit")
    assert all(theirs[key] == value for key, value in metrics_of("reference").items() if key != "worst_group_accuracy")


def test_the_toolkit_opens_the_references_runs(tiny, corpus, output, refusal):
    train.main(
        [
            "--method",
            "finetune",
            "--model",
            tiny["roberta"],
            "--corpus",
            corpus,
            *PLANT,
            "--epochs",
            "2",
            "--out",
            "run",
        ]
    )
    (judged,) = json.loads(output(predict, "--run", "run", "--data", "mine/test.csv", "--evaluate", "--json"))
    assert judged["groups"] == metrics_of("run")["groups"]
    assert "was trained on" in refusal(
        predict,
        "--run",
        "run",
        "--data",
        write_csv("a.csv", [row for row in reviews(200, 1) if "pan" in row[0]]),
        "--evaluate",
    )
    assert "robust accuracy" in output(train, "--method", "dfr", "--run", "run")
    assert "robust accuracy" in output(train, "--out", "run", "--resume")
    output(neighbors, "--token", "movie", "--run", "run", "--k", 5, "--plot", "a.png")
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    assert nflkit.fit(start="run", production=reviews(60, 9)).metrics["second_stage"]["old_rows"] > 100


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"review,stars\nfine,1\n", "needs just text,label"),
        (b"text,label\nfine, really,good\n", "line 2"),
        (b"text,label\ncaf\xe9,good\n", "UTF-8"),
        (b"text,label\nfine,good\nnice,good\n", "two or more"),
        (b"text,label\nfine,1\nnice,1.0\nbad,0\n", "spelt in one way"),
        (b"text,label\nfine,a\nbad,b\n", "which mine/train.csv lacks"),
        (b"", "needs just text,label"),
    ],
)
def test_a_bad_corpus_gets_one_clear_line(tiny, corpus, refusal, content, cause):
    Path("mine/train.csv").write_bytes(content)
    assert cause in refusal(train, "--method", "nfl-f", "--model", tiny["bert"], "--corpus", corpus).replace(
        os.sep, "/"
    )


def test_help_is_short_and_names_the_way_to_the_rest(output, capsys):
    short = output(train, "--help")
    assert "--corpus" in short and "--help-all" in short and "--debias" not in short
    with pytest.raises(SystemExit, match="0"):
        train.main(["--help-all"])
    assert "--debias-by" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="0"):
        predict.main(["--help"])
    assert "--encoding" not in capsys.readouterr().out
