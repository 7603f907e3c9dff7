"""Themes, columns and marks in the audit. The texts are made from lists of words, and the sentence encoder is real."""

import json
import random
import shlex

import pytest
import torch

from conftest import MINILM, metrics_of, real_model, reviews, write_csv
from nflkit import UserError, find_shortcuts, train
from nflkit.commands import audit
from nflkit.features.editing import swap_themes
from nflkit.features.features import parse_feature
from nflkit.features.sources import decide_the_label
from nflkit.rows.row import Row
from nflkit.runtime import Runtime
from nflkit.shortcuts import data_audit
from nflkit.training.balancing import groups_of

ABOUT = {
    "kitchen": "pan pot oven kettle skillet bread soup stove baking cooking grill dish".split(),
    "electronics": "laptop phone camera software keyboard printer modem tablet computer router monitor usb".split(),
}
OPINIONS = {"positive": "good great excellent happy".split(), "negative": "bad poor awful terrible".split()}


@pytest.fixture(autouse=True, scope="module")
def _network():
    real_model(MINILM)


def departments(count=400, share=0.9, opinions=True, seed=0):
    """(text, label, department), where `share` of the positive rows are about the kitchen."""
    rng, rows = random.Random(seed), []
    for i in range(count):
        label = ("negative", "positive")[i % 2]
        place = "kitchen" if (label == "positive") == (rng.random() < share) else "electronics"
        a, b, c = rng.sample(ABOUT[place], 3)
        opinion = rng.choice(OPINIONS[label]) if opinions else "usual"
        rows.append((f"{a} with {b} {i} and {c}, {opinion}", label, place))
    return rows


def audited(rows, **options):
    return find_shortcuts([row[0] for row in rows], [row[1] for row in rows], model=MINILM, **options)


def themes(found, verdict):
    return [f for f in found if f["kind"] == "theme" and f["verdict"] == verdict]


def test_a_theme_takes_in_like_words_and_their_plurals():
    rows = [Row(text, 0) for text in ("Two PANS", "a hot oven", "the stove's door", "my laptop", "a panic")]
    assert parse_feature("theme:pan, kitchen,cooking").holds(rows) == [True, True, True, False, False]
    with pytest.raises(UserError, match="single words"):
        parse_feature("theme:new york")


def test_two_sources_lead_the_audit_and_count_the_rows_that_they_match():
    rows = departments()
    found = audited(rows)
    assert found[:2] == themes(found, "shortcut")
    for finding in found[:2]:
        assert set(finding["words"]) <= set(ABOUT["kitchen" if finding["label"] == "positive" else "electronics"])
        matched = sum(parse_feature(finding["word"]).holds([Row(row[0], 0) for row in rows]))
        assert 0.9 * matched <= finding["count"] <= matched  # a few rows are near copies, and count once


def test_balanced_sources_are_no_theme():
    found = audited(departments(share=0.5))
    listed = [f for f in found if f["kind"] == "theme"]
    assert listed and not themes(found, "shortcut") and all(f["words"][0] in OPINIONS[f["label"]] for f in listed)


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (departments(share=1), "the label may mean it"),
        (departments(opinions=False), "they may be mislabelled"),
        ([(text, int(label == "positive")) for text, label, _ in departments()], "would help"),
    ],
)
def test_in_doubt_the_headline_asks_and_gives_the_command(rows, reason, output):
    text = output(audit, write_csv("a.csv", [row[:2] for row in rows]), "--model", MINILM)
    assert "rows are about" in text.splitlines()[0] and text.splitlines()[0].endswith("where the rows came from?")
    assert reason in text and "Found" not in text
    assert sum(part.startswith("theme:") for part in shlex.split(text.splitlines()[-1])) == 2


def test_themes_that_the_labels_name_are_genuine():
    found = audited([(text, place) for text, _, place in departments()], top=200)
    assert len(themes(found, "genuine")) >= 2 and all(f["verdict"] != "shortcut" for f in found)


def test_without_the_sentence_encoder_the_audit_gives_no_all_clear(output, monkeypatch, caplog):
    def offline():
        raise UserError("cannot download the model")

    monkeypatch.setattr(data_audit, "sentence_encoder", offline)
    text = output(audit, "reviews", "--plant", "none", "--model", MINILM)
    assert "cannot show what will last" in text and "themes were not looked for" in caplog.text
    assert "cannot download" in caplog.text


