"""Scoring a model on test rows: at the end of its training, and later on any labelled file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from nflkit import data
from nflkit.errors import UserError
from nflkit.models.tokenization import warn_of_unread
from nflkit.runs import Run
from nflkit.runs.json_files import read_record
from nflkit.runs.prediction import TextClassifier
from nflkit.runs.word_counts import label_shares
from nflkit.runtime import Runtime
from nflkit.shortcuts.candidates import count_words
from nflkit.shortcuts.features import Feature, grouped_features, parse_feature
from nflkit.tables.datasets import DEFAULT_PLANTS, FileFormat, load_examples, parse_plants, read_labelled
from nflkit.tables.labels import find_label, listed
from nflkit.tables.table import Table
from nflkit.training.checks import check
from nflkit.training.class_metrics import class_metrics, warn_of_unpredicted
from nflkit.training.first_release import features_of
from nflkit.training.stress import count_rows, favoured_labels, missing_groups, stress


def score(
    model: TextClassifier,
    test: Sequence[data.Example],
    watched: Sequence[Feature],
    favoured: Mapping[Feature, Sequence[str]],
    ways: Mapping[Feature, str],
    unread: Counter[str] | None = None,
) -> dict[str, Any]:
    """The test keys of metrics.json. `favoured` has the watched and cancelled features, each with its labels.

    `ways` says how each of the cancelled ones was cancelled.
    """
    labels, truth = model.labels, [example.label for example in test]
    predictions = model.logits([example.text for example in test], "testing", unread).argmax(1).tolist()
    warn_of_unpredicted(truth, predictions, labels, model.name)
    plants = parse_plants(model.settings.plant, labels)
    watched = [*watched, *(feature for feature in ways if feature.makes_groups)]
    held = {feature.spelling: feature.holds(test) for feature in grouped_features(plants, watched, test)}
    metrics = data.measure(test, predictions, labels, held, data.passes_filter(test, plants, model.settings.seed))
    metrics |= class_metrics(truth, predictions, labels) | {"missing_groups": missing_groups(test, labels, held)}
    stressed = {f: stress(f, favoured[f], test, predictions, model) for f in favoured if f.pattern}
    checks = [check(feature, way, stressed.get(feature), test, predictions, labels) for feature, way in ways.items()]
    return metrics | {"stress": list(stressed.values()), "checks": checks}


def evaluate(
    run: Run, test: Sequence[data.Example], runtime: Runtime, watch: Sequence[str] = (), beside: Sequence[Run] = ()
) -> dict[str, Any]:
    """Score a finished run, with its own planted, watched and cancelled features, and with those in `watch`."""
    own = features_of(run.settings, run.settings.watch)
    added = [parse_feature(spelling) for spelling in watch if spelling not in run.settings.watch]
    cancelled = features_of(run.settings, run.metrics["cancelled"])
    favoured = {feature: _favoured(feature, [run], test) for feature in own + cancelled}
    favoured |= {feature: _favoured(feature, beside or [run], test) for feature in added if feature not in favoured}
    saved_ways = read_record(run.folder).get("cancelled", {})
    ways = {feature: saved_ways.get(feature.spelling, "expert") for feature in cancelled}
    unread: Counter[str] = Counter()
    metrics = score(TextClassifier.of(run, runtime), test, own + added, favoured, ways, unread)
    warn_of_unread(unread, run.base.name, run.max_length)
    return metrics


def _favoured(feature: Feature, runs: Sequence[Run], test: Sequence[data.Example]) -> list[str]:
    """The labels that the feature went with in training, if a run knows them, and else in the test rows."""
    for run in runs:
        if (known := read_record(run.folder).get("favoured", {}).get(feature.spelling)) is not None:
            return known
    words = runs[0].words()
    if feature.spelling.lower() in words:
        return favoured_labels(words[feature.spelling.lower()], label_shares(words), runs[0].labels)
    return favoured_labels(count_rows(feature, test), label_shares(count_words(test)), runs[0].labels)


def _usual(given: FileFormat, run: Run) -> FileFormat:
    """How the run's own file was read. A column's number is no name, nor its name a number."""
    return FileFormat.of(run.settings) if run.settings.no_header == given.no_header else FileFormat()


def open_as_trained(source: str | Table, given: FileFormat, run: Run) -> tuple[Table, FileFormat]:
    """The file, and how to read it. Where it has the run's own columns, they are used."""
    form = given._replace(labels_are_classes=given.labels_are_classes or run.settings.labels_are_classes)
    usual = _usual(form, run)
    table = form._replace(text_column=form.text_column or usual.text_column).open(source)
    for role in ("text", "label"):
        name = f"{role}_column"
        if getattr(usual, name) and not getattr(form, name):
            column: dict[str, Any] = {name: table.columns[table.column(role, None, usual=getattr(usual, name))]}
            form = form._replace(**column)
    return table, form


def read_test_rows(source: str, given: FileFormat, runs: Sequence[Run]) -> list[list[data.Example]]:
    """For each run, a named data set's test rows, or a file's rows with that run's own columns."""
    if source in DEFAULT_PLANTS:
        dataset = load_examples(source, given, runs[0].settings.seed)
        return [_relabelled(dataset.test, dataset.labels, run) for run in runs]
    table = given._replace(text_column=given.text_column or _usual(given, runs[0]).text_column).open(source)
    tables = [table, *(table.copy() for _ in runs[1:])]  # it is opened only once, as it may be a pipe
    return [read_labelled(*open_as_trained(t, given, run), run.labels)[0] for t, run in zip(tables, runs, strict=True)]


def _relabelled(rows: list[data.Example], labels: Sequence[str], run: Run) -> list[data.Example]:
    """The rows with their labels numbered as the run numbers them."""
    if list(labels) == run.labels:
        return rows
    found = [find_label(label, run.labels) for label in labels]
    if None in found:
        raise UserError(f"{run.folder} has the labels {listed(run.labels)}, not {listed(labels)}: judge it on its own")
    numbers = [number for number in found if number is not None]
    return [replace(row, label=numbers[row.label]) for row in rows]
