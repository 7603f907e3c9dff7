"""The test figures beyond the paper's, which training and `predict.py --evaluate` both report."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nflkit import stress
from nflkit.class_metrics import class_metrics
from nflkit.data import Example
from nflkit.features import Feature


def further_metrics(
    test: Sequence[Example],
    predictions: Sequence[int],
    labels: Sequence[str],
    held: Mapping[str, Sequence[bool]],
    stressed: Mapping[Feature, Sequence[str]],
    predict: Callable[[list[str]], list[int]],
) -> dict[str, Any]:
    """`stressed` has the watched and cancelled features, each with the labels that it favours."""
    in_text = {feature: favoured for feature, favoured in stressed.items() if feature.pattern}
    return class_metrics([example.label for example in test], predictions, labels) | {
        "missing_groups": stress.missing_groups(test, labels, held),
        "stress": [stress.stress(*pair, test, labels, predictions, predict) for pair in in_text.items()],
    }
