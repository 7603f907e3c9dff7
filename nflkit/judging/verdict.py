"""Which system to use: the best one, if neither the rows nor the seeds can explain its lead."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from statistics import fmean, variance
from typing import NamedTuple

from nflkit.intervals import Interval, Score, paired_margin, score, student_t
from nflkit.judging import differences
from nflkit.judging.examiner import Judged
from nflkit.storage.metrics import Baselines
from nflkit.thresholds import FEWEST_ROWS, NOTABLE_COST


class Result(NamedTuple):
    """One system on one set of rows. A system is a method with a run for each seed, or one given run."""

    system: str
    test: str
    runs: list[Path]
    by_seed: list[Judged]
    debiased: frozenset[str] = frozenset()  # the features that every one of its runs debiased

    def mean(self, metric: str) -> float:
        return fmean(getattr(one.metrics, metric) for one in self.by_seed)


class Outcome(Enum):
    TOO_FEW_ROWS = auto()
    OTHER_LABELS = auto()  # the runs read different label columns
    UNTESTED_SHORTCUT = auto()  # too few rows are counterexamples of a feature
    ALONE = auto()
    ONE_SEED = auto()
    LEVEL = auto()
    OPEN_QUESTION = auto()  # the audit could not judge a feature
    GIVES_UP = auto()
    USELESS = auto()  # the best is no better than always giving one label
    BETTER = auto()


@dataclass
class Verdict:
    outcome: Outcome
    systems: list[Result]  # on the rows that decide, with the baseline first
    by_worst_group: bool = False  # or else by mean recall
    values: dict[str, float] = field(default_factory=dict)  # by system
    best: Result | None = None
    rival: Result | None = None  # the baseline, or the second best if the baseline is the best
    lead: float = 0.0
    interval: Interval = (0.0, 0.0)  # of that lead
    level: list[str] = field(default_factory=list)  # the other systems that the best does not clearly lead
    baselines: Baselines | None = None
    absent_labels: list[str] = field(default_factory=list)
    given_up: list[str] = field(default_factory=list)  # by the best
    untested: list[str] = field(default_factory=list)
    questions: Sequence[str] = ()
    costs: dict[str, float] = field(default_factory=dict)  # in accuracy, by test file, of the best against the baseline

    @property
    def run(self) -> Path | None:
        """The folder to use. It is the first seed's, since the test rows must not choose that too."""
        return self.best.runs[0] if self.best and self.outcome is Outcome.BETTER else None


def verdict(
    deciding: Sequence[Result],
    others: Sequence[Result] = (),
    by_worst_group: bool = False,
    of_methods: bool = False,
    questions: Sequence[str] = (),
) -> Verdict:
    """`deciding` has each system on the rows that decide, and `others` has them on each test file.

    Without `of_methods` the systems are given runs, so seeds do not matter. `questions` are features that may be
    shortcuts, and that no group tests.
    """
    first = deciding[0]
    if any(len(one.rows) < FEWEST_ROWS or len({row.label for row in one.rows}) < 2 for one in first.by_seed):
        return Verdict(Outcome.TOO_FEW_ROWS, list(deciding))
    untested = _untested(first) if by_worst_group else []
    by_worst_group &= all(one.worst_rows for result in deciding for one in result.by_seed)
    scores = {result.system: [_score(one, by_worst_group) for one in result.by_seed] for result in deciding}
    values = {system: fmean(one.value for one in by_seed) for system, by_seed in scores.items()}
    best, *rest = sorted(deciding, key=lambda result: -values[result.system])
    found = Verdict(Outcome.ALONE, list(deciding), by_worst_group, values, best, untested=untested, questions=questions)
    found.baselines = _baselines(deciding)
    found.absent_labels = [name for name, one in best.by_seed[0].metrics.per_class.items() if not one.count]

    if rest:
        margins = {one.system: _margin(scores[best.system], scores[one.system], of_methods) for one in rest}
        found.rival = rest[0] if best is first else first
        found.lead = values[best.system] - values[found.rival.system]
        found.interval = (found.lead - margins[found.rival.system], found.lead + margins[found.rival.system])
        found.level = [system for system, margin in margins.items() if values[best.system] - values[system] <= margin]
        found.given_up = _given_up(best.system, [*deciding, *others])
        found.costs = _costs(best.system, first.system, others)
    found.outcome = _outcome(found, of_methods)
    return found


