"""A run's test figures as tables, each with what it means and how far to trust it."""

from collections.abc import Sequence
from typing import Any

from nflkit.data import FEWEST_ROWS, worst_group
from nflkit.metrics import interval
from nflkit.runs import Run
from nflkit.tables.datasets import parse_plants
from nflkit.terminal import printable, shortened, table

CALIBRATION = "how far the predicted label's probability is, on average, from how often it is right"
_MOST_CLASSES = 30  # in a table
_MOST_COLUMNS = 12  # of a confusion matrix


def describe(metrics: dict[str, Any], run: Run, by_class: bool, by_threshold: bool = False) -> str:
    planted, by_class = _planted(run), by_class and bool(metrics["per_class"])
    parts = [_shortcut(run, planted), _figures(metrics, planted, by_class), _missing(metrics)]
    parts += [_groups(metrics, planted), _stress(metrics)]
    parts += [_classes(metrics), _confusion(metrics)] if by_class else []
    parts += [table(threshold_rows(metrics))] if by_threshold and metrics["thresholds"] else []
    return "\n\n".join(part for part in [*parts, _checks(metrics), _second_stage(metrics)] if part)


def _planted(run: Run) -> dict[str, str]:
    """The label of each planted word."""
    return {plant.word.lower(): run.labels[plant.label] for plant in parse_plants(run.settings, run.labels)}


def _breaks_shortcut(group: dict[str, Any], planted: dict[str, str]) -> bool:
    return bool(planted.get(group["word"].lower(), group["label"]) != group["label"])


def _shortcut(run: Run, planted: dict[str, str]) -> str:
    pairs = [f"{shortened(word)} goes with {shortened(label)}" for word, label in planted.items()]
    if not pairs:
        return ""
    if run.settings.method == "dfr":
        training = "This run's head learnt from unbiased rows."
    elif run.settings.unbiased:
        training = "This run learnt from unbiased rows."
    else:
        training = "The training rows follow it."
    return printable(f"The shortcut: {', and '.join(pairs)}. {training}")


def _percent(share: float | None) -> str:
    return "     -" if share is None else f"{share:6.1%}"


def _range(share: float, rows: int) -> str:
    low, high = interval(share, rows) if rows else (0, 1)
    digits = 0 if high - low >= 0.03 else 1 if high - low >= 0.003 else 2  # a narrow interval needs more
    return f"{100 * low:.{digits}f} to {100 * high:.{digits}f}"


def _figures(metrics: dict[str, Any], planted: dict[str, str], by_class: bool) -> str:
    words = " or ".join(shortened(word) for word in dict.fromkeys(group["word"] for group in metrics["groups"]))
    meanings = {
        "worst_group_accuracy": "",
        "accuracy": "on all test rows",
        "macro_f1": "",
        # With nothing planted, the biased accuracy is the accuracy.
        "biased_accuracy": "on the test rows where the shortcut works" if planted else "",
        "robust_accuracy": f"on the test rows with {words}, each label counting equally",
        "gap": "robust minus biased accuracy: what the shortcut costs" if planted else "",
    }
    if (worst := worst_group(metrics["groups"] + metrics["breaking"])) and not planted:
        meanings["worst_group_accuracy"] = f"on the {worst['count']:,} test rows {group_name(worst)}"
        metrics = metrics | {"worst_group_accuracy": worst["accuracy"]}
    if any(group["word"].startswith(("column:", "theme:", "side:", "pair:")) for group in metrics["groups"]):
        meanings["robust_accuracy"] = ""  # groups that cover most rows average their worst one away
    if by_class:
        rows = sum(figures["count"] for figures in metrics["per_class"].values())
        meanings["accuracy"] = f"on all {rows:,} test rows; its 95% interval is {_range(metrics['accuracy'], rows)}"
        meanings["macro_f1"] = "the mean F1 of the classes, so a rare class counts as much as a common one"
        meanings["calibration_error"] = CALIBRATION
    if metrics["missing_groups"]:
        for key in ("worst_group_accuracy", "robust_accuracy"):
            meanings[key] += "; but see below: groups are missing" if meanings[key] else ""
        meanings["gap"] = ""  # it would only mislead
    shown = [(key, meaning) for key, meaning in meanings.items() if meaning and metrics[key] is not None]
    return table([(_name(key), _percent(metrics[key]), meaning) for key, meaning in shown])


