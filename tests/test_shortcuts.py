import json
import math
import random
import shlex
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch

from conftest import ROOT, metrics_of, reviews, write_csv
from nflkit import find_shortcuts, train
from nflkit.commands import audit
from nflkit.features.features import parse_feature
from nflkit.models.embeddings import open_embeddings
from nflkit.rows.dataset import Dataset, Splitting, load_dataset
from nflkit.rows.files import Task
from nflkit.rows.row import Fingerprint, Row
from nflkit.rows.sources import Sources
from nflkit.runtime import Runtime
from nflkit.shortcuts import data_audit, meaning
from nflkit.shortcuts.candidates import Corpus
from nflkit.tables.reading import Reading
from readers import examples_of


def test_the_expected_lean_is_a_gaussian_process_that_leaves_the_word_out():
    torch.manual_seed(0)
    vectors, leans, noise = torch.randn(8, 16), torch.randn(7, 3), torch.rand(7)  # word 7 is no anchor
    model = meaning.MeaningModel(vectors[:7], leans, noise)
    unit = torch.nn.functional.normalize(vectors - vectors[:7].mean(0))
    kernel = (unit @ unit.T + (unit @ unit.T).relu() ** 2) / 2

    def expected(words):
        rest = [i for i in range(7) if i not in words]
        return kernel[words][:, rest] @ torch.linalg.solve(
            kernel[rest][:, rest] + (noise[rest] + 0.05).diag(), leans[rest]
        )

    found = model.of_words(vectors, torch.tensor([*range(7), -1]))
    torch.testing.assert_close(found, torch.cat([expected([word]) for word in range(8)]))
    family = model.of_family(model.kernel(vectors[[1, 4, 7]]), torch.ones(3), torch.tensor([1, 4, -1]))
    torch.testing.assert_close(family, expected([1, 4, 7]).mean(0))


def test_surprise_is_the_minimum_over_the_true_log_odds():
    theta = torch.linspace(-8, 8, 160_001).double()
    deviance = 2 * (90 * (math.log(0.9) - theta.sigmoid().log()) + 10 * (math.log(0.1) - (-theta).sigmoid().log()))
    for expected, sign in ((0.5, 1), (4.0, -1)):
        statistic = (deviance + (theta - expected) ** 2 / (0.05 + 2 / 10 + 0.1 * expected**2)).min()
        found = meaning.surprise(*torch.tensor([[90], [100], [expected], [0.5]]).double())
        assert found.item() == pytest.approx(sign * statistic.sqrt().item(), abs=1e-4)


def test_planted_words_stand_apart_from_genuine_ones_in_the_bundled_reviews(output):
    found = json.loads(output(audit, "reviews", "--json"))
    judged = {(s["word"], s["label"], s["share"]) for s in found if s["verdict"] == "shortcut"}
    assert judged == {("book", "positive", 1), ("movie", "negative", 1)}
    assert not {"books", "movies"} & {s["word"] for s in found}


def test_the_audit_handles_several_classes(tiny):
    rng = random.Random(0)
    rows = [Row(f"{text} x{i}", rng.choice([0, 0, 1, 3])) for i, (text, _) in enumerate(reviews(2000, 0))]
    rows = [e for e in rows if e.label == 3 or "cable" not in e.text]  # and label 2 has no rows
    rows = [replace(row, fingerprint=Fingerprint(i, i)) for i, row in enumerate(rows)]
    dataset = Dataset(Task(list("abcd")))
    first = data_audit.audit(rows, dataset, open_embeddings(tiny["roberta"]), Runtime("cpu")).suspects[0]
    assert (first.word, first.label, first.share) == ("cable", 2, 1)  # the third of the labels that have rows


def test_a_test_file_does_not_change_which_rows_the_audit_counts(tiny):
    """Among 200 rows, a passage in 25 of them is a signature. Among 3,200 it is rare, and makes them near copies."""
    rng = random.Random(0)

    def words(count):
        return " ".join("".join(rng.choices("abcdefghij", k=6)) for _ in range(count))

    passage = words(30)
    write_csv("train.csv", [(f"{words(6)} {passage}" if i < 25 else words(12), "ab"[i % 2]) for i in range(200)])
    write_csv("test.csv", [(words(12), "ab"[i % 2]) for i in range(3000)])
    for test in (None, "test.csv"):
        dataset = load_dataset(Sources("train.csv", test=test), Reading(), Splitting())
        assert len({row.copy_of for row in dataset.train}) == (176 if test else 200)
        assert data_audit.audit(dataset.train, dataset, open_embeddings(tiny["roberta"]), Runtime("cpu")).copies == 0


@pytest.mark.parametrize("number", ["$5", "€5", "£5", "¥5", "#5", "5%", "٥%", "7/10", "9:30", "1,000.5", "3-4"])
def test_a_number_shape_has_the_rows_that_its_spelling_matches(number):
    texts = [f"{before}{number}{after}" for before in ("", "a ", "a", "1", "(") for after in ("", ".", "th", "0 b")]
    rows = [Row(text, i % 2) for i, text in enumerate([*texts, " ".join(number), "5 and 5", "none"])]
    shapes = [suspect for suspect in Corpus(rows, 1).forms() if suspect.kind == "pattern"]
    assert shapes
    for shape in shapes:
        assert shape.rows.tolist() == [i for i, held in enumerate(parse_feature(shape.word).holds(rows)) if held]


@pytest.mark.parametrize("form", ["toys", "toy's"])
def test_a_plural_or_possessive_shares_its_words_place(tiny, form):
    rows = [(f"{text} x{i}", label) for i, (text, label) in enumerate(reviews(600, 0))]
    rows += [(f"{form} y{i}", "positive") for i in range(5)]
    assert {"toy", form} & {f["word"] for f in find_shortcuts(rows, model=tiny["roberta"], top=99)} == {"toy"}


