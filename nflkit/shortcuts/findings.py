"""A whole audit, of labelled rows alone or of a classifier on them, with its results as `audit.py --json` has them."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from nflkit import data
from nflkit.data import Example
from nflkit.errors import UserError
from nflkit.models.embeddings import Embeddings, embeddings_of, open_embeddings
from nflkit.runs import Run
from nflkit.settings import DEFAULT_MODEL
from nflkit.shortcuts import data_audit, model_audit
from nflkit.shortcuts.classifiers import Audited
from nflkit.shortcuts.data_audit import Suspect
from nflkit.shortcuts.expert import gives_every_label_away
from nflkit.shortcuts.features import parse_feature
from nflkit.shortcuts.model_audit import Reliance
from nflkit.tables.datasets import Dataset, parse_plants
from nflkit.tables.labels import find_label

_log = logging.getLogger("nfl")
_EXAMPLES = 3
_RELIES = 0.5  # in log-odds; a change of this size turns 50% into 62%
_LEANS = 0.1  # how much more frequent a label is among a feature's rows than in all rows, if the rows back it


class Report(NamedTuple):
    findings: list[dict[str, Any]]  # most suspect first
    shortcuts: list[str]  # all of them, however few findings were asked for
    curable: list[str]  # those of them that --debias can cancel
    rows: int
    score_fits: bool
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
    results: list[dict[str, Any]]
    if classifier:
        matched = match_labels(classifier, rows, labels)
        measured = model_audit.measure(classifier, found.suspects, rows, embeddings)
        results = [of_model(r, classifier, matched[r.label], rows, labels) for r in measured]
        # Removing any strong word moves a model. So only a shortcut competes with the words that had neighbors.
        results.sort(key=lambda result: not result["neighbors"] and result["verdict"] != "shortcut")
    else:
        wanted = [suspect for rank, suspect in enumerate(found.suspects) if rank < top or suspect.verdict == "shortcut"]
        results = [of_data(suspect, rows, labels) for suspect in wanted]
    shortcut_words = [result["word"] for result in results if result["verdict"] == "shortcut"]
    curable = [word for word in shortcut_words if word not in beyond_cure]
    name = classifier.name if classifier else None
    return Report(results[:top], shortcut_words, curable, len(rows), found.score_fits, notes, name)


def _notes(found: data_audit.Audit, rows: Sequence[data.Example]) -> list[str]:
    notes = [] if found.score_fits else [data_audit.why_it_abstains(found)]
    if found.duplicates:
        notes.append(f"rows that repeat another row or a part of it were not counted: {found.duplicates:,}")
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
    }


def match_labels(classifier: Audited, examples: Sequence[Example], labels: Sequence[str]) -> list[int | None]:
    """For each of the classifier's labels, the data's of that name, if any. If no name fits, the one it is most for."""
    named = [find_label(name, labels) for name in classifier.labels]
    if any(number is not None for number in named):
        return named
    some = examples[:: max(1, len(examples) // 200)]
    probabilities = classifier.probabilities([example.text[:300] for example in some])
    present = sorted({example.label for example in some})
    means = [probabilities[[example.label == label for example in some]].mean(0).tolist() for label in present]
    return [present[column.index(max(column))] for column in zip(*means, strict=True)]


def of_model(
    found: Reliance, classifier: Audited, label: int | None, examples: Sequence[Example], labels: Sequence[str]
) -> dict[str, Any]:
    """`label` is the data's for the label that the feature pushes the classifier towards, if the data have one."""
    suspect = found.suspect
    share = sum(examples[row].label == label for row in suspect.rows.tolist()) / len(suspect.rows)
    overall = sum(example.label == label for example in examples) / len(examples)
    change = f"swapping it for {', '.join(found.neighbors)}" if found.neighbors else "removing it"
    verdict, reasons = suspect.verdict, [f"The model relies on it: {change} moves it."]
    if found.reliance < _RELIES:
        reasons = [f"The model hardly relies on it: {change} can leave it unmoved.", *suspect.reasons]
    elif label is None:
        verdict, reasons = "unsure", [*reasons, "No row here has that label, so these rows cannot judge it."]
    elif share < overall + min(_LEANS, 2 * _LEANS * (1 - overall)):  # a label of 95% cannot gain 10 points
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
