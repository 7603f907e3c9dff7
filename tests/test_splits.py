"""No split leaks. The files in tests/cases/misleading are model-written, and each stands for a kind."""

import json
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nflkit
from conftest import ROOT, reviews, write_csv
from nflkit import UserError
from nflkit.commands import predict
from nflkit.rows import splits
from nflkit.rows.copies import wording
from nflkit.rows.row import Row
from readers import dataset_of, examples_of, roles_of

CASES = ROOT / "tests/cases/misleading"


def three_sides(file, **flags):
    roles = roles_of(file, **flags)
    return roles.training, roles.validation, roles.test.leading


def assert_apart(sides, key):
    keys = [{key(example) for example in side} for side in sides]
    assert all(keys) and sum(map(len, keys)) == len(set.union(*keys))


@pytest.mark.parametrize("seed", range(3))
def test_copies_and_threads_stay_on_one_side(seed, caplog):
    caplog.set_level("INFO")
    assert_apart(three_sides(CASES / "near_copies.csv", seed=seed), lambda e: e.text.lower().partition(":")[2])
    assert_apart(three_sides(CASES / "exact_copies.csv", seed=seed), lambda e: e.text)
    assert_apart(three_sides(CASES / "threads.csv", seed=seed), lambda e: e.columns["thread_id"])
    assert "rows with the same 'thread_id' stay on one side" in caplog.text


@pytest.mark.parametrize(
    "copy",
    [
        lambda text, i: f"RT @user{i}: {text.upper()} https://t.co/{i}x",
        lambda text, i: f"{text} {('Sent from my phone', 'Thanks, Ann', 'Any news?')[i]}",
        lambda text, i: " ".join(word + "x" * (at == 4 * i) for at, word in enumerate(text.split())),
        lambda text, i: " ".join(text.split()[i:]).replace(",", " ;"),
    ],
    ids=["retweet", "signature", "typo", "fragment"],
)
def test_near_copies_of_real_length_stay_on_one_side(copy):
    texts = [e for e in examples_of("reviews").train if len(e.text.split()) > 15][:150]
    rows = [(copy(e.text, i), e.label, number) for number, e in enumerate(texts) for i in range(3)]
    sides = three_sides(write_csv("a.csv", rows, ("text", "label", "original")))
    assert_apart(sides, lambda e: e.columns["original"])
    assert [len(side) for side in sides] == pytest.approx([324, 36, 90], abs=6)


def test_both_splits_are_stratified():
    for seed in range(30):
        assert [Counter(e.label for e in side)[0] for side in three_sides(CASES / "rare_class.csv", seed=seed)] == [
            7,
            1,
            2,
        ]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 12)), min_size=1, max_size=60), st.integers(0, 9))
def test_any_rows_are_parted_with_whole_families_and_every_label_left_to_learn(rows, seed):
    examples = [Row("", label, group=family) for label, family in rows]
    rest, held_out = splits.draw(examples, 0.2, seed, "test")
    assert sorted(rest + held_out) == list(range(len(rows)))
    assert {rows[i][1] for i in rest}.isdisjoint(rows[i][1] for i in held_out)
    assert {rows[i][0] for i in rest} == {label for label, _ in rows}


