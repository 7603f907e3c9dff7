"""Files that are easy to misread in silence. Those in tests/cases are model-written, and each stands for a kind."""

import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from conftest import ROOT, write_csv
from nflkit import train
from nflkit.commands import predict
from nflkit.data import Plant
from nflkit.errors import UserError
from nflkit.rows.row import Row
from nflkit.runs import open_run
from nflkit.tables.in_memory import as_source
from readers import dataset_of, labelled_rows, plants_of, table_of

CASES = ROOT / "tests/cases"


def classes(source, labels=None, **form):
    """The number of rows in each class."""
    examples, labels = labelled_rows(source, labels, **form)
    return dict(Counter(labels[example.label] for example in examples))


def labelled(*labels):
    """A file with three rows for each label."""
    return write_csv("a.csv", [(f"text {i}", label) for i, label in enumerate(labels * 3)])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("multi_label.csv", "row 4: 'billing,shipping' looks like several labels"),
        ("multi_label_numbers.csv", "row 4: '1,0' looks like several labels"),
        ("cats.jsonl", "row 1: .*urgent.* looks like several labels"),
        ("codes.csv", "row 3: the labels '3.1' and '3.10' .*--labels-are-classes"),
        ("leading_zeros.csv", "the labels '001' and '01' .*--labels-are-classes"),
        ("six_codes.csv", "looks like scores.*--labels-are-classes"),
        ("one_hot.csv", "look one-hot, in 'billing', 'shipping', 'app': write each row's class in one column"),
        ("no_header.csv", "no text column.*--no-header"),
        ("fasttext.txt", "fastText's form.*--no-header"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        classes(CASES / name)


@pytest.mark.parametrize(
    "several", ["a;b", "a|b", "b, A", '["a", "b"]', "['a', 'z']", "['a' 'b']", "('a', 'b')", "[0 1]", "[0.0, 1.0]"]
)
def test_several_labels_are_refused_in_any_spelling(several):
    with pytest.raises(UserError, match="row 4: .*several labels"):
        classes(labelled("a", "b", several))


def test_several_labels_are_refused_in_memory_and_in_a_test_file():
    with pytest.raises(UserError, match="several labels"):
        classes(as_source(["x", "y"], np.eye(2)))
    with pytest.raises(UserError, match="'1,0' looks like several labels"):
        classes(CASES / "multi_label_numbers.csv", ["0", "1", "2"])


@pytest.mark.parametrize(
    "labels",
    [
        ("Home, Garden", "Toys"),
        ("Yes", "Yes, partly", "No"),
        ("1", "1,5", "4,5", "5"),
        ("0,0", "1,0"),
        ("(0, 10]", "(10, 20]"),
        ("[not sure]", "[a b]", "(none)"),
    ],
)
def test_a_label_that_merely_holds_a_comma_or_brackets_is_one_class(labels, caplog):
    assert classes(labelled(*labels)) == dict.fromkeys(labels, 3)
    assert not caplog.text


def test_labels_that_may_be_several_or_two_codes_are_reported(caplog):
    assert classes(labelled("app", "app,billing")) == {"app": 3, "app,billing": 3}
    assert "row 3: 'app,billing' is read as one label" in caplog.text
    assert classes(labelled("4.5", "4.50", "1")) == {"4.5": 6, "1": 3}
    assert "'4.50' is read as the class '4.5'" in caplog.text
    assert classes(labelled("3.10", "3.2"), ["3.1", "3.2"]) == {"3.1": 3, "3.2": 3}
    assert "'3.10' is read as the class '3.1'" in caplog.text


def test_whole_numbers_stay_one_class(caplog):
    assert classes(labelled("1", "1", "1.0", "1.00", "+1", "0", "0", "0.0")) == {"1": 15, "0": 9}
    assert classes(labelled("1", "1", "1,0", "0", "0", "0,0")) == {"1": 9, "0": 9}
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("codes.csv", {"3.1": 4, "3.10": 4, "3.9": 4}),
        ("leading_zeros.csv", {"01": 4, "001": 4, "02": 4}),
        ("six_codes.csv", dict.fromkeys(["3.8", "3.9", "3.10", "3.11", "3.12", "3.13"], 2)),
    ],
)
def test_labels_are_classes_takes_them_as_written(name, expected):
    assert classes(CASES / name, labels_are_classes=True) == expected
    assert classes(CASES / name, list(expected)) == expected  # a run's labels need no flag


