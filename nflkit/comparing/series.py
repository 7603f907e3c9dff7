"""Training many runs, with the time that is left. compare.py and experiments/reproduce.py both do it here."""

import time
from collections.abc import Mapping
from pathlib import Path

import torch

from nflkit import data
from nflkit.models.checkpoint import open_model
from nflkit.nfl import Classifier
from nflkit.runs.run import is_finished
from nflkit.runtime import Runtime
from nflkit.settings import Settings, for_rows
from nflkit.tables.datasets import Dataset
from nflkit.terminal import log
from nflkit.train import fit, train
from nflkit.training.rows import tokenise

_TIMED_STEPS = 3


def train_all(planned: Mapping[Path, Settings], dataset: Dataset, runtime: Runtime) -> None:
    """Finished runs are only checked against their data, and stopped ones go on. `dataset` is any one run's."""
    for folder in filter(is_finished, planned):
        train(planned[folder], folder, runtime, resume=True)
    waiting = [folder for folder in planned if not is_finished(folder)]
    work = [_work(planned[folder], dataset) for folder in waiting]
    seconds_per_text = _time_steps(planned[waiting[0]], dataset, runtime) if waiting else 0.0
    start = time.monotonic()
    for i, folder in enumerate(waiting):
        if i:  # whole runs say more than a few steps
            seconds_per_text = (time.monotonic() - start) / sum(work[:i])
        left = f"with about {max(1, round(seconds_per_text * sum(work[i:]) / 60)):,} min to go"
        log.info(f"== run {len(planned) - len(waiting) + i + 1} of {len(planned)}, {left}: {folder}")
        try:
            train(planned[folder], folder, runtime, resume=True)
        except KeyboardInterrupt as stop:
            raise KeyboardInterrupt(f"stopped in {folder}: repeat the command to go on") from stop


def _work(settings: Settings, dataset: Dataset) -> float:
    """Roughly, as how many fine-tuned texts a run counts. A text that is only encoded counts as a third."""
    epochs = for_rows(settings, len(dataset.train)).epochs
    passes = {"nfl-f": 1 / 3, "dfr": 1 / 3, "nfl-co": 4 / 3 * epochs, "jtt": 2 * epochs}
    second_stage = 90 * min(100, len(dataset.labelled_production))
    return len(dataset.train) * passes.get(settings.method, epochs) + len(dataset.test) + second_stage


def _time_steps(settings: Settings, dataset: Dataset, runtime: Runtime) -> float:
    """The seconds that fine-tuning takes for each text here, from a few steps of a model that is thrown away."""
    base = open_model(settings.model)
    examples = data.sample(dataset.train, _TIMED_STEPS * settings.batch_size, 0, "time")
    (rows,) = tokenise(base, settings, examples, warn=False)
    with runtime.training(), torch.random.fork_rng([]):
        model, start = Classifier(base.encoder(), len(dataset.labels), "finetune"), time.monotonic()
        fit(model, rows, data.Rows.of([], []), Settings("finetune", epochs=1, batch_size=settings.batch_size), runtime)
        return (time.monotonic() - start) / len(examples)
