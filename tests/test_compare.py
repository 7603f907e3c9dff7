import json
import signal
from html.parser import HTMLParser
from pathlib import Path
from statistics import fmean, stdev

import pandas
import pytest
import torch
from sklearn.metrics import roc_auc_score

import nflkit
from conftest import PLANT, reviews, write_csv
from nflkit import train
from nflkit.commands import compare as compare_command
from nflkit.commands import predict
from nflkit.comparing import systems as comparing
from nflkit.errors import UserError
from nflkit.judging.metrics import roc_auc
from nflkit.runs import open_run
from test_runs import assert_same_run, stop_at

KEYS = ("accuracy", "macro_f1", "worst_group_accuracy")


@pytest.fixture(autouse=True)
def _later_lists_override(monkeypatch):
    """A repeated flag adds to its list. Here a later --systems, --seeds or --watch takes the place of the usual one."""
    main = compare_command.main

    def without_earlier(argv):
        for flag in ("--systems", "--seeds", "--watch"):
            if argv.count(flag) > 1:
                start = argv.index(flag)
                del argv[start : next(i for i in range(start + 1, len(argv)) if argv[i].startswith("--"))]
        main(argv)

    monkeypatch.setattr(compare_command, "main", without_earlier)


@pytest.fixture
def argv(tiny, files):
    quick = ("--model", tiny["roberta"], "--lr", 3e-3, "--epochs", 2, "--device", "cpu", "--precision", "fp32")
    return (files[0], "--test", files[1], *quick, "--watch", "very", "--seeds", 1, 2, "--systems", "finetune", "nfl-cp")


def test_each_figure_is_that_of_predict_on_the_runs_that_train_would_write(argv, flags, output):
    other = write_csv("other.csv", reviews(50, 3))
    found = json.loads(output(compare_command, *argv, "--test", other, "--json"))
    assert [(one["system"], Path(one["test"]).name) for one in found] == [
        (system, test) for system in ("finetune", "nfl-cp") for test in ("test.csv", "other.csv")
    ]
    for one in found:
        runs = [part for folder in one["runs"] for part in ("--run", folder)]
        judging = ("--data", one["test"], "--evaluate", "--watch", "very", "--precision", "fp32", "--json")
        expected = json.loads(output(predict, *runs, *judging))
        for key in (key for key in KEYS if expected[0][key] is not None):  # a small file has no worst group
            values = [metrics[key] for metrics in expected]
            assert one[key] == {"mean": fmean(values), "sd": stdev(values), "by_seed": values}
    train.main(flags("nfl-cp", "--epochs", 2, "--seed", 2, "--out", "alone"))
    assert_same_run("alone", found[-1]["runs"][1])


def test_a_stopped_comparison_goes_on_to_the_same_table(argv, output, monkeypatch, capsys):
    table = output(compare_command, *argv, "--out", "whole")
    output(compare_command, *argv, "--systems", "finetune", "--out", "broken")
    stamps = {path: path.stat().st_mtime_ns for path in Path("broken").rglob("*.safetensors")}
    stop_at(monkeypatch, 8, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="130"):
        output(compare_command, *argv, "--out", "broken")
    notes = capsys.readouterr().err
    assert "run 3 of 4, with about 1 min to go" in notes and "repeat the command" in notes
    assert output(compare_command, *argv, "--out", "broken") == table.replace("whole", "broken")
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}


def test_other_flags_get_a_folder_of_their_own_but_another_watch_does_not(argv, output):
    def folders(*more):
        return json.loads(output(compare_command, *argv, "--systems", "nfl-f", "--json", *more))[0]["runs"]

    assert folders() == folders("--watch", "movie") != folders("--epochs", 1)


def test_a_system_keeps_its_own_flags_and_the_prompts_keep_their_rate(argv, output):
    systems = ("nfl-pt", "nfl-cp --lr 0.01 --lambda 7", r"finetune --debias re:\bbook", "dfr --fraction 0.5")
    found = json.loads(output(compare_command, *argv, *PLANT, "--seeds", 1, "--systems", *systems, "--json"))
    prompts, constrained, cancelled, refitted = (open_run(one["runs"][0]).settings for one in found)
    assert (prompts.lr, constrained.lr, constrained.lam, cancelled.lr) == (1e-2, 0.01, 7, 3e-3)
    assert cancelled.debias == (r"re:\bbook",)
    assert (refitted.fraction, open_run(refitted.run).settings.method) == (0.5, "finetune")
    assert found[0]["accuracy"]["sd"] is None


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (("--debias", "auto"), "inside its quotes"),
        (("--systems", "finetune", "nfl"), "must start with one of"),
        (("--systems", "finetune", "nfl-cp --lambda much"), "invalid float"),
        (("--systems", "finetune", "nfl-cp --lambda -1"), "out of range"),
        (("--systems", "finetune", "nfl-cp --limit 9"), "cannot differ"),
        (("--systems", "finetune", "nfl-cp --debias don't"), "quote"),
        (("--systems", "finetune", "nfl-cp --debias zebra"), "never occurs"),
        (("--systems", "finetune", "nfl-cp --model ./absent"), "absent"),
        (("--systems", "finetune", "nfl-cp --max-length 9999"), "--max-length"),
        (("--systems", "finetune", "nfl-cp --debias length:>3 --debias-by edit"), "not a part of the text"),
        (("--report", Path(__file__, "page.html")), "cannot write"),
        (("--watch", "column:site"), "never occurs"),
        (("--test", "absent.csv"), "absent.csv"),
        (("--seeds", 1, -1), "out of range"),
        (("--report", "page.txt"), "web page"),
    ],
)
def test_a_mistake_is_refused_before_any_training(argv, refusal, more, message):
    assert message in refusal(compare_command, *argv, *more)
    assert not list(Path().rglob("*.safetensors"))


