"""From a run's examples to the rows that it learns from, picks its epoch with, and is tested on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from nflkit import data
from nflkit.data import Example
from nflkit.errors import UserError
from nflkit.features.sources import balanced
from nflkit.models.checkpoint import Pretrained
from nflkit.models.tokenization import read_texts, warn_of_unread
from nflkit.runs.training_rows import Remembered
from nflkit.settings import Settings, for_rows
from nflkit.tables import splits
from nflkit.tables.datasets import Dataset, plant_specs
from nflkit.terminal import log


def with_defaults(settings: Settings, dataset: Dataset, base: Pretrained) -> Settings:
    """The settings with the defaults that depend on the data and on the model: the words, the length and the epochs."""
    longest = base.config.max_length
    if (settings.max_length or 0) > longest:
        raise UserError(
            f"--max-length {settings.max_length} is more than {settings.model} takes: give {longest} or less"
        )
    if dataset.production and not dataset.labelled_production and settings.debias != ("auto",):
        log.warning("the texts of --production have no labels, so only --debias auto has a use for them")
    settings = replace(settings, plant=plant_specs(settings), max_length=settings.max_length or base.usual_length)
    return for_rows(settings, len(dataset.train))


def learnt_texts(examples: Sequence[Example], dataset: Dataset, settings: Settings) -> set[str]:
    """The fingerprints of all that a run learns from: in both stages, and for DFR also in the run before it."""
    earlier = Remembered.read(settings.run).texts if settings.run else ()
    return splits.fingerprints([*examples, *dataset.labelled_production]).union(earlier)


def split(examples: list[Example], dataset: Dataset, settings: Settings) -> tuple[list[Example], ...]:
    """The training, the validation and the test rows. No test row is a copy of one that is learnt from."""
    examples = data.sample(examples, round(settings.fraction * len(examples)), settings.seed, "fraction")  # DFR's
    if settings.plant and not settings.unbiased and not settings.run:
        log.info(f"planting {' '.join(settings.plant)} keeps {len(examples):,} of {len(dataset.train):,} rows")
    present = {example.label for example in examples}
    if absent := [label for i, label in enumerate(dataset.labels) if i not in present]:
        message = f"no training row has the label {absent[0]!r} after --limit, --plant and --fraction"
        if len(present) < 2 or settings.run:
            raise UserError(f"{message}: keep more rows")
        log.warning(message)
    if not (test := splits.unseen(dataset.test, learnt_texts(examples, dataset, settings), "test rows")):
        raise UserError("every test row is a training row: give other rows, or leave out --test")
    training, validation = examples, dataset.validation
    if not validation and not settings.run:  # DFR has no epoch to pick
        training, validation = splits.split(examples, 0.1, settings.seed, "validation")
        if examples[0].family is not None:  # a stock phrase may be in groups on both sides
            validation = splits.unseen(validation, splits.fingerprints(training), "validation rows")
    log.info(f"{len(training):,} training, {len(validation):,} validation and {len(test):,} test rows")
    return training, validation, test


def tokenise(base: Pretrained, settings: Settings, *parts: Sequence[Example], warn: bool = True) -> list[data.Rows]:
    """The rows of each part."""
    found, unread, max_length = [], Counter[str](), settings.max_length or base.usual_length
    for examples in parts:
        tokens = read_texts(base.tokenizer, [example.input for example in examples], max_length, unread)
        rows = data.Rows.of(tokens, [example.label for example in examples])._replace(examples=examples)
        found.append(rows._replace(weights=balanced(rows.labels)) if settings.class_weights and examples else rows)
    if warn:
        warn_of_unread(unread, base.name, max_length)
    return found
