"""The audit's findings as `audit.py --json` has them. docs/reference.md says what each key means."""

from typing import Any

from nflkit.features.features import theme_words
from nflkit.reports.audit_sentences import reasons
from nflkit.reports.audit_summary import EXAMPLES, text_with
from nflkit.shortcuts.findings import Finding, ModelReport, Report
from nflkit.shortcuts.model_audit import Reliance


def as_json(report: Report) -> list[dict[str, Any]]:
    return [_finding(finding, report) for finding in report.findings]


def _finding(finding: Finding, report: Report) -> dict[str, Any]:
    suspect = finding.suspect
    found = report.audit
    keys: dict[str, Any] = {
        "word": suspect.word,
        "kind": suspect.kind,
        "verdict": suspect.verdict,
        "reasons": reasons(finding, found),
        "score": suspect.score,
        "label": found.labels[suspect.label],
        "count": finding.count,
        "share": finding.share,
        "examples": [
            {"row": row.number, "text": text_with(finding.feature, row), "label": found.labels[row.label]}
            for row in finding.examples
        ],
        "production": None,
    }
    if (later := finding.production_rows) is not None:
        share = len(later) / found.production_texts
        keys["production"] = {"count": len(later), "share": share, "change": suspect.change or "unknown"}
        if suspect.grown_value:
            keys["production"] |= {"value": suspect.grown_value[0], "share_in_training": suspect.grown_value[1]}
        keys["production_examples"] = [
            {"row": row.number, "text": text_with(finding.feature, row)} for row in later[:EXAMPLES]
        ]
    if suspect.kind == "theme":
        keys["words"] = theme_words(suspect.word)
    elif suspect.kind == "side":
        keys["words"] = list(suspect.tokens)
    if report.model and finding.reliance:
        keys |= _of_model(finding.reliance, report.model)
    return keys


def _of_model(found: Reliance, model: ModelReport) -> dict[str, Any]:
    flips = [
        flip._asdict() | {"before": model.labels[flip.before], "after": model.labels[flip.after]}
        for flip in found.flipped[:EXAMPLES]
    ]
    return {
        "model_label": None if found.label is None else model.labels[found.label],
        "reliance": found.reliance,
        "effect": found.effect,
        "flips": found.flips,
        "neighbors": list(found.neighbors),
        "flipped": flips,
    }
