import csv
import gzip
import io
import json
import os
import threading
import unicodedata
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nflkit.errors import UserError
from nflkit.rows.row import Row
from nflkit.text import MAX_TEXT
from readers import dataset_of, examples_of, table_of

CLEAN = 'text,label\ncafé,1\n"a, ""b""\nc",0\nNA,1\nnull,0\n12,1\n'
EXPECTED = [Row("café", 1), Row('a, "b"\nc', 0), Row("NA", 1), Row("null", 0), Row("12", 1)]


def load(content, name="data.csv", **form):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return examples_of(name, **form)


def rewritten(header, row, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows([header, *(row(e.text, e.label) for e in EXPECTED)])
    return file.getvalue()


RESPELLINGS = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "blank rows": "\n,\n" + CLEAN.replace("NA", "\n  \n,\nNA") + "\n\n",
    "spaces": ' text , label \n café , 1 \n  "a, ""b""\nc"  , 0\nNA ,1\n null,0\n12\xa0,\t1\n',
    "NFD": unicodedata.normalize("NFD", CLEAN),
    "no-break spaces": CLEAN.replace("a, ", "a,\xa0"),
    "full-width label": CLEAN.replace("NA,1", "NA,\uff11"),
    "1.0": CLEAN.replace("NA,1", "NA,1.0"),
    "exponent": CLEAN.replace("NA,1", "NA,1.000000e+00"),
    "repeated header": CLEAN.replace("NA", "text,label\nNA"),
    "two files joined": "\ufeff" + CLEAN.replace("NA", '\ufeff"Text",label \nNA'),
    "trailing commas": CLEAN.replace(",1\n", ",1,\n"),
    "semicolons": rewritten(["text", "label"], lambda *row: row, delimiter=";"),
    "tabs": rewritten(["text", "label"], lambda *row: row, delimiter="\t"),
    "sep=": "\ufeffsep=;\r\n" + rewritten(["text", "label"], lambda *row: row, delimiter=";"),
    "sep= of another kind": '"sep=^"\n' + rewritten(["text", "label"], lambda *row: row, delimiter="^"),
    "all quoted": rewritten(["text", "label"], lambda *row: row, quoting=csv.QUOTE_ALL),
    "other names and order": rewritten(["Sentiment", "REVIEW"], lambda text, label: (label, text)),
    "extra columns": rewritten(["", "a,b,c,d", "Comment Text", "class"], lambda *row: (7, "x", *row), delimiter=";"),
}


@pytest.mark.parametrize("name", RESPELLINGS)
def test_a_harmless_respelling_gives_the_clean_result(name):
    dataset = load(RESPELLINGS[name])
    assert (dataset.train, dataset.labels) == (EXPECTED, ["0", "1"])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_need_the_flag(encoding):
    with pytest.raises(UserError, match="--encoding"):
        load(CLEAN.encode(encoding))
    assert load(CLEAN.encode(encoding), encoding=encoding).train == EXPECTED


def test_json_lines_and_parquet_give_the_same_rows():
    records = [{"label": row.label, "text": 12 if row.text == "12" else row.text} for row in EXPECTED]
    lines = [json.dumps(record) for record in [{"text": "no label"}, *records, {"text": None, "label": 1}]]
    assert load("\r\n\r\n".join(lines), "data.jsonl").train == EXPECTED
    texts, labels = [e.text for e in EXPECTED] + ["x"], [float(e.label) for e in EXPECTED] + [float("nan")]
    pq.write_table(pa.table({"Target": labels, "sentence": texts}), "data.parquet")
    assert examples_of("data.parquet").train == EXPECTED


