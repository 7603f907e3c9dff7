"""What one training starts from: its folder, its data, its pretrained model and its final settings."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from nflkit import data
from nflkit.errors import UserError, import_extra
from nflkit.models.checkpoint import Pretrained, open_model
from nflkit.nfl import FROZEN_ENCODER, Classifier
from nflkit.runs.json_files import is_before_format_3, read_record
from nflkit.runs.run import Run, describe, finished_metrics, open_run
from nflkit.runtime import Runtime
from nflkit.settings import Settings, epochs_for
from nflkit.shortcuts.features import Feature, column_values
from nflkit.tables.datasets import Dataset, FileFormat, can_be_read_again, load_dataset, parse_plants, plant_specs
from nflkit.tables.labels import label_key
from nflkit.training import first_release, run_folder
from nflkit.training.balancing import SAMPLING

_log = logging.getLogger("nfl")


@dataclass(frozen=True)
class Job:
    folder: Path
    runtime: Runtime
    settings: Settings  # with the planted words, the length and the epochs filled in
    asked: Settings  # as they were given
    base: Pretrained
    source: Run | None  # the run that DFR starts from
    labels: list[str]
    examples: list[data.Example]  # the training rows, before planting
    validation: list[data.Example]  # empty unless the user brings them
    test: list[data.Example]
    plants: list[data.Plant]
    watched: list[Feature]
    record: dict[str, Any]  # the content of run.json, so far
    saved: dict[str, Any]  # that of the stopped or finished run in the folder, if there is one
    finished_metrics: dict[str, Any] | None

    def new_classifier(self) -> Classifier:
        s = self.settings
        return Classifier(self.base.encoder(s.dropout), len(self.labels), s.method, s.prompts, s.head, s.prompt_dropout)


@contextmanager
def open_job(
    settings: Settings, out: str | Path | None, runtime: Runtime, resume: bool, dataset: Dataset | None
) -> Iterator[Job]:
    """A job that has its run folder to itself until the context ends. Only the first process touches the folder."""
    on_first, refusals = runtime.processes.on_first, []
    with runtime.training():
        stopped: Sequence[str | Path | None] = (
            on_first(lambda: run_folder.stopped_runs(settings)) if resume and out is None else []
        )
        can_try_another = dataset is not None or _can_be_read_again(settings)
        for candidate in stopped[: None if can_try_another else 1] or [out]:
            with ExitStack() as cleanup:
                folder = on_first(partial(cleanup.enter_context, run_folder.claim(candidate, settings, resume)))
                try:
                    job = _make_job(settings, folder, runtime, dataset)
                except run_folder.CannotResume as refusal:
                    refusals.append(refusal)
                    continue
                yield job
                return
        raise refusals[0]


def _can_be_read_again(settings: Settings) -> bool:
    return can_be_read_again(settings.data, settings.test, settings.validation)


def file_format(settings: Settings, begun: dict[str, Any] | None) -> FileFormat:
    """How to read the files. `begun` is the record of the run that is resumed, or that DFR starts from."""
    return FileFormat.of(settings)._replace(as_before_format_3=is_before_format_3(begun))


def _make_job(settings: Settings, folder: Path, runtime: Runtime, dataset: Dataset | None) -> Job:
    saved = runtime.processes.on_first(lambda: run_folder.saved_record(folder))
    if saved:
        settings = first_release.as_first_meant(settings, saved["settings"])
    watched = first_release.features_of(settings, settings.watch)
    source = _open_source(settings) if settings.method == "dfr" else None

    # DFR splits as its source did, or it would test on rows that its encoder learnt from.
    seed = source.settings.seed if source else settings.seed
    form = file_format(settings, read_record(source.folder) if source else saved)
    dataset = dataset or load_dataset(settings.data, settings.test, form, seed, settings.validation)
    if source:
        _check_source(source, dataset)
    limited = dataset.limited(settings.limit, settings.seed)
    labels, examples, test = source.labels if source else dataset.labels, limited.train, limited.test
    specs = plant_specs(settings.data, settings.plant)
    plants = parse_plants(specs, dataset.labels)

    base = source.base if source else open_model(settings.model, follows_case=not is_before_format_3(saved))
    longest = base.config.max_length
    max_length = source.max_length if source else settings.max_length or min(512, longest)
    if max_length > longest:
        raise UserError(f"--max-length {max_length} is more than {settings.model} takes: give {longest} or less")
    asked = settings
    settings = replace(settings, plant=specs, max_length=max_length, epochs=epochs_for(settings, len(examples)))
    if saved and set(saved.get("cancelled", {}).values()) & set(SAMPLING):  # its sample's size decided these
        settings = replace(settings, **{n: saved["settings"][n] for n in {"epochs", "batch_size"} & asked.defaulted})
    record = describe(settings, base, labels, dataset.digest(), source)
    features = first_release.features_of(settings, [*settings.debias, *settings.watch])
    if columns := [column_values(examples + test, f.column) for f in features if f.column is not None]:
        record["columns_hash"] = hashlib.sha256(repr(columns).encode()).hexdigest()
    if saved:
        run_folder.check_same(folder, saved, record)
    if (metrics := runtime.processes.on_first(lambda: finished_metrics(folder))) is not None:
        _log.info(f"{folder} is already finished")
    rows = (examples, dataset.validation, test)
    return Job(
        folder, runtime, settings, asked, base, source, labels, *rows, plants, watched, record, saved or {}, metrics
    )


def _open_source(settings: Settings) -> Run:
    import_extra("sklearn", "paper")
    run = open_run(settings.run or "")
    if (method := run.settings.method) in FROZEN_ENCODER:
        raise UserError(f"{settings.run} is an {method} run, with an untrained encoder: give DFR a finetune run")
    return run


def _check_source(source: Run, dataset: Dataset) -> None:
    if list(map(label_key, source.labels)) != list(map(label_key, dataset.labels)):
        raise UserError(
            f"{source.folder} has the labels {source.labels}, but the data {dataset.labels}: give it its own data"
        )
    if source.data_hash != dataset.digest():
        _log.warning(
            f"these are not the training and test rows of {source.folder}: make sure that it never saw the test rows"
        )
