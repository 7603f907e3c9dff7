"""A model's test metrics as tables, each with what it means and how far to trust it."""

from collections.abc import Mapping, Sequence

from nflkit.intervals import wilson
from nflkit.judging.examiner import worst_group
from nflkit.reports.blocks import Block, Table, Text
from nflkit.reports.words import counted, either, group_name, percent, quoted, span
from nflkit.rows.planting import parse_plants
from nflkit.storage.metrics import Group, Metrics, OfClass
from nflkit.storage.run import Run
from nflkit.terminal import for_shell, shortened
from nflkit.thresholds import FEWEST_ROWS

CALIBRATION = "how far the predicted label's probability is, on average, from how often it is right"
_MOST_CLASSES = 30  # in a table
_MOST_COLUMNS = 12  # of a confusion matrix
_OUTCOMES = {"worked": "worked", "failed": "did not work", "unknown": "may or may not have worked"}

Planted = Mapping[str, str]  # the label of each planted word


def describe(metrics: Metrics, run: Run, by_class: bool) -> list[Block]:
    if metrics.accuracy is None:
        return [Text(["There are no test metrics: no test row is known to be new to the model."])]
    planted = planted_in(run)
    by_class = by_class and bool(metrics.per_class)
    blocks: list[Block] = [_shortcut(run, planted), _overall(metrics, planted, by_class), notes(metrics)]
    blocks += _groups(metrics, planted) + _stress(metrics)
    if by_class:
        blocks += classes(metrics) + confusion(metrics)
    return blocks + _checks(metrics)


def planted_in(run: Run) -> Planted:
    return {plant.word.lower(): run.labels[plant.label] for plant in parse_plants(run.recipe.plants, run.labels)}


def _breaks_shortcut(group: Group, planted: Planted) -> bool:
    return planted.get((group.word or "").lower(), group.label) != group.label


def _shortcut(run: Run, planted: Planted) -> Text:
    pairs = [f"{shortened(word)} goes with {shortened(label)}" for word, label in planted.items()]
    training = "The training rows follow it."
    if run.method == "dfr":
        training = "This run's head learnt from unbiased rows."
    elif run.recipe.shortcuts.unbiased:
        training = "This run learnt from unbiased rows."
    return Text([f"The shortcut: {', and '.join(pairs)}. {training}"] if pairs else [])


def _name(key: str) -> str:
    return key.replace("_", " ").replace("f1", "F1")


def _interval_of(metrics: Metrics, key: str) -> str:
    return f"; its 95% interval is {span(metrics.intervals[key])}" if key in metrics.intervals else ""


def _overall(metrics: Metrics, planted: Planted, by_class: bool) -> Table:
    words = list(dict.fromkeys(group.word or "" for group in metrics.groups))
    caveat = "; but groups are missing" if metrics.missing_groups else ""
    meanings = {"accuracy": "on all test rows"}
    if by_class:
        rows = sum(one.count for one in metrics.per_class.values())
        meanings["accuracy"] = f"on {counted(rows, 'test row')}{_interval_of(metrics, 'accuracy')}"
        meanings["mean_recall"] = f"the accuracy with each label counting equally{_interval_of(metrics, 'mean_recall')}"
        meanings["macro_f1"] = "the mean F1 of the labels"
        meanings["calibration_error"] = CALIBRATION
    if planted:
        meanings["biased_accuracy"] = "on the test rows where the shortcut works"
    elif worst := worst_group(metrics):
        meanings["worst_group_accuracy"] = f"on the {worst.count:,} test rows {group_name(worst)}{caveat}"
    # Groups that cover most rows would average their worst one away.
    if not any(word.startswith(("column:", "theme:", "side:", "pair:")) for word in words):
        held = " or ".join(map(shortened, words))
        meanings["robust_accuracy"] = f"on the test rows with {held}, each label counting equally{caveat}"
    if planted and not caveat:
        meanings["gap"] = "robust minus biased accuracy: what the shortcut costs"
    known = [key for key in meanings if getattr(metrics, key) is not None]
    return Table([(_name(key), percent(getattr(metrics, key)), meanings[key]) for key in known], has_header=False)


