"""`predict.py --evaluate`: judging finished runs on any labelled file."""

import argparse
import json
import logging
from collections.abc import Sequence
from typing import Any

from nflkit import data, metrics_report
from nflkit.class_metrics import warn_of_unpredicted
from nflkit.errors import UserError
from nflkit.features import Feature, changed, grouped_features, parse_feature, parse_for_release
from nflkit.further_metrics import further_metrics
from nflkit.labels import find_label, listed
from nflkit.readers import Table
from nflkit.records import read_record
from nflkit.runs import Run, open_run
from nflkit.runtime import Runtime
from nflkit.sources import DEFAULT_PLANTS, FileFormat, load_examples, parse_plants, read_labelled
from nflkit.stress import favoured_labels
from nflkit.text import clean_text
from nflkit.tokenization import count_unknown, tokenize
from nflkit.train import measure
from nflkit.word_counts import label_shares

_log = logging.getLogger("nfl")


def evaluate(
    run: Run, test: Sequence[data.Example], runtime: Runtime, watch: Sequence[str] = (), beside: Sequence[Run] = ()
) -> dict[str, Any]:
    """The test keys of metrics.json for these rows, with the run's planted, watched and cancelled features."""
    settings, model = run.settings, runtime.place(run.classifier())

    def predict(texts: list[str]) -> list[int]:
        return runtime.map_texts(model, tokenize(run.base.tokenizer, texts, run.max_length)[0]).argmax(1).tolist()

    tokens, truncated = tokenize(run.base.tokenizer, [example.text for example in test], run.max_length)
    if truncated:
        _log.warning(f"{truncated:,} texts were truncated to {run.max_length} tokens")
    if unknown := count_unknown(run.base.tokenizer, tokens):
        _log.warning(f"{run.base.name} knows no token of {unknown:,} texts, so their labels are guesses")
    predictions = runtime.map_texts(model, tokens, "testing").argmax(1).tolist()
    warn_of_unpredicted([example.label for example in test], predictions, run.labels, str(run.folder))

    plants = parse_plants(settings.plant, run.labels)
    own = [parse_for_release(spelling, settings.release) for spelling in settings.watch]
    added = [parse_feature(spelling) for spelling in watch if spelling not in settings.watch]
    held = {feature.spelling: feature.holds(test) for feature in grouped_features(plants, own + added)}
    cancelled = [parse_for_release(spelling, settings.release) for spelling in run.metrics.get("cancelled", [])]
    stressed = {feature: _favoured(feature, [run], test) for feature in own + cancelled}
    stressed |= {feature: _favoured(feature, beside or [run], test) for feature in added if feature not in stressed}
    metrics = measure(test, predictions, run.labels, held, data.passes_filter(test, plants, settings.seed))
    return metrics | further_metrics(test, predictions, run.labels, held, stressed, predict)


def _favoured(feature: Feature, runs: Sequence[Run], test: Sequence[data.Example]) -> list[str]:
    """The labels that the feature went with in training, if a run knows them, and else in the test rows."""
    for run in runs:
        if (known := read_record(run.folder).get("favoured", {}).get(feature.spelling)) is not None:
            return known
    counts = runs[0].words()
    if count := counts.get(feature.spelling.lower()):
        shares = label_shares(counts)
        return [runs[0].labels[label] for label, rows in count.items() if rows > shares[label] * sum(count.values())]
    return favoured_labels(feature, test, runs[0].labels)


def open_as_trained(source: str, given: FileFormat, run: Run) -> tuple[Table, FileFormat]:
    """The file, and how to read it. Where it has the run's own columns, they are used."""
    form = given._replace(labels_are_classes=given.labels_are_classes or run.settings.labels_are_classes)
    usual = FileFormat.of(run.settings) if run.settings.no_header == form.no_header else FileFormat()
    table = form._replace(text_column=form.text_column or usual.text_column).open(source)
    for role in ("text", "label"):
        name = f"{role}_column"
        if getattr(usual, name) and not getattr(form, name):
            column: dict[str, Any] = {name: table.columns[table.column(role, None, usual=getattr(usual, name))]}
            form = form._replace(**column)
    return table, form


def _read(source: str, given: FileFormat, run: Run) -> list[data.Example]:
    """A named data set's test rows, or a file's rows."""
    if source in DEFAULT_PLANTS:
        dataset = load_examples(source, given, run.settings.seed)
        return _relabelled(dataset.test, dataset.labels, run)
    return read_labelled(*open_as_trained(source, given, run), run.labels)[0]


def _relabelled(rows: list[data.Example], labels: Sequence[str], run: Run) -> list[data.Example]:
    """The rows with their labels numbered as the run numbers them."""
    if list(labels) == run.labels:
        return rows
    found = [find_label(label, run.labels) for label in labels]
    if None in found:
        raise UserError(f"{run.folder} has the labels {listed(run.labels)}, not {listed(labels)}: judge it on its own")
    numbers = [number for number in found if number is not None]
    return [changed(row, label=numbers[row.label]) for row in rows]


def run_command(args: argparse.Namespace) -> None:
    runs, runtime = [open_run(folder) for folder in args.run], Runtime(args.device, args.precision)
    watch = [clean_text(spelling, "--watch") for spelling in args.watch or ()]
    for spelling in watch:
        parse_feature(spelling)  # a mistake should not wait for the predictions
    rows = _read(args.data, FileFormat.of(args), runs[0])  # once, as it may be a pipe
    tests = [_relabelled(rows, runs[0].labels, run) for run in runs]
    results = [
        {"run": str(run.folder)} | evaluate(run, test, runtime, watch, beside=runs)
        for run, test in zip(runs, tests, strict=True)
    ]
    if args.json:
        print(json.dumps(results, indent=2))
    elif len(runs) == 1:
        print(metrics_report.describe(results[0], runs[0], by_class=True))
    else:
        print(metrics_report.side_by_side(results, runs))
