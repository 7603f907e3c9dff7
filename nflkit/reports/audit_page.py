"""The audit as one HTML page. It has no script and loads nothing, and all of the user's text is escaped."""

from html import escape
from pathlib import Path
from typing import Any

from nflkit.errors import UserError
from nflkit.files import atomic
from nflkit.reports.audit_summary import NO_COMMAND, excerpt, headline
from nflkit.shortcuts.findings import Report
from nflkit.terminal import printable

_START = '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<meta name="generator" content="nfl-audit">\n'
_STYLE = """
:root { color-scheme: light dark; --shortcut: #b3261e; --unsure: #8a5a00; --genuine: #1b6e3c; --line: #8884 }
body { font: 16px/1.5 system-ui, sans-serif; overflow-wrap: anywhere }
body { max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem; margin: 0 }
code, pre { font-family: ui-monospace, monospace; font-size: 0.92em }
pre { background: #8882; padding: 0.7rem 1rem; border-radius: 6px; white-space: pre-wrap; user-select: all }
details { border: 1px solid var(--line); border-radius: 6px; margin: 0.6rem 0; padding: 0.5rem 1rem }
summary { cursor: pointer }
summary code { font-weight: 600; margin: 0 0.4rem }
.verdict { color: white; border-radius: 4px; padding: 0.1rem 0.5rem; font-size: 0.85em; white-space: nowrap }
.shortcut { background: var(--shortcut) } .unsure { background: var(--unsure) } .genuine { background: var(--genuine) }
.quiet { opacity: 0.72 }
table { border-collapse: collapse; width: 100% }
th, td { border-top: 1px solid var(--line); padding: 0.3rem 0.6rem 0.3rem 0; text-align: start; vertical-align: top }
th { font-weight: normal; white-space: nowrap; opacity: 0.72; width: 1% }
mark { background: #ffe066; color: black; border-radius: 3px }
"""


def check_target(path: Path) -> None:
    """Refuse, before the audit runs, a file that is not ours to replace."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--report {path}: the report is a web page, so name it like audit.html")
    if path.exists() and (path.is_dir() or b'content="nfl-audit"' not in path.read_bytes()[: 2 * len(_START)]):
        raise UserError(f"{path} exists and is not an earlier report: choose another --report")


def write(path: Path, report: Report, source: str, advice: str, next_command: str) -> None:
    subject = f"{report.rows:,} rows of {Path(source).name}"
    if report.classifier:
        subject = f"what {report.classifier} relies on, in {subject}"
    opened = max(3, sum(finding["verdict"] == "shortcut" for finding in report.findings))
    parts = [
        _START
        + """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Audit of {_text(Path(source).name)}</title>\n<style>{_STYLE}</style>",
        f"<h1>{_text(headline(report))}</h1>",
        f'<p class="quiet">An audit of {_text(subject)}.'
        " A shortcut gives the label away for no reason that will last.</p>",
        *(f"<p>Note: {_text(note)}.</p>" for note in report.notes),
        f"<p>{_text(advice)}</p>\n<pre>{_text(next_command or NO_COMMAND)}</pre>",
        *(_finding(finding, is_open=rank < opened) for rank, finding in enumerate(report.findings)),
        '<p class="quiet">The score says how far a feature leans to its label beyond what its meaning explains,'
        " roughly in standard deviations. You know your data: read the rows before you trust a verdict.</p>",
        "</html>\n",
    ]
    with atomic(path) as written:
        written.write_text("\n".join(parts), encoding="utf-8")


def _text(text: object) -> str:
    return escape(printable(str(text).replace("\n", " ")))


def _marked(text: str, spelling: str) -> str:
    pieces = excerpt(text, spelling, 90)
    return "".join(f"<mark>{_text(piece)}</mark>" if is_feature else _text(piece) for piece, is_feature in pieces)


def _finding(finding: dict[str, Any], is_open: bool) -> str:
    word, verdict = finding["word"], finding["verdict"]
    figures = f"{finding['kind']} in {finding['count']:,} rows, {finding['share']:.0%} of them {finding['label']}"
    figures += f"; score {finding['score']:.1f}"
    rows = [(f"row {example['row']}", _marked(example["text"], word)) for example in finding["examples"]]
    if "flips" in finding:
        figures += f"; changing it flips {finding['flips']:.0%} of the predictions"
        flips = [
            (
                f"row {flip['row']}",
                f"{_marked(flip['text'], word)} <b>→ {_text(flip['before'])}</b><br>"
                f"{_text(flip['swapped'])} <b>→ {_text(flip['after'])}</b>",
            )
            for flip in finding["flipped"]
        ]
        rows = flips or rows
    return (
        f'<details{" open" if is_open else ""}>\n<summary><span class="verdict {verdict}">{verdict}</span>'
        f'<code><bdi>{_text(word)}</bdi></code> <span class="quiet">{_text(figures)}</span></summary>\n'
        f"<p>{_text(' '.join(finding['reasons']))}</p>\n<table>\n"
        + "".join(f'<tr><th>{name}</th><td dir="auto">{cell}</td></tr>\n' for name, cell in rows)
        + "</table>\n</details>"
    )
