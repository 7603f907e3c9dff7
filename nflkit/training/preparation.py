"""The steps on either side of the loop: from examples to the rows that it learns from, and from a model to a run."""

import logging
from collections import Counter
from typing import Any, NamedTuple

import torch

from nflkit import data
from nflkit.errors import UserError
from nflkit.models.tokenization import read_texts, warn_of_unread
from nflkit.nfl import Classifier
from nflkit.runs.prediction import TextClassifier
from nflkit.runs.run import save_run
from nflkit.runs.word_counts import WordCounts, label_shares
from nflkit.settings import Settings
from nflkit.shortcuts.candidates import count_words
from nflkit.shortcuts.features import Feature, grouped_features
from nflkit.training import debias
from nflkit.training.evaluation import score
from nflkit.training.job import Job
from nflkit.training.stress import count_rows, favoured_labels

_log = logging.getLogger("nfl")


class Prepared(NamedTuple):
    train_rows: data.Rows
    validation_rows: data.Rows
    words: WordCounts
    favoured: dict[Feature, list[str]]  # the labels that each watched or cancelled feature goes with
    record: dict[str, Any]  # the content of run.json


def prepare(job: Job, examples: list[data.Example]) -> Prepared:
    """Split the examples, cancel the shortcuts that --debias asks for, and tokenise."""
    settings, classes = job.settings, len(job.labels)
    examples = data.sample(examples, round(settings.fraction * len(examples)), settings.seed, "fraction")
    _check(job, examples)
    training, validation = examples, list[data.Example]()
    if settings.method != "dfr" and not job.validation:
        training, validation = data.split(examples, 0.1, settings.seed, "validation")

    plan = debias.plan_for(job, examples)
    rows, offsets = debias.cancel(plan, training + validation, len(training), classes, settings.seed)
    if settings.method != "dfr" and job.validation:  # the user's rows are taken as they are
        validation = job.validation
        rows, offsets = rows + validation, torch.cat([offsets, torch.zeros(len(validation), classes)])
    sizes = f"{len(training):,} training, {len(validation):,} validation and {len(job.test):,} test rows"
    _log.info(f"{settings.method} on {job.runtime}: {sizes}")

    assert settings.max_length is not None
    unread: Counter[str] = Counter()  # the warnings count the test rows too, so that they come before the training
    tokens = read_texts(job.base.tokenizer, [e.text for e in rows + job.test], settings.max_length, unread)
    warn_of_unread(unread, job.base.name, settings.max_length)
    labels = torch.tensor([example.label for example in rows])
    train_rows, validation_rows = (
        data.Rows(tokens[part], labels[part], _weights(labels[part], settings), offsets[part])
        for part in (slice(len(training)), slice(len(training), len(rows)))
    )

    words = count_words(examples)
    shares = label_shares(words)
    favoured = {f: favoured_labels(count_rows(f, examples), shares, job.labels) for f in (*job.watched, *plan)}
    record = job.record | {"cancelled": {feature.spelling: way for feature, way in plan.items()}}
    record["favoured"] = {feature.spelling: names for feature, names in favoured.items()}
    return Prepared(train_rows, validation_rows, words, favoured, record)


def _check(job: Job, examples: list[data.Example]) -> None:
    if job.plants and not job.settings.unbiased and not job.source:
        specs = " ".join(job.settings.plant or ())
        _log.info(f"planting {specs} keeps {len(examples):,} of {len(job.examples):,} rows")
    present = {example.label for example in examples}
    if absent := [label for i, label in enumerate(job.labels) if i not in present]:
        message = f"no training row has the label {absent[0]!r} after --limit, --plant and --fraction"
        if len(present) < 2 or job.source:
            raise UserError(f"{message}: keep more rows")
        _log.warning(message)
    for feature in grouped_features(job.plants, job.watched):
        if not any(feature.holds(job.test)):
            _log.warning(f"no test row holds {feature.spelling!r}, so it has no group")


def _weights(labels: torch.Tensor, settings: Settings) -> torch.Tensor:
    """How much each row counts. With balanced weights every class counts the same, and the mean weight is still 1."""
    if settings.class_weights != "balanced":
        return torch.ones(len(labels))
    return len(labels) / (len(labels.unique()) * labels.bincount()[labels])


def finish(job: Job, prepared: Prepared, model: Classifier, details: dict[str, Any]) -> dict[str, Any]:
    """Test the trained model, and save the run. Returns its metrics."""
    classifier = TextClassifier("the model", model, job.base, job.labels, job.settings, job.runtime)
    metrics = score(classifier, job.test, job.watched, prepared.favoured)
    metrics |= details | {"cancelled": list(prepared.record["cancelled"])}
    record, words = prepared.record, prepared.words
    job.runtime.processes.on_first(lambda: save_run(job.folder, record, job.base, model, words, metrics))
    return metrics