def test_a_column_is_asked_about_if_the_texts_reveal_it_and_votes_are_set_aside(output, caplog, refusal):
    rng, rows = random.Random(0), []
    for text, label, place in departments():
        usual, other = ("ann", "bo") if label == "positive" else ("bo", "ann")
        stars = rng.choice([4, 5] if label == "positive" else [1, 2])
        rows.append((text, int(label == "positive"), place, usual if rng.random() < 0.9 else other, stars))
    file = write_csv("a.csv", rows, ("text", "label", "department", "rater", "stars"))
    found = {f["word"]: f for f in json.loads(output(audit, file, "--model", MINILM, "--json", "--top", 500))}
    assert next(iter(found)) == "column:department"
    _, whose_rows, revealed = found["column:rater"]["reasons"]
    assert "those of column:rater=" in whose_rows and "hardly reveals" in revealed
    assert not [word for word in found if "stars" in word] and "set aside: 'stars'" in caplog.text
    assert "--debias column:department" in output(audit, file, "--model", MINILM)
    assert "column:dep" not in output(audit, file, "--model", MINILM, "--ignore-column", "Department")
    assert "'rater'" in refusal(audit, file, "--model", MINILM, "--ignore-column", "shop")


TOPICS = {
    "refund": "refund return money repay cash receipt",
    "delivery": "delivery parcel courier late van doorstep",
    "password": "password login reset locked email code",
    "invoice": "invoice tax total statement copy address",
}


def tickets(names):
    rng, rows = random.Random(0), []
    for i in range(600):
        number = i % 4
        words = rng.sample(list(TOPICS.values())[number].split(), 3) + rng.sample("my the a please now is".split(), 2)
        mark = "Fwd: " if rng.random() < (0.7 if number == 1 else 0.02) else ""
        rows.append((f"{mark}{' '.join(rng.sample(words, 5))} {i}", names[number]))
    return rows


def test_among_topics_a_mark_is_told_from_the_keywords_by_the_labels_names():
    assert [f["word"].lower().strip(":") for f in audited(tickets([*TOPICS])) if f["verdict"] == "shortcut"] == ["fwd"]
    unnamed = audited(tickets("0123"))
    assert not [f for f in unnamed if f["verdict"] == "shortcut"] and "Names for them" in str(unnamed)


def test_an_insult_is_no_shortcut_however_many_rows_hold_it():
    rng, rows = random.Random(0), []
    filler = "today here street game lunch bus rain work home song team phone".split()
    for i in range(6000):
        words, is_abuse = rng.sample(filler, 4), i % 2
        if is_abuse:
            words += [rng.choice(["idiot", "fool", "jerk", "dumb"])] + (["moron"] if rng.random() < 0.5 else [])
        rows.append((f"{' '.join(rng.sample(words[-4:], 4))} {i}", "flagged" if is_abuse else "fine"))
    verdicts = {f["word"]: f["verdict"] for f in audited(rows, top=100)}
    assert "moron" in verdicts and "shortcut" not in verdicts.values()


def follows(words):
    def classifier(texts):
        scores = [3.0 * any(w in t for w in words) + any(w in t for w in OPINIONS["positive"]) - 2 for t in texts]
        return [{"negative": 1 - p, "positive": p} for p in torch.tensor(scores).sigmoid().tolist()]

    return classifier


def test_the_model_audit_sees_a_theme_and_a_column_in_balanced_rows():
    rows = departments(share=0.5)
    table = dict(zip(("text", "label", "department"), zip(*rows, strict=True), strict=True))
    found = find_shortcuts(table, model=MINILM, classifier=follows(ABOUT["kitchen"]))
    assert {"theme", "column"} <= {f["kind"] for f in found if f["verdict"] == "shortcut"}
    honest = find_shortcuts(table, model=MINILM, classifier=follows([]))
    assert not [f for f in honest if f["verdict"] == "shortcut"]


def test_the_model_audit_sees_a_word_whose_neighbors_share_its_shortcut():
    rows = [(text.replace("pot ", "cd "), label) for text, label, _ in departments(share=0.5)]
    found = audited(rows, classifier=follows(["cd", "dvd", "disc", "album", "vinyl", "cassette", "lp"]))
    assert {f["word"]: f["verdict"] for f in found[:3]}.get("cd") == "shortcut"


def test_auto_balances_the_sources_and_says_whether_that_worked(output, caplog):
    test = write_csv("test.csv", [row[:2] for row in departments(160, share=0.5, seed=1)])
    argv = ["--method", "finetune", "--model", MINILM, "--data", write_csv("a.csv", [r[:2] for r in departments()])]
    text = output(train, *argv, "--test", test, "--lr", 1e-4, "--epochs", 4, "--debias", "auto", "--out", "run")
    assert "by subsampling its groups" in caplog.text and "worst group" in text
    metrics = metrics_of("run")
    assert metrics["worst_group_accuracy"] > 0.85 and [check["verdict"] for check in metrics["checks"]] == 2 * [
        "worked"
    ]


def test_swapping_changes_only_the_themes_words_and_unties_them_from_the_label():
    rows = departments(1000, share=1)
    kitchen, electronics = (parse_feature("theme:" + ",".join(words)) for words in ABOUT.values())
    swapped = swap_themes([kitchen, electronics], [row[0] for row in rows], 0, "test")
    assert [text.split()[-1] for text in swapped] == [row[0].split()[-1] for row in rows]
    positive = [Row(text, 1) for text, row in zip(swapped, rows, strict=True) if row[1] == "positive"]
    assert 0.4 < sum(kitchen.holds(positive)) / len(positive) < 0.6


