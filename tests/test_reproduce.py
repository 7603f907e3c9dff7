import json
import os
import runpy
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

import pytest

import cells
import reproduce
import tuning
from conftest import ROOT, metrics_of, reviews, write_csv
from length_control import matched_rows
from nflkit import settings
from nflkit.data import Example
from nflkit.settings import make_settings
from nflkit.tables.datasets import FileFormat, load_dataset, load_examples
from study import Study
from yardstick import yardstick


@pytest.fixture
def scale(tiny):
    def files(name, old, new):
        sets = [[(text.replace(old, new), label) for text, label in reviews(n, n)] for n in (200, 60)]
        return [f"--{name}", *(write_csv(f"{name}{i}.csv", rows) for i, rows in enumerate(sets))]

    data = [*files("amazon", "", ""), *files("jigsaw", "toy", "people black"), *files("sst2", "toy", "spielberg")]
    return [*data, "--quick", "--model", tiny["roberta"], "--epochs", 1, "--precision", "fp32"]


def test_everything_is_made_and_a_second_call_trains_nothing(scale, tiny, output):
    more = ("--lambdas", 7, "--encoders", tiny["roberta"], "./absent")
    output(reproduce, *scale, *more)
    report = Path("out/quick/report.md").read_text()
    assert all(f"## Table {n}" in report for n in range(2, 8))
    assert all(f"## Figure {n}" in report for n in (1, 3, 4, 5))
    assert "Left out: the model ./absent" in report
    assert len(list(Path("out/quick").glob("*.png"))) == 5

    stamps = {path: os.stat(path).st_mtime_ns for path in Path("out").rglob("*.safetensors")}
    assert output(reproduce, "table5", *scale).strip() in report
    assert stamps == {path: os.stat(path).st_mtime_ns for path in Path("out").rglob("*.safetensors")}


def test_a_row_holds_the_mean_and_spread_beside_the_papers_figure(scale, output):
    table = output(reproduce, "table5", *scale, "--data", "jigsaw", "--seeds", 1, 2, "--prompt-epochs", 2)
    assert [len(metrics_of(f"out/quick/jigsaw/{s}/seed-1")["history"]) for s in ("nfl-cp", "nfl-pt")] == [1, 2]
    robust = [100 * metrics_of(f"out/quick/jigsaw/dfr-100/seed-{seed}")["robust_accuracy"] for seed in (1, 2)]
    row = next(line for line in table.splitlines() if "DFR 100%" in line).split(" | ")
    assert (row[3], row[-1]) == (f"{fmean(robust):.1f} ± {stdev(robust):.1f}", "85.9 / 78.0 |")
    assert row[-2] == f"{robust[0]:.1f}, {robust[1]:.1f}"


def test_mistakes_are_refused_before_any_training(scale, refusal):
    assert "table9" in refusal(reproduce, "table9", *scale)
    assert "Amazon" in refusal(reproduce, "figure1", *scale, "--data", "jigsaw")
    assert "absent.csv" in refusal(reproduce, *scale, "--sst2", "absent.csv", "absent.csv")
    assert not os.path.exists("out")


def test_a_word_cannot_break_a_markdown_table():
    assert cells.markdown([["a"], ["$|<b>\n"]]).splitlines()[-1] == r"| \$\|\<b\>\\n |"


def test_the_ledger_outlives_the_run_folders_but_not_a_change_of_settings(scale, output):
    argv = ("table5", *scale, "--data", "jigsaw", "--systems", "nfl-f", "--ledger", "kept.jsonl")
    table = output(reproduce, *argv)
    assert output(reproduce, *argv, "--out", "elsewhere") == table
    assert not list(Path("elsewhere").rglob("run.json"))
    output(reproduce, *argv, "--out", "elsewhere", "--epochs", 2)
    assert len(Path("kept.jsonl").read_text().splitlines()) == 2


def test_the_ledger_holds_the_epochs_that_few_rows_got(scale, output):
    at = scale.index("--epochs")
    argv = ("table5", *scale[:at], *scale[at + 2 :], "--data", "jigsaw", "--systems", "finetune", "--ledger", "kept")
    output(reproduce, *argv)
    output(reproduce, *argv, "--epochs", 2, "--out", "two")
    recorded = [json.loads(line)["inputs"]["epochs"] for line in Path("kept").read_text().splitlines()]
    trained = [len(metrics_of(f"{out}/jigsaw/finetune/seed-0")["history"]) for out in ("out/quick", "two")]
    assert recorded == trained == [10, 2]


def test_the_demo_table_needs_no_other_data(output):
    ledger = shutil.copy(ROOT / "experiments/ledger.jsonl", ".")
    table = output(reproduce, "demo", "--preset", "practical", "--systems", "nfl-pt", "--ledger", ledger)
    assert "| NFL-PT |" in table and "Amazon" not in table
    assert not list(Path("out").rglob("run.json"))


