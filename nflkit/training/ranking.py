"""Which system to use: the one whose weakest group is best, if neither the seeds nor the rows can explain its lead."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, variance
from typing import Any, NamedTuple

from nflkit.terminal import shortened
from nflkit.training.class_metrics import interval, student_t

FEWEST_ROWS = 20  # a smaller group would decide the ranking by chance
NOTHING_TESTED = "No shortcut was tested. If you suspect one, name it with --watch."


class Result(NamedTuple):
    """One system on one test file."""

    system: str
    test: str
    runs: list[Path]
    by_seed: list[dict[str, Any]]  # as `evaluation.judge` gives them
    cancelled: set[str]  # the features that every one of its runs cancelled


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
    of_files, to_pool = [], defaultdict[str, list[Group]](list)
    for metrics in by_file:
        whole = Group(metrics["accuracy"], sum(group.rows for group in label_groups(metrics)), "all rows")
        breaking = [Group(g["accuracy"], g["count"], f"unusual for {g['word']}") for g in metrics["breaking"]]
        of_files += [whole, *label_groups(metrics)]
        for group in [whole, *feature_groups(metrics), *breaking]:
            to_pool[group.name] += [group] if group.rows else []
    pooled = [_pooled(parts) for parts in to_pool.values() if parts]
    return min((group for group in of_files + pooled if group.rows >= FEWEST_ROWS), default=pooled[0])


def _pooled(parts: Sequence[Group]) -> Group:
    rows = [part.rows for part in parts]
    return Group(fmean([part.accuracy for part in parts], rows), sum(rows), parts[0].name)


def commonest(groups: Sequence[Group]) -> str:
    """The group that most seeds name, with its size."""
    name = Counter(group.name for group in groups).most_common(1)[0][0]
    rows = next(group.rows for group in groups if group.name == name)
    return f"{shortened(name)} ({rows:,} {'row' if rows == 1 else 'rows'})"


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


def verdict(results: Sequence[Result], of_methods: bool = True, doubt: str = "") -> Verdict:
    """The first system is the baseline. Without `of_methods`, the systems are given runs, so seeds do not matter.

    `doubt` is a sentence about a shortcut that the groups may miss. With one, no system is recommended.
    """
    standings = _standings(results)
    first, best = standings[0], max(standings, key=lambda standing: standing.score)
    level = [standing for standing in standings if not best.leads(standing, of_methods)]
    details = [
        f"{standing.system} is right on {standing.score:.1%} of its weakest group: {commonest(standing.weakest)}."
        for standing in standings
    ]
    details.append(f"That counts labels as groups too, and leaves out groups of under {FEWEST_ROWS} rows.")
    if doubt or not first.results[0].by_seed[0]["breaking"]:
        details.append(doubt or NOTHING_TESTED)
    if untested := _untested(first):
        details.append(
            f"Under {FEWEST_ROWS} test rows have {' or '.join(map(shortened, untested[:5]))} with a label that is"
            " unusual for it, so a system that follows it can look best. Test on more such rows."
        )

    if set(untested) - best.results[0].cancelled:
        return Verdict(["These test rows cannot show whether a shortcut is followed.", *details])
    if len(standings) == 1:
        return Verdict(details)
    if of_methods and len(best.weakest) == 1:
        return Verdict(["One seed cannot tell the systems apart: give three.", *details])
    if len(level) > 1 and first in level:
        names = "them" if len(level) == len(standings) else " and ".join(standing.system for standing in level)
        return Verdict([f"The {'rows and seeds' if of_methods else 'rows'} cannot tell {names} apart.", *details])
    if doubt:
        return Verdict([f"{best.system} leads, but it may follow a shortcut that was not tested.", *details])
    return _recommended(best, first, level, details)


def _recommended(best: Standing, first: Standing, level: Sequence[Standing], details: list[str]) -> Verdict:
    if others := [standing.system for standing in level if standing is not best]:
        details.append(f"The lead of {best.system} over {' and '.join(others)} may be chance.")
    for ours, theirs in zip(best.results, first.results, strict=True):
        cost = fmean(a["accuracy"] - b["accuracy"] for a, b in zip(theirs.by_seed, ours.by_seed, strict=True))
        if cost >= 0.005:
            name = Path(ours.test).name
            details.append(f"On {name}, {best.system} is {100 * cost:.1f} points less accurate than {first.system}.")
    details.append("A winner that was chosen on test rows is flattered by them: judge it on fresh rows.")
    run = best.results[0].runs[0]  # the first seed's, since the test rows must not choose the seed too
    headline = f"Use {best.system}."
    if best.score < 0.5:
        headline = f"{best.system} is the best, but it still gets most of its weakest group wrong."
    return Verdict([headline, *details], run)
