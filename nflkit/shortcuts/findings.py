"""A whole audit, of labelled rows alone or of a classifier on them, with its results as `audit.py --json` has them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from nflkit import data
from nflkit.data import Example
from nflkit.features.features import parse_feature, theme_words
from nflkit.models.checkpoint import Pretrained
from nflkit.models.embeddings import Embeddings, embeddings_of
from nflkit.shortcuts import data_audit, model_audit, model_groups
from nflkit.shortcuts.candidates import Suspect
from nflkit.shortcuts.classifiers import Audited, match_labels
from nflkit.shortcuts.data_audit import Audit
from nflkit.shortcuts.model_audit import Model, Reliance
from nflkit.tables.datasets import Dataset
from nflkit.terminal import log
from nflkit.text import joined
from nflkit.thresholds import ENOUGH_ROWS, LEANING, TIED

_EXAMPLES, _SAMPLE = 3, 800


class Report(NamedTuple):
    findings: list[dict[str, Any]]  # most suspect first
    suspects: list[Suspect]  # all of them, in that order
    audit: Audit
    classifier: str | None  # its name, if one was audited
    predicted: dict[str, tuple[float, float]]  # its share of each label in the audited rows, and in production


def audit_for_training(examples: Sequence[Example], dataset: Dataset, base: Pretrained) -> tuple[list[str], list[str]]:
    """The spellings of the shortcuts, and those of the features that the user must judge."""
    found = data_audit.audit(examples, dataset, embeddings_of(base))
    for note in found.notes[-1:] if found.encoder is None else ():
        log.warning(note)
    return [s.word for s in found.suspects if s.verdict == "shortcut"], [s.word for s in found.suspects if s.asks]


def report(
    examples: Sequence[Example],
    dataset: Dataset,
    embeddings: Embeddings,
    classifier: Audited | None,
    top: int,
    min_count: int,
) -> Report:
    found = data_audit.audit(examples, dataset, embeddings, min_count)
    measured: dict[Suspect, dict[str, Any]] = {suspect: {} for suspect in found.suspects}
    predicted: dict[str, Any] = {}
    if classifier:
        measured, predicted = _audit_model(classifier, found, embeddings)
    for note in found.notes:
        log.warning(note)
    findings = [_finding(suspect, found) | measured[suspect] for suspect in list(measured)[:top]]
    return Report(findings, list(measured), found, classifier.name if classifier else None, predicted)


def _finding(suspect: Suspect, found: Audit) -> dict[str, Any]:
    corpus, feature = found.corpus, parse_feature(suspect.word, found.sides)
    rows = np.flatnonzero(feature.holds(corpus.examples)) if feature.is_in_text else suspect.rows  # the exact count
    typical = [corpus.examples[row] for row in rows.tolist() if corpus.labels[row] == suspect.label]

    def shown(examples: Sequence[Example]) -> list[dict[str, Any]]:
        """Of a pair, only the text that has the feature."""
        sides = [(e.first if feature.side and feature.side.is_first else e.text) for e in examples[:_EXAMPLES]]
        texts = sides if feature.side or feature.is_in_text else [joined(e.input) for e in examples[:_EXAMPLES]]
        return [{"row": example.number, "text": text} for example, text in zip(examples, texts, strict=False)]

    finding = {
        "word": suspect.word,
        "score": suspect.score,
        "label": found.labels[suspect.label],
        "count": len(rows),
        "share": len(typical) / max(1, len(rows)),
        "kind": suspect.kind,
        "verdict": suspect.verdict,
        "reasons": suspect.reasons,
        "examples": shown(typical),
        "production": None,
    }
    if found.production and not feature.has_values:
        holders = list(compress(found.production.examples, feature.holds(found.production.examples)))
        share = len(holders) / len(found.production.examples)
        finding["production"] = {"count": len(holders), "share": share, "change": suspect.change or "unknown"}
        finding["production_examples"] = shown(holders)
    words = {"theme": theme_words(suspect.word), "side": list(suspect.tokens)}.get(suspect.kind)
    return finding if words is None else finding | {"words": words}


def _audit_model(
    classifier: Audited, found: Audit, embeddings: Embeddings
) -> tuple[dict[Suspect, Any], dict[str, Any]]:
    """The features with what the classifier makes of them, the most relied on first. And its labels' shares."""
    examples, model = found.corpus.examples, Model(classifier, found.corpus.examples)
    if cut := classifier.count_cut([example.input for example in examples]):
        found.notes.append(
            f"{cut:,} texts are truncated for {classifier.name}, so it may rely on words that these rows cannot show"
        )
    sample = np.array(data.sample(range(len(examples)), _SAMPLE, 0, "model audit"))
    matched = match_labels(classifier, model.of_rows(sample), model.labels[sample], found.labels)
    names = [classifier.labels[i] if m is None else found.labels[m] for i, m in enumerate(matched)]
    model.classifier = classifier if classifier.has_names else classifier._replace(labels=names)
    results = model_groups.followed(model, found, sample)
    results += model_audit.measure(
        model, found.suspects, embeddings, model_groups.words_of_mistakes(model, found, sample)
    )
    # Where no row breaks the tie, the model cannot be tried on a feature. The data's finding then still stands.
    tried = {result.suspect.word for result in results}
    for suspect in (s for s in found.suspects if (s.asks or s.verdict == "shortcut") and s.word not in tried):
        results.append(Reliance(suspect, -1, 0.0, 0.0, 0.0))

    measured: dict[Suspect, dict[str, Any]] = {}
    for result in results:
        suspect = _with_verdict(result, model, matched[result.label])
        figures = {name: getattr(result, name) for name in ("reliance", "effect", "flips")}
        measured[suspect] = figures | {"neighbors": list(result.neighbors), "flipped": list(result.flipped[:_EXAMPLES])}
        measured[suspect] |= {"label": names[result.label]} if result.label >= 0 else {}
    # Removing any strong word moves a model. So only a suspect competes with the words that had neighbors.
    order = sorted(
        measured,
        key=lambda s: (not (measured[s]["neighbors"] or s.verdict == "shortcut" or s.asks), -measured[s]["reliance"]),
    )
    predicted = {}
    if found.production:
        both = (model.of_rows(sample), model.of(data.sample(found.production.examples, _SAMPLE, 0, "model audit")))
        predicted = {
            name: tuple((p.argmax(1) == i).double().mean().item() for p in both) for i, name in enumerate(names)
        }
    return {suspect: measured[suspect] for suspect in order}, predicted