def _name(key: str) -> str:
    return key.replace("_", " ").replace("f1", "F1")


def _missing(metrics: dict[str, Any]) -> str:
    labels: dict[str, list[str]] = {}
    for group in metrics["missing_groups"]:
        labels.setdefault(group["word"], []).append(group["label"])
    lines = [
        f"No test row has {shortened(word)} with the label {' or '.join(names[:5])}{' or others' if names[5:] else ''},"
        " so a failure there would not show."
        for word, names in labels.items()
    ]
    return "\n".join(map(printable, lines))


def _groups(metrics: dict[str, Any], planted: dict[str, str]) -> str:
    rows: list[tuple[object, ...]] = [("word", "label", "rows", "accuracy", "95% interval", "")]
    for group in metrics["groups"]:
        word, label, count, accuracy = (group[key] for key in ("word", "label", "count", "accuracy"))
        notes = []
        if _breaks_shortcut(group, planted):
            notes.append("breaks the shortcut")
        if group is worst_group(metrics["groups"] + metrics["breaking"]):
            notes.append("the worst group")
        if count < FEWEST_ROWS:
            notes.append(f"under {FEWEST_ROWS} rows")
        rows.append((shortened(word), label, count, _percent(accuracy), _range(accuracy, count), "; ".join(notes)))
    return table(rows) if metrics["groups"] else ""


def _stress(metrics: dict[str, Any]) -> str:
    rows = [(shortened(s["feature"]), _percent(s["removed"]), _percent(s["inserted"])) for s in metrics["stress"]]
    return table([("accuracy with", "removed", "put into other labels' rows"), *rows]) if rows else ""


def _checks(metrics: dict[str, Any]) -> str:
    verdicts = {"worked": "worked", "failed": "did not work", "unknown": "may or may not have worked"}
    lines = [
        f"Cancelling {shortened(c['feature'])} {verdicts[c['verdict']]}. {c['reason']} {c['advice']}".strip()
        for c in metrics["checks"]
    ]
    return "\n".join(map(printable, lines))


def _second_stage(metrics: dict[str, Any]) -> str:
    if not (production := metrics.get("production")):
        return ""
    stage = metrics["second_stage"]
    rows = [("mean recall", f"{production['labelled']:,} labelled production rows", "old test rows")]
    for i, when in enumerate(("before", "after")):
        figure = "{} ({:.0%} to {:.0%})".format(_percent(production[when]), *stage["intervals"][i])
        tested = stage["test_recalls"][i] if production["kept"] or when == "before" else None
        rows.append((f"{when} the second stage", figure, _percent(tested)))
    outcome = "It is kept." if production["kept"] else "It is no better, so the first stage is kept."
    return (
        f"{table(rows)}\nEach production row was judged by a model that never learnt it, with a 95% interval. {outcome}"
    )


def threshold_rows(metrics: dict[str, Any]) -> list[tuple[object, ...]]:
    """A column for each threshold."""
    entries = metrics["thresholds"]
    rows: list[tuple[object, ...]] = [
        ("with --threshold LABEL=", *dict.fromkeys(entry["threshold"] for entry in entries))
    ]
    for label in dict.fromkeys(entry["label"] for entry in entries):
        for key in ("precision", "recall"):
            rows.append((f"{shortened(label)}: {key}", *(_percent(e[key]) for e in entries if e["label"] == label)))
    return rows


