"""The page of a comparison, or of runs on new rows: the verdict, each group with its interval, and the mistakes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from nflkit.comparing.ranking import Result, label_groups
from nflkit.metrics import interval
from nflkit.reports import pages
from nflkit.reports.metrics_tables import CALIBRATION, group_name, threshold_rows
from nflkit.reports.pages import text

_MOST_GROUPS, _MOST_LABELS, _LONGEST_TEXT = 12, 12, 600
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#888888")  # safe for the colour-blind
_STYLE = """h2 { font-size: 1.25rem; margin: 2.5rem 0 0.5rem } h3 { font-size: 1rem; margin: 1.2rem 0 0.3rem }
p { margin: 0.35rem 0 } th, td { overflow-wrap: break-word } details, .summary { overflow-x: auto }
.summary td:not(:first-child, :last-child), .figure { white-space: nowrap } .summary td:last-child { min-width: 11rem }
.mistakes td:last-child { overflow-wrap: anywhere; width: 60%; min-width: 14rem }
.chart { display: grid; grid-template-columns: minmax(6rem, 30%) 1fr 3.6rem; gap: 0 0.8rem; align-items: center }
.chart h3 { grid-column: 1 / -1; margin: 0.8rem 0 0.1rem }
.chart span { font-size: 0.85rem } .chart .figure { text-align: end }
svg { width: 100%; height: 20px; overflow: visible } svg text { font-size: 12px; fill: currentColor }
"""


def write(
    path: Path, title: str, verdict: Sequence[str], results: Sequence[Result], tables: Mapping[str, list[list[str]]]
) -> None:
    """`tables` has the summary of each test file."""
    parts = [
        f"<h1>{text(title)}</h1>",
        f"<h2>{text(verdict[0])}</h2>",
        *(f"<p>{text(sentence)}</p>" for sentence in verdict[1:]),
    ]
    for test, rows in tables.items():
        own = [result for result in results if result.test == test]
        areas = [[m["roc_auc"] for m in result.by_seed if m["roc_auc"] is not None] for result in own]
        column = ["ROC AUC", *(f"{fmean(values):.3f}" if values else "-" for values in areas)]
        summary = [[*row[:3], area, *row[3:]] for row, area in zip(rows, column, strict=True)]
        name, summary[0][0] = rows[0][0], "system"
        parts += [f"<h2>{text(name)}</h2>", f'<div class="summary">{pages.table(summary)}</div>', _chart(own)]
        parts += [_details(result, is_open=len(own) == 1) for result in own]
    parts.append(
        '<p class="quiet">Figures are means over the seeds, with ± their standard deviation. In a chart, the dot is the'
        " mean accuracy, the line is its 95% interval for so many rows, and a tick is one seed. ROC AUC is the chance"
        " that a label's row scores higher for that label than another row does.</p>"
    )
    pages.write(path, "results", title, _STYLE, parts)


def _chart(results: Sequence[Result]) -> str:
    """For each group, a line for each system. Of many groups, only the worst are drawn."""
    groups: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))  # by name and by system
    for result in results:
        for metrics in result.by_seed:
            for group in metrics["groups"] + label_groups(metrics):
                groups[group_name(group)][result.system].append(group)
    names = sorted(groups, key=lambda name: min(fmean(g["accuracy"] for g in seeds) for seeds in groups[name].values()))
    parts = []
    for name in names[:_MOST_GROUPS]:
        rows = round(fmean(group["count"] for seeds in groups[name].values() for group in seeds))
        parts.append(f'<h3><bdi>{text(name)}</bdi> <span class="quiet">{rows:,} rows</span></h3>')
        for i, (system, seeds) in enumerate(groups[name].items()):
            parts.append(_line(system, [group["accuracy"] for group in seeds], rows, _COLOURS[i % len(_COLOURS)]))
    scale = "".join(f'<text x="{x}%" y="14" text-anchor="middle">{x}%</text>' for x in (0, 50, 100))
    note = f'<p class="quiet">These are the worst {_MOST_GROUPS} of {len(names):,} groups.</p>'
    chart = '<div class="chart">\n' + "\n".join(parts) + f'\n<span></span><svg aria-hidden="true">{scale}</svg></div>'
    return chart + (note if names[_MOST_GROUPS:] else "")


def _line(system: str, accuracies: Sequence[float], rows: int, colour: str) -> str:
    mean = fmean(accuracies)
    low, high = interval(mean, rows)
    shapes = [f'<line x1="{x}%" x2="{x}%" y1="0" y2="20" stroke="#8884"/>' for x in (0, 25, 50, 75, 100)]
    shapes.append(f'<line x1="{low:.1%}" x2="{high:.1%}" y1="10" y2="10" stroke-width="3"/>')
    shapes += [f'<line x1="{x:.1%}" x2="{x:.1%}" y1="3" y2="17"/>' for x in accuracies if len(accuracies) > 1]
    shapes.append(f'<circle cx="{mean:.1%}" cy="10" r="4"/>')
    return (
        f'<span>{text(system)}</span><svg role="img" aria-label="95% interval: {low:.0%} to {high:.0%}"'
        f' stroke="{colour}" fill="{colour}">{"".join(shapes)}</svg><span class="figure">{mean:.1%}</span>'
    )


def _details(result: Result, is_open: bool) -> str:
    """Of the first seed's run, which is the one that a verdict names."""
    metrics = result.by_seed[0]
    labels, counts = list(metrics["per_class"]), metrics["confusion"]
    parts = [f"<p>The calibration error is {metrics['calibration_error']:.1%}: {CALIBRATION}.</p>"]
    if metrics["thresholds"]:
        parts += ["<h3>Precision and recall by threshold</h3>", pages.table(threshold_rows(metrics))]
    if len(labels) <= _MOST_LABELS:
        rows = [["true \\ predicted", *labels], *([label, *row] for label, row in zip(labels, counts, strict=True))]
        parts += ["<h3>Confusion matrix</h3>", pages.table(rows)]
    elif counts:
        cells = [(n, i, j) for i, row in enumerate(counts) for j, n in enumerate(row) if n and i != j]
        rows = [[labels[i], labels[j], n] for n, i, j in sorted(cells, reverse=True)[:_MOST_LABELS]]
        parts += ["<h3>The commonest confusions</h3>", pages.table([["true", "predicted", "rows"], *rows])]
    mistakes = [
        [m["row"], m["label"], f"{m['predicted']} ({m['probability']:.0%})", _start_of(m["text"])]
        for m in metrics["mistakes"]
    ]
    if mistakes:
        table = pages.table([["row", "true", "predicted", "text"], *mistakes])
        parts += ["<h3>The most confident mistakes</h3>", f'<div class="mistakes">{table}</div>']
    summary = f"<summary>{text(result.system)}: thresholds, confusion matrix and mistakes</summary>"
    return "\n".join([f"<details{' open' if is_open else ''}>{summary}", *parts, "</details>"])


def _start_of(whole: str) -> str:
    return whole if len(whole) <= _LONGEST_TEXT else whole[:_LONGEST_TEXT] + "..."