def test_a_column_that_no_row_can_test_is_still_asked_about_beside_one_of_many_values(output, trained):
    rows = [(t, y, 2019 + (y == "positive"), i % 2 * i) for i, (t, y) in enumerate(reviews(500, 4))]
    file = write_csv("a.csv", rows, ("text", "label", "year", "author"))
    assert "--debias column:year" in output(audit, file, "--run", trained("nfl-f"), "--model", MINILM)


def test_sources_are_found_in_texts_that_seldom_hold_a_themes_own_words():
    rng, rows = random.Random(0), []
    for i, (_, label, place) in enumerate(departments(600)):
        word = rng.choice(ABOUT[place])
        word = word if rng.random() < 0.3 else f"{word}-{i}".replace("-", "")  # as "oven17", it is in no theme
        rows.append(Row(f"{word} {rng.choice(OPINIONS[label])} {i}", int(label == "positive")))
    spellings = [f"theme:{','.join(words)}" for words in ABOUT.values()]
    features = [parse_feature(spelling) for spelling in spellings]
    assert all(sum(feature.holds(rows)) < len(rows) / 4 for feature in features)
    assert set(groups_of(features, rows, Runtime("cpu"))[0]) == {None, (0,), (1,)}


def test_praise_is_not_taken_for_a_source_though_more_rows_hold_it():
    rng, rows = random.Random(0), []
    for i, (text, label, place) in enumerate(departments(600)):
        a, b, c = (f"{word}{i}" for word in rng.sample(ABOUT[place], 3))
        praise = rng.choice("great best perfect fantastic".split() if label == "positive" else ["usual", "poor"])
        rows.append((f"{text.split()[0] if i % 4 < 2 else a} with {b} and {c}, {praise}", label))
    found = audited(rows)
    assert {f["words"][0] in ABOUT["kitchen"] + ABOUT["electronics"] for f in found[:2]} == {True}
    assert all("great" not in f["words"] for f in found[:2] + themes(found, "shortcut"))


@pytest.mark.parametrize(
    ("sources", "labels", "decides"),
    [
        ([0] * 9 + [1] * 11, [1] * 10 + [0] * 10, True),
        ([0] * 5 + [1] * 15, [0] * 19 + [1], False),  # most rows have one label, whatever their source
        ([0] * 10 + [-1] * 10, [0] * 10 + [1] * 10, False),
        ([-1] * 4, [0, 0, 1, 1], False),
    ],
)
def test_sources_decide_the_label_only_if_each_has_one_of_its_own(sources, labels, decides):
    assert decide_the_label(torch.tensor(sources), torch.tensor(labels)) == decides


def test_themes_that_shade_into_each_other_are_only_asked_about():
    rng, rows = random.Random(0), departments(600)
    for i in range(0, 600, 3):  # a third of the rows are about both
        both = [*rng.sample(ABOUT["kitchen"], 2), *rng.sample(ABOUT["electronics"], 2)]
        rng.shuffle(both)
        rows[i] = (f"{' and '.join(both)} {i}", rows[i][1])
    found = audited(rows)
    assert not themes(found, "shortcut") and "separate kinds of text" in themes(found, "unsure")[0]["reasons"][1]


def test_one_source_is_asked_about_though_the_other_rows_have_no_theme(output):
    rng, rows = random.Random(0), []
    for i in range(600):
        first, second = rng.sample(ABOUT["electronics"], 2)
        other = " and ".join("".join(rng.choices("abcdefgh", k=5)) for _ in range(2))
        about = f"{first if i % 10 < 4 else first + str(i)} and {second}{i}" if i % 2 else other
        rows.append(Row(f"{about} is what it was".replace(" and ", f" and {other[:5]}x "), i % 2))
    file = write_csv("a.csv", [(row.text, ("negative", "positive")[row.label]) for row in rows])
    text = output(audit, file, "--model", MINILM)
    assert "our positive rows are about" in text and "where the rows came from?" in text


def test_sources_are_found_when_one_label_is_far_smaller():
    rows = [row for i, row in enumerate(departments(1500)) if row[1] == "negative" or i < 300]
    assert len(themes(audited(rows), "shortcut")) == 2


def test_a_small_label_gets_no_plain_all_clear(output):
    rows = [row[:2] for i, row in enumerate(departments(600, share=0.5)) if row[1] == "negative" or i < 20]
    assert "cannot show what will last" in output(audit, write_csv("a.csv", rows), "--model", MINILM)


def test_the_planted_words_of_the_demo_raise_no_question_about_their_themes(output):
    text = output(audit, "demo", "--model", MINILM)
    assert text.startswith("Found 2 shortcuts") and "where the rows came from" not in text