def _outcome(found: Verdict, of_methods: bool) -> Outcome:
    assert found.best is not None
    if set(found.untested) - found.best.debiased:
        return Outcome.UNTESTED_SHORTCUT
    if found.rival is None:
        return Outcome.ALONE
    if found.given_up and found.lead > 0:
        return Outcome.GIVES_UP
    if of_methods and len(found.best.by_seed) == 1:
        return Outcome.ONE_SEED
    if found.rival.system in found.level:
        return Outcome.LEVEL
    if found.baselines and found.best.mean("mean_recall") <= found.baselines.commonest:
        return Outcome.USELESS
    return Outcome.OPEN_QUESTION if found.questions else Outcome.BETTER


def _score(judged: Judged, by_worst_group: bool) -> Score:
    if not by_worst_group:
        return differences.recall_score(judged.rows, judged.predictions)
    outcomes = differences.outcomes(judged.rows, judged.predictions)
    return score([[outcomes[i] for i in judged.worst_rows]])


def _margin(ours: Sequence[Score], theirs: Sequence[Score], of_methods: bool) -> float:
    """Half the width of a lead's interval. It allows for the choice of rows and, between methods, of seeds."""
    by_seeds = 0.0
    if of_methods and len(ours) > 1:
        variances = [variance([one.value for one in scores]) for scores in (ours, theirs)]
        by_seeds = student_t(2 * (len(ours) - 1)) * math.sqrt(sum(variances) / len(ours))
    return math.hypot(paired_margin(ours, theirs), by_seeds)


def _untested(result: Result) -> list[str]:
    """A system that follows a feature goes unpunished if few rows are its counterexamples."""
    by_feature = zip(*(one.metrics.breaking for one in result.by_seed), strict=True)
    return [groups[0].word or "" for groups in by_feature if fmean(group.count for group in groups) < FEWEST_ROWS]


def _baselines(results: Sequence[Result]) -> Baselines:
    """Where the systems learnt different rows, the best of their bags of words."""
    by_system = [[one.metrics.baselines for one in result.by_seed if one.metrics.baselines] for result in results]
    words = [fmean(one.words or 0 for one in by_seed) for by_seed in by_system if by_seed[0].words is not None]
    return Baselines(fmean(one.commonest for one in by_system[0]), max(words, default=None))


def _given_up(system: str, results: Sequence[Result]) -> list[str]:
    """The labels that the system gives up with any seed, on any of the rows, and that another system keeps."""
    lost: list[str] = []
    for ours in (result for result in results if result.system == system):
        for theirs in (result for result in results if result.test == ours.test and result.system != system):
            for our, their in zip(ours.by_seed, theirs.by_seed, strict=True):
                # Two given runs may have different labels, so theirs are renumbered by whether they are right.
                is_right = {
                    row.input: row.label == label for row, label in zip(their.rows, their.predictions, strict=True)
                }
                their_labels = [row.label if is_right.get(row.input) else -1 for row in our.rows]
                truth = [row.label for row in our.rows]
                lost += [our.labels[i] for i in differences.given_up(truth, our.predictions, their_labels)]
    return list(dict.fromkeys(lost))


def _costs(system: str, baseline: str, results: Sequence[Result]) -> dict[str, float]:
    accuracy = {(result.system, result.test): result.mean("accuracy") for result in results}
    costs = {result.test: accuracy[baseline, result.test] - accuracy[system, result.test] for result in results}
    return {test: cost for test, cost in costs.items() if cost >= NOTABLE_COST}
