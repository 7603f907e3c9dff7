"""The verdict between systems, and how often its intervals are right."""

import random
from pathlib import Path

import pytest
import torch

from nflkit.features.features import parse_feature
from nflkit.intervals import mean_recall_interval, recalls, wilson
from nflkit.judging import metrics
from nflkit.judging.checks import worst_sign
from nflkit.judging.examiner import Examiner
from nflkit.judging.verdict import Outcome, Result, verdict
from nflkit.reports.verdicts import sentences
from nflkit.rows.row import Row
from nflkit.storage.memory import Memory
from nflkit.storage.prediction import Threshold

LABELS = ["bad", "good"]


def judged(rows, are_right, watch=(), labels=LABELS):
    predictions = [
        row.label if right else (row.label + 1) % len(labels) for row, right in zip(rows, are_right, strict=True)
    ]
    examiner = Examiner(labels, (), Memory(favoured={"book": ["good"]}), watch=watch)
    return examiner.judge(rows, torch.eye(len(labels))[predictions])


def rows_of(*counts):
    labels = [label for label, count in enumerate(counts) for _ in range(count)]
    return [Row("", label, group=i) for i, label in enumerate(labels)]


def by_recall(name, counts, recalls_of_labels, seeds=1, labels=LABELS):
    are_right = [
        i < recall * count for count, recall in zip(counts, recalls_of_labels, strict=True) for i in range(count)
    ]
    return Result(name, "test.csv", [Path(name)] * seeds, [judged(rows_of(*counts), are_right, labels=labels)] * seeds)


def result(system, against, counterexamples=300, usual=0.95, debiased=()):
    """`against` has each seed's accuracy on the counterexamples of `book`."""
    rows = rows_of(400, 400) + [Row("book", 0, group=-1 - i) for i in range(counterexamples)]
    others = [i < usual * 400 for i in range(400)] * 2
    by_seed = [
        judged(rows, others + [i < share * counterexamples for i in range(counterexamples)], ["book"])
        for share in against
    ]
    return Result(
        system, "test.csv", [Path(system, str(seed)) for seed in range(len(against))], by_seed, frozenset(debiased)
    )


def between(*results, **options):
    found = verdict(results, results, **{"by_worst_group": True, "of_methods": True} | options)
    return found, sentences(found, "test rows")


def test_a_clear_lead_names_the_first_seeds_run_with_its_size_and_its_cost():
    found, told = between(result("plain", [0.5, 0.52, 0.48]), result("ours", [0.8, 0.85, 0.81], usual=0.75))
    assert found.run == Path("ours/0") and told[0].startswith("ours is better than plain by 32.1 points of worst-group")
    assert "points less accurate than plain" in told[-2] and told[-1].startswith(f"Use {found.run}.")


@pytest.mark.parametrize(
    ("plain", "ours", "rows", "outcome"),
    [
        ([0.4, 0.7, 0.55], [0.6, 0.8, 0.7], 300, Outcome.LEVEL),
        ([0.6] * 3, [0.68] * 3, 25, Outcome.LEVEL),
        ([0.3], [1], 300, Outcome.ONE_SEED),
    ],
)
def test_neither_noisy_seeds_nor_few_rows_nor_one_seed_make_a_lead(plain, ours, rows, outcome):
    found, _ = between(result("plain", plain, rows), result("ours", ours, rows))
    assert (found.run, found.outcome) == (None, outcome)


def test_two_given_runs_need_no_seeds():
    assert between(result("a", [0.5]), result("b", [0.9]), of_methods=False)[0].run == Path("b/0")


def test_a_system_that_follows_a_shortcut_never_wins_on_rows_that_do_not_test_it():
    found, told = between(result("plain", [0] * 3, 0, 0.99), result("ours", [0] * 3, 0, 0.8, ["book"]))
    assert found.run is None and told[0] == "These test rows cannot show whether a shortcut is followed."


def test_an_open_question_withholds_the_advice_and_a_poor_winner_is_called_so():
    results = [result("plain", [0.02] * 3), result("ours", [0.2] * 3)]
    assert "It still gets most of its worst group wrong." in between(*results)[1]
    assert between(*results, questions=["column:site"])[0].run is None


@pytest.mark.parametrize("counts", [(4, 4), (50, 0)])
def test_too_few_rows_or_one_label_decide_nothing(counts):
    found, told = between(by_recall("a", counts, (0, 0)), by_recall("b", counts, (1, 1)), of_methods=False)
    assert found.run is None and "cannot judge" in told[0]


