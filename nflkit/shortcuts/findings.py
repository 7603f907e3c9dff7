"""A whole audit, of labelled rows alone or of a classifier on them, with its results as `audit.py --json` has them."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

from nflkit import data
from nflkit.data import Example
from nflkit.errors import UserError
from nflkit.models.embeddings import Embeddings, embeddings_of, open_embeddings
from nflkit.runs import Run
from nflkit.settings import DEFAULT_MODEL
from nflkit.shortcuts import data_audit, model_audit
from nflkit.shortcuts.classifiers import Audited, match_labels
from nflkit.shortcuts.data_audit import Suspect
from nflkit.shortcuts.expert import gives_every_label_away
from nflkit.shortcuts.features import parse_feature, plain_value, theme_words
from nflkit.shortcuts.model_audit import RELIES, Reliance, is_tied
from nflkit.shortcuts.model_groups import Predictions
from nflkit.tables.datasets import Dataset, parse_plants
from nflkit.tables.labels import listed

_log = logging.getLogger("nfl")
_EXAMPLES = 3
_ROWS_FOR_A_SOURCE = 70
_LEAST_EFFECT = 0.1  # of a theme or a column, in probability
_FOLLOWS = 0.2  # the share of the predictions that a theme or a column must change to be asked about


class Report(NamedTuple):
    findings: list[dict[str, Any]]  # most suspect first
    shortcuts: list[dict[str, Any]]  # all of them, however few findings were asked for
    curable: list[str]  # those of them that --debias can cancel
    questions: list[dict[str, Any]]  # the features that go far to decide the label, and that the user must judge
    rows: int
    score_fits: bool
    has_themes: bool  # whether any were looked for
    has_small_label: bool  # whose source might go unseen
    notes: list[str]
    classifier: str | None  # its name, if one was audited


def choose_embeddings(model: str | None, run: Run | None) -> Embeddings:
    return embeddings_of(run.base) if run and not model else open_embeddings(model or DEFAULT_MODEL)


def audit(
    dataset: Dataset,
    specs: Sequence[str],
    embeddings: Embeddings,
    classifier: Audited | None,
    top: int,
    min_count: int,
    seed: int,
) -> Report:
    if top < 1 or min_count < 0 or seed < 0:
        raise UserError("--top must be 1 or more, and --min-count and --seed 0 or more")
    rows, labels = data.plant(dataset.train, parse_plants(specs, dataset.labels), seed), dataset.labels
    _log.info(f"auditing {len(rows):,} rows" + (f", with {' '.join(specs)} planted" if specs else ""))
    found = data_audit.audit(rows, labels, embeddings, min_count)
    notes = _notes(found, rows)
    lengths = [s.word for s in found.suspects if (s.kind, s.verdict) == ("length", "shortcut")]
    beyond_cure = [word for word in lengths if gives_every_label_away([parse_feature(word)], rows, len(labels))]
    notes += [f"{word} gives nearly every label away, so --debias cannot help: add other rows" for word in beyond_cure]
    if classifier:
        notes += [f"{word} is a shortcut in these rows, but cannot be tried on a model" for word in lengths]
    for note in notes:
        _log.warning(note)
    if classifier:
        results, asked = _audit_model(classifier, found, rows, labels, embeddings)
    else:
        wanted = [s for rank, s in enumerate(found.suspects) if rank < top or s.verdict == "shortcut" or s.splits]
        results = [of_data(_recounted(suspect, rows, found), rows, labels) for suspect in wanted]
        asked = [suspect.word for suspect in data_audit.questions(found.suspects)]
    shortcuts = [result for result in results if result["verdict"] == "shortcut"]
    curable = [result["word"] for result in shortcuts if result["word"] not in beyond_cure]
    questions = [result for result in results if result["word"] in asked]
    has_small_label = min(Counter(row.label for row in rows).values(), default=0) < _ROWS_FOR_A_SOURCE
    coverage = (found.score_fits, not found.no_themes, has_small_label)
    name = classifier.name if classifier else None
    return Report(results[:top], shortcuts, curable, questions, len(rows), *coverage, notes, name)


def without_columns(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """The data set without the columns that --ignore-column names."""
    if not names:
        return dataset
    present = {plain_value(name): name for example in dataset.train for name in example.columns}
    if absent := [name for name in names if plain_value(name) not in present]:
        others = listed(list(present.values())) or "none"
        raise UserError(f"--ignore-column {absent[0]}: the columns besides the text and the label are {others}")
    kept = set(present.values()) - {present[plain_value(name)] for name in names}
    rows = [replace(e, columns={name: v for name, v in e.columns.items() if name in kept}) for e in dataset.train]
    return replace(dataset, train=rows)


def _recounted(suspect: Suspect, examples: Sequence[Example], found: data_audit.Audit) -> Suspect:
    """The suspect with exactly the rows that its spelling matches. The quick count is exact only for plain words."""
    if suspect.kind in ("theme", "column", "length") or re.fullmatch("[a-z]{3,}", suspect.word):
        return suspect
    rows = found.kept[parse_feature(suspect.word).holds([examples[row] for row in found.kept.tolist()])]
    hits = sum(examples[row].label == suspect.label for row in rows.tolist())
    return suspect._replace(rows=rows, share=hits / max(1, len(rows)))


def _audit_model(
    classifier: Audited, found: data_audit.Audit, rows: Sequence[Example], labels: Sequence[str], embeddings: Embeddings
) -> tuple[list[dict[str, Any]], list[str]]:
    """The findings, and the spellings of the themes and columns that the model follows and the user must judge."""
    predictions = Predictions(classifier, rows, found)
    matched = match_labels(
        classifier, predictions.of(predictions.sample), predictions.labels[predictions.sample], labels
    )
    if not classifier.has_names:
        classifier = classifier._replace(
            labels=[classifier.labels[i] if m is None else labels[m] for i, m in enumerate(matched)]
        )
    measured = model_audit.measure(classifier, found.suspects, rows, embeddings, predictions.words_of_mistakes())
    measured = [r._replace(suspect=_recounted(r.suspect, rows, found)) for r in measured]
    results = [of_model(r, classifier, matched[r.label], rows, labels) for r in predictions.followed() + measured]
    followed = [r for r in results if r["kind"] in ("theme", "column") and r["verdict"] == "unsure"]
    asked = [result["word"] for result in followed if result["flips"] >= _FOLLOWS and result["reliance"] >= RELIES]

    # Where no row breaks the tie, the model cannot be tried on a feature. The data's question then still stands.
    tried = {result["word"] for result in results}
    for suspect in found.suspects:
        if (
            suspect.kind in ("theme", "column")
            and suspect.splits
            and suspect.verdict != "genuine"
            and suspect.word not in tried
        ):
            untried = suspect._replace(
                verdict="unsure", reasons=[*suspect.reasons, "No rows here can test the model on it."]
            )
            unmeasured = {"reliance": 0.0, "effect": 0.0, "flips": 0.0, "neighbors": [], "flipped": []}
            results.append(of_data(untried, rows, labels) | unmeasured)
            asked.append(suspect.word)

    def rank(result: dict[str, Any]) -> tuple[bool, float]:
        """Removing any strong word moves a model. So only a suspect competes with the words that had neighbors."""
        competes = result["neighbors"] or result["verdict"] == "shortcut" or result["word"] in asked
        return not competes, -result["reliance"]

    return sorted(results, key=rank), asked


def _notes(found: data_audit.Audit, rows: Sequence[data.Example]) -> list[str]:
    notes = [] if found.score_fits else [data_audit.why_it_abstains(found)]
    if found.no_themes:
        notes.append(data_audit.why_no_themes(found))
    if found.set_aside:
        notes.append(f"columns that seem only to restate the label were set aside: {listed(found.set_aside)}")
    if duplicates := len(rows) - len(found.kept):
        notes.append(f"rows that repeat another row or a part of it were not counted: {duplicates:,}")
    if found.conflicts:
        pairs = [sorted(row_number(rows, row) for row in pair) for pair in found.conflicts[:5]]
        shown = ", ".join(f"{first} and {second}" for first, second in pairs) + (", ..." if found.conflicts[5:] else "")
        notes.append(
            f"pairs of rows with nearly the same text but different labels: {len(found.conflicts):,} ({shown})"
        )
    return notes


def row_number(examples: Sequence[Example], position: int) -> int:
    """The row's number in its file."""
    number = examples[position].number
    return position + 1 if number is None else number