def test_codes_stay_apart_in_plants_and_test_files():
    assert plants_of(["box=3.10", "app=3.1"], ["3.1", "3.10"]) == [Plant("box", 1), Plant("app", 0)]
    with pytest.raises(UserError, match="'3.10' is not in the training data, and 4 of"):
        classes(CASES / "codes.csv", ["3.1", "3.9"], labels_are_classes=True)


def test_missing_labels_are_counted_and_are_no_class(caplog):
    assert classes(CASES / "missing_labels.csv") == {"yes": 4, "no": 4}
    assert "4 with no label" in caplog.text
    assert classes(as_source(list("wxyz"), ["a", pd.NA, np.float32("nan"), "b"])) == {"a": 1, "b": 1}
    assert classes(labelled("0", "NA"), ["0", "EU", "NA"]) == {"0": 3, "NA": 3}
    assert classes(labelled("a", "null", ""), labels_are_classes=True) == {"a": 3, "null": 3}
    assert "'null' is a class too" in caplog.text


def test_with_no_header_columns_go_by_number_and_the_first_row_counts():
    form = {"text_column": "2", "label_column": "1", "no_header": True}
    examples, labels = labelled_rows(CASES / "no_header.csv", **form)
    assert (len(examples), examples[0], examples[0].number) == (12, Row("The parcel came late", 0), 1)
    assert labels == ["1", "2", "3"]
    with pytest.raises(UserError, match="give --text-column NUMBER; .* 2 is 'The parcel came late'"):
        classes(CASES / "no_header.csv", no_header=True)
    lines = (CASES / "fasttext.txt").read_text().splitlines(keepends=True)
    Path("a.txt").write_text("".join(line.replace(" ", "\t", 1) for line in lines))  # as its refusal advises
    assert classes("a.txt", **form) == {"__label__a": 6, "__label__b": 6}


def test_a_folder_for_each_class_is_read():
    examples, labels = labelled_rows(CASES / "by_folder")
    assert labels == ["late", "other"]
    assert [example.label for example in examples] == [0, 0, 0, 1, 1, 1]
    assert (examples[3].text, examples[3].columns) == ("I was charged twice", {"file": "other/1.txt"})


def test_an_unlabelled_test_file_points_to_predict():
    no_column, empty = write_csv("b.csv", [["x"]], ["text"]), write_csv("c.csv", [("x", ""), ("y", "nan")])
    for test in (str(CASES / "unlabelled_test.csv"), no_column, empty):
        with pytest.raises(UserError, match="no labels.*predict.py"):
            dataset_of(labelled("0", "1"), test)


@pytest.mark.parametrize(
    "content",
    [
        (CASES / "stray_label_first.csv").read_text(),
        'id,text,label\n1,"Best film ever,pos\n2,awful book,neg\n3,the screen is 15",neg\n',
        'label, text\npos, "Best film ever\nneg, the screen is 15"\n',
    ],
)
def test_a_stray_quote_is_reported_wherever_the_text_is(content, caplog):
    list(table_of(write_csv("a.csv", [("pos", "Well, fine.\nYes, really.")], ("label", "text"))))
    assert not caplog.text
    Path("a.csv").write_text(content)
    list(table_of("a.csv"))
    assert "row 2: a quoted text holds lines that look like rows" in caplog.text


@pytest.mark.parametrize("text", ["Richard,\nthanks", "864,000 jobs\nare many", "“No,” he said\nagain", "a,b\n\nc"])
def test_a_comment_of_several_lines_is_no_stray_quote(text, caplog):
    assert [values for _, values in table_of(write_csv("a.csv", [("fine", "1"), (text, "0")]))][1] == [text, "0"]
    assert not caplog.text


def test_a_text_that_may_be_cut_at_a_comma_is_reported(caplog):
    Path("a.csv").write_text("text,note\nfine,\nit costs 1,200,\n")
    list(table_of("a.csv"))
    assert "row 3: an empty value past the last column" in caplog.text


