"""What a robust accuracy can hide: how a model answers when a feature is moved, and whether cancelling it worked."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from statistics import fmean
from typing import Any

from nflkit.data import FEWEST_ROWS, Example
from nflkit.features.editing import Piece, put_in, take_out
from nflkit.features.features import Feature
from nflkit.metrics import interval, mean_recall, recalls
from nflkit.runs.prediction import TextClassifier
from nflkit.thresholds import MOST_COST, MOST_GAP

Moved = dict[str, list[int]]  # the predictions for all test rows with a feature "removed", and with it "inserted"


def move(
    feature: Feature, favoured: Sequence[str], test: Sequence[Example], before: list[int], model: TextClassifier
) -> Moved:
    """It is inserted into the rows of the labels that it avoids. A change that no row would get is left out."""
    parts = [take_out(feature, example.text) for example in test]
    removed = {i: rest for i, (rest, pieces) in enumerate(parts) if pieces}
    donors = [pieces[:1] for _, pieces in parts if pieces]
    if not donors and feature.kind == "literal":
        donors = [[Piece(feature.spelling, 0)]]
    takers = [i for i, example in enumerate(test) if model.labels[example.label] not in favoured and i not in removed]
    inserted = {i: put_in(test[i].text, pieces) for i, pieces in zip(takers, cycle(donors), strict=False)}
    moved = {}
    for change, texts in (("removed", removed), ("inserted", inserted)):
        if texts:
            logits = model.logits([replace(test[i], text=text).input for i, text in texts.items()])
            new = dict(zip(texts, logits.argmax(1).tolist(), strict=True))
            moved[change] = [new.get(i, predicted) for i, predicted in enumerate(before)]
    return moved


def stress(feature: Feature, moved: Moved, truth: list[int], before: list[int]) -> dict[str, Any]:
    """The two accuracies, and as `cost` the greater fall in the labels' mean recall."""
    accuracies = {change: fmean(a == b for a, b in zip(truth, after, strict=True)) for change, after in moved.items()}
    cost = max((mean_recall(truth, before) - mean_recall(truth, after) for after in moved.values()), default=None)
    return {"feature": feature.spelling, "removed": None, "inserted": None} | accuracies | {"cost": cost}


def check(
    feature: Feature, way: str, moved: Moved, test: Sequence[Example], before: list[int], labels: Sequence[str]
) -> dict[str, str]:
    """A verdict from the worst thing that any label shows, with the next thing to try."""
    signs = [*_costs(moved, test, before, labels), *_gaps(feature, test, before, labels, needs_rows=not moved)]
    for label, (recall, _) in recalls([example.label for example in test], before).items():
        if recall <= 1 / len(labels):
            signs.append((1, 1 - recall, f"Only {recall:.0%} of the {labels[label]} test rows are right at all."))
    rank, _, reason = max(signs, default=(1, 0.0, "No test row can show it."))
    verdict, advice = ("worked", "unknown", "failed")[rank], ""
    if verdict == "unknown":
        advice = "Judge the run on more rows that break the tie, with predict.py --evaluate."
    elif verdict == "failed":
        advice = "If the feature is a part of what the label means, train without cancelling it. Otherwise "
        advice += "try --debias-by edit." if way == "expert" and feature.is_in_text else "add rows that break the tie."
    return {"feature": feature.spelling, "verdict": verdict, "reason": reason, "advice": advice}


Sign = tuple[int, float, str]  # 0 if it is fine, 1 if it may be chance and 2 if it is bad; its size; and a sentence


def _costs(moved: Moved, test: Sequence[Example], before: list[int], labels: Sequence[str]) -> Iterator[Sign]:
    """What each move costs each label."""
    for change, after in moved.items():
        for label in {example.label for example in test}:
            changes = [(before[i] == label) - (after[i] == label) for i, e in enumerate(test) if e.label == label]
            cost, is_clear = fmean(changes), sum(changes) > 2 * sum(map(abs, changes)) ** 0.5
            rank = 1 + is_clear if cost > MOST_COST else int(len(changes) < FEWEST_ROWS)
            recall = f"the recall of its {len(changes):,} {labels[label]} test rows"
            yield rank, cost, f"With it {change}, {recall} falls by {100 * max(0.0, cost):.1f} points."


def _gaps(
    feature: Feature, test: Sequence[Example], before: list[int], labels: Sequence[str], needs_rows: bool
) -> Iterator[Sign]:
    """Each label's rows with the feature, against those without it. With `needs_rows`, small groups leave a doubt."""
    for spelling, held in feature.parts(test).items():
        for label in {example.label for example in test}:
            rows = [i for i, example in enumerate(test) if example.label == label]
            inside, outside = ([before[i] == label for i in rows if held[i] == side] for side in (True, False))
            fewest = min(len(inside), len(outside))
            if fewest < FEWEST_ROWS and needs_rows:
                yield 1, 0.0, f"The smallest test group has only {fewest} rows."
            if fewest:
                worse, better = sorted((inside, outside), key=fmean)
                gap = fmean(better) - fmean(worse)
                is_clear = interval(fmean(worse), len(worse))[1] < interval(fmean(better), len(better))[0]
                where = "with it" if spelling == feature.spelling else f"where it is {spelling.partition('=')[2]}"
                shares = f"{fmean(inside):.0%} are right {where}, and {fmean(outside):.0%} elsewhere"
                if needs_rows or (is_clear and gap > MOST_GAP):
                    yield (1 + is_clear if gap > MOST_GAP else 0), gap, f"Of the {labels[label]} rows, {shares}."
