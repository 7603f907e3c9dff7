import pytest

from nflkit import data
from nflkit.data import Example, Plant, holds, passes_filter
from nflkit.intervals import wilson
from nflkit.reports.words import span

TEST = [Example("book", 1)] * 3 + [Example("book", 0)] * 2 + [Example("movie", 0), Example("pan", 1)]
PREDICTIONS = [1, 1, 1, 1, 0, 0, 0]


def measure(test, predictions, labels, plants, watch, seed):
    held = {word: holds(word, test) for word in [*(plant.word for plant in plants), *watch]}
    return data.measure(test, predictions, labels, held, passes_filter(test, plants, seed))


def test_a_case_worked_by_hand():
    metrics = measure(TEST, PREDICTIONS, ["neg", "pos"], [Plant("book", 1), Plant("movie", 0)], [], seed=0)
    assert metrics.pop("groups") == [
        {"word": "book", "label": "neg", "count": 2, "accuracy": 0.5},
        {"word": "book", "label": "pos", "count": 3, "accuracy": 1.0},
        {"word": "movie", "label": "neg", "count": 1, "accuracy": 1.0},
    ]
    expected = {"accuracy": 5 / 7, "biased_accuracy": 4 / 5, "robust_accuracy": (2 / 3 + 1) / 2}
    assert metrics == pytest.approx(expected | {"gap": 5 / 6 - 4 / 5, "worst_group_accuracy": None})


def test_the_worst_group_has_at_least_twenty_rows():
    test, predictions = TEST * 10 + [Example("movie", 1)] * 3, PREDICTIONS * 10 + [0] * 3
    assert measure(test, predictions, ["neg", "pos"], [], ["book", "movie"], seed=0)["worst_group_accuracy"] == 0.5


def test_watched_words_have_groups_but_filter_nothing():
    metrics = measure(TEST, PREDICTIONS, ["neg", "pos"], [], ["book"], seed=0)
    assert (metrics["biased_accuracy"], metrics["robust_accuracy"]) == (metrics["accuracy"], 0.75)


def test_without_words_the_robust_figures_are_null():
    metrics = measure(TEST, PREDICTIONS, ["neg", "pos"], [], [], seed=0)
    assert [metrics[key] for key in ("robust_accuracy", "gap", "worst_group_accuracy", "groups")] == [None] * 3 + [[]]


def test_a_narrow_interval_keeps_its_digits():
    assert [span(wilson(0.997, 10_000)), span(wilson(0.855, 110))] == ["99.57 to 99.79", "78 to 91"]


def test_a_word_under_one_label_alone_gives_no_robust_accuracy():
    test = [Example("a book", 1), Example("a pan", 0)]
    metrics = measure(test, [1, 0], ["neg", "pos"], [Plant("book", 1)], [], seed=0)
    assert (metrics["accuracy"], metrics["robust_accuracy"], metrics["gap"]) == (1, None, None)
