"""The audit in a terminal and on a page: its headline, the table of features, their rows, and the next command."""

from collections.abc import Sequence
from pathlib import Path

from nflkit.features.features import Feature
from nflkit.reports import audit_sentences, pages
from nflkit.reports.audit_headline import headline
from nflkit.reports.blocks import Block, Details, Excerpt, Table, Text, in_terminal
from nflkit.reports.words import capitalised, counted
from nflkit.rows.row import Row
from nflkit.shortcuts.findings import Finding, Report
from nflkit.terminal import shortened
from nflkit.text import joined

EXAMPLES = 3  # rows of each kind for a feature
_EXPLAINED = 3  # features whose reasons and rows the terminal shows
_UNSURE = 10  # more of those would help nobody


def describe(report: Report, next_steps: Sequence[Block]) -> str:
    suspects = [finding for finding in _shown(report) if finding.suspect.verdict != "genuine"]
    suspects.sort(key=lambda finding: finding.suspect.verdict != "shortcut")
    details = [_details(finding, report, around=35, rows=2) for finding in suspects[:_EXPLAINED]]
    return in_terminal([Text(headline(report)), *_table(report), *_unlike(report, 35), *details, *next_steps])


def write_page(path: Path, report: Report, source: str, next_steps: Sequence[Block]) -> None:
    found = report.audit
    first, *rest = headline(report)
    subject = f"{counted(len(found.corpus.rows), 'row')} of {Path(source).name}"
    title = (
        f"An audit of what {report.model.name} relies on, in {subject}" if report.model else f"An audit of {subject}"
    )
    details = [_details(finding, report, around=90, rows=EXAMPLES) for finding in _shown(report)]
    notes = [f"{capitalised(note)}." for note in (*audit_sentences.limits(found), *audit_sentences.notes(found))]
    notes = [note for note in notes if note != first]
    notes.append(
        "A shortcut gives the label away for no reason that will last. Read its rows before you trust a verdict."
    )
    blocks = [Text(rest), *next_steps, *_table(report), *_unlike(report, 90), *details, Text(notes, is_note=True)]
    pages.write(path, "audit", title, first, blocks)


def _shown(report: Report) -> list[Finding]:
    """Of a model, each feature that it relies on may be named in the headline."""
    unsure = [finding for finding in report.findings if finding.suspect.verdict == "unsure" and not report.model]
    left_out = {finding.suspect for finding in unsure[_UNSURE:]}
    return [finding for finding in report.findings if finding.suspect not in left_out]


def _table(report: Report) -> list[Block]:
    found = report.audit
    header = ["", "feature", "verdict", "label", "in its rows", "in the others", "rows"]
    notes = []
    if found.production:
        header.append("in production")
    if report.model:
        header += ["moves it to", "reliance", "effect", "flips"]
        notes.append(
            "Reliance and effect are what that label loses without the feature, in log-odds and in probability."
        )
    rows: list[Sequence[object]] = [header]
    for rank, finding in enumerate(_shown(report), 1):
        suspect = finding.suspect
        row = [rank, shortened(suspect.word), suspect.verdict, shortened(found.labels[suspect.label])]
        row += [f"{suspect.coverage[0]:.1%}", f"{suspect.coverage[1]:.1%}", finding.count]
        if found.production:
            row.append(_in_production(finding, found.production_texts))
        if report.model and (one := finding.reliance):
            label = "-" if one.label is None else shortened(report.model.labels[one.label])
            row += [label, f"{one.reliance:z.2f}", f"{one.effect:+z.0%}", f"{one.flips:.0%}"]
        rows.append(row)
        if shortened(suspect.word) != suspect.word:
            notes.append(f"{rank} in full: {suspect.word}")
    return [Table(rows), Text(notes, is_note=True)] if report.findings else []


def _in_production(finding: Finding, texts: int) -> str:
    if finding.production_rows is None:
        return "-"
    share = f"{len(finding.production_rows) / texts:.1%}"
    if finding.suspect.grown_value:
        share = f"{finding.suspect.grown_value[0]} in {share}"
    return share if finding.suspect.change in (None, "unknown") else f"{share}, {finding.suspect.change}"


def _unlike(report: Report, around: int) -> list[Block]:
    if not report.novelty:
        return []
    rows = [
        _excerpt(f"production row {row.number}", joined(row.input), None, around) for row in report.novelty.examples
    ]
    return [Details("Production texts that are unlike any training row", rows, is_open=True)]


def _details(finding: Finding, report: Report, around: int, rows: int) -> Details:
    suspect, feature = finding.suspect, finding.feature
    shown: list[Block] = []
    if report.model and finding.reliance:
        for flip in finding.reliance.flipped[: max(1, rows - 1)]:
            before, after = (report.model.labels[label] for label in (flip.before, flip.after))
            shown.append(_excerpt(f"row {flip.row}, predicted {before}", flip.text, feature, 200))
            shown.append(_excerpt(f"changed, predicted {after}", flip.swapped, feature, 200))
    if not shown:
        for row in finding.examples[:rows]:
            name = f"row {row.number}, labelled {report.audit.labels[row.label]}"
            shown.append(_excerpt(name, text_with(feature, row), feature, around))
    for row in (finding.production_rows or [])[:rows]:
        shown.append(_excerpt(f"production row {row.number}", text_with(feature, row), feature, around))
    blocks = [Text(audit_sentences.reasons(finding, report.audit)), *shown]
    return Details(shortened(suspect.word), blocks, suspect.verdict == "shortcut" or suspect.asks, suspect.verdict)


def text_with(feature: Feature, row: Row) -> str:
    """Of a pair, only the text that has the feature."""
    if feature.side and feature.side.is_first:
        return row.first or ""
    return row.text if feature.side or feature.is_in_text else joined(row.input)


def _excerpt(name: str, text: str, feature: Feature | None, around: int) -> Excerpt:
    """The part of a text around the feature's first place."""
    spans = feature.spans(text) if feature else []
    start = max(0, spans[0][0] - around) if spans else 0
    end = min(len(text), start + 3 * around)
    pieces = [("..." if start else "", False)]
    done = start
    for first, last in (span for span in spans if span[0] < end):
        pieces += [(text[done:first], False), (text[first : min(last, end)], True)]
        done = last
    return Excerpt(name, [*pieces, (text[done:end] + ("..." if end < len(text) else ""), False)])
