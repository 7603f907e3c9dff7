"""Whatever the audit prints matches the rows that it counted, and runs when pasted."""

import shlex
import shutil
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conftest import MINILM, ROOT, metrics_of, real_model, reviews, write_csv
from nflkit import UserError, find_shortcuts, train
from nflkit.commands import audit
from nflkit.commands.flags import training_parser
from nflkit.features import editing
from nflkit.features.features import parse_feature, spell_literal
from nflkit.recipe import as_flags, make_recipe
from nflkit.rows.row import Row
from nflkit.runs import open_run
from nflkit.shortcuts import findings, scoring
from nflkit.shortcuts.candidates import Corpus
from nflkit.terminal import command
from nflkit.text import tokens_of

CASES = ROOT / "tests/cases"
PIECES = [
    "İzmir",
    "izmir",
    "ılık",
    "ΟΔΟΣ",
    "οδος",
    "दिल्ली",
    "दिल्ल",
    "周二",
    "é",
    "i",
    "is",
    "I'm",
    "don’t",
    "books",
    "book",
]
PIECES += ["Book's", "-", "'", "(", ")", "9/10", "$5", "<br />", "🙂", "re:", "auto", "ß", "."]
texts = st.lists(
    st.tuples(st.sampled_from(PIECES), st.sampled_from([" ", " ", ""])).map("".join), min_size=1, max_size=5
)


@given(st.lists(texts.map(lambda parts: "".join(parts).strip()), min_size=4, max_size=14, unique=True))
def test_the_audit_counts_exactly_the_rows_that_each_spelling_matches(tiny, rows):
    # Each row ends in words of its own, so that none is a near-duplicate.
    rows = [f"{text} {' '.join(f'w{chr(97 + i)}x{j}' for j in 'abcdef')}" for i, text in enumerate(rows)]
    examples = [Row(text, i % 2) for i, text in enumerate(rows)]
    for finding in find_shortcuts(rows, [e.label for e in examples], model=tiny["roberta"], min_count=1, top=500):
        assert finding["count"] == sum(parse_feature(finding["word"]).holds(examples)) > 0, finding["word"]


@given(st.text(min_size=1).filter(str.strip), st.text(min_size=1).filter(lambda name: name != "--"))
def test_a_printed_command_gives_train_py_the_same_values_or_is_left_out(text, column):
    spelling = spell_literal(text)
    printed = command("train", "--method", "nfl-f", *as_flags({"text_column": column}), "--debias", spelling)
    assert bool(printed) == column.isprintable()
    if printed:
        args = training_parser().parse_args(shlex.split(printed)[2:])
        assert (args.text_column, args.debias) == ([column], [spelling])


def test_a_turkish_capital_is_found_and_cancelled(flags):
    assert parse_feature(*tokens_of("İzmir")).holds([Row("İzmir", 0)]) == [True]
    file = CASES / "turkish.csv"
    found = {f["word"]: f for f in find_shortcuts(file, model=real_model(MINILM).name)}
    assert found["izmir"]["verdict"] == "shortcut"
    train.main(flags("nfl-f", "--data", file, "--test", file, "--debias", "izmir", "--out", "run"))
    assert metrics_of("run")["cancelled"] == ["izmir"]


def test_a_family_with_vowel_signs_matches_its_rows():
    rows = ["मैं दिल्ली में", "पुणे।", "दिल्लीवाला"]
    assert parse_feature(scoring._spell_family(["दिल्ली", "पुणे"])).holds([Row(row, 0) for row in rows]) == [
        True,
        True,
        False,
    ]


def test_features_are_taken_as_written():
    assert make_recipe("nfl-f", watch="re:^RT ").shortcuts.watch == ("re:^RT ",)
    assert parse_feature("i").holds([Row("it is", 0), Row("I do", 0)]) == [False, True]
    assert parse_feature("column:city=café").holds([Row("", 0, 1, {"city": "Cafe\u0301"})]) == [True]


def test_the_command_after_a_models_audit_trains_on_the_runs_own_data(trained, files, output, monkeypatch):
    monkeypatch.setattr(findings.Report, "shortcuts", property(lambda report: report.suspects[:1]))
    rows = [(f"$ {text}" if label == "positive" else text, label) for text, label in reviews(200, 5)]
    file = write_csv("-later.csv", rows, ("-body", "label"))
    text = output(audit, "--run", trained("finetune", "--watch", "toy"), "--text-column=-body", "--", file)
    argv = shlex.split(text.splitlines()[-1])[2:]
    assert argv.count("--watch") <= 1
    train.main([*argv, "--epochs", "1", "--out", "next"])
    assert open_run("next").settings.data == files[0]


def test_no_command_names_data_that_it_could_not_read(tiny, files, output):
    odd = shutil.copy(files[0], "9\u202fAM.csv")
    assert "No command is shown" in output(audit, odd, "--model", tiny["bert"])
    assert "train.py" not in output(train, "--method", "nfl-f", "--model", tiny["bert"], "--data", odd, "--epochs", 1)


def test_too_many_classes_are_refused_at_once(tiny):
    with pytest.raises(UserError, match="2 to 3,000 labels"):
        find_shortcuts([f"text {i}" for i in range(9003)], [i // 3 for i in range(9003)], model=tiny["bert"])


def test_a_long_number_is_no_candidate_and_is_searched_only_from_its_start():
    rows = [Row("7" * 30_000, 0), Row("9/10", 1)]
    shapes = {shape.word: shape.rows.tolist() for shape in Corpus(rows, 1).forms()}
    assert shapes[r"re:\d+/10"] == [1] and parse_feature(r"re:\d+/10").pattern.pattern.startswith(r"(?<!\d)")


def test_thousands_of_marks_move_in_one_pass():
    rest, pieces = editing.take_out(parse_feature("<br />"), "a b <br /> " * 2000)
    assert (rest.split(), editing.put_in(rest, pieces).count("<br />")) == (["a", "b"] * 2000, 2000)


def test_ctrl_c_stops_a_slow_pattern_and_names_it(flags, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 2)  # of this process's own time, so a busy machine makes no difference
    file = CASES / "slow_pattern.csv"
    try:
        with pytest.raises(SystemExit, match="130"):
            train.main(flags("nfl-f", "--data", file, "--test", file, "--watch", r"re:^(\w+\s?)+$"))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
    assert r"searching the texts for re:^(\w+\s?)+$" in capsys.readouterr().err
