"""Which system to use: the one whose weakest group is best, if neither the seeds nor the rows can explain its lead."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, variance
from typing import Any, NamedTuple

from nflkit.terminal import shortened
from nflkit.training.class_metrics import interval, student_t

FEWEST_ROWS = 20  # a smaller group would decide the ranking by chance


class Result(NamedTuple):
    """One system on one test file."""

    system: str
    test: str
    runs: list[Path]
    by_seed: list[dict[str, Any]]  # as `evaluation.judge` gives them
    cancels: bool  # whether its runs cancelled any feature


class Group(NamedTuple):
    accuracy: float
    rows: int
    name: str


def feature_groups(metrics: dict[str, Any]) -> list[Group]:
    return [Group(g["accuracy"], g["count"], f"{g['label']}, with {g['word']}") for g in metrics["groups"]]


def label_groups(metrics: dict[str, Any]) -> list[Group]:
    return [Group(c["recall"], c["count"], label) for label, c in metrics["per_class"].items() if c["count"]]


def worst_group(metrics: dict[str, Any]) -> Group:
    """The worst pair of a feature and a label. Where no test row has a feature, the labels are the groups."""
    return min(feature_groups(metrics) or label_groups(metrics))


def weakest_group(by_file: Sequence[dict[str, Any]]) -> Group:
    """Of one run: the worst of each file, each label in a file, and each feature's groups over all the files."""
    files, labels, rows, right = [], [], Counter[str](), dict[str, float]()
    for metrics in by_file:
        labels += label_groups(metrics)
        files.append(Group(metrics["accuracy"], sum(group.rows for group in label_groups(metrics)), "all rows"))
        breaking = [Group(g["accuracy"], g["count"], f"against {g['word']}") for g in metrics["breaking"]]
        for group in feature_groups(metrics) + breaking:
            rows[group.name] += group.rows
            right[group.name] = right.get(group.name, 0.0) + group.rows * group.accuracy
    pooled = [Group(right[name] / count, count, name) for name, count in rows.items() if count]
    return min(files + [group for group in labels + pooled if group.rows >= FEWEST_ROWS])


class Standing(NamedTuple):
    results: list[Result]  # one system's, for each test file
    weakest: list[Group]  # for each seed

    @property
    def system(self) -> str:
        return self.results[0].system

    @property
    def score(self) -> float:
        return fmean(group.accuracy for group in self.weakest)

    def bounds(self) -> tuple[float, float]:
        return interval(self.score, min(group.rows for group in self.weakest))

    def leads(self, other: "Standing", of_methods: bool) -> bool:
        """Whether the lead is beyond a 95% margin. It allows for the choice of rows and, for methods, of seeds."""
        by_rows = math.hypot(self.score - self.bounds()[0], other.bounds()[1] - other.score)  # Newcombe's interval
        by_seeds, seeds = 0.0, len(self.weakest)
        if of_methods and seeds == 1:
            return False
        if of_methods:
            variances = [variance([group.accuracy for group in one.weakest]) for one in (self, other)]
            by_seeds = student_t(2 * (seeds - 1)) * math.sqrt(sum(variances) / seeds)
        return self.score - other.score > math.hypot(by_rows, by_seeds)


class Verdict(NamedTuple):
    sentences: list[str]  # the first is the headline
    run: Path | None = None  # the one to use, if there is one


def _standings(results: Sequence[Result]) -> list[Standing]:
    standings = []
    for system in dict.fromkeys(result.system for result in results):
        own = [result for result in results if result.system == system]
        by_seed = zip(*(result.by_seed for result in own), strict=True)
        standings.append(Standing(own, [weakest_group(by_file) for by_file in by_seed]))
    return standings


def _untested(standing: Standing) -> list[str]:
    """The features whose tie too few test rows break. A system that follows them would go unpunished."""
    rows: Counter[str] = Counter()
    for result in standing.results:
        for metrics in result.by_seed:
            rows.update({group["word"]: group["count"] for group in metrics["breaking"]})
    return [word for word, count in rows.items() if count < FEWEST_ROWS * len(standing.weakest)]


def verdict(results: Sequence[Result], of_methods: bool = True) -> Verdict:
    """The first system is the baseline. Without `of_methods`, the systems are given runs, so seeds do not matter."""
    standings = _standings(results)
    first, best = standings[0], max(standings, key=lambda standing: standing.score)
    level = [standing for standing in standings if not best.leads(standing, of_methods)]
    scores = ", ".join(f"{standing.score:.1%} for {standing.system}" for standing in standings)
    details = [f"The weakest group of at least {FEWEST_ROWS} test rows has an accuracy of {scores}."]
    if untested := _untested(first):
        details.append(
            f"Under {FEWEST_ROWS} test rows go against {' or '.join(map(shortened, untested[:5]))}, so a system that"
            " follows it can look best. Test on more such rows."
        )

    if len(standings) == 1:
        return Verdict([f"{best.system} is right on {best.score:.1%} of its weakest group.", *details[1:]])
    if untested and not best.results[0].cancels:
        return Verdict(["These test rows cannot say which to use.", *details])
    if of_methods and len(best.weakest) == 1:
        return Verdict(["One seed cannot tell the systems apart: give three.", *details])
    if len(level) > 1 and first in level:
        names = "them" if len(level) == len(standings) else " and ".join(standing.system for standing in level)
        return Verdict([f"The {'rows and seeds' if of_methods else 'rows'} cannot tell {names} apart.", *details])

    if others := [standing.system for standing in level if standing is not best]:
        details.append(f"Its lead over {' and '.join(others)} may be chance.")
    for ours, theirs in zip(best.results, first.results, strict=True):
        cost = fmean(a["accuracy"] - b["accuracy"] for a, b in zip(theirs.by_seed, ours.by_seed, strict=True))
        if cost >= 0.005:
            details.append(f"On {ours.test}, its accuracy is {100 * cost:.1f} points below that of {first.system}.")
    details.append("It was chosen on these test rows, which flatters it: judge it on fresh rows.")
    run = best.results[0].runs[0]  # the first seed's, since the test rows must not choose the seed too
    return Verdict([f"Use {best.system}" + (f". Its run is in {run}" if of_methods else "."), *details], run)