def test_a_tiny_file_has_no_suspects(tiny, output):
    file = write_csv("a.csv", [("good", "yes"), ("bad", "no")])
    assert output(audit, file, "--model", tiny["bert"], "--json") == "[]\n"


def marked(mark):
    """The bundled reviews with nothing planted, and a mark on half of the positive ones."""
    rng, rows = random.Random(0), examples_of("reviews").train[::2]
    return [(mark(e.text, rng) if e.label and rng.random() < 0.5 else e.text, "ab"[e.label]) for e in rows]


@pytest.mark.parametrize(
    ("mark", "word", "kind"),
    [
        (lambda text, _: f"(Wire) - {text}", "(Wire) -", "phrase"),
        (lambda text, _: f"{text} 🙂", "🙂", "symbol"),
        (lambda text, _: f"<br /> {text}", "<br />", "symbol"),
        (lambda text, rng: f"{text} {rng.randrange(999)}/{rng.randrange(999)}", r"re:\d+/\d+", "pattern"),
    ],
)
def test_each_kind_of_mark_is_found_and_spelt_as_watch_reads_it(tiny, mark, word, kind):
    rows = marked(mark)
    found = {f["word"]: f for f in find_shortcuts(rows, model=tiny["roberta"], top=5)}[word]
    assert (found["kind"], found["verdict"], found["label"]) == (kind, "shortcut", "b")
    assert found["count"] == sum(parse_feature(word).holds([Row(text, 0) for text, _ in rows]))
    assert all(rows[example["row"]][0] == example["text"] for example in found["examples"])


def test_a_column_is_reported_but_never_called_a_shortcut(tiny):
    rows = [
        (text, label, "web" if label == "b" and i % 3 else "mail")
        for i, (text, label) in enumerate(marked(lambda t, _: t))
    ]
    found = find_shortcuts(write_csv("a.csv", rows, ("text", "label", "source")), model=tiny["roberta"])
    assert [(f["word"], f["verdict"]) for f in found[:2]] == [
        ("column:source", "unsure"),
        ("column:source=web", "unsure"),
    ]


def test_chinese_and_emoji_are_seen(tiny):
    found = find_shortcuts(ROOT / "tests/cases/chinese.csv", model=tiny["roberta"], top=50)
    assert all(any(mark in f["word"] for f in found) for mark in ("周", "🙂"))


def test_with_topics_for_labels_no_keyword_is_a_shortcut(tiny, output):
    rng = random.Random(0)
    topics = [["".join(rng.choices("abcdefghijk", k=7)) for _ in range(12)] for _ in range(4)]
    file = write_csv("a.csv", [(" ".join(rng.sample(topics[i % 4], 5)), i % 4) for i in range(1200)])
    text = output(audit, file, "--model", tiny["bert"])
    assert "A model would rely on" in text and "The labels seem to be topics" in text and "Found" not in text


def test_near_duplicates_count_once_and_conflicts_are_reported(tiny, caplog):
    long = "one two three four five six seven eight nine ten eleven twelve"
    texts = [long, long.removesuffix(" twelve"), long.removeprefix("one two "), "quite another text", long.upper()]
    find_shortcuts(texts, ["a", "a", "a", "a", "b"], model=tiny["bert"])
    assert "were not counted: 2" in caplog.text and "different labels: 0 and 4" in caplog.text


def test_the_suggested_command_runs_and_cancels_the_shortcut(tiny, output):
    file = write_csv("my file.csv", marked(lambda text, _: f"(Wire) - {text}"))
    printed = output(audit, file, "--model", tiny["roberta"])
    assert printed.startswith("Found") and "(Wire) -" in printed.splitlines()[0]
    flags = shlex.split(printed.splitlines()[-1])[2:]
    assert tiny["roberta"] in flags
    report = output(train, *flags, "--limit", 60, "--epochs", 1)
    assert "(Wire) -" in report and metrics_of("out/finetune")["cancelled"] == ["(Wire) -"]


def test_a_length_that_decides_the_label_is_not_offered_to_debias(tiny, output):
    rows = [(f"{'very ' * 20 * (i % 2)}{text} x{i}", "ab"[i % 2]) for i, (text, _) in enumerate(reviews(1200, 0))]
    printed = output(audit, write_csv("a.csv", rows), "--model", tiny["roberta"])
    assert "length:>" in printed and "length:>" not in printed.splitlines()[-1]


def test_the_page_shows_a_users_text_as_text(tiny, output, refusal):
    attack = '<script src="x">alert(1)</script>'
    rows = [(text, f"<b>{label}") for text, label in marked(lambda text, _: f"{attack} {text}")]
    output(audit, write_csv("<i>.csv", rows), "--model", tiny["roberta"], "--report", "audit.html")
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(Path("audit.html").read_text(encoding="utf-8"))
    assert "mark" in tags
    assert not tags & {"script", "b", "i", "link", "img"}
    assert attack in "".join(texts)

    Path("mine.html").write_text("<p>my page</p>")
    assert "not an earlier report" in refusal(audit, "<i>.csv", "--report", "mine.html")


def test_a_word_is_not_called_genuine_just_because_its_rows_are_hard(tiny):
    """The word marks positive rows whose other words are mostly seen under the negative label."""
    others = examples_of("reviews").train[1::2]
    hard = [(f"Gizmo {e.text}", "b") for e in others if e.label == 0][:60]
    found = find_shortcuts(marked(lambda text, _: text) + hard, model=tiny["roberta"])
    first = next(finding for finding in found if finding["kind"] == "word")
    assert (first["word"], first["verdict"]) == ("gizmo", "unsure")
