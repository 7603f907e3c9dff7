"""The steps on either side of the loop: from examples to the rows that it learns from, and from a model to a run."""

import logging
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from nflkit import data
from nflkit.errors import UserError
from nflkit.models.tokenization import read_texts, warn_of_unread
from nflkit.nfl import Classifier
from nflkit.runs.prediction import TextClassifier
from nflkit.runs.run import save_run
from nflkit.runs.word_counts import WordCounts, label_shares
from nflkit.settings import Settings, as_json, for_sample
from nflkit.shortcuts.candidates import count_words
from nflkit.shortcuts.editing import swap_themes
from nflkit.shortcuts.features import Feature, grouped_features
from nflkit.training import debias
from nflkit.training.balancing import Cells, GroupDro, are_in_most_rows
from nflkit.training.evaluation import score
from nflkit.training.job import Job
from nflkit.training.stress import count_rows, favoured_labels

_FEWEST_BALANCED = 50  # validation rows; fewer would pick an epoch by chance
_log = logging.getLogger("nfl")


class Prepared(NamedTuple):
    settings: Settings
    train_rows: data.Rows
    validation_rows: data.Rows
    dro: GroupDro | None
    ways: dict[Feature, str]  # how each feature is cancelled
    words: WordCounts
    favoured: dict[Feature, list[str]]  # the labels that each watched or cancelled feature goes with
    record: dict[str, Any]  # the content of run.json


def prepare(job: Job, examples: list[data.Example]) -> Prepared:
    """Split the examples, cancel the shortcuts that --debias asks for, and tokenise."""
    settings = job.settings
    examples = data.sample(examples, round(settings.fraction * len(examples)), settings.seed, "fraction")
    _check(job, examples)
    plan = debias.plan_for(job, examples)
    training, validation = _split(job, examples, plan)
    in_order = [examples[i] for i in training + validation]
    edited, offsets = debias.cancel(plan, in_order, len(training), len(job.labels), settings.seed)
    train_rows, validation_rows = _tokenised(job, edited, offsets, len(training))

    dro, ways = None, set(plan.ways.values())
    sizes = f"{len(training):,} training, {len(validation_rows.tokens):,} validation and {len(job.test):,} test rows"
    if plan.groups:
        cells = _cells(plan, examples, training)
        if "reweight" in ways:
            train_rows.weights.mul_(cells.weights())
        else:
            sampled = for_sample(job.asked, sum(cells.sizes))
            settings = replace(settings, epochs=sampled.epochs, batch_size=sampled.batch_size)
            train_rows = _sampled(job, settings.epochs, train_rows, edited, cells, plan)
            dro = GroupDro(cells, train_rows) if "dro" in ways else None
            sizes += f"; each of {settings.epochs} epochs has {sum(cells.sizes):,} of the training rows"
        if validation:
            validation_rows.weights.mul_(_cells(plan, examples, validation).weights())
    _log.info(f"{settings.method} on {job.runtime}: {sizes}")

    words = count_words(examples)
    shares = label_shares(words)
    parts = [part for feature in (*job.watched, *plan.ways) for part in feature.by_value(examples)]
    favoured = {part: favoured_labels(count_rows(part, examples), shares, job.labels) for part in parts}
    record = job.record | {
        "settings": as_json(settings),
        "cancelled": {f.spelling: way for f, way in plan.ways.items()},
    }
    record["favoured"] = {feature.spelling: names for feature, names in favoured.items()}
    return Prepared(settings, train_rows, validation_rows, dro, plan.ways, words, favoured, record)


def _split(job: Job, examples: list[data.Example], plan: debias.Plan) -> tuple[list[int], list[int]]:
    """The indices of the training rows, and of those that are held out to pick the best epoch."""
    everything = list(range(len(examples)))
    if job.source or job.validation:
        return everything, []
    training, validation = data.split_indices([e.label for e in examples], 0.1, job.settings.seed, "validation")
    if plan.groups and sum(_cells(plan, examples, validation).sizes) < _FEWEST_BALANCED:
        _log.info(
            "too few rows break the tie to spare some for validation, so all are learnt, and the last epoch is kept"
        )
        return everything, []
    return training, validation


def _cells(plan: debias.Plan, examples: list[data.Example], indices: list[int]) -> Cells:
    return Cells([plan.groups[i] for i in indices], [examples[i].label for i in indices])


def _sampled(
    job: Job, epochs: int, rows: data.Rows, examples: list[data.Example], cells: Cells, plan: debias.Plan
) -> data.Rows:
    """The rows, with a balanced sample for each epoch.

    The few rows that break the tie are in every sample. If only they recurred, they would be learnt by heart, and the
    others would teach the tie. So the sample stays the same, unless most of its texts change as words are swapped, or
    DRO answers with its weights.
    """
    samples = [cells.sample(job.settings.seed, f"epoch {epoch}") for epoch in range(epochs)]
    if len(themes := [feature for feature in plan.features("subsample") if feature.words]) > 1:
        samples = samples if are_in_most_rows(themes, examples) else samples[:1] * epochs
        return _with_swapped_themes(job, rows._replace(by_epoch=samples), examples, themes)
    return rows._replace(by_epoch=samples if plan.features("dro") else samples[:1] * epochs)


def _with_swapped_themes(job: Job, rows: data.Rows, examples: list[data.Example], themes: list[Feature]) -> data.Rows:
    """Each epoch gets its own copy of its sample, with the themes' words swapped between the rows."""
    texts: list[str] = []
    for epoch, sample in enumerate(rows.by_epoch):
        texts += swap_themes(themes, [examples[i].text for i in sample], job.settings.seed, f"swap {epoch}")
    assert job.settings.max_length is not None
    tokens = read_texts(job.base.tokenizer, texts, job.settings.max_length, Counter())
    chosen, size = [i for sample in rows.by_epoch for i in sample], len(rows.by_epoch[0])
    by_epoch = [range(start, start + size) for start in range(0, len(chosen), size)]
    return data.Rows(tokens, rows.labels[chosen], rows.weights[chosen], rows.offsets[chosen], by_epoch)


def _tokenised(job: Job, rows: list[data.Example], offsets: torch.Tensor, count: int) -> tuple[data.Rows, data.Rows]:
    """The first `count` rows are for training, and the rest for validation."""
    settings, classes = job.settings, len(job.labels)
    if job.validation and not job.source:  # the user's rows are taken as they are
        rows, offsets = rows + job.validation, torch.cat([offsets, torch.zeros(len(job.validation), classes)])
    assert settings.max_length is not None
    unread: Counter[str] = Counter()  # the warnings count the test rows too, so that they come before the training
    tokens = read_texts(job.base.tokenizer, [e.text for e in rows + job.test], settings.max_length, unread)
    warn_of_unread(unread, job.base.name, settings.max_length)
    labels = torch.tensor([example.label for example in rows])

    def part(chosen: slice) -> data.Rows:
        return data.Rows(tokens[chosen], labels[chosen], _weights(labels[chosen], settings), offsets[chosen])

    return part(slice(count)), part(slice(count, len(rows)))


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
    for feature in grouped_features(job.plants, job.watched, job.test):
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
    logits = classifier.logits([example.text for example in job.test], "testing")
    metrics = score(classifier, job.test, logits, job.watched, prepared.favoured, prepared.ways)
    metrics |= details | {"cancelled": list(prepared.record["cancelled"])}
    record, words = prepared.record, prepared.words
    job.runtime.processes.on_first(lambda: save_run(job.folder, record, job.base, model, words, metrics))
    return metrics