def test_without_watch_the_groups_are_the_audits_shortcuts(tiny, monkeypatch):
    def compared(rows, **more):
        return nflkit.compare(rows, test=reviews(60, 2), model=tiny["roberta"], seeds=0, epochs=1, **more)

    honest = compared(reviews(100, 1))
    assert [one["system"] for one in honest] == list(comparing.SYSTEMS)[:-1]
    assert "--watch" in honest.verdict[-1] and honest.best is None
    marked = [(f"{text} #{i}" + (" zq" if label == "positive" else ""), label) for i, (text, label) in enumerate(LONG)]
    found = compared(marked)
    assert [one["system"] for one in found] == list(comparing.SYSTEMS)
    assert any('have "zq" with' in sentence for sentence in found.verdict) and found.best is None
    named = compared(reviews(100, 1), systems=["nfl-f --debias book", "nfl-f --debias Book"])
    assert 'have "book" with' in str(named) and named[0]["runs"] != named[1]["runs"]


LONG = [(text, label) for text, label in pandas.read_csv(Path(__file__).parents[1] / "corpus/train.csv").values[:600]]


def test_python_gives_the_scripts_figures_for_rows_in_memory(argv, tiny, files, output):
    expected, state = json.loads(output(compare_command, *argv, "--json")), torch.get_rng_state()
    frames = [pandas.read_csv(file) for file in files]
    quick = {"model": tiny["roberta"], "lr": 3e-3, "epochs": 2, "precision": "fp32", "device": "cpu", "watch": "very"}
    found = nflkit.compare(frames[0], test=[frames[1], frames[1]], systems=["finetune"], seeds=[1, 2], **quick)
    assert [[one[key] for key in KEYS] for one in found] == [[expected[0][key] for key in KEYS]] * 2
    assert found[0]["test"] != found[1]["test"] and torch.get_rng_state().equal(state)
    assert found._repr_html_().count("<table") == 2
    with pytest.raises(UserError, match="cannot be the same"):
        nflkit.compare(files[0], debias="auto")


def test_a_runs_evaluate_is_predicts(trained, files, output):
    judging = ("--data", files[1], "--evaluate", "--watch", "pan", "--json")
    (expected,) = json.loads(output(predict, "--run", trained("finetune"), *judging))
    found = open_run(trained("finetune")).evaluate(*zip(*reviews(80, 2), strict=True), watch="pan")
    assert found == expected
    assert f"{expected['macro_f1']:.1%}" in found._repr_html_()


@pytest.mark.parametrize("classes", [2, 4])
def test_roc_auc_is_scikit_learns_also_with_ties(classes):
    torch.manual_seed(0)
    truth, logits = torch.randint(classes, (200,)), torch.randn(20, classes).double().repeat(10, 1)
    scores = logits.softmax(1)[:, 1] if classes == 2 else logits.softmax(1)
    assert roc_auc(truth.tolist(), logits) == pytest.approx(roc_auc_score(truth, scores, multi_class="ovr"))
    assert roc_auc([1] * 200, logits) is None


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *(name for name, _ in attributes)}

    def handle_data(self, text):
        self.text += text + "\n"


def test_the_pages_keep_a_users_text_as_text_and_show_the_most_confident_mistake(argv, output):
    attack = '<img src=x onerror="alert(1)"><script>'
    names = {"positive": "<u>good</u>", "negative": "bad"}
    files = [
        write_csv(f"<i>{n}.csv", [(f"{text} {attack}", names[label]) for text, label in reviews(n, n)])
        for n in (120, 40)
    ]
    found = json.loads(output(compare_command, files[0], "--test", files[1], *argv[3:], "--json", "--report", "a.html"))
    run = found[0]["runs"][0]
    output(predict, "--run", run, "--data", files[1], "--evaluate", "--precision", "fp32", "--report", "b.html")
    truth = pandas.read_csv(files[1])["label"]
    predicted = nflkit.Predictor(run, "cpu", "fp32")(Path(files[1]))
    wrong = [one for one, label in zip(predicted, truth, strict=True) if one["label"] != label]
    worst = max(wrong, key=lambda one: max(one["probabilities"].values()))
    for page in map(Page, ("a.html", "b.html")):
        assert "svg" in page.tags and not page.tags & {"img", "script", "u", "i", "src", "href", "onerror"}
        assert next(line for line in page.text.splitlines() if attack in line) == worst["text"]
        assert all(part in page.text for part in ("ROC AUC", "Confusions", "<u>good</u>"))


def test_a_page_of_runs_with_other_labels_or_no_feature_clears_none(flags, output):
    for run, more in (("two", []), ("three", [("so so", "unsure")] * 9)):
        train.main(flags("nfl-f", "--data", write_csv("rows.csv", reviews(60, 1) + more), "--out", run))
    judging = ("--run", "two", "--run", "three", "--run", "three", "--evaluate", "--report", "page.html")
    output(predict, *judging, "--data", write_csv("test.csv", reviews(60, 2)))
    assert "To decide, judge on more labelled rows" in Page("page.html").text and "Use " not in Page("page.html").text


def test_a_report_replaces_only_an_earlier_one(trained, files, output, refusal):
    judging = ("--run", trained("finetune"), "--data", files[1], "--evaluate", "--report", "page.html")
    assert output(predict, *judging) == output(predict, *judging)
    Path("page.html").write_text("mine")
    assert "not an earlier report" in refusal(predict, *judging)
    assert Path("page.html").read_text() == "mine"