def test_the_mean_recall_decides_however_skewed_the_labels_are():
    large, fair = by_recall("large", (880, 120), (0.99, 0.5)), by_recall("fair", (880, 120), (0.85, 0.85))
    assert between(large, fair, by_worst_group=False, of_methods=False)[0].run == Path("fair")


@pytest.mark.parametrize("order", [1, -1])
def test_a_system_that_gives_up_a_label_on_any_rows_is_not_advised(order):
    labels = ["billing", "delivery", "security"]
    shares = {"old": ((0.5, 0.6, 0), (0.9, 0.9, 1)), "new": ((1, 1, 0), (0.9, 0.9, 0))}
    production = [
        by_recall(name, (50, 50, 0), own[0], labels=labels)._replace(test="production") for name, own in shares.items()
    ]
    old_rows = [by_recall(name, (50, 50, 8), own[1], labels=labels) for name, own in shares.items()]
    found = verdict(production[::order], old_rows[::order])
    told = sentences(found, "production rows")
    assert found.run is None and told[0] == 'new leads in mean recall, but it gives up the label "security".'
    assert any(sentence.startswith('No row here has the label "security"') for sentence in told)


def test_a_winner_that_is_no_better_than_one_label_is_not_advised():
    found, told = between(
        by_recall("a", (200, 200), (0.3, 0.3)), by_recall("b", (200, 200), (0.48, 0.48)), of_methods=False
    )
    assert found.run is None and not any(sentence.startswith("Use ") for sentence in told)


def share_of_leads(first, second, trials=300):
    """Two models on 100 rows. A row has its own difficulty, so they mostly make the same mistakes."""
    rng = random.Random(0)
    rows = rows_of(50, 50)
    leads = 0
    for _ in range(trials):
        hardness = [rng.random() for _ in rows]
        systems = [
            Result(name, "", [Path(name)], [judged(rows, [h + rng.gauss(0, 0.03) < share for h in hardness])])
            for name, share in (("first", first), ("second", second))
        ]
        leads += verdict(systems).run is not None
    return leads / trials


def test_a_paired_test_finds_a_lead_of_ten_points_and_seldom_one_that_is_not_there():
    assert share_of_leads(0.7, 0.8) > 0.75 and share_of_leads(0.75, 0.75) <= 0.05


@pytest.mark.parametrize("labels", [2, 10, 20])
@pytest.mark.parametrize("recall", [0.6, 0.8, 0.9])
def test_the_interval_of_a_mean_recall_holds_it_about_19_times_in_20(labels, recall):
    rng = random.Random(0)
    held = 0
    for _ in range(1000):
        truth = [row % labels for row in range(100)]
        low, high = mean_recall_interval(recalls(truth, [y if rng.random() < recall else -1 for y in truth]).values())
        held += low <= recall <= high
    assert 0.92 <= held / 1000 <= 0.985


@pytest.mark.parametrize("values", [10, 20, 50])
def test_a_fair_model_seldom_fails_on_a_column_of_many_values(values):
    rng = random.Random(0)
    rows = [Row("", i % 2, None, {"shop": str(i // 2 % values)}) for i in range(50 * values)]
    failed = 0
    for _ in range(40):
        predictions = [row.label if rng.random() < 0.8 else 1 - row.label for row in rows]
        failed += worst_sign(parse_feature("column:shop"), {}, rows, predictions, LABELS).outcome == "failed"
    assert failed <= 2


def test_the_threshold_for_a_precision_is_the_lowest_whose_interval_reaches_it():
    rng = random.Random(0)
    chances = [round(rng.random(), 3) for _ in range(2000)]
    rows = [Row("", int(rng.random() < chance)) for chance in chances]
    logits = torch.tensor([[1 - chance, chance] for chance in chances]).clamp(min=1e-6).log()
    probabilities = logits.softmax(1)[:, 1].tolist()

    def interval(threshold):
        given = [row.label for row, p in zip(rows, probabilities, strict=True) if p >= threshold]
        return wilson(sum(given) / len(given), len(given))

    found = metrics.for_precision(rows, logits, Threshold(1, 0.8, True), LABELS)
    assert found.interval == pytest.approx(interval(found.threshold)) and found.interval[0] >= 0.8
    assert all(interval(p)[0] < 0.8 for p in probabilities if p < found.threshold)
    assert metrics.for_precision(rows, logits, Threshold(1, 0.999, True), LABELS).threshold is None
    assert metrics.for_precision([Row("", 1)] * len(rows), logits, Threshold(1, 0.8, True), LABELS).threshold is None
