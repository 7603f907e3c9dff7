"""Which system to use: the one whose worst group is best, if neither the seeds nor the rows can explain its lead."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, variance
from typing import Any, NamedTuple

from nflkit.data import FEWEST_ROWS, worst_group
from nflkit.metrics import interval, student_t
from nflkit.reports.metrics_tables import group_name
from nflkit.terminal import shortened

NOTHING_TESTED = "No shortcut was tested. If you suspect one, name it with --watch."


class Result(NamedTuple):
    """One system on one test file."""

    system: str
    test: str
    runs: list[Path]
    by_seed: list[dict[str, Any]]  # as `results.judged` gives them
    cancelled: set[str]  # the features that every one of its runs cancelled

    def worst(self) -> list[dict[str, Any]]:
        """Each seed's worst group, if each has one. Where no feature has a group that counts, the labels stand in."""
        found = [worst_group(m["groups"] + m["breaking"]) or worst_group(label_groups(m)) for m in self.by_seed]
        return [group for group in found if group] if all(found) else []

    def score(self) -> float:
        return fmean([group["accuracy"] for group in self.worst()] or [0])

    def lowest_recall(self) -> float:
        """Of any label, as a mean over the seeds. A label with too few rows counts at the top of its interval."""

        def recall(group: dict[str, Any]) -> float:
            share, rows = group["accuracy"], group["count"]
            return share if rows >= FEWEST_ROWS else interval(share, rows)[1]

        return fmean(min(map(recall, label_groups(metrics))) for metrics in self.by_seed)

    def leads(self, other: "Result", of_methods: bool) -> bool:
        """Whether the lead is beyond a 95% margin. It allows for the choice of rows and, for methods, of seeds."""
        ours, theirs = (interval(one.score(), min(g["count"] for g in one.worst())) for one in (self, other))
        by_rows = math.hypot(self.score() - ours[0], theirs[1] - other.score())  # Newcombe's interval
        by_seeds, seeds = 0.0, len(self.by_seed)
        if of_methods:
            variances = [variance([group["accuracy"] for group in one.worst()]) for one in (self, other)]
            by_seeds = student_t(2 * (seeds - 1)) * math.sqrt(sum(variances) / seeds)
        return self.score() - other.score() > math.hypot(by_rows, by_seeds)


def label_groups(metrics: dict[str, Any]) -> list[dict[str, Any]]:
    classes = metrics["per_class"].items()
    return [
        {"word": None, "label": name, "count": c["count"], "accuracy": c["recall"]} for name, c in classes if c["count"]
    ]


def commonest(groups: Sequence[dict[str, Any]]) -> str:
    """The group that most seeds name, with its size."""
    rows = {group_name(group): group["count"] for group in reversed(groups)}
    return "".join(f"{name} ({rows[name]:,} rows)" for name, _ in Counter(map(group_name, groups)).most_common(1))


class Verdict(NamedTuple):
    sentences: list[str]  # the first is the headline
    run: Path | None = None  # the one to use, if there is one


def verdict(results: Sequence[Result], deciding: str, of_methods: bool = True, doubt: str = "") -> Verdict:
    """By the results on the test rows called `deciding`. The first system is the baseline.

    Without `of_methods`, the systems are given runs, so seeds do not matter. `doubt` is a sentence about a shortcut
    that the groups may miss. With one, no system is recommended.
    """
    systems = [result for result in results if result.test == deciding]
    first, best = systems[0], max(systems, key=Result.score)
    if not first.worst():
        return Verdict([f"These test rows are too few to judge by: a group needs {FEWEST_ROWS}."])
    details = [
        f"{one.system} is right on {one.score():.1%} of its worst group: {commonest(one.worst())}." for one in systems
    ]
    details.append(f"That is on the {deciding or 'test rows'}, among groups of {FEWEST_ROWS} rows or more.")
    # A system that follows a feature goes unpunished if few rows break its tie. In production that is no fault.
    breaking = [] if deciding else zip(*(metrics["breaking"] for metrics in first.by_seed), strict=True)
    untested = [seeds[0]["word"] for seeds in breaking if fmean(group["count"] for group in seeds) < FEWEST_ROWS]
    if doubt or not (deciding or first.by_seed[0]["breaking"]):
        details.append(doubt or NOTHING_TESTED)
    if untested:
        details.append(
            f"Under {FEWEST_ROWS} test rows have {' or '.join(map(shortened, untested[:5]))} with a label that is"
            " unusual for it, so a system that follows it can look best. Test on more such rows."
        )

    if set(untested) - best.cancelled:
        return Verdict(["These test rows cannot show whether a shortcut is followed.", *details])
    if len(systems) == 1:
        return Verdict(details)
    if of_methods and len(best.by_seed) == 1:
        return Verdict(["One seed cannot tell the systems apart: give three.", *details])
    level = [one.system for one in systems if not best.leads(one, of_methods)]
    if len(level) > 1 and first.system in level:
        names = "them" if len(level) == len(systems) else " and ".join(level)
        return Verdict([f"The {'rows and seeds' if of_methods else 'rows'} cannot tell {names} apart.", *details])
    if doubt:
        return Verdict([f"{best.system} leads, but it may follow a shortcut that was not tested.", *details])
    if best.lowest_recall() < max(min(one.score(), one.lowest_recall()) for one in systems):
        lowest = fmean(min(group["accuracy"] for group in label_groups(metrics)) for metrics in best.by_seed)
        return Verdict([f"{best.system} leads in its groups, but one label's recall falls to {lowest:.1%}.", *details])

    if others := [system for system in level if system != best.system]:
        details.append(f"The lead of {best.system} over {' and '.join(others)} may be chance.")
    accuracy = {(one.system, one.test): fmean(metrics["accuracy"] for metrics in one.by_seed) for one in results}
    for test in dict.fromkeys(result.test for result in results if result.test):
        if (cost := accuracy[first.system, test] - accuracy[best.system, test]) >= 0.005:
            details.append(
                f"On {Path(test).name}, {best.system} is {100 * cost:.1f} points less accurate than {first.system}."
            )
    details.append("A winner that was chosen on test rows is flattered by them: judge it on fresh rows.")
    headline = f"Use {best.system}."
    if best.score() < 0.5:
        headline = f"{best.system} is the best, but it still gets most of its worst group wrong."
    return Verdict([headline, *details], best.runs[0])  # the first seed's, since the test rows must not choose that too
