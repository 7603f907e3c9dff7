"""Markdown tables, and their cells."""

import re
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import Any

from nflkit import terminal

ACCURACIES = ("biased", "robust", "gap", "worst group")  # the headings of `accuracy_cells`


def markdown(rows: Iterable[Sequence[object]]) -> str:
    lines = [[re.sub(r"([\\|*_`<>\[\]$&~])", r"\\\1", terminal.printable(str(cell))) for cell in row] for row in rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in [lines[0], ["---"] * len(lines[0]), *lines[1:]])


def spread(values: Iterable[float | None], scale: float = 100, digits: int = 1) -> str:
    """The mean over seeds and, with several, the standard deviation."""
    known = [scale * value for value in values if value is not None]
    if not known:
        return "no rows"
    return f"{fmean(known):.{digits}f}" + (f" ± {stdev(known):.{digits}f}" if len(known) > 1 else "")


def accuracy_cells(metrics: list[dict[str, Any]]) -> list[str]:
    keys = ("biased_accuracy", "robust_accuracy", "gap", "worst_group_accuracy")
    return [spread(m[key] for m in metrics) for key in keys]


def robust_by_seed(metrics: list[dict[str, Any]]) -> str:
    return ", ".join(spread([m["robust_accuracy"]]) for m in metrics)
