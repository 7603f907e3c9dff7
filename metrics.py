"""Biased accuracy, robust accuracy and the groups between them (section 5.2)."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from data import Example, Plant, holds, passes_filter


def measure(
    test: Sequence[Example],
    predictions: Sequence[int],
    labels: Sequence[str],
    plants: Sequence[Plant],
    watch: Sequence[str],
    seed: int,
) -> dict[str, Any]:
    """The figures of metrics.json, from predictions on the unfiltered test rows."""
    correct = [e.label == predicted for e, predicted in zip(test, predictions, strict=True)]

    def by_label(chosen: Sequence[bool]) -> dict[int, list[bool]]:
        outcomes = defaultdict(list)
        for example, right, wanted in zip(test, correct, chosen, strict=True):
            if wanted:
                outcomes[example.label].append(right)
        return dict(sorted(outcomes.items()))

    words = {word.lower(): word for word in [*(p.word for p in plants), *watch]}.values()
    held = {word: holds(word, test) for word in words}
    groups: list[dict[str, Any]] = [
        {"word": word, "label": labels[label], "count": len(outcomes), "accuracy": fmean(outcomes)}
        for word in words
        for label, outcomes in by_label(held[word]).items()
    ]
    # Biased: the rows that planting would keep.
    kept = [right for right, passes in zip(correct, passes_filter(test, plants, seed), strict=True) if passes]
    biased = fmean(kept) if kept else None
    # Robust: every row with one of the words, each label weighing the same.
    challenge = by_label([any(h[i] for h in held.values()) for i in range(len(test))])
    robust = fmean(fmean(outcomes) for outcomes in challenge.values()) if challenge else None
    return {
        "accuracy": fmean(correct),
        "biased_accuracy": biased,
        "robust_accuracy": robust,
        "gap": None if robust is None or biased is None else robust - biased,
        "worst_group_accuracy": min((group["accuracy"] for group in groups), default=None),
        "groups": groups,
    }