def notes(metrics: Metrics, model: str = "the model") -> Text:
    """What the metrics leave out."""
    sentences = []
    related = metrics.related
    if related and related.lead:
        sentences.append(
            "Every test row is a near copy of a learnt row or in its group, so none of this is of new rows."
        )
    elif metrics.related_rows:
        sentences.append(
            f"Left out: {counted(metrics.related_rows, 'test row')} that were learnt, or belong with such rows."
        )
        if related:
            sentences.append(
                f"On the {related.count:,} of those that were not learnt, {model} gets {related.accuracy:.1%} right."
            )
    lacking: dict[str, list[str]] = {}
    for group in metrics.missing_groups:
        lacking.setdefault(group.word, []).append(group.label)
    sentences += [
        f"No test row has {shortened(word)} with the label {either(labels, 'or')}, so a failure there would not show."
        for word, labels in lacking.items()
    ]
    return Text(sentences)


def _groups(metrics: Metrics, planted: Planted) -> list[Block]:
    rows: list[Sequence[object]] = [("word", "label", "rows", "accuracy", "95% interval", "")]
    for group in metrics.groups:
        remarks = []
        if _breaks_shortcut(group, planted):
            remarks.append("breaks the shortcut")
        if group is worst_group(metrics):
            remarks.append("the worst group")
        if group.count < FEWEST_ROWS:
            remarks.append(f"under {FEWEST_ROWS} rows")
        accuracy = (percent(group.accuracy), span(group.interval))
        rows.append((shortened(group.word or ""), group.label, group.count, *accuracy, "; ".join(remarks)))
    return [Table(rows)] if metrics.groups else []


def _stress(metrics: Metrics) -> list[Block]:
    """One table has each watched or debiased feature."""
    moved = {one.feature: one for one in metrics.stress}
    outcomes = {one.feature: _OUTCOMES[one.verdict] for one in metrics.checks}
    rows = [("feature", "accuracy with it removed", "put into other labels' rows", "debiasing" if outcomes else "")]
    for feature in dict.fromkeys([*outcomes, *moved]):
        removed, inserted = (moved[feature].removed, moved[feature].inserted) if feature in moved else (None, None)
        rows.append((shortened(feature), percent(removed), percent(inserted), outcomes.get(feature, "")))
    return [Table(rows)] if len(rows) > 1 else []


def _checks(metrics: Metrics) -> list[Block]:
    doubtful = [one for one in metrics.checks if one.verdict != "worked"]
    sentences = [f"Debiasing {quoted(one.feature)} {_OUTCOMES[one.verdict]}. {one.reason}" for one in doubtful]
    return [Text([*sentences, *dict.fromkeys(one.advice for one in doubtful)])]


def thresholds(metrics: Metrics) -> list[Block]:
    """A column for each threshold."""
    entries = metrics.thresholds
    rows: list[Sequence[object]] = [("with --threshold LABEL=", *dict.fromkeys(one.threshold for one in entries))]
    for label in dict.fromkeys(one.label for one in entries):
        own = [one for one in entries if one.label == label]
        rows.append((f"{shortened(label)}: precision", *(percent(one.precision) for one in own)))
        rows.append((f"{shortened(label)}: recall", *(percent(one.recall) for one in own)))
    return [Table(rows)] if entries else []


def for_precision(metrics: Metrics, run: str) -> list[str]:
    """The answer to --threshold LABEL@P."""
    found = metrics.for_precision
    if not found:
        return []
    wanted = f"a precision of {100 * found.wanted:g}% for {quoted(found.label)}"
    if found.threshold is None or found.interval is None:
        return [f"No threshold of {run} is sure to give {wanted}: label more rows of both labels, or ask for less."]
    typed = for_shell(f"{found.label}={found.threshold}")
    return [
        f"For {wanted}, use {run} with --threshold {typed}. Here that gives a precision of"
        f" {found.precision:.1%} (95% interval: {span(found.interval)}) and a recall of {found.recall:.1%}."
        " It holds where the label is about as frequent as in these rows."
    ]


def _recall_span(one: OfClass) -> str:
    return span(wilson(*one.measured_recall))