def _with_verdict(found: Reliance, model: Model, label: int | None) -> Suspect:
    """`label` is the data's for the label that the feature pushes the classifier towards, if the data have one."""
    suspect, is_edited = found.suspect, bool(found.by_row)
    if found.label < 0:
        return replace(suspect, reasons=[*suspect.reasons, "No rows here can test the model on it."])
    change = f"swapping it for {', '.join(found.neighbors)}" if found.neighbors else "removing it"
    change = change if is_edited else "going to rows of the same label without it"
    # Between two groups that a model is sure of, log-odds can differ widely while no prediction does.
    if found.reliance < LEANING or (not is_edited and found.effect < TIED):
        is_cured = suspect.verdict == "shortcut" and not is_edited
        verdict = "unsure" if is_cured else suspect.verdict
        reasons = [f"The model hardly relies on it: {change} can leave it unmoved.", *suspect.reasons]
        return replace(suspect, verdict=verdict, reasons=reasons, asks=False)
    verdict, reasons = suspect.verdict, suspect.reasons
    # A shortcut pushes towards its label in the rows of other labels too.
    in_other_rows = [push for row, push in found.by_row.items() if model.labels[row] != label]
    if label is None:
        verdict, label = "unsure", suspect.label
        reasons = ["No row here has that label, so these rows cannot judge it."]
    elif not model.is_tied(suspect, label) and (not is_edited or fmean(in_other_rows or [0]) >= LEANING):
        verdict = "shortcut" if len(suspect.rows) >= ENOUGH_ROWS else "unsure"
        reasons = ["Yet these rows do not tie it to that label."]
    reasons, asks = [f"The model relies on it: {change} moves it.", *reasons], not is_edited and verdict == "unsure"
    share = float((model.labels[suspect.rows] == label).mean())
    return replace(suspect, label=label, share=share, verdict=verdict, reasons=reasons, asks=asks)
