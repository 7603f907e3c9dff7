"""Exports of other tools, and values from Python: each gives the right rows, or a message that names the cause."""

import json
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from conftest import LONGER, metrics_of, reviews, write_csv
from nflkit import Predictor, UserError, find_shortcuts, fit, train
from nflkit.commands import predict
from nflkit.recipe import make_recipe
from nflkit.tables.in_memory import as_source
from readers import dataset_of, examples_of, labelled_rows, table_of
from test_cases import CASES, classes
from test_runs import interrupted


def test_each_run_is_judged_on_its_own_columns(flags, output):
    file = CASES / "two_labels.csv"
    for column in ("praise", "complaint"):
        train.main(
            flags("finetune", *LONGER, "--data", file, "--test", file, "--label-column", column, "--out", column)
        )
    results = json.loads(
        output(predict, "--run", "praise", "--run", "complaint", "--data", file, "--evaluate", "--json")
    )
    assert [r["accuracy"] for r in results] == [metrics_of(run)["accuracy"] for run in ("praise", "complaint")]
    assert min(r["accuracy"] for r in results) > 0.9
    text = output(predict, "--run", "praise", "--run", "complaint", "--data", file, "--evaluate")
    assert "different label columns" in text and "Use " not in text


@pytest.mark.parametrize("name", ["reviews", "demo"])
def test_a_folder_with_the_name_of_a_data_set_is_never_replaced_in_silence(name):
    own = examples_of(str(shutil.copytree(CASES / "by_folder", name + "2")))
    Path(name + "2").rename(name)
    for source in (as_source(Path(name)), make_recipe("nfl-f", data=Path(name)).sources.data, f"./{name}"):
        assert examples_of(source).train == own.train
    with pytest.raises(UserError, match=f"write ./{name} for yours"):
        examples_of(name)


def test_a_class_label_column_gives_its_names():
    files = [str(CASES / f"classlabel_{name}.parquet") for name in ("train", "test_other_order", "unlabelled")]
    dataset = dataset_of(files[0], files[1])
    assert dataset.labels == ["negative", "positive"]
    assert [(e.text, e.label) for e in dataset.test[:1]] == [("This office metal table is poor and round.", 0)]
    assert set(classes(files[2])) == set(classes(as_source(pq.read_table(files[2])))) == {"negative", "positive"}
    assert set(classes(files[0], ["0", "1"])) == {"0", "1"}  # as for a run that was trained on the numbers


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("prodigy_binary.jsonl", "row 1: the answer is 'ignore'"),
        ("doccano_hash.csv", "looks like several labels"),
        ("label_studio.json", "the text is nested inside 'data'.*JSON-MIN"),
        ("qualtrics.csv", "further header rows down to row 3"),
    ],
)
def test_an_export_that_would_be_misread_is_refused_with_the_cause(name, cause):
    with pytest.raises(UserError, match=cause):
        classes(CASES / name)


def test_a_list_of_one_label_and_a_mark_of_direction_make_no_class():
    assert set(classes(CASES / "doccano_lists.jsonl")) == {"negative", "positive"}
    assert classes(CASES / "label_marks.csv") == {"سلبي": 40, "إيجابي": 40}


def test_test_rows_that_differ_only_in_white_space_are_a_leak(caplog):
    dataset = dataset_of(str(CASES / "leak_train.csv"), str(CASES / "leak_test.csv"))
    assert "every row of --test is a training row" in caplog.text
    assert {row.fingerprint.exact for row in dataset.test}.isdisjoint(row.fingerprint.exact for row in dataset.train)


def test_a_row_of_totals_and_a_lone_header_each_get_a_message(caplog):
    with pytest.raises(UserError, match="row 22 looks like a row of totals"):
        classes(write_csv("a.csv", [*reviews(20, 0), ("Total", 20)]))
    assert list(table_of(write_csv("b.csv", []))) == [] and "has a header, but no rows" in caplog.text


def test_a_workbooks_codebook_is_skipped_and_its_emoji_read():
    book = openpyxl.Workbook()
    for row in (["variable", "meaning"], ["text", "the review"], ["label", "its class"]):
        book.active.append(row)
    sheet = book.create_sheet("data")
    for row in (["text", "label"], ["fine _xD83D__xDE00_", "a"], ["poor", "b"]):
        sheet.append(row)
    book.save("a.xlsx")
    assert [example.text for example in labelled_rows("a.xlsx")[0]] == ["fine 😀", "poor"]


def test_a_table_in_parts_is_named():
    Path("x.parquet").mkdir()
    Path("x.parquet/_SUCCESS").touch()
    shutil.copy(CASES / "classlabel_train.parquet", "x.parquet/part-00000.snappy.parquet")
    with pytest.raises(UserError, match="holds a table in parts"):
        table_of("x.parquet")


def test_valid_texts_of_several_lines_with_commas_get_no_warning(caplog):
    list(table_of(write_csv("a.csv", [*reviews(20, 0), ("no bosses,not unless\nthey become,then they", "negative")])))
    assert not caplog.text


TEXTS, LABELS = ["a fine book", "text", "so dull", "a poor toy"], [1, 1, 0, 0]


