"""The figures of a comparison, or of a run on new rows: as JSON has them, and as tables for a terminal or notebook."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from nflkit import terminal
from nflkit.reports import pages, results_page
from nflkit.training.ranking import Result, Verdict, verdict, worst_group


def _summary(values: list[float]) -> dict[str, Any]:
    return {"mean": fmean(values), "sd": stdev(values) if len(values) > 1 else None, "by_seed": values}


def _as_json(result: Result) -> dict[str, Any]:
    return {
        "system": result.system,
        "test": result.test,
        "runs": [str(folder) for folder in result.runs],
        "accuracy": _summary([metrics["accuracy"] for metrics in result.by_seed]),
        "macro_f1": _summary([metrics["macro_f1"] for metrics in result.by_seed]),
        "worst_group_accuracy": _summary([worst_group(metrics).accuracy for metrics in result.by_seed]),
    }


def _rows(results: Sequence[Result]) -> list[list[str]]:
    """A table of the systems on one test file."""
    rows = [[Path(results[0].test).name, "accuracy", "macro F1", "worst group", "which is most often"]]
    for result in results:
        figures, cells = _as_json(result), []
        for summary in (figures[key] for key in ("accuracy", "macro_f1", "worst_group_accuracy")):
            spread = "" if summary["sd"] is None else f" ± {100 * summary['sd']:.1f}"
            cells.append(f"{100 * summary['mean']:.1f}{spread}")
        worst = [worst_group(metrics) for metrics in result.by_seed]
        name = Counter(group.name for group in worst).most_common(1)[0][0]
        count = next(group.rows for group in worst if group.name == name)
        rows.append([result.system, *cells, f"{terminal.shortened(name)} ({count:,} rows)"])
    return rows


class Comparison(list[dict[str, Any]]):
    """The list that `compare.py --json` prints. `verdict` has its sentences, and `best` the folder to use, or None."""

    def __init__(self, results: Sequence[Result], found: Verdict) -> None:
        super().__init__(map(_as_json, results))
        self._results, self.verdict, self.best = results, found.sentences, found.run

    def _tables(self) -> dict[str, list[list[str]]]:
        tests = dict.fromkeys(result.test for result in self._results)
        return {test: _rows([result for result in self._results if result.test == test]) for test in tests}

    def __repr__(self) -> str:
        parts = [terminal.table(rows) for rows in self._tables().values()]
        if (seeds := len(self._results[0].runs)) > 1:
            parts[-1] += f"\nIn percent: the mean ± the standard deviation of {seeds} seeds."
        headline, *details = map(terminal.printable, self.verdict)
        return "\n\n".join([*parts, "\n".join(details), headline])

    def _repr_html_(self) -> str:
        return "\n".join(map(pages.table, [*self._tables().values(), [[sentence] for sentence in self.verdict]]))

    def write_report(self, path: str | Path) -> None:
        pages.check_target(Path(path))
        results_page.write(Path(path), self.verdict, self._results, self._tables())


class Evaluation(dict[str, Any]):
    """An object of `predict.py --evaluate --json`."""

    def __init__(self, metrics: dict[str, Any], result: Result) -> None:
        super().__init__(metrics)
        self._result = result

    def _repr_html_(self) -> str:
        names = {"accuracy": "accuracy", "macro_f1": "macro F1", "roc_auc": "ROC AUC"}
        names |= {"worst_group_accuracy": "worst group"}
        overall = [[name, f"{self[key]:.1%}"] for key, name in names.items() if self[key] is not None]
        tables = [[["", self["run"]], *overall], [["label", "rows", "precision", "recall", "F1"]]]
        for label, figures in self["per_class"].items():
            tables[1].append([label, figures["count"], *(f"{figures[k]:.1%}" for k in ("precision", "recall", "f1"))])
        if groups := [[g["word"], g["label"], g["count"], f"{g['accuracy']:.1%}"] for g in self["groups"]]:
            tables.append([["feature", "label", "rows", "accuracy"], *groups])
        return "\n".join(map(pages.table, tables))

    def write_report(self, path: str | Path) -> None:
        write_report(path, [self])


def write_report(path: str | Path, evaluations: Sequence[Evaluation]) -> None:
    """One page for runs that were judged on the same rows."""
    results = [evaluation._result for evaluation in evaluations]
    Comparison(results, verdict(results, of_methods=False)).write_report(path)