def of_data(suspect: Suspect, examples: Sequence[Example], labels: Sequence[str]) -> dict[str, Any]:
    typical = [row for row in suspect.rows.tolist() if examples[row].label == suspect.label][:_EXAMPLES]
    return {
        "word": suspect.word,
        "score": suspect.score,
        "label": labels[suspect.label],
        "count": len(suspect.rows),
        "share": suspect.share,
        "kind": suspect.kind,
        "verdict": suspect.verdict,
        "reasons": suspect.reasons,
        "examples": [{"row": row_number(examples, row), "text": examples[row].text} for row in typical],
    } | ({"words": theme_words(suspect.word)} if suspect.kind == "theme" else {})


def of_model(
    found: Reliance, classifier: Audited, label: int | None, examples: Sequence[Example], labels: Sequence[str]
) -> dict[str, Any]:
    """`label` is the data's for the label that the feature pushes the classifier towards, if the data have one."""
    suspect = found.suspect
    share = sum(examples[row].label == label for row in suspect.rows.tolist()) / max(1, len(suspect.rows))
    overall = sum(example.label == label for example in examples) / len(examples)
    change = f"swapping it for {', '.join(found.neighbors)}" if found.neighbors else "removing it"
    if suspect.kind in ("theme", "column"):
        change = "going to rows of the same label without it"
    # A shortcut pushes towards its label in the rows of other labels too.
    in_other_rows = [push for row, push in found.by_row.items() if examples[row].label != label]
    verdict, reasons = suspect.verdict, [f"The model relies on it: {change} moves it."]
    # Between two groups that a model is sure of, log-odds can differ widely while no prediction does.
    if found.reliance < RELIES or (not found.by_row and found.effect < _LEAST_EFFECT):
        reasons = [f"The model hardly relies on it: {change} can leave it unmoved.", *suspect.reasons]
        if suspect.kind == "theme" and verdict == "shortcut":  # it is one in the data, but this model is cured of it
            verdict = "unsure"
    elif label is None:
        verdict, reasons = "unsure", [*reasons, "No row here has that label, so these rows cannot judge it."]
    elif not is_tied(share, overall) and (not found.by_row or fmean(in_other_rows or [0]) >= RELIES):
        verdict = "shortcut" if len(suspect.rows) >= 30 else "unsure"
        reasons += ["Yet these rows do not tie it to that label."]
    else:
        reasons += suspect.reasons
    flipped = [
        {"row": row_number(examples, flip.row), "text": flip.text, "swapped": flip.swapped}
        | {"before": classifier.labels[flip.before], "after": classifier.labels[flip.after]}
        for flip in found.flipped[:_EXAMPLES]
    ]
    judged = suspect._replace(label=suspect.label if label is None else label, verdict=verdict, reasons=reasons)
    return of_data(judged, examples, labels) | {
        "label": classifier.labels[found.label] if label is None else labels[label],
        "share": share,
        "reliance": found.reliance,
        "effect": found.effect,
        "flips": found.flips,
        "neighbors": found.neighbors,
        "flipped": flipped,
    }
