"""What the audit says: its verdict first, then the features, and the command to run next."""

from typing import Any

from nflkit.shortcuts.features import parse_feature
from nflkit.shortcuts.findings import Report
from nflkit.terminal import printable, shortened, table

_EXPLAINED = 3  # features whose reasons and rows the terminal shows


def headline(report: Report) -> str:
    unsure = sum(finding["verdict"] == "unsure" for finding in report.findings)
    if report.shortcuts:
        count = "1 shortcut" if len(report.shortcuts) == 1 else f"{len(report.shortcuts)} shortcuts"
        names = ", ".join(map(shortened, report.shortcuts[:5])) + (", ..." if report.shortcuts[5:] else "")
        return f"Found {count}: {names}"
    if not report.findings:
        return "No feature is frequent enough to judge: give more rows, or lower --min-count."
    if not report.score_fits:
        return "The audit abstains: in these data it cannot tell shortcuts from keywords."
    return "Found no clear shortcut." + (" Look at the features that are marked unsure." if unsure else "")


def next_step(report: Report) -> tuple[str, list[str]]:
    """A sentence of advice, and train.py's flags for it."""
    if features := report.curable:
        return "To cancel what was found, and to test that it worked:", ["--debias", *features, "--watch", *features]
    unsure = [finding["word"] for finding in report.findings if finding["verdict"] == "unsure"]
    if unsure and report.score_fits:
        advice = "If you know that a feature should not matter, name it with --debias. To train, and test the first:"
        return advice, ["--watch", unsure[0]]
    return "If you know that a feature should not matter, name it with --debias. To train:", []


def excerpt(text: str, spelling: str, around: int) -> list[tuple[str, bool]]:
    """The part of a text around the feature's first place, in pieces, each with whether it is the feature."""
    spans = parse_feature(spelling).spans(text)
    start = max(0, spans[0][0] - around) if spans else 0
    end = min(len(text), start + 3 * around)
    pieces, done = [("..." if start else "", False)], start
    for first, last in (span for span in spans if span[0] < end):
        pieces += [(text[done:first], False), (text[first : min(last, end)], True)]
        done = last
    return [*pieces, (text[done:end] + ("..." if end < len(text) else ""), False)]


def describe(report: Report, advice: str, next_command: str) -> str:
    parts = [printable(headline(report))]
    if report.findings:
        parts.append(_table(report))
        suspects = [finding for finding in report.findings if finding["verdict"] != "genuine"]
        suspects.sort(key=lambda finding: finding["verdict"] != "shortcut")
        parts += [_details(finding) for finding in suspects[:_EXPLAINED]]
        parts.append(f"{advice}\n  {printable(next_command)}")
    return "\n\n".join(parts)


def _table(report: Report) -> str:
    header = ["", "feature", "verdict", "score", "rows", "label", "share"]
    rows: list[list[object]] = [[*header, "reliance", "effect", "flips"] if report.classifier else [*header]]
    for rank, f in enumerate(report.findings, 1):
        row = [
            rank,
            shortened(f["word"]),
            f["verdict"],
            f"{f['score']:z.1f}",
            f["count"],
            f["label"],
            f"{f['share']:.0%}",
        ]
        rows.append(
            row + ([f"{f['reliance']:z.2f}", f"{f['effect']:+z.0%}", f"{f['flips']:.0%}"] if "flips" in f else [])
        )
    notes = ["The score says how far a feature leans to its label beyond what its meaning explains."]
    if report.classifier:
        notes.append("Reliance and effect are what the label loses without it, in log-odds and in probability.")
    whole = [
        f"{rank} in full: {f['word']}" for rank, f in enumerate(report.findings, 1) if shortened(f["word"]) != f["word"]
    ]
    return "\n".join([table(rows), *notes, *map(printable, whole)])


def _details(finding: dict[str, Any]) -> str:
    def around(text: str, spelling: str) -> str:
        return "".join(piece for piece, _ in excerpt(text, spelling, 35))

    lines = [f"{shortened(finding['word'])}: {finding['verdict']}", *(f"  {reason}" for reason in finding["reasons"])]
    for flip in finding.get("flipped", [])[:1]:
        lines.append(f"  row {flip['row']} is {flip['before']}: {flip['text']}")
        lines.append(f"  but this is {flip['after']}: {flip['swapped']}")
    if not finding.get("flipped"):
        lines += [f"  row {row['row']}: {around(row['text'], finding['word'])}" for row in finding["examples"][:2]]
    return "\n".join(map(printable, lines))