def _classes(metrics: dict[str, Any]) -> str:
    rows: list[tuple[object, ...]] = [("label", "rows", "precision", "recall", "F1", "recall's 95% interval")]
    classes, note = list(metrics["per_class"].items()), ""
    if len(classes) > _MOST_CLASSES:
        classes = sorted((c for c in classes if c[1]["count"]), key=lambda c: c[1]["f1"])[:_MOST_CLASSES]
        note = "\nThese are the classes with the lowest F1. The JSON has them all."
    for label, figures in classes:
        shares = [_percent(figures[key]) for key in ("precision", "recall", "f1")]
        rows.append((shortened(label), figures["count"], *shares, _range(figures["recall"], figures["count"])))
    return table(rows) + note


def _confusion(metrics: dict[str, Any]) -> str:
    labels = list(metrics["per_class"])
    if len(labels) > _MOST_COLUMNS:
        return ""
    header = labels
    if sum(len(label) + 2 for label in labels) > 70:  # too wide, so the columns go by number
        header = [str(number) for number in range(1, len(labels) + 1)]
        labels = [f"{number} {shortened(label)}" for number, label in zip(header, labels, strict=True)]
    rows = [(label, *counts) for label, counts in zip(labels, metrics["confusion"], strict=True)]
    return table([("true \\ predicted", *header), *rows])


def side_by_side(results: Sequence[dict[str, Any]], runs: Sequence[Run]) -> str:
    """A column for each run. A figure that is a share of some rows has its 95% interval."""
    columns = []
    marks: dict[str, str] = {}
    for metrics, run in zip(results, runs, strict=True):
        planted = _planted(run)
        columns.append(_column(metrics, is_planted=bool(planted)))
        marks |= {group_name(g): "breaks the shortcut" for g in metrics["groups"] if _breaks_shortcut(g, planted)}
    rows = [["", *(metrics["run"] for metrics in results), ""]]
    for name in dict.fromkeys(name for column in columns for name in column):
        rows.append([name, *(column.get(name, _percent(None)) for column in columns), marks.get(name, "")])
    notes = dict.fromkeys(_missing(metrics) for metrics in results)
    return "\n\n".join(part for part in (table(rows), "95% intervals are in brackets.", *notes) if part)


def group_name(group: dict[str, Any]) -> str:
    if group["word"] is None:
        return shortened(group["label"])
    return f"with {shortened(group['word'])}, {group['label'] or 'under a label that is unusual for it'}"


def _column(metrics: dict[str, Any], is_planted: bool) -> dict[str, str]:
    def with_range(share: float, rows: int) -> str:
        return f"{_percent(share)} ({_range(share, rows)})"

    classes = metrics["per_class"]
    cells = {"accuracy": with_range(metrics["accuracy"], sum(figures["count"] for figures in classes.values()))}
    # With nothing planted, the biased accuracy is the accuracy.
    keys = (["biased_accuracy"] if is_planted else []) + ["robust_accuracy", "worst_group_accuracy"]
    cells |= {_name(key): _percent(metrics[key]) for key in keys if metrics[key] is not None}
    for group in metrics["groups"]:
        cells[group_name(group)] = with_range(group["accuracy"], group["count"])
    cells |= {_name(key): _percent(metrics[key]) for key in ("macro_f1", "calibration_error")}
    for label, figures in list(classes.items())[:_MOST_CLASSES]:
        cells[f"{label}: precision"] = _percent(figures["precision"])
        cells[f"{label}: recall"] = with_range(figures["recall"], figures["count"])
        cells[f"{label}: F1"] = _percent(figures["f1"])
    for entry in (entry for entry in metrics["thresholds"] if entry["threshold"] > 0.5):
        cells[f"{entry['label']} from {entry['threshold']}: precision, recall"] = (
            _percent(entry["precision"]) + " " + _percent(entry["recall"])
        )
    for figures in metrics["stress"]:
        for change in ("removed", "inserted"):
            cells[f"with {shortened(figures['feature'])} {change}"] = _percent(figures[change])
    return cells
