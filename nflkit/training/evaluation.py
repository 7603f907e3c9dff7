"""Scoring a model on test rows: at the end of its training, and later on any labelled file."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from statistics import fmean
from typing import Any, NamedTuple

from torch import Tensor

from nflkit import data
from nflkit.errors import UserError
from nflkit.models.tokenization import warn_of_unread
from nflkit.runs import Run
from nflkit.runs.json_files import read_record
from nflkit.runs.prediction import TextClassifier
from nflkit.runs.word_counts import label_shares
from nflkit.runtime import Runtime
from nflkit.settings import Settings
from nflkit.shortcuts.candidates import count_words
from nflkit.shortcuts.features import Feature, grouped_features, parse_feature
from nflkit.shortcuts.findings import row_number
from nflkit.tables.datasets import DEFAULT_PLANTS, FileFormat, load_examples, parse_plants, read_labelled
from nflkit.tables.labels import find_label, listed
from nflkit.tables.table import Table
from nflkit.training.checks import check
from nflkit.training.class_metrics import class_metrics, roc_auc, warn_of_unpredicted
from nflkit.training.first_release import features_of
from nflkit.training.stress import count_rows, favoured_labels, missing_groups, stress

# The labels that each feature went with in training. A whole column has a part for each value, and others are one part.
Leanings = Mapping[Feature, Mapping[Feature, Sequence[str]]]
_MISTAKES = 10


def measure(
    labels: list[str], settings: Settings, test: Sequence[data.Example], logits: Tensor, watched: Sequence[Feature]
) -> dict[str, Any]:
    """The figures that need only the model's logits for the test rows."""
    truth, predictions = [example.label for example in test], logits.argmax(1).tolist()
    plants = parse_plants(settings.plant, labels)
    held = {feature.spelling: feature.holds(test) for feature in grouped_features(plants, watched, test)}
    metrics = data.measure(test, predictions, labels, held, data.passes_filter(test, plants, settings.seed))
    metrics |= class_metrics(truth, predictions, labels) | {"roc_auc": roc_auc(truth, logits)}
    return metrics | {"missing_groups": missing_groups(test, labels, held)}


def score(
    model: TextClassifier,
    test: Sequence[data.Example],
    logits: Tensor,
    watched: Sequence[Feature],
    favoured: Mapping[Feature, Sequence[str]],
    ways: Mapping[Feature, str],
) -> dict[str, Any]:
    """The test keys of metrics.json. `favoured` has the watched and cancelled features, each with its labels.

    `ways` says how each of the cancelled ones was cancelled.
    """
    labels, predictions = model.labels, logits.argmax(1).tolist()
    warn_of_unpredicted([example.label for example in test], predictions, labels, model.name)
    metrics = measure(
        labels, model.settings, test, logits, [*watched, *(feature for feature in ways if feature.makes_groups)]
    )
    stressed = {f: stress(f, favoured[f], test, predictions, model) for f in favoured if f.pattern}
    checks = [check(feature, way, stressed.get(feature), test, predictions, labels) for feature, way in ways.items()]
    return metrics | {"stress": list(stressed.values()), "checks": checks}


class Evaluated(NamedTuple):
    metrics: dict[str, Any]  # the test keys of metrics.json
    for_page: Callable[[], dict[str, Any]]  # gives those of `judge`, which only a page needs


def evaluate(
    run: Run, test: Sequence[data.Example], runtime: Runtime, watch: Sequence[str] = (), beside: Sequence[Run] = ()
) -> Evaluated:
    """Score a finished run, with its own planted, watched and cancelled features, and with those in `watch`.

    A page compares it with the runs `beside` it, so there it gets the groups of all their features.
    """
    runs, own = beside or [run], features_of(run.settings, run.settings.watch)
    added = [parse_feature(spelling) for spelling in watch if spelling not in run.settings.watch]
    cancelled = features_of(run.settings, run.metrics["cancelled"])
    favoured = {feature: _favoured(feature, [run], test, run.labels) for feature in own + cancelled}
    favoured |= {feature: _favoured(feature, runs, test, run.labels) for feature in added if feature not in favoured}
    saved_ways = read_record(run.folder).get("cancelled", {})
    ways = {feature: saved_ways.get(feature.spelling, "expert") for feature in cancelled}
    model, unread = TextClassifier.of(run, runtime), Counter[str]()
    logits = model.logits([example.text for example in test], "testing", unread)
    warn_of_unread(unread, run.base.name, run.max_length)

    def for_page() -> dict[str, Any]:
        features = [feature for other in runs for feature in _features(other)] + added
        parts = {f: {part: _favoured(part, runs, test, run.labels) for part in f.by_value(test)} for f in features}
        return judge(run.labels, run.settings, test, logits, parts)

    return Evaluated(score(model, test, logits, own + added, favoured, ways), for_page)


def _features(run: Run) -> list[Feature]:
    planted = grouped_features(parse_plants(run.settings.plant, run.labels), [], [])
    return planted + features_of(run.settings, [*run.settings.watch, *run.metrics["cancelled"]])


def judge(
    labels: list[str], settings: Settings, test: Sequence[data.Example], logits: Tensor, leanings: Leanings
) -> dict[str, Any]:
    """What a comparison needs: `measure`'s figures, the rows that break each tie, and the most confident mistakes."""
    metrics = measure(labels, settings, test, logits, list(leanings))
    confidences, predictions = (values.tolist() for values in logits.softmax(1).max(1))
    metrics["breaking"] = []
    for feature, parts in leanings.items():
        outcomes = [
            predictions[i] == test[i].label
            for part, favoured in parts.items()
            for i in compress(range(len(test)), part.holds(test))
            if labels[test[i].label] not in favoured
        ]
        metrics["breaking"].append(
            {"word": feature.spelling, "count": len(outcomes), "accuracy": fmean(outcomes or [0])}
        )
    wrong = sorted((i for i in range(len(test)) if predictions[i] != test[i].label), key=lambda i: -confidences[i])
    metrics["mistakes"] = [
        {"row": row_number(test, i), "text": test[i].text, "label": labels[test[i].label]}
        | {"predicted": labels[predictions[i]], "probability": confidences[i]}
        for i in wrong[:_MISTAKES]
    ]
    return metrics


def _favoured(feature: Feature, runs: Sequence[Run], test: Sequence[data.Example], labels: Sequence[str]) -> list[str]:
    """The labels that the feature went with in training, if a run knows them, and else in the test rows."""
    for run in runs:
        if (known := read_record(run.folder).get("favoured", {}).get(feature.spelling)) is not None:
            return known
    words = runs[0].words()
    if feature.spelling.lower() in words:
        return favoured_labels(words[feature.spelling.lower()], label_shares(words), runs[0].labels)
    return favoured_labels(count_rows(feature, test), label_shares(count_words(test)), labels)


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


def read_test_rows(source: str | Table, given: FileFormat, runs: Sequence[Run]) -> list[list[data.Example]]:
    """For each run, a named data set's test rows, or a file's rows with that run's own columns."""
    if isinstance(source, str) and source in DEFAULT_PLANTS:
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