def test_a_doubtful_group_column_is_named_and_can_be_given_or_turned_off(caplog):
    rng, texts = random.Random(0), examples_of("reviews").train
    rows = [(texts[i].text, i // 4 % 2, f"b{i // 4}", rng.randrange(50)) for i in range(200)]
    file = write_csv("a.csv", rows, ("text", "label", "batch", "shelf"))
    three_sides(file)
    assert "rows with the same 'batch' mostly share their label" in caplog.text and "shelf" not in caplog.text
    assert_apart(three_sides(file, group_column="Batch"), lambda e: e.columns["batch"])
    with pytest.raises(AssertionError):
        assert_apart(three_sides(CASES / "threads.csv", group_column="none"), lambda e: e.columns["thread_id"])
    with pytest.raises(UserError, match="'batch', 'shelf'"):
        three_sides(file, group_column="thread")


def test_a_split_column_is_used(caplog):
    dataset = dataset_of(str(CASES / "split_column.csv"))
    assert [Counter(e.columns["split"] for e in side) for side in (dataset.train, dataset.test)] == [
        {"train": 70},
        {"test": 30},
    ]
    marks = ["Train", "train ", "DEV", "test", "train"]
    rows = [(e.text, e.label, marks[i % 5], i % 3) for i, e in enumerate(examples_of("reviews").train[:100])]
    file = write_csv("a.csv", rows, ("text", "label", "part", "fold"))
    dataset = dataset_of(file)
    assert [len(side) for side in (dataset.train, dataset.validation, dataset.test)] == [60, 20, 20]
    assert len(dataset_of(file, split_column="none").train) == 80
    with pytest.raises(UserError, match="mark each row train, validation or test"):
        dataset_of(file, split_column="fold")


def test_texts_that_differ_only_in_a_number_can_still_be_split():
    sides = three_sides(write_csv("a.csv", [(f"{'good' if i % 2 else 'bad'} {i}", i % 2) for i in range(100)]))
    assert [len(side) for side in sides] == [72, 8, 20]
    assert wording("Your order #12 was SENT to you!") == wording("your order 7 was sent to you")


def test_trained_rows_are_left_out_of_every_figure_and_counted(tiny, output, refusal, caplog):
    file = CASES / "plain.csv"
    run = nflkit.fit(file, model=tiny["bert"], method="nfl-f", epochs=1)
    (judged,) = json.loads(output(predict, "--run", run.folder, "--data", file, "--evaluate", "--json"))
    assert judged["per_class"] == run.metrics["per_class"] and "240 of the 300 rows" in caplog.text
    learnt = [(e.text.upper(), ("negative", "positive")[e.label]) for e in dataset_of(str(file)).train]
    assert "was trained on" in refusal(
        predict,
        "--run",
        run.folder,
        "--evaluate",
        "--data",
        write_csv("a.csv", [(e.text, "positive") for e in dataset_of(str(file)).train]),
    )
    other = nflkit.fit(file, model=tiny["bert"], method="nfl-f", epochs=1, test=learnt[:30] + reviews(10, 0))
    assert sum(figures["count"] for figures in other.metrics["per_class"].values()) == 10


def test_rows_that_two_test_files_share_count_once_in_the_verdict(tiny):
    tests = [CASES / "later_a.csv", CASES / "later_b.csv"]
    found = nflkit.compare(
        CASES / "plain.csv",
        test=tests,
        systems=["nfl-f", "finetune"],
        seeds=0,
        watch="monday",
        model=tiny["bert"],
        epochs=1,
    )
    assert found.verdict[0] == "These test rows cannot show whether a shortcut is followed."


def test_a_stock_phrase_does_not_chain_the_conversations_together():
    said = [example.text for example in examples_of("demo").train[:400]]
    rows = [(text, "ab"[i % 2], i // 4) for i, text in enumerate(said)] + [("Thanks!", "c", i) for i in range(100)]
    parts = three_sides(write_csv("chat.csv", rows, ["text", "label", "conversation_id"]))
    chats = [{row.columns["conversation_id"] for row in part} for part in parts]
    assert [len(part) for part in chats] == [72, 8, 20] and len(set.union(*chats)) == 100
    assert not any(row.text == "Thanks!" for row in parts[1] + parts[2])


def test_a_few_more_rows_leave_most_of_a_split_as_it_was():
    rows = [(row.text, row.label) for row in examples_of("reviews").train]
    before, after = (dataset_of(write_csv("a.csv", some)).test for some in (rows[10:], rows))
    assert len({row.text for row in before} - {row.text for row in after}) < 10 < len(before) / 10
