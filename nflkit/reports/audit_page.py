"""The audit as one web page."""

from pathlib import Path
from typing import Any

from nflkit.reports import pages
from nflkit.reports.audit_summary import NO_COMMAND, excerpt, rows_of, shown
from nflkit.shortcuts.findings import Report

_STYLE = """:root { --shortcut: #b3261e; --unsure: #8a5a00; --genuine: #1b6e3c }
code, pre { font-family: ui-monospace, monospace; font-size: 0.92em }
pre { background: #8882; padding: 0.7rem 1rem; border-radius: 6px; white-space: pre-wrap; user-select: all }
summary code { font-weight: 600; margin: 0 0.4rem }
.verdict { color: white; border-radius: 4px; padding: 0.1rem 0.5rem; font-size: 0.85em; white-space: nowrap }
.shortcut { background: var(--shortcut) } .unsure { background: var(--unsure) } .genuine { background: var(--genuine) }
th { width: 11rem }
mark { background: #ffe066; color: black; border-radius: 3px }
"""


def write(path: Path, report: Report, source: str, headline: list[str], advice: str, next_command: str) -> None:
    subject = f"{len(report.audit.corpus.examples):,} rows of {Path(source).name}"
    if report.classifier:
        subject = f"what {report.classifier} relies on, in {subject}"
    opened = max(3, sum(finding["verdict"] == "shortcut" for finding in report.findings))
    parts = [
        f"<h1>{pages.text(headline[0])}</h1>",
        *(f"<p>{pages.text(sentence)}</p>" for sentence in headline[1:]),
        f'<p class="quiet">An audit of {pages.text(subject)}.'
        " A shortcut gives the label away for no reason that will last.</p>",
        *(f"<p>Note: {pages.text(note)}.</p>" for note in report.audit.notes),
        f"<p>{pages.text(advice)}</p>\n<pre>{pages.text(next_command or NO_COMMAND)}</pre>",
        *(_finding(finding, is_open=rank < opened) for rank, finding in enumerate(shown(report))),
        '<p class="quiet">The score says how far a feature leans to its label beyond what its meaning explains,'
        " roughly in standard deviations. You know your data: read the rows before you trust a verdict.</p>",
    ]
    pages.write(path, "audit", f"Audit of {Path(source).name}", _STYLE, parts)


def _marked(text: str, spelling: str) -> str:
    pieces = excerpt(text, spelling, 90)
    return "".join(
        f"<mark>{pages.text(piece)}</mark>" if is_feature else pages.text(piece) for piece, is_feature in pieces
    )


def _finding(finding: dict[str, Any], is_open: bool) -> str:
    word, verdict = finding["word"], finding["verdict"]
    figures = f"{finding['kind']} in {finding['count']:,} rows, {finding['share']:.0%} of them {finding['label']}"
    figures += f"; score {finding['score']:.1f}"
    if finding["production"]:
        figures += "; in production: {change}, in {share:.1%}".format(**finding["production"])
    if "flips" in finding:
        figures += f"; changing it flips {finding['flips']:.0%} of the predictions"
    rows = [(pages.text(name), _marked(text, word)) for name, text in rows_of(finding)]
    return (
        f'<details{" open" if is_open else ""}>\n<summary><span class="verdict {verdict}">{verdict}</span>'
        f'<code><bdi>{pages.text(word)}</bdi></code> <span class="quiet">{pages.text(figures)}</span></summary>\n'
        f"<p>{pages.text(' '.join(finding['reasons']))}</p>\n<table>\n"
        + "".join(f'<tr><th>{name}</th><td dir="auto">{cell}</td></tr>\n' for name, cell in rows)
        + "</table>\n</details>"
    )
