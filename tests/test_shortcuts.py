import json
import math
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from conftest import PLANT, metrics_of, reviews, write_csv
from nflkit import neighbors, shortcuts, train, word_counts
from nflkit.checkpoint import open_model
from nflkit.data import Example, holds


@given(st.lists(st.tuples(st.text("abs S.-", max_size=12), st.integers(0, 2)), max_size=12))
def test_counts_follow_the_matching_rule(rows):
    examples = [Example(*row) for row in rows]
    for word, count in word_counts.count_words(examples).items():
        labels = [e.label for e, held in zip(examples, holds(word, examples), strict=True) if held]
        assert count == {label: labels.count(label) for label in labels}


def test_a_typo_does_not_inherit_a_common_words_rows():
    counts = word_counts.count_words([Example("this book", 0)] * 30 + [Example("thi books", 1)])
    assert counts == {"this": {0: 30}, "book": {0: 30, 1: 1}, "books": {1: 1}}


def test_combining_marks_belong_to_their_word():
    assert set(word_counts.count_words([Example("यह किताब अच्छी है", 0)])) == {"यह", "किताब", "अच्छी", "है"}
    assert holds("क", [Example("किताब", 0)]) == [False]


def test_a_rare_label_can_be_a_words_label():
    assert word_counts.leaning({0: 60, 1: 40}, {0: 0.9, 1: 0.1}) == 1


def test_the_expected_lean_is_a_gaussian_process_that_leaves_the_word_out():
    torch.manual_seed(0)
    vectors, leans, noise = torch.randn(9, 16), torch.randn(7, 3), torch.rand(7)
    stems, labels = [*range(8), 2], torch.tensor([0, 1, 2] * 3)  # word 7 is no anchor; word 8 is word 2's plural
    found = shortcuts._expected_leans(vectors, list(range(7)), leans, noise, stems, labels)
    unit = torch.nn.functional.normalize(vectors - vectors[:7].mean(0))
    kernel = (unit @ unit.T + (unit @ unit.T).relu() ** 2) / 2
    for word, stem in enumerate(stems):
        rest = [i for i in range(7) if i != stem]
        weights = torch.linalg.solve(kernel[rest][:, rest] + torch.diag(noise[rest] + 0.05), leans[rest, labels[word]])
        assert found[word].item() == pytest.approx((kernel[stem, rest] @ weights).item(), abs=1e-5)


def test_surprise_is_the_minimum_over_the_true_log_odds():
    theta = torch.linspace(-8, 8, 160_001).double()
    deviance = 2 * (90 * (math.log(0.9) - theta.sigmoid().log()) + 10 * (math.log(0.1) - (-theta).sigmoid().log()))
    for expected, sign in ((0.5, 1), (4.0, -1)):
        statistic = (deviance + (theta - expected) ** 2 / (0.05 + 2 / 10 + 0.1 * expected**2)).min()
        found = shortcuts._surprise(*torch.tensor([[90], [100], [expected], [0.5]]).double())
        assert found.item() == pytest.approx(sign * statistic.sqrt().item(), abs=1e-4)


def test_planted_words_stand_apart_from_genuine_ones_in_the_bundled_reviews(output):
    planted = json.loads(output(neighbors, "--detect", "--data", "reviews", "--json"))
    assert {(s["word"], s["label"], s["share"]) for s in planted[:2]} == {
        ("book", "positive", 1),
        ("movie", "negative", 1),
    }
    assert planted[2]["score"] < shortcuts._AUTO_SCORE < planted[1]["score"]
    assert not {"books", "movies"} & {s["word"] for s in planted}


def test_the_audit_handles_several_classes(tiny):
    rng = random.Random(0)
    rows = [Example(text, rng.choice([0, 0, 1, 3])) for text, _ in reviews(2000, 0)]  # label 2 has no rows
    rows = [e for e in rows if e.label == 3 or "cable" not in e.text]
    suspects = shortcuts.audit(word_counts.count_words(rows), open_model(tiny["roberta"]), min_count=1)
    assert (suspects[0].word, suspects[0].label, suspects[0].share) == ("cable", 3, 1)
    assert suspects[0].rows == sum("cable" in e.text for e in rows)


def test_a_tiny_file_has_no_suspects(tiny, output):
    file = write_csv("a.csv", [("good", "yes"), ("bad", "no")])
    assert output(neighbors, "--detect", "--data", file, "--model", tiny["bert"], "--json") == "[]\n"


def test_offsets_explain_the_word_and_leave_the_prior():
    training = [Example("a book", 1)] * 100 + [Example("a pan", 0)] * 300 + [Example("a pan", 1)] * 100
    offsets = shortcuts.cancelling_offsets(["book"], training, [Example("Books!", 0), Example("pans", 0)], 2)
    assert offsets[0, 1] - offsets[0, 0] > 4
    assert torch.equal(offsets[-2], offsets[0])
    assert not offsets[100:500].any()
    assert not offsets[-1].any()


def test_cancelling_weakens_a_shortcut_and_leaves_the_groups(flags):
    rng = random.Random(0)  # many labels are noise, so the planted words are the better cue
    noisy = [(t, rng.choice(["positive", "negative"]) if rng.random() < 0.6 else y) for t, y in reviews(900, 1)]
    data = ("--data", write_csv("a.csv", noisy), "--test", write_csv("b.csv", reviews(300, 2)), *PLANT, "--dropout", 0)
    train.main(flags("finetune", *data, "--epochs", 12, "--out", "plain"))
    train.main(flags("finetune", *data, "--epochs", 12, "--debias", "book", "movie", "--out", "cancelled"))
    plain, cancelled = metrics_of("plain"), metrics_of("cancelled")
    assert cancelled["robust_accuracy"] > plain["robust_accuracy"] + 0.15
    assert [g["count"] for g in plain["groups"]] == [g["count"] for g in cancelled["groups"]]


def test_with_nothing_suspect_auto_says_so_and_changes_nothing(flags, capsys):
    train.main(flags("finetune", "--debias", "auto", "--out", "auto"))
    assert "nothing is cancelled" in capsys.readouterr().err
    train.main(flags("finetune", "--out", "plain"))
    assert metrics_of("auto") == metrics_of("plain")
