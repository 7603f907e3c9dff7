"""A whole audit, of labelled rows alone or of a classifier on them, with everything that its report shows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from statistics import fmean
from typing import NamedTuple

import numpy as np

from nflkit import data
from nflkit.features.expert import cross_validated
from nflkit.features.features import Feature, parse_feature
from nflkit.intervals import mean_recall, mean_recall_interval, recalls
from nflkit.models.embeddings import Embeddings
from nflkit.rows.row import Row
from nflkit.shortcuts import model_audit, model_groups
from nflkit.shortcuts.candidates import Suspect
from nflkit.shortcuts.classifiers import Audited, match_labels
from nflkit.shortcuts.data_audit import Audit, open_questions
from nflkit.shortcuts.model_audit import Model, Reliance
from nflkit.shortcuts.novelty import Novelty, novelty
from nflkit.shortcuts.own_shortcuts import OwnShortcut, own_shortcuts
from nflkit.shortcuts.reasons import Reason
from nflkit.thresholds import CORRELATED, ENOUGH_ROWS, LEANING

_EXAMPLES, _SAMPLE, _LEADING = 3, 800, 5


@dataclass
class Finding:
    suspect: Suspect
    feature: Feature
    count: int  # of the rows that hold it, exactly as --watch would match them
    share: float  # of those, under the label that it favours
    examples: list[Row]
    production_rows: list[Row] | None  # that hold it, if production was used
    reliance: Reliance | None  # if a classifier was audited


class WordCounting(NamedTuple):
    """The mean recall of naive Bayes."""

    in_training: float
    in_production: float
    labelled: int
    has_fallen: bool  # whether it is clearly lower in production


@dataclass
class ModelReport:
    name: str
    labels: list[str]  # its own, or the data's where they match
    truncated: int  # texts
    reliances: dict[Suspect, Reliance] = field(default_factory=dict)  # the most relied on first
    predicted: dict[str, tuple[float, float]] = field(default_factory=dict)  # each label's share here and in production


@dataclass
class Report:
    audit: Audit
    suspects: list[Suspect]  # the most suspect first, with a classifier's part in their verdicts
    findings: list[Finding]  # the first of those
    model: ModelReport | None
    leading: list[Suspect]  # that a model would rely on most
    leading_recall: float | None  # that those give alone
    word_counting: WordCounting | None = None
    novelty: Novelty | None = None
    own_shortcuts: list[OwnShortcut] = field(default_factory=list)

    @property
    def shortcuts(self) -> list[Suspect]:
        return [suspect for suspect in self.suspects if suspect.verdict == "shortcut"]

    @property
    def questions(self) -> list[Suspect]:
        return open_questions(self.suspects)


def report(found: Audit, embeddings: Embeddings, classifier: Audited | None, top: int) -> Report:
    model = _audit_model(classifier, found, embeddings) if classifier else None
    suspects = list(model.reliances) if model else found.suspects
    findings = [_finding(one, found, model.reliances[one] if model else None) for one in suspects[:top]]
    leading = [] if model else [suspect for suspect in found.leading if suspect.kind != "theme"][:_LEADING]
    result = Report(found, suspects, findings, model, leading, None)
    corpus = found.corpus
    if leading:
        predictions = cross_validated([parse_feature(one.word) for one in leading], corpus.rows, len(found.labels))
        result.leading_recall = mean_recall(corpus.labels.tolist(), predictions)
    if production := found.production:
        if found.encoder:
            result.novelty = novelty(corpus.rows, production.rows, found.encoder)
        known = production.labels >= 0
        truth = production.labels[known].tolist()
        if production.labels_are_random and len(set(truth)) > 1:
            before = mean_recall(corpus.labels.tolist(), production.judge.bayes.logits().argmax(1).tolist())
            said = production.bayes.logits().argmax(1).numpy()[known].tolist()
            has_fallen = mean_recall_interval(recalls(truth, said).values())[1] < before
            result.word_counting = WordCounting(before, mean_recall(truth, said), len(truth), has_fallen)
            result.own_shortcuts = own_shortcuts(list(compress(production.rows, known)), corpus.rows)
    return result


def _finding(suspect: Suspect, found: Audit, reliance: Reliance | None) -> Finding:
    corpus = found.corpus
    feature = parse_feature(suspect.word, found.sides)
    rows = np.flatnonzero(feature.holds(corpus.rows)) if feature.is_in_text else suspect.rows
    typical = [corpus.rows[row] for row in rows.tolist() if corpus.labels[row] == suspect.label]
    later = None
    if found.production and not feature.has_values:
        later = list(compress(found.production.rows, feature.holds(found.production.rows)))
    elif found.production and suspect.grown_value:
        values = feature.values(found.production.rows)
        later = [
            row for row, value in zip(found.production.rows, values, strict=True) if value == suspect.grown_value[0]
        ]
    if later:
        later.sort(key=lambda row: row.number or 0)
    first_rows = sorted(typical, key=lambda row: row.number or 0)[:_EXAMPLES]
    return Finding(suspect, feature, len(rows), len(typical) / max(1, len(rows)), first_rows, later, reliance)


def _audit_model(classifier: Audited, found: Audit, embeddings: Embeddings) -> ModelReport:
    rows = found.corpus.rows
    model = Model(classifier, rows)
    sample = np.array(data.sample(range(len(rows)), _SAMPLE, 0, "model audit"))
    matched = match_labels(classifier, model.of_rows(sample), model.labels[sample], found.labels)
    names = [classifier.labels[i] if label is None else found.labels[label] for i, label in enumerate(matched)]
    result = ModelReport(classifier.name, names, classifier.count_cut([row.input for row in rows]))

    results = model_groups.followed(model, found, sample)
    results += model_audit.measure(
        model, found.suspects, embeddings, model_groups.words_of_mistakes(model, found, sample)
    )
    # With no counterexamples, the model cannot be tried on a feature. The data's finding then still stands.
    tried = {one.suspect.word for one in results}
    untried = [one for one in found.suspects if (one.asks or one.verdict == "shortcut") and one.word not in tried]
    results += [Reliance(suspect, None, 0.0, 0.0, 0.0) for suspect in untried]
    judged = {_with_verdict(one, model, matched, found): one for one in results}

    def order(suspect: Suspect) -> tuple[bool, float]:
        """Removing any strong word moves a model. So only a suspect competes with the words that had neighbors."""
        competes = judged[suspect].neighbors or suspect.verdict == "shortcut" or suspect.asks
        return not competes, -judged[suspect].reliance

    result.reliances = {suspect: judged[suspect] for suspect in sorted(judged, key=order)}
    if found.production:
        later = model.of(data.sample(found.production.rows, _SAMPLE, 0, "model audit"))
        for i, name in enumerate(names):
            before, now = ((one.argmax(1) == i).double().mean().item() for one in (model.of_rows(sample), later))
            result.predicted[name] = (before, now)
    return result


def _with_verdict(found: Reliance, model: Model, matched: Sequence[int | None], audit: Audit) -> Suspect:
    """`matched` has the data's label for each of the classifier's, where the data have one."""
    # A column's rows may now be those of another value.
    counted = audit.corpus.suspect(found.suspect.word, found.suspect.kind, found.suspect.rows)
    suspect = replace(found.suspect, label=counted.label, share=counted.share, coverage=counted.coverage)
    if found.label is None:
        return replace(suspect, reasons=[*suspect.reasons, Reason.UNTESTED])
    # Between two groups that a model is sure of, log-odds can differ widely while no prediction does.
    if found.reliance < LEANING or (not found.is_edited and found.effect < CORRELATED):
        is_cured = suspect.verdict == "shortcut" and not found.is_edited
        verdict = "unsure" if is_cured else suspect.verdict
        return replace(suspect, verdict=verdict, reasons=[Reason.NOT_RELIED_ON, *suspect.reasons], asks=False)

    label = matched[found.label]
    # A shortcut pushes towards its label in the rows of other labels too.
    in_other_rows = [push for row, push in found.by_row.items() if model.labels[row] != label]
    if label is None:
        suspect = replace(suspect, verdict="unsure", reasons=[Reason.LABEL_ABSENT])
    elif not model.is_correlated(suspect, label) and (not found.is_edited or fmean(in_other_rows or [0]) >= LEANING):
        verdict = "shortcut" if len(suspect.rows) >= ENOUGH_ROWS else "unsure"
        suspect = replace(suspect, verdict=verdict, reasons=[Reason.UNCORRELATED])
    asks = not found.is_edited and suspect.verdict == "unsure"
    return replace(suspect, reasons=[Reason.RELIED_ON, *suspect.reasons], asks=asks)
