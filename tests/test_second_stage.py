"""From a sheet of rows to label, through the second stage, to a verdict; and again with --from."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import pytest
import torch
import transformers

import nflkit
from conftest import GOOD, KINDS, ROOT, metrics_of, reviews, write_csv
from nflkit import Predictor, UserError, train
from nflkit.commands import audit, predict
from nflkit.runs import open_run
from nflkit.training.learner import Learner
from readers import examples_of
from test_compare import Page
from test_runs import assert_same_run

ADVICE = ROOT / "tests/cases/advice"
EXACT = ("--device", "cpu", "--precision", "fp32")


def reworded(count, seed):
    """Reviews whose good words the training rows lack. Half of the bad ones have lost theirs too."""
    rows = [(" ".join("$" if word in GOOD else word for word in text.split()), y) for text, y in reviews(count, seed)]
    return [
        (f"{text} {'bcdfghjklm'[i % 10]} {'npqrstvwxz'[i // 10 % 10]}", label) for i, (text, label) in enumerate(rows)
    ]


def unlabelled(rows):
    return [(text, "") for text, _ in rows]


def fill_in(sheet, truth):
    """As a spreadsheet saves it."""
    with open(sheet, encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    with open(sheet, "w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *([*row[:-1], truth(row)] for row in rows)])
    return header, rows


@pytest.fixture
def taught(flags):
    labelled = write_csv("labelled.csv", reworded(60, 7) + unlabelled(reworded(60, 8)))
    return lambda method="finetune", *more: flags(method, "--production", labelled, *more)


@pytest.fixture(scope="module")
def first(flags, tmp_path_factory):
    """A run that has learnt the old rows well."""
    folder = tmp_path_factory.mktemp("first")
    train.main(flags("finetune", "--epochs", 10, "--out", folder))
    return folder


def test_a_sheet_keeps_its_files_columns_shows_no_prediction_and_goes_back_in(tiny, files, output, refusal):
    texts = [row.text for row in examples_of("demo").test[:120]] + ["=1+1 was my verdict"]
    log = [(i, text, "positive", 0.9) for i, text in enumerate(texts + [text.upper() for text in texts[:50]])]
    command = (files[0], "--production", write_csv("log.csv", log, ("id", "text", "label", "confidence")))
    command += ("--model", tiny["bert"])
    printed = output(audit, *command, "--to-label", "sheet.csv")
    header, rows = fill_in("sheet.csv", lambda row: "Negative")
    assert header == ["id", "text", "label"] and {row[2] for row in rows} == {""}
    assert "--production log.csv sheet.csv" in printed.splitlines()[-1]
    filled = Path("sheet.csv").read_bytes()
    assert "exists" in refusal(audit, *command, "--to-label", "sheet.csv") and Path("sheet.csv").read_bytes() == filled

    output(audit, *command, "--production", "sheet.csv", "--to-label", "more.csv", "--count", 50)
    _, more = fill_in("more.csv", lambda row: "positive")
    drawn = [row[1].lower() for row in rows + more]
    assert len(drawn) == len(set(drawn)) == 121 and "'=1+1 was my verdict" in drawn
    dataset = examples_of(files[0], production=["log.csv", "sheet.csv", "more.csv"])
    assert (len(dataset.labelled_production), len(dataset.production)) == (121, 171)


def test_a_sheet_is_random_by_the_seed_and_needs_production(tiny, files, refusal):
    later = write_csv("later.csv", unlabelled(reworded(300, 7)))
    for name, seed in (("a.csv", 0), ("b.csv", 0), ("c.csv", 1)):
        nflkit.find_shortcuts(files[0], production=later, to_label=name, count=30, seed=seed, model=tiny["bert"])
    assert Path("a.csv").read_text() == Path("b.csv").read_text() != Path("c.csv").read_text()
    assert "--production" in refusal(audit, files[0], "--to-label", "d.csv")
    assert "--to-label" in refusal(audit, files[0], "--count", 5)


def test_labelled_rows_teach_and_none_is_scored_by_a_model_that_learnt_it(taught, output, refusal, monkeypatch):
    learnt, learn = [], Learner.learn

    def recorded(learner, rows):
        learnt.append({row.text for row in rows.examples})
        learn(learner, rows)

    monkeypatch.setattr(Learner, "learn", recorded)
    printed = output(train, *taught("finetune", "--epochs", 10, "--out", "run"))
    production = metrics_of("run")["production"]
    assert production["kept"] and production["after"] > max(0.9, production["before"])
    assert "run is better than its first stage by" in printed and "a bag of words" in printed
    *folds, final = learnt
    assert set.intersection(*folds) == set() and set.union(*folds) == final
    assert nflkit.evaluate("run", reworded(80, 9))["accuracy"] > 0.9 < metrics_of("run")["accuracy"]
    assert "was trained on" in refusal(predict, "--run", "run", "--data", "labelled.csv", "--evaluate")


def test_a_stage_that_makes_no_difference_is_kept_and_one_that_is_clearly_worse_is_not(first):
    rows = reviews(120, 7)
    assert nflkit.fit(start=first, production=rows, lr=0, head_lr=0).metrics["production"]["kept"]
    worse = nflkit.fit(start=first, production=rows, lr=1, head_lr=1)
    assert not worse.metrics["production"]["kept"]
    assert (worse.folder / "weights.safetensors").read_bytes() == (first / "weights.safetensors").read_bytes()


RARE = {"model": ROOT / "tests/format-1/base", "lr": 2e-2, "head_lr": 2e-2, "epochs": 8, "class_weights": "balanced"}


def test_no_model_that_gives_a_label_up_is_kept():
    run = nflkit.fit(ADVICE / "rare_train.csv", production=ADVICE / "rare_prod100.csv", **RARE)
    assert run.metrics["per_class"]["security"]["recall"] > 0.9
    assert run.metrics["second_stage"]["absent_labels"] == ["security"]


def test_production_with_one_label_has_no_figure(tiny, output, refusal, first):
    files = ("--data", ADVICE / "rare_train.csv", "--production", ADVICE / "rare_prod_billing.csv")
    printed = output(train, "--method", "nfl-f", "--model", tiny["bert"], "--epochs", 1, "--out", "run", *files)
    assert metrics_of("run")["production"] == {
        "labelled": 50,
        "before": None,
        "after": None,
        "kept": False,
        "own_shortcuts": [],
    }
    assert "second stage" not in printed
    found = nflkit.compare(
        files[1], production=files[3], systems=["nfl-f", "finetune"], seeds=0, model=tiny["bert"], epochs=1
    )
    assert {one["test"] for one in found} == {"held-out rows"}


def test_a_shortcut_of_the_labelled_rows_is_named_beside_their_figure(first, output):
    rows = [(text + ("." if label == "negative" else ""), label) for text, label in reworded(100, 7)]
    printed = output(train, "--from", first, "--production", write_csv("a.csv", rows), "--out", "run")
    assert r"re:\.\Z" in metrics_of("run")["production"]["own_shortcuts"]
    assert "a final full stop gives the label away" in printed and "mean recall of 100% there" in printed


@pytest.mark.parametrize("method", ["nfl-f", "nfl-co", "nfl-cp", "jtt", "afr"])
def test_every_method_has_a_second_stage_that_resumes(taught, method, monkeypatch):
    more = ["--debias", "length:>6"] if method.startswith("nfl") else []
    assert_resumes(taught(method, "--epochs", 1, "--limit", 60, *more), monkeypatch)
    assert metrics_of("whole")["production"]["labelled"] > 50


def assert_resumes(argv, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    train.main([*argv, "--out", "whole"])
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(Learner, "learn", stop)
        train.main([*argv, "--out", "broken"])
    shutil.copytree("broken", "again")
    train.main(["--out", "broken", "--resume", *EXACT])
    train.main([*argv, "--out", "again", "--resume"])
    assert_same_run("broken", "whole")
    assert_same_run("again", "whole")


def test_from_takes_the_same_second_stage_as_a_whole_run_and_resumes(first, flags, monkeypatch):
    labelled = write_csv("a.csv", reworded(60, 7))
    assert_resumes(["--from", str(first), "--production", labelled, *EXACT], monkeypatch)
    train.main(flags("finetune", "--epochs", 10, "--production", labelled, "--out", "at-once"))
    went_on, at_once = metrics_of("whole"), metrics_of("at-once")
    assert went_on["history"] == [] and went_on["production"]["before"] == at_once["production"]["before"]
    assert went_on["production"]["after"] > 0.9 and went_on["second_stage"]["old_rows"] == 240


def test_a_run_knows_every_row_that_its_ancestors_learnt(first, files, monkeypatch, caplog):
    sheets = [write_csv(f"{seed}.csv", reworded(50, seed)) for seed in (7, 8)]
    child = nflkit.fit(start=first, production=sheets[0], out="child").folder.resolve()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    grandchild = nflkit.fit(start=child, production=f"../{sheets[1]}")
    assert grandchild.metrics["production"]["labelled"] == 50 and "no old rows" not in caplog.text
    assert len(grandchild.settings.earlier_production) == 1
    shutil.rmtree(child)
    for file in (files[0], *(f"../{sheet}" for sheet in sheets)):
        with pytest.raises(UserError, match="was trained on"):
            grandchild.evaluate(file)
    with pytest.raises(UserError, match="--from needs 20 new .* 0 belong with no learnt row"):
        nflkit.fit(start=grandchild, production=f"../{sheets[0]}")


def test_from_says_so_where_it_has_no_old_rows_and_takes_them_from_data(tiny, caplog):
    run = nflkit.fit(reviews(100, 1), model=tiny["bert"], epochs=1)
    without = nflkit.fit(start=run, production=reworded(40, 7))
    assert "no old rows" in caplog.text and without.metrics["second_stage"]["old_rows"] == 0
    assert without.metrics["accuracy"] is None and without.memory().label_rows != run.memory().label_rows
    with_rows = nflkit.fit(reviews(100, 1), start=run, production=reworded(40, 7))
    assert with_rows.metrics["second_stage"]["test_recalls"][0] == run.metrics["mean_recall"]


def test_the_flags_of_from_are_for_its_own_files(tiny):
    run = nflkit.fit(
        write_csv("a.csv", reviews(100, 1), ("body", "kind")),
        text_column="body",
        label_column="kind",
        model=tiny["bert"],
        epochs=1,
    )
    later = write_csv("b.csv", reworded(40, 7), ("message", "truth"))
    child = nflkit.fit(start=run, production=later, text_column="message", label_column="truth")
    assert nflkit.fit(start=child, production=reworded(40, 8)).metrics["second_stage"]["old_rows"] == 80


@pytest.mark.parametrize("kind", [*KINDS, "modernbert"])
def test_a_transformers_classifier_goes_on_with_its_own_head(tiny, kind, caplog):
    torch.manual_seed(0)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(
        tiny[kind], id2label={0: "POSITIVE", 1: "NEGATIVE"}
    ).eval()
    shutil.copytree(tiny[kind], "model", ignore=shutil.ignore_patterns("*.bin"))
    theirs.save_pretrained("model")
    run = nflkit.fit(start="model", production=reworded(40, 7), lr=0, head_lr=0, precision="fp32")
    ids = torch.tensor([run.base.tokenizer.encode("a fine book").ids])
    expected = dict(zip(("POSITIVE", "NEGATIVE"), theirs(ids).logits.softmax(1)[0].tolist(), strict=True))
    run.export("exported")
    for model in (run, "model", "exported"):
        assert Predictor(model, "cpu", "fp32")("a fine book")[0]["probabilities"] == pytest.approx(expected, abs=1e-4)
    again = transformers.AutoModelForSequenceClassification.from_pretrained("exported").eval()
    torch.testing.assert_close(again(ids).logits, theirs(ids).logits, atol=1e-4, rtol=0)
    assert nflkit.evaluate("model", reviews(30, 3))["baselines"] == {"commonest": 0.5, "words": None}
    assert "no old rows" in caplog.text and "does not say which" in caplog.text


def test_from_refuses_what_it_cannot_do(first, tiny, refusal):
    labelled = ("--production", write_csv("a.csv", reworded(40, 7)))
    assert "--production" in refusal(train, "--from", first)
    assert "no classification head" in refusal(train, "--from", tiny["bert"], *labelled)
    assert "leave out --model" in refusal(train, "--from", first, "--model", tiny["bert"], *labelled)
    assert "leave out --method" in refusal(train, "--from", first, "--method", "nfl-pt", *labelled)
    assert "--from" in refusal(train, "--method", "finetune", "--model", first)
    assert "--from" in refusal(train, "--method", "finetune", "--run", first)
    assert not list(Path().glob("out/*"))
    assert nflkit.fit(start=first, method="nfl-cp", production="a.csv").settings.lam == 1


def test_the_printed_commands_lead_from_a_run_to_the_next(flags, output):
    pool = reworded(300, 7)
    printed = output(train, *flags("finetune", "--production", write_csv("pool.csv", unlabelled(pool)), "--out", "run"))
    drawing, going_on = (shlex.split(line)[2:] for line in printed.splitlines() if line.startswith("  python"))
    output(audit, *drawing, "--model", open_run("run").base.name)
    fill_in("sheet.csv", lambda row: dict(pool)[row[0]])
    output(train, *going_on, "--out", "next")
    assert metrics_of("next")["second_stage"]["self_taught"] > 100


def test_two_runs_get_one_verdict_last_in_the_terminal_and_first_on_the_page(first, output):
    shutil.copytree(first, "old")
    nflkit.fit(start="old", production=reworded(60, 7), out="new")
    judging = ("--run", "old", "--run", "new", "--data", write_csv("later.csv", reworded(100, 9)), "--evaluate")
    verdict = output(predict, *judging, "--report", "page.html").split("\n\n")[-1].splitlines()
    assert verdict[0].startswith("new is better than old by ") and "(95% interval: " in verdict[0]
    assert "commonest label gets a mean recall of 50.0%, and a bag of words" in verdict[2]
    assert verdict[-1].startswith("Use new.")
    assert f"<h1>{verdict[0]}</h1>" in Path("page.html").read_text() and "1 rows" not in Page("page.html").text.split()


def test_a_wanted_precision_gives_a_threshold_that_predict_takes(first, output, refusal):
    judging = ("--run", first, "--data", write_csv("later.csv", reviews(300, 9)), "--evaluate")
    threshold = (
        output(predict, *judging, "--threshold", "positive@0.9").partition("--threshold positive=")[2].split(". ")[0]
    )
    (found,) = json.loads(output(predict, *judging, "--threshold", f"positive={threshold}", "--json"))
    assert found["per_class"]["positive"]["precision"] > 0.9
    assert "No threshold" in output(predict, *judging, "--threshold", "positive@0.9999")
    assert "--evaluate" in refusal(predict, "--run", first, "text", "--threshold", "positive@0.9")


def test_a_comparison_is_decided_on_the_labelled_production_rows(tiny, files):
    options = {"model": tiny["roberta"], "epochs": 1, "limit": 60, "seeds": 0, "systems": ["nfl-f", "finetune"]}
    found = nflkit.compare(files[0], production=reworded(60, 7), watch="book", **options)
    for result in (one for one in found if one["test"] == "labelled production rows"):
        production = metrics_of(result["runs"][0])["production"]
        assert result["mean_recall"]["mean"] == pytest.approx(production["after" if production["kept"] else "before"])
    assert len(found) == 4 and "labelled production rows, the mean recall is" in " ".join(found.verdict)


def test_a_few_labelled_rows_do_not_decide_a_comparison_and_dfr_is_not_judged_on_any(tiny):
    later = reworded(40, 7)
    options = {"model": tiny["roberta"], "epochs": 1, "seeds": 0, "production": later[:12], "test": reviews(200, 3)}
    assert "test rows" in nflkit.compare(reviews(60, 0), systems="nfl-f", **options).verdict[0]
    with pytest.raises(UserError, match="dfr cannot be judged"):
        nflkit.compare(reviews(60, 0), systems="dfr", **options)
    run = nflkit.fit(reviews(60, 0), model=tiny["roberta"], epochs=1, production=later)
    with pytest.raises(UserError, match="give --production again"):
        nflkit.fit(reviews(60, 0), method="dfr", run=run.folder)
    assert (
        nflkit.fit(reviews(60, 0), method="dfr", run=run.folder, production=later).metrics["production"]["after"]
        is None
    )


def test_the_command_after_a_sheet_keeps_this_months_texts(trained, output):
    texts = write_csv("may.csv", [(text, 1) for text, _ in reviews(200, 9)], ("remark", "day"))
    flags = ("--run", trained("finetune"), "--production", texts, "--text-column", "may.csv=remark")
    going_on = output(audit, *flags, "--to-label", "sheet.csv").splitlines()[-1]
    assert going_on.endswith("--production may.csv sheet.csv --text-column may.csv=remark")
