"""A finished run as Python's callers get it."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from nflkit.commands import predict
from nflkit.comparing.results import Evaluation
from nflkit.keywords import given_flags, only
from nflkit.rows.sources import Tables
from nflkit.storage import run as stored
from nflkit.tables.in_memory import as_source


@dataclass(frozen=True)
class Run(stored.Run):
    def evaluate(self, data: Any, labels: Any = None, **options: Any) -> Evaluation:
        return evaluate(self, data, labels, **options)


def open_run(folder: str | Path) -> Run:
    found = stored.open_run(folder)
    return Run(**{one.name: getattr(found, one.name) for one in fields(found)})


def evaluate(run: stored.Run | str | Path, data: Any, labels: Any = None, **flags: Any) -> Evaluation:
    """The metrics of a run or a classifier on labelled rows, as `predict.py --evaluate --json` has them."""
    only(flags, "watch", "threshold", "report")
    tables = Tables()
    given = given_flags(tables, as_source(data, labels), flags)
    return predict.evaluate([stored.as_run(run, stored.open_run_or_classifier)], given, tables).evaluations[0]
