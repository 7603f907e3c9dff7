"""The audit in a terminal: its headline first, then the features, and the command to run next."""

from typing import Any

from nflkit.features.features import parse_feature
from nflkit.shortcuts.findings import Report
from nflkit.shortcuts.headline import asked
from nflkit.terminal import printable, shortened, table

NO_COMMAND = "(No command is shown, as the data cannot be named in one. Save them in a file with a plain name.)"
_EXPLAINED = 3  # features whose reasons and rows the terminal shows
_QUESTIONS = 10  # more unsure rows would help nobody


def shown(report: Report) -> list[dict[str, Any]]:
    left_out = [finding["word"] for finding in report.findings if finding["verdict"] == "unsure"][_QUESTIONS:]
    return [finding for finding in report.findings if finding["word"] not in left_out]


def next_step(report: Report) -> tuple[str, list[str]]:
    """A sentence of advice, and train.py's flags for it. No variant of NFL is safe on every kind of shortcut."""
    features = [suspect.word for suspect in report.suspects if suspect.verdict == "shortcut"]
    advice, questions = "To cancel what was found, and to test that it worked:", [s.word for s in asked(report)]
    if questions and not features:
        features = questions
        advice = "If it is what the labels mean, cancelling it would do harm. If it is only where the rows came from:"
    elif questions and not any(feature.startswith("theme:") for feature in features):
        advice = f"If the labels do not mean {' and '.join(questions)}, add that to --debias. {advice}"
    if features:
        return advice, ["--method", "finetune", "--debias", *features, "--watch", *features]
    return "If you know that a feature should not matter, name it with --debias. To train:", ["--method", "finetune"]


def excerpt(text: str, spelling: str, around: int) -> list[tuple[str, bool]]:
    """The part of a text around the feature's first place, in pieces, each with whether it is the feature."""
    spans = [] if spelling.startswith(("side:", "pair:")) else parse_feature(spelling).spans(text)
    start = max(0, spans[0][0] - around) if spans else 0
    end = min(len(text), start + 3 * around)
    pieces, done = [("..." if start else "", False)], start
    for first, last in (span for span in spans if span[0] < end):
        pieces += [(text[done:first], False), (text[first : min(last, end)], True)]
        done = last
    return [*pieces, (text[done:end] + ("..." if end < len(text) else ""), False)]


def rows_of(finding: dict[str, Any]) -> list[tuple[str, str]]:
    """The rows that show a feature, each as what it is and its text."""
    rows = []
    for flip in finding.get("flipped", []):
        rows += [
            (f"row {flip['row']}, predicted {flip['before']}", flip["text"]),
            (f"changed, predicted {flip['after']}", flip["swapped"]),
        ]
    rows = rows or [(f"row {row['row']}, labelled {finding['label']}", row["text"]) for row in finding["examples"]]
    return rows + [(f"production row {row['row']}", row["text"]) for row in finding.get("production_examples", [])]


def describe(report: Report, headline: list[str], advice: str, next_command: str) -> str:
    parts = ["\n".join(map(printable, headline))]
    if findings := shown(report):
        parts.append(_table(findings, has_production=report.audit.production is not None))
        suspects = sorted((f for f in findings if f["verdict"] != "genuine"), key=lambda f: f["verdict"] != "shortcut")
        parts += map(_details, suspects[:_EXPLAINED])
    return "\n\n".join([*parts, f"{printable(advice)}\n  {next_command or NO_COMMAND}"])


def _table(findings: list[dict[str, Any]], has_production: bool) -> str:
    header = ["", "feature", "verdict", "score", "rows", "label", "share", *["production"] * has_production]
    notes = ["The score says how far a feature leans to its label beyond what its meaning explains."]
    if "flips" in findings[0]:
        header += ["reliance", "effect", "flips"]
        notes.append("Reliance and effect are what the label loses without it, in log-odds and in probability.")
    rows: list[list[object]] = [[*header]]
    for rank, f in enumerate(findings, 1):
        figures = [f"{f['score']:z.1f}", f["count"], f["label"], f"{f['share']:.0%}"]
        rows.append([rank, shortened(f["word"]), f["verdict"], *figures])
        rows[-1] += ["{change}, in {share:.1%}".format(**f["production"]) if f["production"] else "-"] * has_production
        rows[-1] += [f"{f['reliance']:z.2f}", f"{f['effect']:+z.0%}", f"{f['flips']:.0%}"] if "flips" in f else []
        notes += [printable(f"{rank} in full: {f['word']}")] * (shortened(f["word"]) != f["word"])
    return "\n".join([table(rows), *notes])


def _details(finding: dict[str, Any]) -> str:
    lines = [f"{shortened(finding['word'])}: {finding['verdict']}", *(f"  {reason}" for reason in finding["reasons"])]
    rows = rows_of(finding)
    for name, text in rows[:2] + [row for row in rows[2:] if row[0].startswith("production")][:2]:
        around = text if "predicted" in name else "".join(piece for piece, _ in excerpt(text, finding["word"], 35))
        lines.append(f"  {name}: {around}")
    return "\n".join(map(printable, lines))
