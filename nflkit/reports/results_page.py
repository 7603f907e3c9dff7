"""Systems side by side, in a terminal and on a page: the verdict, each group with its interval, and the mistakes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev

from nflkit.intervals import wilson
from nflkit.judging.examiner import Judged
from nflkit.judging.verdict import Result
from nflkit.reports import metrics_tables, pages
from nflkit.reports.blocks import Block, Chart, Details, Heading, Line, Table, Text
from nflkit.reports.verdicts import usual_worst_group
from nflkit.reports.words import counted, group_name
from nflkit.storage.metrics import Group
from nflkit.text import joined
from nflkit.thresholds import FEWEST_ROWS

_MOST_GROUPS, _MISTAKES, _LONGEST_TEXT = 12, 10, 600
_COLUMNS = {"mean_recall": "mean recall", "accuracy": "accuracy", "macro_f1": "macro F1"}


def values_of(result: Result, metric: str) -> list[float]:
    """Each seed's value, if each has one."""
    values = [getattr(one.metrics, metric) for one in result.by_seed]
    return [] if None in values else values


def lowest_recalls(result: Result) -> list[float]:
    """Each seed's, among the labels with enough rows."""
    by_seed = [[g.accuracy for g in one.metrics.label_groups if g.count >= FEWEST_ROWS] for one in result.by_seed]
    return [min(recalls) for recalls in by_seed] if all(by_seed) else []


def by_test(results: Sequence[Result]) -> dict[str, list[Result]]:
    """By the name of each set of rows, which is its whole path only where two have the same."""
    tests = list(dict.fromkeys(result.test for result in results))
    is_distinct = len({Path(test).name for test in tests}) == len(tests)
    return {Path(test).name if is_distinct else test: [one for one in results if one.test == test] for test in tests}


def summary(results: Sequence[Result], title: str, with_auc: bool = False) -> Table:
    """The systems on one set of rows."""
    columns = _COLUMNS | ({"roc_auc": "ROC AUC"} if with_auc else {})
    has_groups = any(values_of(result, "worst_group_accuracy") for result in results)
    if has_groups:
        columns |= {"worst_group_accuracy": "worst group"}
    rows = [[title, *columns.values(), "that group" if has_groups else ""]]
    for result in results:
        cells = [_mean_and_spread(values_of(result, metric)) for metric in columns]
        rows.append([result.system, *cells, usual_worst_group(result)])
    return Table(rows)


def _mean_and_spread(values: Sequence[float]) -> str:
    if not values:
        return "-"
    return f"{100 * fmean(values):.1f}" + (f" ± {100 * stdev(values):.1f}" if len(values) > 1 else "")


def spread_note(results: Sequence[Result]) -> Text:
    seeds = len(results[0].by_seed)
    return Text(
        [f"In percent: the mean ± the standard deviation of {seeds} seeds." if seeds > 1 else "In percent."], True
    )


def write(path: Path, title: str, verdict: Sequence[str], results: Sequence[Result]) -> None:
    blocks: list[Block] = [Text(verdict[1:])]
    for name, own in by_test(results).items():
        blocks += [Heading(name), summary(own, "system", with_auc=True), spread_note(own)]
        blocks += [metrics_tables.notes(own[0].by_seed[0].metrics, own[0].system), *_chart(own)]
        blocks += [_details(result, is_open=len(own) == 1) for result in own]
    meanings = [
        "In a chart, the dot is the accuracy, the line is its 95% interval for so many rows, and a tick is one seed.",
        "ROC AUC is the chance that a label's row scores higher for that label than another row does.",
    ]
    pages.write(path, "results", title, verdict[0], [*blocks, Text(meanings, is_note=True)])


def _chart(results: Sequence[Result]) -> list[Block]:
    """For each label and each group that is large enough, a line for each system. Of many, only the worst are drawn."""
    groups: dict[str, dict[str, list[Group]]] = defaultdict(lambda: defaultdict(list))  # by name and by system
    for result in results:
        for metrics in (one.metrics for one in result.by_seed):
            for group in metrics.label_groups + [one for one in metrics.groups if one.count >= FEWEST_ROWS]:
                groups[group_name(group)][result.system].append(group)
    drawn = []
    for name, by_system in groups.items():
        rows = round(fmean(group.count for seeds in by_system.values() for group in seeds))
        drawn.append((f"{name}: {counted(rows, 'row')}", [_line(system, seeds) for system, seeds in by_system.items()]))
    drawn.sort(key=lambda group: min(line.interval[1] for line in group[1]))
    remarks = [f"These are the worst {_MOST_GROUPS} of {len(drawn):,} groups."] if drawn[_MOST_GROUPS:] else []
    return [Chart(drawn[:_MOST_GROUPS]), Text(remarks, is_note=True)]


def _line(system: str, seeds: Sequence[Group]) -> Line:
    accuracies = [group.accuracy for group in seeds]
    rows = fmean(group.independent or group.count for group in seeds)
    return Line(system, fmean(accuracies), wilson(fmean(accuracies), rows), accuracies)


def _details(result: Result, is_open: bool) -> Details:
    """Of the first seed's run, which is the one that a verdict names."""
    judged = result.by_seed[0]
    metrics = judged.metrics
    blocks: list[Block] = [
        Text([f"The calibration error is {metrics.calibration_error:.1%}: {metrics_tables.CALIBRATION}."])
    ]
    for title, parts in (
        ("Precision and recall by threshold", metrics_tables.thresholds(metrics)),
        ("Confusions", metrics_tables.confusion(metrics)),
        ("The most confident mistakes", _mistakes(judged)),
    ):
        if parts:
            blocks += [Heading(title), *parts]
    return Details(f"{result.system}: thresholds, confusions and mistakes", blocks, is_open)


def _mistakes(judged: Judged) -> list[Block]:
    probabilities = judged.logits.softmax(1)[range(len(judged.rows)), judged.predictions].tolist()
    wrong = [i for i, row in enumerate(judged.rows) if row.label != judged.predictions[i]]
    rows: list[Sequence[object]] = [("row", "true", "predicted", "text")]
    for i in sorted(wrong, key=lambda i: -probabilities[i])[:_MISTAKES]:
        row = judged.rows[i]
        text = joined(row.input)
        predicted = f"{judged.labels[judged.predictions[i]]} ({probabilities[i]:.0%})"
        start = text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "..."
        rows.append(("" if row.number is None else row.number, judged.labels[row.label], predicted, start))
    return [Table(rows)] if wrong else []
