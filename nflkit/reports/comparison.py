"""The figures of a comparison, or of a run on new rows: as JSON has them, and as tables for a terminal or notebook."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from nflkit import terminal
from nflkit.reports import pages, results_page
from nflkit.runs.json_files import read_metrics
from nflkit.training.ranking import NOTHING_TESTED, Result, Verdict, commonest, verdict, worst_group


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


def _rows(results: Sequence[Result], title: str) -> list[list[str]]:
    """A table of the systems on one test file."""
    rows = [[title, "accuracy", "macro F1", "worst group", "that group"]]
    for result in results:
        figures, cells = _as_json(result), []
        for summary in (figures[key] for key in ("accuracy", "macro_f1", "worst_group_accuracy")):
            spread = "" if summary["sd"] is None else f" ± {100 * summary['sd']:.1f}"
            cells.append(f"{100 * summary['mean']:.1f}{spread}")
        rows.append([result.system, *cells, commonest([worst_group(metrics) for metrics in result.by_seed])])
    return rows


class Comparison(list[dict[str, Any]]):
    """The list that `compare.py --json` prints. `verdict` has its sentences, and `best` the folder to use, or None."""

    def __init__(self, results: Sequence[Result], found: Verdict) -> None:
        super().__init__(map(_as_json, results))
        self._results, self.verdict, self.best = results, found.sentences, found.run

    def conclusion(self) -> list[str]:
        return self.verdict[:1] + ([f"Its run is in {self.best}"] if self.best else [])

    def _tables(self) -> dict[str, list[list[str]]]:
        titles = {result.test: Path(result.test).name for result in self._results}
        if len(set(titles.values())) < len(titles):
            titles = {test: test for test in titles}
        return {test: _rows([r for r in self._results if r.test == test], title) for test, title in titles.items()}

    def __repr__(self) -> str:
        parts = [terminal.table(rows) for rows in self._tables().values()]
        if (seeds := len(self._results[0].runs)) > 1:
            parts[-1] += f"\nIn percent: the mean ± the standard deviation of {seeds} seeds."
        for lines in (self.verdict[1:], self.conclusion()):
            parts.append("\n".join(map(terminal.printable, lines)))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        sentences = [[sentence] for sentence in self.conclusion() + self.verdict[1:]]
        return "\n".join(map(pages.table, [*self._tables().values(), sentences]))

    def write_report(self, path: str | Path) -> None:
        pages.check_target(Path(path))
        results_page.write(Path(path), self.conclusion() + self.verdict[1:], self._results, self._tables())


class Evaluation(dict[str, Any]):
    """An object of `predict.py --evaluate --json`."""

    def __init__(self, metrics: dict[str, Any], test: str, for_page: Callable[[], dict[str, Any]]) -> None:
        super().__init__(metrics)
        self._test, self._for_page = test, for_page

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return dict, (dict(self),)  # a copy or a pickle is the figures alone

    def as_result(self) -> Result:
        folder = Path(self["run"])
        return Result(self["run"], self._test, [folder], [self._for_page()], set(read_metrics(folder)["cancelled"]))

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
    """One page for runs that were judged on the same rows. No audit has looked for shortcuts to test."""
    results = [one.as_result() for one in {one["run"]: one for one in evaluations}.values()]
    doubt = "" if results[0].by_seed[0]["breaking"] else NOTHING_TESTED
    Comparison(results, verdict(results, of_methods=False, doubt=doubt)).write_report(path)
