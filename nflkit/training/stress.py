"""What a robust accuracy can hide: groups with no test rows, and how accuracy changes when a feature is moved."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress, cycle
from statistics import fmean
from typing import Any

from nflkit.data import Example
from nflkit.runs.prediction import TextClassifier
from nflkit.shortcuts.editing import Piece, put_in, take_out
from nflkit.shortcuts.features import Feature


def missing_groups(
    test: Sequence[Example], labels: Sequence[str], held: Mapping[str, Sequence[bool]]
) -> list[dict[str, str]]:
    """The pairs of a feature and a label that no test row has."""
    present = {word: {example.label for example in compress(test, rows)} for word, rows in held.items()}
    return [{"word": word, "label": name} for word in held for i, name in enumerate(labels) if i not in present[word]]


def count_rows(feature: Feature, examples: Sequence[Example]) -> Counter[int]:
    return Counter(example.label for example in compress(examples, feature.holds(examples)))


def favoured_labels(count: Mapping[int, int], shares: Mapping[int, float], labels: Sequence[str]) -> list[str]:
    """The labels that have a greater share of a feature's rows than they have of all words."""
    return [labels[i] for i in sorted(count) if count[i] > shares.get(i, 0) * sum(count.values())]


def stress(
    feature: Feature, favoured: Sequence[str], test: Sequence[Example], predictions: list[int], model: TextClassifier
) -> dict[str, Any]:
    """Accuracy on all test rows with the feature removed, and with it put into the rows of the labels it avoids.

    `cost` is the greater fall in the labels' mean recall, where a rare label counts in full. A figure is None if no
    row would change.
    """

    costs: list[float] = []

    def accuracy_with(edited: dict[int, str]) -> float | None:
        if not edited:
            return None
        new = dict(zip(edited, model.logits(list(edited.values())).argmax(1).tolist(), strict=True))
        after = [new.get(i, predicted) for i, predicted in enumerate(predictions)]
        costs.append(_mean_recall(test, predictions) - _mean_recall(test, after))
        return fmean(predicted == example.label for predicted, example in zip(after, test, strict=True))

    parts = [take_out(feature, example.text) for example in test]
    removed = {i: rest for i, (rest, pieces) in enumerate(parts) if pieces}
    donors = [pieces[:1] for _, pieces in parts if pieces]
    if not donors and not feature.spelling.startswith("re:"):
        donors = [[Piece(feature.spelling, 0)]]
    takers = [i for i, example in enumerate(test) if model.labels[example.label] not in favoured and i not in removed]
    inserted = {i: put_in(test[i].text, pieces) for i, pieces in zip(takers, cycle(donors), strict=False)}
    figures = {"feature": feature.spelling, "removed": accuracy_with(removed), "inserted": accuracy_with(inserted)}
    return figures | {"cost": max(costs, default=None)}


def _mean_recall(test: Sequence[Example], predictions: Sequence[int]) -> float:
    rows = Counter(example.label for example in test)
    right = Counter(e.label for e, predicted in zip(test, predictions, strict=True) if e.label == predicted)
    return fmean(right[label] / count for label, count in rows.items())