@given(
    st.lists(st.text(st.sampled_from("ab ,;\t|\"\n'\\é=#"), max_size=12).map(lambda t: f"{t}x{t}".strip()), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, texts, delimiter, quoting):
    path, rows = tmp_path_factory.getbasetemp() / "any.csv", [[text, "1"] for text in texts]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([["text", "label"], *rows])
    assert [values for _, values in table_of(path)] == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("text,label\n", "no row with both"),
        ("Tickets, March\n\n" + CLEAN, "header seems to be in row 3"),
        ('text,label\nok,1\n"open,0\nnext,1\n', "row 3: a broken quote"),
        ('text,label\n"open,0\n"next",1\n', "row 2: a broken quote"),
        ('text,label\n"a\nb",1\n"say "hi" now",0\n', "row 4: a broken quote"),
        ("text,label\nok,1\nwell, no,0\n", "row 3: 3 values under 2 columns"),
        ("sep=;\ntext;label\nok;1\nwell; no;0\n", "row 4: 3 values under 2 columns"),
        ("body,label\nok,1\n", "no text column; its columns are 'body', 'label'.*--text-column"),
        ("body,category\na,bug\nb,review\n", "no text column"),
        (CLEAN.replace("é", "e").encode("utf-16-le"), "--encoding"),
        ("text,stars\nok,1\n", "no label column.*--label-column"),
        ("review,sentence,label\na,b,1\n", "several possible text columns"),
        ("text,label,label\na,0,1\n", "several possible label columns"),
        pytest.param(f"text,label\n{'x' * (MAX_TEXT + 1)},1\n", "row 2: .* more than 1,000,000", id="too long"),
        pytest.param(f"text,label\n{'x' * (2 * MAX_TEXT)},1\n", "row 2: .* more than 1,000,000", id="far too long"),
    ],
)
def test_a_bad_file_gets_its_cause_and_row(content, message):
    with pytest.raises(UserError, match=message):
        load(content)


def test_quotes_are_text_in_a_tsv_file_that_quotes_nothing():
    texts = ['"Best ever, he said', '"Jaws" is great', '"whole"', 'the screen is 15"']
    content = "text\tlabel\n" + "".join(f"{text}\t{i % 2}\n" for i, text in enumerate(texts))
    assert [e.text for e in load(content, "data.tsv").train] == texts


def test_two_stray_quotes_that_swallow_rows_are_reported(caplog):
    load(CLEAN)
    assert not caplog.text
    load('text,label\n"Best ever,pos\nawful,neg\nthe screen is 15",neg\nfine,pos\n')
    assert "row 2: a quoted text holds lines that look like rows" in caplog.text


def test_parquet_bytes_are_text_and_times_do_no_harm():
    times = pa.array([1700000000123456789] * 2, pa.timestamp("ns"))
    pq.write_table(pa.table({"text": ["café".encode(), b"x"], "label": [1, 0], "at": times}), "data.parquet")
    assert examples_of("data.parquet").train == [Row("café", 1), Row("x", 0)]


def test_bad_json_and_parquet_files():
    with pytest.raises(UserError, match="row 2: not a JSON object"):
        load('{"text": "a", "label": 1}\n{"text": "b", "la', "data.jsonl")
    with pytest.raises(UserError, match="row 1: .*broken Unicode"):
        load('{"text": "\\ud83d", "label": 1}', "data.jsonl")
    with pytest.raises(UserError, match="not a whole Parquet file"):
        load(b"PAR1 and no more", "data.parquet")


def workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist([{"text": row.text, "label": row.label} for row in rows]), file)
    return file.getvalue()


MANY = [Row(f'a "long" text, number {i}', i % 2) for i in range(2000)]  # more than a pipe holds at once
WRITERS = {
    ".csv": lambda rows: "".join(
        ["text,label\n", *(f'"{r.text.replace(chr(34), chr(34) * 2)}",{r.label}\n' for r in rows)]
    ),
    ".tsv": lambda rows: "".join(["text\tlabel\n", *(f"{row.text}\t{row.label}\n" for row in rows)]),
    ".jsonl": lambda rows: "".join(json.dumps({"text": row.text, "label": row.label}) + "\n" for row in rows),
    ".json": lambda rows: json.dumps([{"text": row.text, "label": row.label} for row in rows], indent=2),
    ".parquet": parquet,
    ".xlsx": lambda rows: workbook([("text", "label"), *((row.text, row.label) for row in rows)]),
}
needs_pipes = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")


def written(suffix, rows):
    content = WRITERS[suffix.removesuffix(".gz")](rows)
    content = content if isinstance(content, bytes) else content.encode()
    return gzip.compress(content) if suffix.endswith(".gz") else content


def pipe(name, content):
    os.mkfifo(name)
    threading.Thread(target=Path(name).write_bytes, args=[content], daemon=True).start()
    return name


@pytest.mark.parametrize("suffix", [*WRITERS, *(f"{suffix}.gz" for suffix in WRITERS)])
def test_every_format_gives_the_same_rows_plain_or_gzipped(suffix):
    assert load(written(suffix, MANY[:50]), f"data{suffix.upper()}").train == MANY[:50]