@pytest.fixture
def predicted(trained, output):
    """The rows that predict.py writes for a file: a CSV file's own columns, or JSON Lines' `columns`."""

    def run(source, out, *flags):
        Path(out).unlink(missing_ok=True)
        output(predict, "--run", trained("nfl-f"), "--data", source, "--out", out, *flags)
        with open(out, encoding="utf-8-sig", newline="") as file:
            if out.endswith(".csv"):
                return [row[:-3] for row in csv.reader(file)]
            return [json.loads(line, parse_constant=pytest.fail)["columns"] for line in file]

    return run


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("shifted.csv", "row 2: 3 values under 2 columns"),
        ("no_header.csv", "--no-header"),
        ("fasttext.txt", "fastText"),
    ],
)
def test_predict_refuses_what_it_would_misread(trained, refusal, name, message):
    assert message in refusal(predict, "--run", trained("nfl-f"), "--data", CASES / name)


def test_predict_reads_an_array_a_folder_and_a_file_with_no_header(predicted):
    assert predicted(CASES / "array.json", "o.jsonl") == [{"text": "fine", "label": "pos"}]
    assert predicted(CASES / "by_folder/late", "o.csv")[:2] == [["file", "text"], ["0.txt", "The parcel came late"]]
    rows = predicted(CASES / "no_header.csv", "o.csv", "--no-header", "--text-column", 2)
    assert (len(rows), rows[:2]) == (13, [["1", "2"], ["1", "The parcel came late"]])


def test_a_run_remembers_how_its_file_was_read(tiny, output):
    Path("a.csv").write_text((CASES / "codes.csv").read_text().removeprefix("text,label\n"))
    file_flags = ["--data", "a.csv", "--no-header", "--text-column", 1, "--label-column", 2, "--labels-are-classes"]
    output(train, "--method", "nfl-f", "--model", tiny["roberta"], "--epochs", 1, "--out", "run", *file_flags)
    run = open_run("run")
    assert (run.labels, run.settings.text_column, run.settings.label_column) == (["3.1", "3.10", "3.9"], "1", "2")
    results = json.loads(output(predict, "--run", "run", "--data", "a.csv", "--no-header", "--json"))
    assert (len(results), results[0]["text"]) == (12, "The parcel came late")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("o.csv", (CASES / "blank_top.csv").read_text()),
        ("o.csv", "text,label\nwhat is predicted_label,question\n"),
        ("o.csv", "text,my_predicted_labels\nfine,1\n"),
        ("o.json", '[\n\n{"text": "fine", "label": 1}]'),
        ("o.jsonl", '{"text": "probabilities", "label": 1}\n'),
    ],
)
def test_out_never_replaces_a_users_own_file(trained, refusal, name, content):
    Path(name).write_text(content)
    assert "holds no predictions" in refusal(predict, "--run", trained("nfl-f"), "toy", "--out", name)
    assert Path(name).read_text() == content


def test_the_users_columns_come_back_whole(predicted):
    source = CASES / "dup_header.csv"
    assert predicted(source, "o.csv") == [["text", "note", "note"], [" fine", "A", "B"], [" dull", "C", "D"]]
    assert predicted(source, "o.jsonl")[0] == {"text": " fine", "note": "A", "note_2": "B"}
    source = write_csv("a.csv", [("x", 0, 5, 6)], ("text", "label", "a", "a"))
    examples, _ = labelled_rows(source, ["0"])
    assert examples[0].columns == {"a_1": "5", "a_2": "6"}


def test_the_users_columns_come_back_typed(predicted):
    expected = (CASES / "types.jsonl").read_text().strip()
    assert json.dumps(predicted(CASES / "types.jsonl", "o.jsonl")[0], separators=(",", ":")) == expected
    columns = {"text": ["fine"], "n": [7], "x": [float("nan")], "at": pa.array([0], pa.date32()), "b": [[b"x"]]}
    pq.write_table(pa.table(columns), "a.parquet")
    assert predicted("a.parquet", "o.jsonl") == [{"text": "fine", "n": 7, "x": None, "at": "1970-01-01", "b": ["x"]}]


def test_numbers_get_no_apostrophe_and_formulas_do(predicted):
    assert predicted(CASES / "negative.csv", "o.csv")[1:] == [["fine", "-1,234.50"], ["dull", "-5%"]]
    numbers, formulas = ["-1.234,50", "+1e-3", "-$5", "-5 €", "-.5"], ["-5%+A1", "-1+1", "-A1", "=5", "+1,cmd|x"]
    rows = predicted(write_csv("a.csv", [[value] for value in numbers + formulas], ["text"]), "o.csv")
    assert [value for (value,) in rows[1:]] == numbers + [f"'{formula}" for formula in formulas]
