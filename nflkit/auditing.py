"""The audit, from flags or from Python: of labelled rows alone, or of a classifier on them."""

import argparse
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from nflkit import audit_page, audit_report, classifiers, data, findings, reliance, shortcuts
from nflkit.audit_report import Report
from nflkit.checkpoint import open_model
from nflkit.debias import gives_every_label_away
from nflkit.embeddings import Embeddings, embeddings_of, open_embeddings
from nflkit.errors import UserError
from nflkit.evaluation import open_as_trained
from nflkit.features import parse_feature
from nflkit.run_report import data_flags
from nflkit.runs import Run, open_run
from nflkit.runtime import Runtime
from nflkit.settings import DEFAULT_MODEL, FILE_SETTINGS, as_flags
from nflkit.sources import DEFAULT_PLANTS, Dataset, FileFormat, load_examples, parse_plants, plant_specs
from nflkit.terminal import command

_log = logging.getLogger("nfl")


def choose_embeddings(model: str | None, run: Run | None) -> Embeddings:
    return embeddings_of(run.base) if run and not model else open_embeddings(model or DEFAULT_MODEL)


def audit(
    dataset: Dataset,
    specs: Sequence[str],
    embeddings: Embeddings,
    classifier: classifiers.Audited | None,
    top: int,
    min_count: int,
    seed: int,
) -> Report:
    if top < 1 or min_count < 0 or seed < 0:
        raise UserError("--top must be 1 or more, and --min-count and --seed 0 or more")
    rows, labels = data.plant(dataset.train, parse_plants(specs, dataset.labels), seed), dataset.labels
    _log.info(f"auditing {len(rows):,} rows" + (f", with {' '.join(specs)} planted" if specs else ""))
    found = shortcuts.audit(rows, labels, embeddings, min_count)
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
        matched = findings.match_labels(classifier, rows, labels)
        measured = reliance.measure(classifier, found.suspects, rows, embeddings)
        results = [findings.of_model(r, classifier, matched[r.label], rows, labels) for r in measured]
        # Removing any strong word moves a model. So only a shortcut competes with the words that had neighbors.
        results.sort(key=lambda result: not result["neighbors"] and result["verdict"] != "shortcut")
    else:
        wanted = [suspect for rank, suspect in enumerate(found.suspects) if rank < top or suspect.verdict == "shortcut"]
        results = [findings.of_data(suspect, rows, labels) for suspect in wanted]
    shortcut_words = [result["word"] for result in results if result["verdict"] == "shortcut"]
    curable = [word for word in shortcut_words if word not in beyond_cure]
    name = classifier.name if classifier else None
    return Report(results[:top], shortcut_words, curable, len(rows), found.score_fits, notes, name)


def _notes(found: shortcuts.Audit, rows: Sequence[data.Example]) -> list[str]:
    notes = [] if found.score_fits else [shortcuts.why_it_abstains(found)]
    if found.duplicates:
        notes.append(f"rows that repeat another row or a part of it were not counted: {found.duplicates:,}")
    if found.conflicts:
        pairs = [sorted(findings.row_number(rows, row) for row in pair) for pair in found.conflicts[:5]]
        shown = ", ".join(f"{first} and {second}" for first, second in pairs) + (", ..." if found.conflicts[5:] else "")
        notes.append(
            f"pairs of rows with nearly the same text but different labels: {len(found.conflicts):,} ({shown})"
        )
    return notes


def _training_flags(args: argparse.Namespace) -> list[object]:
    """train.py's flags for the audited rows, and for the audit's model if that is one that can be trained."""
    given = {name: getattr(args, name) for name in ("data", *FILE_SETTINGS, "plant", "seed") if getattr(args, name)}
    with suppress(UserError):
        if args.model and open_model(args.model):
            given["model"] = args.model
    return as_flags(given)


def run_command(args: argparse.Namespace) -> None:
    """What audit.py and `neighbors.py --detect --data` both do. The second has no --classifier or --report."""
    name, page = getattr(args, "classifier", None), getattr(args, "report", None)
    if page:
        audit_page.check_target(page)
    run, runtime = open_run(args.run) if args.run else None, Runtime(args.device, args.precision)
    source, form = args.data, FileFormat.of(args)
    if run and source not in DEFAULT_PLANTS:
        source, form = open_as_trained(source, form, run)
    dataset = load_examples(source, form, max(0, args.seed))
    classifier = None
    if run or name:
        classifier = classifiers.of_run(run, runtime) if run else classifiers.of_transformers(str(name), runtime)
    specs, top = plant_specs(args.data, args.plant), 20 if args.top is None else args.top
    report = audit(dataset, specs, choose_embeddings(args.model, run), classifier, top, args.min_count, args.seed)

    advice, flags = audit_report.next_step(report)
    next_command = command("train", "--method", "nfl-cp", *(data_flags(run) if run else _training_flags(args)), *flags)
    if page:
        audit_page.write(page, report, args.data, advice, next_command)
        _log.info(f"wrote {page}")
    print(json.dumps(report.findings, indent=2) if args.json else audit_report.describe(report, advice, next_command))