@needs_pipes
@pytest.mark.parametrize("suffix", [*WRITERS, ".tsv.gz"])
def test_a_pipe_gives_every_row(suffix):
    train, test = (pipe(name + suffix, written(suffix, MANY)) for name in ("train", "test"))
    dataset = dataset_of(train, test, paper_split=True)
    assert dataset.train == dataset.test == MANY


@needs_pipes
@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".json"])
def test_a_pipe_needs_no_suffix_for_text(suffix):
    assert examples_of(pipe("63", written(suffix, MANY))).train == MANY


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv.gz", CLEAN, "not a whole gzip file"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-12], "not a whole gzip file"),
        ("a.xlsx", CLEAN, "not a whole Excel workbook"),
        ("a.xlsx", workbook([]), "is empty"),
        ("a.xlsx", workbook([["Tickets"], [], ["text", "label"], ["a", 1]]), "header seems to be in row 3"),
        ("a.xls", CLEAN, "save it as .xlsx or CSV"),
        ("a.tar.gz", CLEAN, "unpack it"),
        ("a.json", '[{"text": "a", "label": 1},\n{"te', "not one whole JSON array .*line 2"),
        ("a.json", '[{"text": "a", "label": 1}, "b"]', "row 2: not a JSON object"),
        ("a.json", '{"text": {"0": "a", "1": "b"}, "label": {"0": 0, "1": 1}}', "one JSON object, not rows"),
        ("a.json", "[]", "is empty"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_a_bad_file_of_another_format_gets_its_cause(name, content, message):
    with pytest.raises(UserError, match=message):
        load(content, name)


def test_a_workbook_gives_its_first_sheet_with_a_text_column(caplog):
    rows = [[], [None, "text", "label"], [None, "a_x000D_\nb", 1.0, "a note"], [None, 12, 0], [None, "no label"]]
    dataset = load(workbook([["Exported today"]], rows, [["text", "label"], ["other", 1]]), "a.xlsx")
    assert [(row.text, row.label, row.number) for row in dataset.train] == [("a\nb", 1, 3), ("12", 0, 4)]
    assert "has 3 sheets, and only 'Sheet1' is read" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("a.tsv", "1\tone, two, three\n2\tfour, five, six\n", [["1", "one, two, three"], ["2", "four, five, six"]]),
        ("a.csv", '1,"a; b"\n1,2\n', [["1", "a; b"], ["1", "2"]]),
        ("a.csv", "a, b;1\nc;0\n", [["a, b", "1"], ["c", "0"]]),
        ("a.csv", '"a, b"\nc\n', [["a, b"], ["c"]]),
        ("a.txt", 'Well, fine\n"Jaws" is great\ndull\n', [["Well, fine"], ['"Jaws" is great'], ["dull"]]),
        ("a.xlsx", workbook([["a", 1], ["b", 0]]), [["a", "1"], ["b", "0"]]),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_with_no_header_the_rows_show_the_delimiter(name, content, rows):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    table = table_of(name, no_header=True)
    assert (table.columns, [values for _, values in table]) == (["1", "2"][: len(rows[0])], rows)


def test_a_header_under_no_header_is_reported(caplog):
    load(CLEAN, no_header=True, text_column="1", label_column="2")
    assert "row 1 looks like a header" in caplog.text


def test_a_folder_reports_what_it_skips_and_refuses_splits_as_classes(caplog):
    for name in ("train/a/1.txt", "train/a/.DS_Store", "train/a/x.png", "train/b/2", "train/README"):
        Path("all", name).parent.mkdir(parents=True, exist_ok=True)
        Path("all", name).write_text(name)
    assert examples_of("all/train").train == [
        Row("train/a/1.txt", 0),
        Row("train/b/2", 1),
    ]
    assert "skipped 2 files" in caplog.text
    with pytest.raises(UserError, match="one folder for each class, such as all.train$"):
        table_of("all")


def test_reading_leaves_the_limit_of_the_csv_module_alone():
    before, text = csv.field_size_limit(), "x" * 200_000
    Path("a.csv").write_text("text\n" + f"{text}\n" * 25 + f"{text * 6}\n")
    rows = iter(table_of("a.csv"))
    assert [next(rows), next(rows)] == [(2, [text]), (3, [text])]
    assert csv.field_size_limit() == before < len(text)
    with pytest.raises(UserError, match="row 27"):
        list(rows)
    assert csv.field_size_limit() == before
