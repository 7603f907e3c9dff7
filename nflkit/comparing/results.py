"""The figures of a comparison, or of a run on new rows: as JSON has them, and as tables for a terminal or notebook."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from torch import Tensor

from nflkit import terminal
from nflkit.comparing import page
from nflkit.comparing.ranking import NOTHING_TESTED, Result, Verdict, commonest, verdict
from nflkit.data import Example
from nflkit.reports import pages
from nflkit.runs.prediction import decide
from nflkit.text import joined
from nflkit.training.evaluation import Examiner

_MISTAKES = 10


def judged(examiner: Examiner, test: Sequence[Example], logits: Tensor, threshold: Any = None) -> dict[str, Any]:
    """The figures of a model's logits, with its most confident mistakes."""
    labels, predictions, probabilities = examiner.labels, decide(logits, threshold), logits.softmax(1).tolist()
    mistakes: list[dict[str, Any]] = [
        {"row": i + 1 if row.number is None else row.number, "text": joined(row.input), "label": labels[row.label]}
        | {"predicted": labels[predicted], "probability": probabilities[i][predicted]}
        for i, (row, predicted) in enumerate(zip(test, predictions, strict=True))
        if predicted != row.label
    ]
    mistakes.sort(key=lambda mistake: -mistake["probability"])
    return examiner.judge(test, logits, threshold) | {"mistakes": mistakes[:_MISTAKES]}


def _summary(values: list[float]) -> dict[str, Any]:
    mean = fmean(values) if values else None
    return {"mean": mean, "sd": stdev(values) if len(values) > 1 else None, "by_seed": values}


def _as_json(result: Result) -> dict[str, Any]:
    return {
        "system": result.system,
        "test": str(result.test),
        "runs": [str(folder) for folder in result.runs],
        "accuracy": _summary([metrics["accuracy"] for metrics in result.by_seed]),
        "macro_f1": _summary([metrics["macro_f1"] for metrics in result.by_seed]),
        "worst_group_accuracy": _summary([group["accuracy"] for group in result.worst()]),
    }


def _rows(results: Sequence[Result], title: str) -> list[list[str]]:
    """A table of the systems on one test file."""
    rows = [[title, "accuracy", "macro F1", "worst group", "that group"]]
    for result in results:
        figures, cells = _as_json(result), []
        for summary in (figures[key] for key in ("accuracy", "macro_f1", "worst_group_accuracy")):
            spread = "" if summary["sd"] is None else f" ± {100 * summary['sd']:.1f}"
            cells.append(f"{100 * summary['mean']:.1f}{spread}" if summary["by_seed"] else "-")
        rows.append([result.system, *cells, commonest(result.worst())])
    return rows


class Comparison(list[dict[str, Any]]):
    """The list that `compare.py --json` prints. `verdict` has its sentences, and `best` the folder to use, or None."""

    def __init__(self, results: Sequence[Result], found: Verdict, data_name: str) -> None:
        super().__init__(map(_as_json, results))
        self._results, self.verdict, self.best = results, found.sentences, found.run
        self._title = f"{', '.join(dict.fromkeys(result.system for result in results))} on {data_name}"

    def sentences(self) -> list[str]:
        """The headline, where its run is, and then the details."""
        return [self.verdict[0], *([f"Its run is in {self.best}"] if self.best else []), *self.verdict[1:]]

    def _tables(self) -> dict[str, list[list[str]]]:
        titles = {result.test: Path(result.test).name for result in self._results}
        if len(set(titles.values())) < len(titles):
            titles = {test: test for test in titles}
        return {test: _rows([r for r in self._results if r.test == test], title) for test, title in titles.items()}

    def __repr__(self) -> str:
        parts = [terminal.table(rows) for rows in self._tables().values()]
        if (seeds := len(self._results[0].runs)) > 1:
            parts[-1] += f"\nIn percent: the mean ± the standard deviation of {seeds} seeds."
        sentences, last = [*map(terminal.printable, self.sentences())], 2 if self.best else 1
        return "\n\n".join([*parts, "\n".join(sentences[last:]), "\n".join(sentences[:last])])

    def _repr_html_(self) -> str:
        return "\n".join(map(pages.table, [*self._tables().values(), [[sentence] for sentence in self.sentences()]]))

    def write_report(self, path: str | Path) -> None:
        pages.check_target(Path(path))
        page.write(Path(path), self._title, self.verdict, self._results, self._tables())


class Evaluation(dict[str, Any]):
    """An object of `predict.py --evaluate --json`."""

    def __init__(self, metrics: dict[str, Any], result: Result) -> None:
        super().__init__(metrics)
        self._result = result  # for a page

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return dict, (dict(self),)  # a copy or a pickle is the figures alone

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
    results = [one._result for one in {one["run"]: one for one in evaluations}.values()]
    doubt = "" if results[0].by_seed[0]["breaking"] else NOTHING_TESTED
    found = verdict([result._replace(test="") for result in results], "", of_methods=False, doubt=doubt)
    Comparison(results, found, Path(results[0].test).name).write_report(path)
