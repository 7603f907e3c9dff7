"""Everything around one training: its folder, its data, its pretrained model, and saving the result."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from nflkit import data, folders, runs, shortcuts
from nflkit.checkpoint import open_model
from nflkit.errors import UserError, import_extra
from nflkit.nfl import FROZEN_ENCODER, Classifier
from nflkit.runtime import Runtime
from nflkit.settings import Settings, as_first_meant
from nflkit.sources import Dataset, FileFormat, label_key, load_dataset, parse_plants, plant_specs
from nflkit.state import State, load_state, save_state
from nflkit.tokenization import tokenize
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
        self.source = _open_source(settings) if settings.method == "dfr" else None  # the run that DFR starts from

        # DFR splits as its source did, or it would test on rows that its encoder learnt from.
        split_seed = self.source.settings.seed if self.source else settings.seed
        dataset = dataset or load_dataset(settings.data, settings.test, FileFormat.of(settings), split_seed)
        if self.source:
            _check_source(self.source, dataset)
        self.labels = self.source.labels if self.source else dataset.labels
        self.examples, self.test = dataset.train, dataset.test  # neither is planted
        if settings.limit:
            self.examples = data.sample(self.examples, settings.limit, settings.seed, "limit")
            self.test = data.sample(self.test, settings.limit, settings.seed, "limit test")
        specs = plant_specs(settings.data, settings.plant)
        self.plants = parse_plants(specs, dataset.labels)
        words = {word.lower(): word for word in [*(plant.word for plant in self.plants), *settings.watch]}
        self.held = {word: data.holds(word, self.test) for word in words.values()}

        self.base = self.source.base if self.source else open_model(settings.model)
        longest = self.base.config.max_length
        self.max_length = self.source.max_length if self.source else settings.max_length or min(512, longest)
        if self.max_length > longest:
            raise UserError(
                f"--max-length {self.max_length} is more than {settings.model} takes: give {longest} or less"
            )
        self.settings = replace(settings, plant=specs, max_length=self.max_length)
        self.record = runs.describe(self.settings, self.base, self.labels, dataset.digest(), self.source)
        if saved:
            folders.check_same(folder, saved, self.record)
        self.finished_metrics = self._on_first(lambda: runs.finished_metrics(folder))
        if self.finished_metrics is not None:
            _log.info(f"{folder} is already finished")

    def prepare(self, examples: list[data.Example], validation_share: float) -> tuple[data.Rows, data.Rows]:
        """The examples to learn from, checked and tokenised, as training rows and validation rows."""
        settings = self.settings
        self._check_examples(examples)
        training, validation = examples, list[data.Example]()
        if validation_share:
            training, validation = data.split(examples, validation_share, settings.seed, "validation")
        self.words = count_words(examples)
        self.cancelled = shortcuts.words_to_cancel(settings.debias, examples, self.words, self.base)
        offsets = shortcuts.cancelling_offsets(self.cancelled, training, validation, len(self.labels))
        sizes = f"{len(training):,} training, {len(validation):,} validation and {len(self.test):,} test rows"
        _log.info(f"{settings.method} on {self.runtime}: {sizes}")

        tokens, truncated = tokenize(self.base.tokenizer, [e.text for e in training + validation], self.max_length)
        truncated += tokenize(self.base.tokenizer, [e.text for e in self.test], self.max_length)[1]
        if truncated:
            _log.warning(f"{truncated:,} texts were truncated to {self.max_length} tokens")
        labels = torch.tensor([example.label for example in training + validation])
        weights = torch.ones(len(labels))
        first, second = slice(len(training)), slice(len(training), None)
        return (
            data.Rows(tokens[first], labels[first], weights[first], offsets[first]),
            data.Rows(tokens[second], labels[second], weights[second], offsets[second]),
        )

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

    def predict(self, model: Classifier, examples: Sequence[data.Example]) -> list[int]:
        tokens, _ = tokenize(self.base.tokenizer, [example.text for example in examples], self.max_length)
        return self.runtime.map_texts(model.eval(), tokens, "testing").argmax(1).tolist()

    def finish(self, model: Classifier, predictions: list[int], metrics: dict[str, Any]) -> dict[str, Any]:
        """Complete the paper's metrics, and save the run."""
        if len(set(predictions)) == 1 and len(self.test) > 1:
            only = self.labels[predictions[0]]
            _log.warning(f"the model predicts only one class, {only!r}: give it more rows or --epochs")
        metrics = metrics | {"cancelled": self.cancelled}
        self._on_first(lambda: runs.save_run(self.folder, self.record, self.base, model, self.words, metrics))
        return metrics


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
