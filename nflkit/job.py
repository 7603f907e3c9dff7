"""Everything around one training: its folder, its data, its pretrained model, and saving the result."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from nflkit import data, debias, folders, runs
from nflkit.checkpoint import open_model
from nflkit.class_metrics import warn_of_unpredicted
from nflkit.errors import UserError, import_extra
from nflkit.features import grouped_features, parse_for_release
from nflkit.further_metrics import further_metrics
from nflkit.nfl import FROZEN_ENCODER, Classifier
from nflkit.runtime import Runtime
from nflkit.settings import Settings, as_first_meant, epochs_for
from nflkit.sources import Dataset, FileFormat, label_key, load_dataset, parse_plants, plant_specs
from nflkit.state import State, load_state, save_state
from nflkit.stress import favoured_labels
from nflkit.tokenization import count_unknown, tokenize
from nflkit.word_counts import count_words

_log = logging.getLogger("nfl")


@contextmanager
def open_job(
    settings: Settings, out: str | Path | None, runtime: Runtime, resume: bool, dataset: Dataset | None
) -> Iterator["Job"]:
    """A job that has its run folder to itself until the context ends."""
    with runtime.training(), ExitStack() as cleanup:
        folder = runtime.processes.on_first(lambda: cleanup.enter_context(folders.claim(out, settings, resume)))
        yield Job(settings, folder, runtime, dataset)


class Job:
    def __init__(self, settings: Settings, folder: Path, runtime: Runtime, dataset: Dataset | None) -> None:
        self.folder, self.runtime = folder, runtime
        self._on_first = runtime.processes.on_first  # only the first process touches the folder
        saved = self._on_first(lambda: folders.saved_record(folder))
        settings = as_first_meant(settings, saved["settings"]) if saved else settings
        self.watched = [parse_for_release(spelling, settings.release) for spelling in settings.watch]
        self.source = _open_source(settings) if settings.method == "dfr" else None  # the run that DFR starts from

        # DFR splits as its source did, or it would test on rows that its encoder learnt from.
        split_seed = self.source.settings.seed if self.source else settings.seed
        dataset = dataset or load_dataset(
            settings.data, settings.test, FileFormat.of(settings), split_seed, settings.validation
        )
        if self.source:
            _check_source(self.source, dataset)
        self.labels = self.source.labels if self.source else dataset.labels
        self.examples, self.test = dataset.train, dataset.test  # neither is planted
        self.own_validation = dataset.validation
        if settings.limit:
            self.examples = data.sample(self.examples, settings.limit, settings.seed, "limit")
            self.test = data.sample(self.test, settings.limit, settings.seed, "limit test")
        specs = plant_specs(settings.data, settings.plant)
        self.plants = parse_plants(specs, dataset.labels)
        self.held = {f.spelling: f.holds(self.test) for f in grouped_features(self.plants, self.watched)}

        self.base = self.source.base if self.source else open_model(settings.model)
        longest = self.base.config.max_length
        self.max_length = self.source.max_length if self.source else settings.max_length or min(512, longest)
        if self.max_length > longest:
            raise UserError(
                f"--max-length {self.max_length} is more than {settings.model} takes: give {longest} or less"
            )
        epochs = epochs_for(settings, len(self.examples))
        self.settings = replace(settings, plant=specs, max_length=self.max_length, epochs=epochs)
        self.record = runs.describe(self.settings, self.base, self.labels, dataset.digest(), self.source)
        if saved:
            folders.check_same(folder, saved, self.record)
        self._saved_plan = saved.get("cancelled") if saved else None  # a later audit must not change a stopped run
        self.finished_metrics = self._on_first(lambda: runs.finished_metrics(folder))
        if self.finished_metrics is not None:
            _log.info(f"{folder} is already finished")

    def prepare(self, examples: list[data.Example], validation_share: float) -> tuple[data.Rows, data.Rows]:
        """The examples to learn from, checked and tokenised, as training rows and validation rows."""
        settings = self.settings
        self._check_examples(examples)
        training, validation = examples, list[data.Example]()
        if validation_share and not self.own_validation:
            training, validation = data.split(examples, validation_share, settings.seed, "validation")
        self.words = count_words(examples)
        self._decide_what_to_cancel(examples)
        classes = len(self.labels)
        rows, offsets = debias.cancel(self.plan, training + validation, len(training), classes, settings)
        if validation_share and self.own_validation:  # the user's rows are taken as they are
            validation = self.own_validation
            rows, offsets = rows + validation, torch.cat([offsets, torch.zeros(len(validation), classes)])
        sizes = f"{len(training):,} training, {len(validation):,} validation and {len(self.test):,} test rows"
        _log.info(f"{settings.method} on {self.runtime}: {sizes}")

        tokens, labels = self._tokenize(rows), torch.tensor([example.label for example in rows])

        def part(chosen: slice) -> data.Rows:
            return data.Rows(tokens[chosen], labels[chosen], _weights(labels[chosen], settings), offsets[chosen])

        return part(slice(len(training))), part(slice(len(training), None))

    def _decide_what_to_cancel(self, examples: list[data.Example]) -> None:
        make_plan = partial(debias.make_plan, self.settings, examples, self.labels, self.base)
        self.plan: debias.Plan = self._on_first(make_plan) if self._saved_plan is None else self._saved_plan
        if self.settings.debias:
            _log.info(debias.describe(self.plan))
        features = self.watched + [parse_for_release(spelling, self.settings.release) for spelling in self.plan]
        self.stressed = {feature: favoured_labels(feature, examples, self.labels) for feature in features}
        self.record |= {"cancelled": self.plan, "favoured": {f.spelling: names for f, names in self.stressed.items()}}

    def _tokenize(self, rows: list[data.Example]) -> list[data.Tokens]:
        """The rows' tokens. The warnings count the test rows too."""
        tokens, truncated = tokenize(self.base.tokenizer, [e.text for e in rows + self.test], self.max_length)
        if truncated:
            _log.warning(f"{truncated:,} texts were truncated to {self.max_length} tokens")
        if unknown := count_unknown(self.base.tokenizer, tokens):
            _log.warning(f"{self.base.name} knows no token of {unknown:,} texts: give a --model for their language")
        return tokens[: len(rows)]

    def _check_examples(self, examples: list[data.Example]) -> None:
        if self.plants and not self.settings.unbiased and not self.source:
            specs = " ".join(self.settings.plant or ())
            _log.info(f"planting {specs} keeps {len(examples):,} of {len(self.examples):,} rows")
        present = {example.label for example in examples}
        if absent := [label for i, label in enumerate(self.labels) if i not in present]:
            message = f"no training row has the label {absent[0]!r} after --limit, --plant and --fraction"
            if len(present) < 2 or self.source:
                raise UserError(f"{message}: keep more rows")
            _log.warning(message)
        for word, rows in self.held.items():
            if not any(rows):
                _log.warning(f"no test row holds {word!r}, so it has no group")

    def take_state(self) -> State | None:
        return self._on_first(lambda: load_state(self.folder, self.base))

    def save_state(self, state: State) -> None:
        self._on_first(lambda: save_state(self.folder, self.record, state))

    def predict(self, model: Classifier, texts: Sequence[str]) -> list[int]:
        tokens, _ = tokenize(self.base.tokenizer, texts, self.max_length)
        return self.runtime.map_texts(model.eval(), tokens, "testing").argmax(1).tolist()

    def finish(self, model: Classifier, predictions: list[int], metrics: dict[str, Any]) -> dict[str, Any]:
        """Complete the paper's metrics, and save the run."""
        warn_of_unpredicted([example.label for example in self.test], predictions, self.labels, "the model")
        predict = partial(self.predict, model)
        metrics = metrics | further_metrics(self.test, predictions, self.labels, self.held, self.stressed, predict)
        metrics["cancelled"] = list(self.plan)
        self._on_first(lambda: runs.save_run(self.folder, self.record, self.base, model, self.words, metrics))
        return metrics


def _weights(labels: torch.Tensor, settings: Settings) -> torch.Tensor:
    """How much each row counts. With balanced weights every class counts the same, and the mean weight is still 1."""
    if settings.class_weights != "balanced":
        return torch.ones(len(labels))
    return len(labels) / (len(labels.unique()) * labels.bincount()[labels])


def _open_source(settings: Settings) -> runs.Run:
    import_extra("sklearn", "paper")
    run = runs.open_run(settings.run or "")
    if (method := run.settings.method) in FROZEN_ENCODER:
        raise UserError(f"{settings.run} is an {method} run, with an untrained encoder: give DFR a finetune run")
    return run


def _check_source(source: runs.Run, dataset: Dataset) -> None:
    if list(map(label_key, source.labels)) != list(map(label_key, dataset.labels)):
        raise UserError(
            f"{source.folder} has the labels {source.labels}, but the data {dataset.labels}: give it its own data"
        )
    if source.data_hash != dataset.digest():
        _log.warning(
            f"these are not the training and test rows of {source.folder}: make sure that it never saw the test rows"
        )
