"""What the audit says: its verdict first, then the features, and the command to run next."""

from typing import Any

from nflkit.shortcuts.features import parse_feature
from nflkit.shortcuts.findings import Report
from nflkit.terminal import printable, shortened, table

NO_COMMAND = "(No command is shown, as the data cannot be named in one. Save them in a file with a plain name.)"
_EXPLAINED = 3  # features whose reasons and rows the terminal shows


def headline(report: Report) -> str:
    if report.shortcuts:
        words = [finding["word"] for finding in report.shortcuts]
        count = "1 shortcut" if len(words) == 1 else f"{len(words)} shortcuts"
        names = ", ".join(map(shortened, words[:5])) + (", ..." if words[5:] else "")
        lead = _about([finding for finding in report.shortcuts if finding["kind"] == "theme"])
        return f"{lead} Found {count}: {names}".strip()
    if report.questions:
        return question(report)
    if not report.findings:
        return "No feature is frequent enough to judge: give more rows, or lower --min-count."
    if not report.score_fits:
        return "The audit abstains: in these data it cannot tell shortcuts from keywords."
    verdict = "Found no clear shortcut." if report.has_themes else "Found no clear shortcut, but tried no themes."
    if report.has_themes and report.has_small_label:
        verdict += " But a label has too few rows to show whether they came from another source."
    unsure = any(finding["verdict"] == "unsure" for finding in report.findings)
    return verdict + (" Look at the features that are marked unsure." if unsure else "")


def _about(themes: list[dict[str, Any]]) -> str:
    """A sentence that says what each label's rows are about."""
    words = {theme["label"]: ", ".join(theme["words"][:3]) for theme in reversed(themes)}
    if not words:
        return ""
    (label, first), *others = list(words.items())[::-1][:4]
    if all(theme.get("reliance") for theme in themes):
        parts = [
            f"The model gives {label} to rows about {first}",
            *(f"{name} to those about {w}" for name, w in others),
        ]
    else:
        parts = [f"Your {label} rows are about {first}", *(f"your {name} rows about {w}" for name, w in others)]
    return ", and ".join(parts) + "."


def _asked(report: Report) -> list[dict[str, Any]]:
    """What to cancel if the answer is "where they came from". A column names the groups best, and then themes do."""
    columns, themes = ([finding for finding in report.questions if finding["kind"] == k] for k in ("column", "theme"))
    return columns[:1] or themes or report.questions[:1]


def question(report: Report) -> str:
    sentences, first = [_about([f for f in report.questions if f["kind"] == "theme"])], _asked(report)[0]
    if first["kind"] != "theme":
        name = shortened(first["word"])
        sentences.append(
            f"The model follows {name}." if first.get("reliance") else f"{name} goes far to decide the label."
        )
    return " ".join([*sentences, "Is that what the labels mean, or where the rows came from?"]).strip()


def next_step(report: Report) -> tuple[str, list[str]]:
    """A sentence of advice, and train.py's flags for it."""
    features, advice = report.curable, "To cancel what was found, and to test that it worked:"
    has_source = any(finding["kind"] == "theme" for finding in report.shortcuts)
    if report.questions and not features:
        features = [finding["word"] for finding in _asked(report)]
        advice = "If it is what the labels mean, cancelling it would do harm. If it is only where the rows came from:"
        if len(features) > 1:
            advice = f"Answer for each theme, and keep in the command only those that are a source. {advice}"
    elif report.questions and not has_source:
        asked = " ".join(finding["word"] for finding in _asked(report))
        advice = f"{question(report)} In the second case, add {asked} to --debias. {advice}"
    method = ["--method", "finetune"]  # no variant of NFL is safe on every kind of shortcut: see docs/results.md
    if features:
        return advice, [*method, "--debias", *features, "--watch", *features]
    unsure = [finding["word"] for finding in report.findings if finding["verdict"] == "unsure"]
    advice = "If you know that a feature should not matter, name it with --debias. To train"
    if unsure and report.score_fits:
        return f"{advice}, and test the first:", [*method, "--watch", unsure[0]]
    return f"{advice}:", method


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
        parts.append(f"{printable(advice)}\n  {next_command or NO_COMMAND}")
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
