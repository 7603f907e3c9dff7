"""No row judges a model that learnt one of its relatives. The files in tests/cases/rows are model-written."""

import csv
import json
import random
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nflkit
from conftest import ROOT, metrics_of, reviews, write_csv
from nflkit import UserError, train
from nflkit.commands import audit, predict
from nflkit.intervals import wilson
from nflkit.rows import copies, splits
from nflkit.training import second_stage
from readers import dataset_of, examples_of, roles_of

ROWS = ROOT / "tests/cases/rows"


def read(name):
    with open(ROWS / name, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def assert_apart(parts, key):
    keys = [{key(row) for row in part} for part in parts]
    assert all(keys) and sum(map(len, keys)) == len(set.union(*keys))


def folds_of(roles):
    folds = second_stage.folds_of(roles, seed=0)
    return [[folds.judged[i] for i in fold] for fold in folds.held_out]


def thread(row):
    return row.columns["thread_id"]


def first_words(row):
    return tuple(row.text.removeprefix("Fwd: ").split()[:8])


def test_a_plainly_named_column_counts_from_two_groups_on_in_every_file():
    assert_apart(folds_of(roles_of(ROWS / "threads_train.csv", production=ROWS / "threads_prod8.csv")), thread)
    roles = roles_of(ROWS / "eight_patients.csv")
    assert_apart([roles.training, roles.validation, roles.test.leading], lambda row: row.columns["patient_id"])


@pytest.mark.parametrize("order", [1, -1])
def test_a_row_keeps_what_any_file_says_of_it(order):
    production = [ROWS / "threads_prod20_texts.csv", ROWS / "threads_prod20_labels.csv"][::order]
    folds = folds_of(roles_of(ROWS / "threads_train.csv", production=production, group_column="thread_id"))
    assert_apart(folds, thread)
    assert sum(map(len, folds)) == 100


def test_copies_stay_together_however_many_there_are():
    roles = roles_of(ROWS / "variants21.csv")
    assert_apart([roles.training, roles.validation, roles.test.leading], first_words)
    assert len(roles.test.leading) == 168
    assert_apart(folds_of(roles_of(ROWS / "train.csv", production=ROWS / "variants_prod.csv")), first_words)


def test_a_shared_signature_joins_nothing():
    signature = "This message and any attachments are confidential and meant only for the person to whom it is sent"
    rows = [(f"{row.text} {signature}", row.label) for row in examples_of("demo").train[:300]]
    assert len({row.group for row in examples_of(write_csv("a.csv", rows)).train}) > 295


def test_no_test_row_is_related_to_a_row_that_the_second_stage_learns():
    roles = roles_of(ROWS / "threads_train.csv", production=ROWS / "mixed_prod.csv", test=ROWS / "mixed_test.csv")
    assert_apart([roles.taught, roles.test.leading], thread)


def test_near_copies_and_threads_cross_between_no_two_roles():
    assert (
        second_stage.folds_of(
            roles_of(ROWS / "memo_train.csv", production=ROWS / "memo_prod.csv", test=ROWS / "train.csv"), 0
        )
        is None
    )
    roles = roles_of(ROWS / "memo_train.csv", production=ROWS / "memo_prod_new.csv", test=ROWS / "memo_test.csv")
    assert not roles.taught and len(roles.test.unrelated) == 100
    roles = roles_of(
        ROWS / "threads_train.csv", production=ROWS / "threads_prod20.csv", validation=ROWS / "threads_test20.csv"
    )
    assert_apart([roles.taught, roles.validation], thread)


@pytest.mark.parametrize("columns", [None, ["thread_id", "user_id"], ["user_id", "thread_id"]])
def test_every_group_column_holds(columns):
    roles = roles_of(ROWS / "thread_and_user.csv", group_column=columns)
    for column in ("thread_id", "user_id"):
        assert_apart([roles.training + roles.validation, roles.test.leading], lambda row, c=column: row.columns[c])


def test_a_pair_and_its_reverse_are_related():
    roles = roles_of(ROWS / "short_pairs_both_ways.csv", text_column="text_a", pair_column="text_b")
    assert_apart([roles.training, roles.validation, roles.test.leading], lambda row: frozenset(row.input))
    texts = [row.text for row in examples_of("demo").train[:240]]
    pairs = [(texts[i], texts[i + 1], i // 2 % 2) for i in range(0, 240, 2)]
    test = [(second, first, label) for first, second, label in pairs[:40]] + pairs[100:]
    found = roles_of(write_csv("a.csv", pairs[:100], ("text", "text_pair", "label")), test=test).test
    assert (len(found.unrelated), found.related_count) == (20, 40)


def test_texts_that_differ_only_in_a_link_give_a_fifth_or_the_cause():
    assert len(dataset_of(ROWS / "links.csv").test) == pytest.approx(80, abs=10)
    with pytest.raises(UserError, match="a fifth of the 100 rows cannot be held out.*near copies"):
        dataset_of(write_csv("a.csv", [("good" if i % 2 else "bad", i % 2) for i in range(100)]))


@pytest.mark.parametrize(
    ("column", "for_training", "for_testing"),
    [("split", "train", "eval"), ("split", "train", "holdout"), ("is_train", "1", "0"), ("is_test", "False", "True")],
)
def test_marks_are_used(column, for_training, for_testing):
    _, *rows = read("train.csv")
    marked = [(*row, for_testing if i < 30 else for_training) for i, row in enumerate(rows)]
    dataset = dataset_of(write_csv("a.csv", marked, ("text", "label", column)))
    assert [row.text for row in dataset.test] == [text for text, _ in rows[:30]]


def test_a_row_without_its_mark_is_refused():
    with pytest.raises(UserError, match=r"row \d+: the column 'split' has ''"):
        dataset_of(ROWS / "marked_blank.csv")


def test_marks_hold_in_a_judged_file_and_in_production(tiny):
    marks = Counter(row[2] for row in read("marked.csv"))
    run = nflkit.fit(ROWS / "marked.csv", model=tiny["bert"], method="nfl-f", epochs=1)
    assert sum(one["count"] for one in run.evaluate(ROWS / "marked.csv")["per_class"].values()) == marks["test"]
    taught = roles_of(ROWS / "train.csv", production=ROWS / "marked.csv").taught
    assert {row.columns["split"] for row in taught} == {"train"}


def test_rows_that_share_their_second_text_share_a_fold(tiny):
    texts = [row.text for row in examples_of("demo").train[:600]]
    rows = [(texts[3 * i + 1 + label], texts[3 * i], label) for i in range(200) for label in (0, 1)]
    found = {one["word"]: one for one in nflkit.find_shortcuts(rows, model=tiny["bert"], top=9999)}
    assert "mean recall of 50%" in found["side:text_pair"]["reasons"][0]


def test_the_leading_metrics_leave_related_rows_out_and_those_get_their_own(tiny, output):
    rows = [(row.text, row.label) for row in examples_of("demo").train[:300]]
    edited = [(f"Re: {text}", 1 - label) for text, label in rows[:40]]
    files = ("--data", write_csv("a.csv", rows[:200]), "--test", write_csv("b.csv", edited + rows[190:]))
    printed = output(train, "--method", "nfl-f", "--model", tiny["bert"], "--epochs", 1, "--out", "run", *files)
    metrics = metrics_of("run")
    assert (metrics["related_rows"], metrics["related"]["count"]) == (50, 40) and "Left out: 50 test rows" in printed
    assert sum(one["count"] for one in metrics["per_class"].values()) == 100
    (again,) = json.loads(output(predict, "--run", "run", "--data", "b.csv", "--evaluate", "--json"))
    assert (again["related_rows"], again["per_class"]) == (50, metrics["per_class"])
    only_edits = output(predict, "--run", "run", "--data", write_csv("c.csv", edited), "--evaluate")
    assert "none of this is of new rows" in only_edits


def test_intervals_count_groups(trained):
    rows = [(text, label, i // 20) for i, (text, label) in enumerate(reviews(80, 77))]
    texts = examples_of("demo").test
    rows = [(texts[i].text, label, group) for i, (_, label, group) in enumerate(rows)]
    found = nflkit.evaluate(trained("nfl-f"), write_csv("a.csv", rows, ("text", "label", "thread_id")))
    assert found["intervals"]["accuracy"] == pytest.approx(wilson(found["accuracy"], 4))


WORDS = [first + second + third for first in "bcdfgklm" for second in "aeiou" for third in "nprstvz"]
ROLES = ("data", "data", "data", "test", "validation", "production", "production")
DRAWN_ROW = st.tuples(st.sampled_from(ROLES), st.integers(0, 150), st.integers(0, 3), st.none() | st.integers(0, 80))


@settings(max_examples=30)
@given(st.lists(DRAWN_ROW, min_size=60, max_size=150), st.integers(0, 9), st.booleans())
def test_no_related_rows_are_on_both_sides_of_any_split_or_fold(tmp_path_factory, drawn, seed, draws_test):
    """Each row has a role, the number of its original, one of four spellings of it, and perhaps a thread."""
    spellings = [str, str.upper, "Fwd: {}".format, lambda text: text.rpartition(" ")[0] + " thanks"]
    drawn = [*drawn, *((role, 200 + i, 0, None) for i, role in enumerate(ROLES * 8))]
    by_role = {}
    for role, original, spelling, group in drawn:
        text = spellings[spelling](" ".join(random.Random(original).sample(WORDS, 14)))
        by_role.setdefault(role, []).append((text, "ab"[original % 2], "" if group is None else group, original))
    folder = tmp_path_factory.mktemp("drawn")
    files = {
        r: write_csv(folder / f"{r}.csv", rows, ("text", "label", "thread_id", "original"))
        for r, rows in by_role.items()
    }
    if draws_test:
        del files["test"], files["validation"]
    roles = roles_of(files.pop("data"), seed=seed, **files)

    def assert_unrelated(judges, learnt):
        for column in ("original", "thread_id"):
            assert not {row.columns.get(column) for row in judges} & {row.columns.get(column) for row in learnt} - {
                "",
                None,
            }

    assert roles.test.unrelated
    assert_unrelated(roles.test.unrelated, roles.training + roles.validation + roles.taught + roles.untaught)
    assert_unrelated(roles.validation, roles.training)
    for rows in (roles.training, roles.taught):
        folds = splits.folds(rows, 3, seed)
        assert sorted(i for fold in folds for i in fold.held_out) == list(range(len(rows)))
        for learnt, held_out in folds:
            assert_unrelated([rows[i] for i in held_out], [rows[i] for i in learnt])
    if folds := second_stage.folds_of(roles, seed):
        assert_unrelated(folds.judged, roles.training + roles.validation)


def test_the_order_of_the_rows_changes_nothing(tiny):
    header, *rows = read("threads_train.csv")
    runs = [
        nflkit.fit(write_csv(f"{i}.csv", some, header), model=tiny["bert"], epochs=1)
        for i, some in enumerate((rows, rows[::-1]))
    ]
    assert runs[0].metrics == runs[1].metrics


@pytest.mark.parametrize("value", ["@user{}", "179000000000000000{}"])
def test_groups_survive_a_sheet_and_another_spelling_of_their_column(tiny, output, caplog, value):
    def rows(seed):
        return [(text, label, value.format(i % 30)) for i, (text, label) in enumerate(reviews(120, seed))]

    run = nflkit.fit(write_csv("a.csv", rows(1), ("text", "label", "user_id")), model=tiny["bert"], epochs=1)
    log = write_csv("log.csv", [(text, user) for text, _, user in rows(2)], ("text", "userId"))
    output(audit, "--run", run.folder, "--production", log, "--to-label", "sheet.csv")
    header, *drawn = (line.split(",") for line in Path("sheet.csv").read_text(encoding="utf-8-sig").splitlines())
    assert all(user.startswith("'") for _, user, _ in drawn)
    filled = [(text, user, ("negative", "positive")[i % 2]) for i, (text, user, _) in enumerate(drawn)]
    assert run.evaluate(write_csv("filled.csv", filled, header))["related_rows"] > 60
    run.evaluate(reviews(40, 3))
    assert "lack the run's group column" in caplog.text


@given(st.lists(st.sampled_from([*"aB_ 09.,:/-'@é\t\x1c", "WWW.", "http://"]), max_size=12).map("".join))
def test_a_plain_texts_wording_is_that_of_its_pieces(text):
    expected = " ".join(filter(None, map(copies.without_varying, text.split())))
    assert copies._words_without_varying(text) == expected
