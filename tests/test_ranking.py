import random
from pathlib import Path

import pytest

from nflkit.comparing import ranking
from nflkit.comparing.ranking import Result


def verdict(results, **options):
    """Each result stands both for its file and for all test rows together."""
    return ranking.verdict([*results, *(one._replace(test="") for one in results)], "", **options)


def result(system, against, rows=500, usual=0.95, cancelled=(), test="test.csv"):
    """`against` has each seed's accuracy on the rows that break the tie."""

    def metrics(accuracy):
        group = {"word": "book", "label": "bad", "count": rows, "accuracy": accuracy}
        classes = {"good": {"recall": usual, "count": 2000}, "bad": {"recall": usual, "count": 2000}}
        return {"accuracy": usual, "per_class": classes, "groups": [group] if rows else [], "breaking": [group]}

    runs = [Path(system, str(seed)) for seed in range(len(against))]
    return Result(system, test, runs, [metrics(accuracy) for accuracy in against], set(cancelled))


def test_a_clear_lead_names_the_first_seeds_run_with_its_cost_and_a_warning():
    found = verdict([result("plain", [0.5, 0.52, 0.48]), result("ours", [0.8, 0.85, 0.82], usual=0.91)])
    assert (found.run, found.sentences[0]) == (Path("ours/0"), "Use ours.")
    assert "4.0 points less accurate" in found.sentences[-2] and "fresh rows" in found.sentences[-1]


def test_neither_noisy_seeds_nor_few_rows_nor_one_seed_make_a_lead():
    for plain, ours, rows in (([0.4, 0.7, 0.55], [0.6, 0.8, 0.7], 5000), ([0.6] * 3, [0.75] * 3, 25), ([0], [1], 5000)):
        found = verdict([result("plain", plain, rows), result("ours", ours, rows)])
        assert found.run is None and "cannot tell" in found.sentences[0]


def test_two_given_runs_need_no_seeds():
    assert verdict([result("a", [0.5]), result("b", [0.9])], of_methods=False).run == Path("b/0")


def test_a_system_that_follows_a_shortcut_never_wins_on_rows_that_do_not_test_it():
    found = verdict(
        [result("plain", [0] * 3, 0, usual=0.99), result("ours", [0] * 3, 0, usual=0.9, cancelled=["book"])]
    )
    assert found.run is None and "have book with" in found.sentences[-1]
    other = verdict([result("ours", [0] * 3, 0, usual=0.9), result("other", [0] * 3, 0, usual=0.99, cancelled=["so"])])
    assert other.run is None and other.sentences[0] == verdict([result("alone", [0], 5)]).sentences[0]


def test_a_doubt_withholds_the_advice_and_a_poor_winner_is_called_so():
    results = [result("plain", [0.02] * 3), result("ours", [0.2] * 3)]
    assert "still gets most of its worst group wrong" in verdict(results).sentences[0]
    assert verdict(results, doubt="Is it the site?").run is None


def test_too_few_test_rows_decide_nothing():
    tiny = {"accuracy": 0, "per_class": {"good": {"recall": 0, "count": 4}}, "groups": [], "breaking": []}
    found = verdict([result(name, [0.5] * 3)._replace(by_seed=[tiny] * 3) for name in "ab"])
    assert found.run is None and "too few" in found.sentences[0]


def test_a_system_that_gives_up_a_label_is_not_recommended():
    found = verdict([result("plain", [0.6] * 3), result("ours", [0.9] * 3, usual=0.4)])
    assert found.run is None and "recall falls to 40.0%" in found.sentences[0]


def test_a_tie_behind_the_baseline_is_named_and_a_tie_ahead_of_it_too():
    def systems(*shares):
        return [result(name, [share] * 3) for name, share in zip("abc", shares, strict=True)]

    assert verdict(systems(0.8, 0.81, 0.4)).sentences[0] == "The rows and seeds cannot tell a and b apart."
    assert "The lead of b over c may be chance." in verdict(systems(0.4, 0.81, 0.8)).sentences


def test_equal_systems_are_rarely_told_apart():
    rng = random.Random(0)

    def draw(name):
        of_rows = rng.gauss(0.7, (0.7 * 0.3 / 500) ** 0.5)
        return result(name, [rng.gauss(of_rows, 0.04) for _ in range(3)])

    assert sum(verdict([draw("a"), draw("b"), draw("c")]).run is not None for _ in range(1000)) <= 50


@pytest.mark.parametrize("order", [1, -1])
def test_a_system_that_never_gives_a_rare_label_is_not_recommended(order):
    def system(name, usual, rare):
        classes = {"ok": {"recall": usual, "count": 85}, "abusive": {"recall": rare, "count": 15}}
        metrics = {"accuracy": usual, "per_class": classes, "groups": [], "breaking": []}
        return Result(name, "test.csv", [Path(name)] * 3, [metrics] * 3, set())

    found = verdict([system("fair", 0.85, 0.87), system("blind", 1.0, 0.0)][::order])
    assert found.run is None and "recall falls to 0.0%" in found.sentences[0]
