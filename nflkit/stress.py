"""What a robust accuracy can hide: groups with no test rows, and how accuracy changes when a feature is moved."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import compress, cycle
from statistics import fmean
from typing import Any

from nflkit.data import Example
from nflkit.editing import Piece, put_in, take_out
from nflkit.features import Feature


def missing_groups(
    test: Sequence[Example], labels: Sequence[str], held: Mapping[str, Sequence[bool]]
) -> list[dict[str, str]]:
    """The pairs of a feature and a label that no test row has."""
    present = {word: {example.label for example in compress(test, rows)} for word, rows in held.items()}
    return [{"word": word, "label": name} for word in held for i, name in enumerate(labels) if i not in present[word]]


def favoured_labels(feature: Feature, examples: Sequence[Example], labels: Sequence[str]) -> list[str]:
    """The labels under which the feature is more frequent than in all the rows."""
    total = Counter(example.label for example in examples)
    holding = Counter(example.label for example in compress(examples, feature.holds(examples)))
    return [labels[i] for i in sorted(holding) if holding[i] * total.total() > holding.total() * total[i]]


def stress(
    feature: Feature,
    favoured: Sequence[str],
    test: Sequence[Example],
    labels: Sequence[str],
    predictions: Sequence[int],
    predict: Callable[[list[str]], list[int]],
) -> dict[str, Any]:
    """Accuracy on all test rows with the feature removed, and with it put into the rows of the labels it avoids.

    A figure is None if no row would change.
    """

    def accuracy_with(edited: dict[int, str]) -> float | None:
        if not edited:
            return None
        new = dict(zip(edited, predict(list(edited.values())), strict=True))
        return fmean(new.get(i, predictions[i]) == example.label for i, example in enumerate(test))

    parts = [take_out(feature, example.text) for example in test]
    removed = {i: rest for i, (rest, pieces) in enumerate(parts) if pieces}
    donors = [pieces[:1] for _, pieces in parts if pieces]
    if not donors and not feature.spelling.startswith("re:"):
        donors = [[Piece(feature.spelling, 0)]]
    takers = [i for i, example in enumerate(test) if labels[example.label] not in favoured and i not in removed]
    inserted = {i: put_in(test[i].text, pieces) for i, pieces in zip(takers, cycle(donors), strict=False)}
    return {"feature": feature.spelling, "removed": accuracy_with(removed), "inserted": accuracy_with(inserted)}
