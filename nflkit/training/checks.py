"""Did cancelling a feature work? A verdict from the test rows, with the next thing to try."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from nflkit.data import Example
from nflkit.shortcuts.features import Feature
from nflkit.training.class_metrics import interval

_MOST_COST = 0.03  # of moving the feature in the test rows
_MOST_GAP = 0.1  # between the rows of one label with the feature, and without it
_FEWEST_ROWS = 30


def check(
    feature: Feature,
    way: str,
    stress: dict[str, Any] | None,
    test: Sequence[Example],
    predictions: Sequence[int],
    labels: Sequence[str],
) -> dict[str, str]:
    """`stress` has the accuracies with the feature removed and inserted, unless only groups can test it."""
    correct = [example.label == predicted for example, predicted in zip(test, predictions, strict=True)]
    if stress and stress["cost"] is not None:
        verdict = "unknown" if len(test) < _FEWEST_ROWS else "failed" if stress["cost"] > _MOST_COST else "worked"
        reason = (
            f"Moving it in {len(test):,} test rows costs {100 * max(0.0, stress['cost']):.1f} points of mean recall."
        )
    else:
        verdict, reason = _by_groups(feature, test, correct, labels)
    advice = ""
    if verdict == "unknown":
        advice = "Judge the run on more rows that break the tie, with predict.py --evaluate."
    elif verdict == "failed" and way == "expert" and feature.is_in_text:
        advice = "Try --debias-by edit."
    elif verdict == "failed":
        advice = "Add training rows that break the tie."
        if way != "subsample":
            advice += " If every label already has rows with and without it, try --debias-by subsample."
    return {"feature": feature.spelling, "verdict": verdict, "reason": reason, "advice": advice}


def _by_groups(
    feature: Feature, test: Sequence[Example], correct: list[bool], labels: Sequence[str]
) -> tuple[str, str]:
    """Compare each label's accuracy in each group with that in the label's other rows."""
    gaps, fewest = [], len(test)
    for part in feature.by_value(test):
        held = part.holds(test)
        for label in sorted({example.label for example in test}):
            sides = [
                [c for e, c, h in zip(test, correct, held, strict=True) if (e.label, h) == (label, side)]
                for side in (True, False)
            ]
            fewest = min(fewest, *map(len, sides))
            if all(sides):
                worse, better = sorted(sides, key=fmean)
                is_clear = interval(fmean(worse), len(worse))[1] < interval(fmean(better), len(better))[0]
                where = "with it" if part is feature else f"where it is {part.value}"
                inside, outside = (f"{fmean(side):.0%}" for side in sides)
                reason = f"Of the {labels[label]} rows, {inside} are right {where}, and {outside} elsewhere."
                gap = fmean(better) - fmean(worse)
                gaps.append((is_clear and gap > _MOST_GAP, gap, reason))
    has_failed, gap, reason = max(gaps, default=(False, 0.0, ""))
    if has_failed:
        return "failed", reason
    if fewest < _FEWEST_ROWS or gap > _MOST_GAP:
        return "unknown", f"{reason} The smallest test group has only {fewest} rows.".strip()
    return "worked", reason