def test_a_run_of_the_first_release_is_recorded_with_its_own_settings(scale, output, monkeypatch):
    argv = ("table5", *scale, "--data", "jigsaw", "--systems", "nfl-pt", "--ledger", "kept.jsonl")
    with monkeypatch.context() as patch:
        patch.setattr(settings, "_RELEASE", 1)
        patch.setitem(settings.PRESETS, "practical", settings.PRESETS["practical-1"])
        table = output(reproduce, *argv)
    Path("kept.jsonl").unlink()
    assert output(reproduce, *argv) == table
    output(reproduce, *argv, "--out", "fresh")
    recorded = [json.loads(line)["inputs"] for line in Path("kept.jsonl").read_text().splitlines()]
    assert [inputs["head_lr"] for inputs in recorded] == [1e-3, 1e-4]


def test_the_released_name_of_the_planted_word_trials_still_runs(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["audit.py", "--help"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(ROOT / "experiments/audit.py"), run_name="__main__")
    assert "--jigsaw" in capsys.readouterr().out


def test_the_practical_preset_is_a_candidate_that_is_not_ruled_out():
    for method, candidates in tuning.CANDIDATES.items():
        as_presets = [replace(make_settings(method, "paper", **c), preset="practical") for c in candidates]
        assert as_presets.index(make_settings(method)) not in tuning.RULED_OUT.get(method, [])


@pytest.mark.parametrize(("item", "runs"), [("candidates", 30), ("sizes", 26)])
def test_a_preset_is_judged_on_training_rows_that_it_never_learnt_from(item, runs, output, monkeypatch):
    def texts(file):
        return {example.text for example in load_examples(file, FileFormat(), 0).train}

    def figures(study, name, given):
        trials.append((texts(given["data"]), texts(given["test"])))
        assert not {plant.split("=")[0] for plant in given["plant"]} & {"book", "movie"}
        return dict.fromkeys(("biased_accuracy", "robust_accuracy", "gap", "worst_group_accuracy"), 0.5)

    trials, rows = [], [(f"{'story' if i % 3 else 'toy'} number {i}", i % 2) for i in range(900)]
    write_csv("amazon_train.csv", rows)
    for part in ("train", "test"):
        write_csv(f"amazon_short_{part}.csv", reviews(20, 0))
    monkeypatch.setattr(Study, "figures", figures)
    output(reproduce, item, "--short", ".", "--data", "amazon")
    assert len(trials) == runs
    for learnt, judged in trials:
        assert (len(learnt), len(judged)) == (300, 600)
        assert learnt | judged == {text for text, _ in rows}


def test_the_choice_is_the_most_robust_of_those_near_the_best_biased_accuracy():
    results = [(0.95, 0.80), (0.94, 0.85), (0.92, 0.91)]
    results = [{"biased_accuracy": biased, "robust_accuracy": robust} for biased, robust in results]
    assert tuning.choose(results) == 1
    assert tuning.choose(results, ruled_out=[1]) == 0
    assert tuning.choose(results, ruled_out=[0, 1]) == 2


def test_each_harmless_row_with_the_word_is_matched_by_one_of_its_length_without():
    harmless = ["people a b", "a People c", "a", "a b c", "a b c d", "a b c d e f"]
    examples = [Example(text, 0) for text in harmless] + [Example("people", 1), Example("x y z", 1)]
    assert [example.text for example in matched_rows(examples)] == ["a b c", "a b c d"]


def test_the_words_cost_is_the_accuracy_without_it_less_that_with_it(tiny, output):
    rows = [(text.replace("toy", "people"), label) for text, label in reviews(200, 1)]
    for part in ("train", "test"):
        write_csv(f"jigsaw_{part}.csv", rows)
    scale = ("--short", ".", "--data", "jigsaw", "--model", tiny["roberta"], "--epochs", 1, "--seeds", 0)
    table = output(reproduce, "lengths", *scale, "--systems", "nfl-pt")
    with_word, without, cost = map(float, table.strip(" |\n").split(" | ")[-3:])
    group = metrics_of("out/short/jigsaw/nfl-pt/seed-0")["groups"][0]
    assert (group["word"], group["label"]) == ("people", "negative")
    assert (with_word, cost) == pytest.approx((100 * group["accuracy"], without - with_word), abs=0.11)


def test_the_demo_corpus_has_its_stated_size_and_hardness():
    dataset = load_dataset("demo", None, FileFormat(), 0)
    assert (len(dataset.train), len(dataset.test)) == (2270, 700)
    assert yardstick(dataset) == pytest.approx((0.835, 0.673), abs=0.005)


def test_a_given_rate_spares_the_frozen_encoders_and_adds_a_baseline_at_the_presets(scale, output):
    systems = ("finetune", "default-rate", "nfl-pt")
    output(reproduce, "table5", *scale, "--data", "jigsaw", "--lr", 0.5e-3, "--batch-size", 20, "--systems", *systems)
    saved = [json.loads(Path(f"out/quick/jigsaw/{s}/seed-0/run.json").read_text())["settings"] for s in systems]
    assert [(s["lr"], s["batch_size"]) for s in saved] == [(0.5e-3, 20), (3e-5, 20), (1e-2, 8)]


def test_the_pictures_are_drawn_from_the_ledger(scale, output):
    argv = ("pictures", *scale, "--data", "jigsaw", "--systems", "finetune", "--ledger", "kept.jsonl")
    output(reproduce, *argv)
    output(reproduce, *argv, "--out", "elsewhere")
    assert sorted(path.name for path in Path("elsewhere").rglob("*.*n*")) == ["accuracy.png", "ranks.png"]