class HubDataset:
    """What we use of a `datasets.Dataset`."""

    column_names, features = ["text", "label"], {}

    def __getitem__(self, name):
        return {"text": TEXTS, "label": LABELS}[name]


DATA = {
    "tensor": (TEXTS, torch.tensor(LABELS)),
    "tensors": (TEXTS, list(torch.tensor(LABELS))),
    "columns of one": (np.array(TEXTS)[:, None], np.array(LABELS)[:, None]),
    "frames of one": (pd.DataFrame({"a": TEXTS}), pd.DataFrame({"b": LABELS})),
    "arrow arrays": (pa.array(TEXTS), pa.chunked_array([LABELS])),
    "arrow table": pa.table({"text": TEXTS, "label": LABELS}),
    "dataset": HubDataset(),
    "dicts": [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)],
    "pairs": list(zip(TEXTS, LABELS, strict=True)),
}


@pytest.mark.parametrize("kind", DATA)
def test_training_and_predicting_take_the_same_kinds_of_data(kind, trained):
    examples, labels = labelled_rows(as_source(DATA[kind]))
    assert ([e.text for e in examples], [e.label for e in examples], labels) == (TEXTS, LABELS, ["0", "1"])
    assert [result["text"] for result in Predictor(trained("nfl-f"))(DATA[kind])] == TEXTS


def test_a_null_is_missing_and_every_row_gets_a_result(trained):
    assert classes(as_source([*TEXTS, "more"], pa.array([*LABELS, None]))) == {"0": 2, "1": 2}
    predictor = Predictor(trained("nfl-f"))
    assert [result["label"] is None for result in predictor(pa.array(["fine", None]))] == [False, True]
    assert len(predictor(pd.DataFrame({"text": ["fine", "text", "dull"], "label": ["a", "label", "b"]}))) == 3


def test_settings_are_converted_or_refused_before_any_work():
    settings = make_recipe("nfl-cp", seed=np.int64(1), lr=np.float32(0.5), max_length=12.0, watch=np.array(["a"]))
    saved = json.loads(json.dumps(settings.settings()))
    assert repr([saved[name] for name in ("seed", "lr", "max_length", "watch")]) == "[1, 0.5, 12, ['a']]"
    for mistake in ({"debias": True}, {"epochs": 1.5}, {"epochs": True}, {"lr": "fast"}, {"seed": float("nan")}):
        with pytest.raises(UserError, match="is not valid"):
            fit("absent.csv", **mistake)
    with pytest.raises(UserError, match="top='all' is not valid"):
        find_shortcuts("absent.csv", top="all")


def test_a_bare_resume_goes_on_with_the_run_of_the_same_command(flags, monkeypatch):
    commands = [flags("nfl-pt"), flags("nfl-pt", "--max-length", 9)]
    for argv in commands:
        interrupted(monkeypatch, argv)
    train.main([*commands[0], "--resume"])
    assert [Path(f"out/{name}/metrics.json").exists() for name in ("nfl-pt", "nfl-pt-2")] == [True, False]


def test_a_test_file_may_hold_only_the_numbers_of_the_class_names():
    test = write_csv("a.csv", [("good", 1), ("bad", 0)])
    dataset = dataset_of(str(CASES / "classlabel_train.parquet"), test)
    assert [dataset.labels[example.label] for example in dataset.test] == ["positive", "negative"]


def test_a_stopped_run_keeps_its_reading_of_labels_however_often_it_is_resumed(flags, monkeypatch):
    file = CASES / "doccano_lists.jsonl"
    argv = flags("nfl-pt", "--data", file, "--test", file, "--out", "run", "--resume")
    with monkeypatch.context() as patch:  # as an earlier release read them
        patch.setattr("nflkit.rows.files.bare", str)
        interrupted(patch, argv, step=1)
    interrupted(monkeypatch, argv, step=4)
    train.main(argv)
    assert json.loads(Path("run/run.json").read_text())["labels"] == ['["negative"]', '["positive"]']


def test_what_only_resembles_a_fault_is_read(trained):
    for label in ("part-time", "full-time"):
        Path("jobs", label).mkdir(parents=True)
        Path("jobs", label, "1.txt").write_text(label)
    assert classes("jobs") == {"full-time": 1, "part-time": 1}
    assert classes(write_csv("a.csv", [("a", "date"), ("b", "total")]), ["date", "total"]) == {"date": 1, "total": 1}
    assert (
        len(classes(write_csv("b.csv", [("ignore", "a"), ("b", "b")], ("answer", "label")), text_column="answer")) == 2
    )
    assert [result["text"] for result in Predictor(trained("nfl-f"))(pd.Series(["a", 10]))] == ["a", "10"]
    with pytest.raises(UserError, match="two tuples of two"):
        Predictor(trained("nfl-f"))((("one", "pos"), ("two", "neg")))


def test_a_stray_quote_among_ids_and_dates_is_reported(caplog):
    lines = [f"{i},text {i},{i % 2},2024-{i}" for i in range(90)]
    lines[20], lines[60] = '20,"best,0,2024-20', '60,it is 12",0,2024-60'
    Path("a.csv").write_text("\n".join(["id,text,label,date", *lines]))
    list(table_of("a.csv"))
    assert "is a quote astray?" in caplog.text