def classes(metrics: Metrics) -> list[Block]:
    shown = list(metrics.per_class.items())
    remarks = []
    if len(shown) > _MOST_CLASSES:
        shown = sorted((pair for pair in shown if pair[1].count), key=lambda pair: pair[1].f1)[:_MOST_CLASSES]
        remarks.append("These are the labels with the lowest F1. The JSON has them all.")
    rows: list[Sequence[object]] = [("label", "rows", "precision", "recall", "F1", "recall's 95% interval")]
    for label, one in shown:
        if one.count:
            rows.append(
                (shortened(label), one.count, *map(percent, (one.precision, one.recall, one.f1)), _recall_span(one))
            )
        else:
            rows.append((shortened(label), 0, *[percent(None)] * 3, ""))
    return [Table(rows), Text(remarks, is_note=True)]


def confusion(metrics: Metrics) -> list[Block]:
    """The matrix. With many labels, its largest cells."""
    labels = list(metrics.per_class)
    matrix = metrics.confusion or []
    if len(labels) > _MOST_COLUMNS:
        cells = [(n, i, j) for i, row in enumerate(matrix) for j, n in enumerate(row) if n and i != j]
        largest = [
            (shortened(labels[i]), shortened(labels[j]), n) for n, i, j in sorted(cells, reverse=True)[:_MOST_COLUMNS]
        ]
        return [Table([("true", "taken for", "rows"), *largest])] if largest else []
    header = labels
    if sum(len(label) + 2 for label in labels) > 70:  # too wide, so the columns go by number
        header = [str(number) for number in range(1, len(labels) + 1)]
        labels = [f"{number} {shortened(label)}" for number, label in zip(header, labels, strict=True)]
    rows = [(label, *counts) for label, counts in zip(labels, matrix, strict=True)]
    return [Table([("true \\ predicted", *header), *rows])]


def side_by_side(results: Sequence[Metrics], runs: Sequence[Run]) -> list[Block]:
    """A column for each run."""
    columns = []
    marks: dict[str, str] = {}
    for metrics, run in zip(results, runs, strict=True):
        planted = planted_in(run)
        columns.append(_column(metrics, is_planted=bool(planted)))
        marks |= {group_name(one): "breaks the shortcut" for one in metrics.groups if _breaks_shortcut(one, planted)}
    rows = [["", *(str(run.folder) for run in runs), ""]]
    for name in dict.fromkeys(name for column in columns for name in column):
        rows.append([name, *(column.get(name, percent(None)) for column in columns), marks.get(name, "")])
    texts = [notes(metrics, str(run.folder)) for metrics, run in zip(results, runs, strict=True)]
    remarks = dict.fromkeys(sentence for text in texts for sentence in text.sentences)
    return [Table(rows), Text(["95% intervals are in brackets.", *remarks], is_note=True)]


def _column(metrics: Metrics, is_planted: bool) -> dict[str, str]:
    cells = {_name(key): f"{percent(getattr(metrics, key))} ({span(one)})" for key, one in metrics.intervals.items()}
    keys = ["biased_accuracy"] if is_planted else []  # with nothing planted, that is the accuracy
    keys += ["robust_accuracy", "worst_group_accuracy"]
    cells |= {_name(key): percent(getattr(metrics, key)) for key in keys if getattr(metrics, key) is not None}
    for group in metrics.groups:
        cells[group_name(group)] = f"{percent(group.accuracy)} ({span(group.interval)})"
    cells |= {_name(key): percent(getattr(metrics, key)) for key in ("macro_f1", "calibration_error")}
    for label, one in [pair for pair in metrics.per_class.items() if pair[1].count][:_MOST_CLASSES]:
        cells[f"{label}: precision"] = percent(one.precision)
        cells[f"{label}: recall"] = f"{percent(one.recall)} ({_recall_span(one)})"
        cells[f"{label}: F1"] = percent(one.f1)
    for entry in metrics.thresholds:
        if entry.threshold > 0.5:
            name = f"{entry.label} from {entry.threshold}: precision, recall"
            cells[name] = f"{percent(entry.precision)} {percent(entry.recall)}"
    for moved in metrics.stress:
        cells[f"with {shortened(moved.feature)} removed"] = percent(moved.removed)
        cells[f"with {shortened(moved.feature)} inserted"] = percent(moved.inserted)
    return cells
