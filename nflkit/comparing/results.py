"""What a comparison and an evaluation give: the content of their JSON, which also shows itself as tables."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from nflkit.judging.verdict import Result, Verdict
from nflkit.reports import pages, results_page, verdicts
from nflkit.reports.blocks import Block, Text, in_terminal
from nflkit.storage.records import as_json

_METRICS = ("accuracy", "mean_recall", "macro_f1", "worst_group_accuracy")


def _as_json(result: Result) -> dict[str, Any]:
    keys: dict[str, Any] = {"system": result.system, "test": result.test, "runs": [str(run) for run in result.runs]}
    for metric in _METRICS:
        values = results_page.values_of(result, metric)
        if metric == "worst_group_accuracy" and not values:  # where no feature has a group, the labels stand in
            values = results_page.lowest_recalls(result)
        spread = stdev(values) if len(values) > 1 else None
        keys[metric] = {"mean": fmean(values) if values else None, "sd": spread, "by_seed": values}
    return keys


class Comparison(list[dict[str, Any]]):
    """The list that `compare.py --json` prints. `verdict` has its sentences, and `best` the folder to use, or None."""

    def __init__(self, results: Sequence[Result], found: Verdict, where: str, data_name: str) -> None:
        """`where` names the rows that decided."""
        super().__init__(map(_as_json, results))
        self.verdict = verdicts.sentences(found, where)
        self.best = found.run
        self._results = results
        self._title = f"{', '.join(dict.fromkeys(result.system for result in results))} on {data_name}"

    def _blocks(self) -> list[Block]:
        tables = [results_page.summary(own, name) for name, own in results_page.by_test(self._results).items()]
        return [*tables, results_page.spread_note(self._results), Text(self.verdict)]

    def __repr__(self) -> str:
        return in_terminal(self._blocks())

    def _repr_html_(self) -> str:
        return pages.in_notebook(self._blocks())

    def write_report(self, path: str | Path) -> None:
        results_page.write(Path(path), self._title, self.verdict, self._results)


class Evaluation(dict[str, Any]):
    """An object of `predict.py --evaluate --json`."""

    def __init__(self, run: Path, metrics: Any, blocks: Sequence[Block], comparison: Comparison) -> None:
        super().__init__({"run": str(run)} | as_json(metrics))
        self._blocks = blocks
        self._comparison = comparison

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return dict, (dict(self),)  # a copy or a pickle is the metrics alone

    def _repr_html_(self) -> str:
        return pages.in_notebook(self._blocks)

    def write_report(self, path: str | Path) -> None:
        self._comparison.write_report(path)
