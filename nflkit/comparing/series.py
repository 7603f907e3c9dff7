"""Training many runs, with the time that is left."""

import time
from collections.abc import Mapping
from pathlib import Path

import torch

from nflkit import data, train
from nflkit.models.checkpoint import open_model
from nflkit.nfl import Classifier
from nflkit.recipe import Recipe
from nflkit.rows.dataset import Dataset
from nflkit.rows.sources import Tables
from nflkit.runtime import Runtime
from nflkit.storage.run import is_finished
from nflkit.terminal import log
from nflkit.training.pipeline import run_training
from nflkit.training.rows import Tokeniser

_TIMED_STEPS = 3


def train_all(planned: Mapping[Path, Recipe], dataset: Dataset, runtime: Runtime, tables: Tables) -> None:
    """Finished runs are only checked against their data, and stopped ones go on. `dataset` is any one run's."""
    for folder in filter(is_finished, planned):
        run_training(planned[folder], folder, runtime, True, tables)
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
            run_training(planned[folder], folder, runtime, True, tables)
        except KeyboardInterrupt as stop:
            raise KeyboardInterrupt(f"stopped in {folder}: repeat the command to go on") from stop


def _work(recipe: Recipe, dataset: Dataset) -> float:
    """Roughly, as how many fine-tuned texts a run counts. A text that is only encoded counts as a third."""
    epochs = recipe.for_rows(len(dataset.train)).hyper.epochs
    passes = {"nfl-f": 1 / 3, "dfr": 1 / 3, "nfl-co": 4 / 3 * epochs, "jtt": 2 * epochs}
    second_stage = 24 * len(dataset.labelled_production)
    return len(dataset.train) * passes.get(recipe.method, epochs) + len(dataset.test) + second_stage


def _time_steps(recipe: Recipe, dataset: Dataset, runtime: Runtime) -> float:
    """The seconds that fine-tuning takes for each text here, from a few steps of a model that is thrown away."""
    base = open_model(recipe.model.model)
    hyper = train.Hyperparameters(epochs=1, batch_size=recipe.hyper.batch_size)
    tokenise = Tokeniser(base, train.max_length_for(base, recipe.hyper.max_length))
    rows = tokenise(data.sample(dataset.train, _TIMED_STEPS * hyper.batch_size, 0, "time"))
    with runtime.training(), torch.random.fork_rng([]):
        model = Classifier(base.encoder(), len(dataset.labels), "finetune")
        start = time.monotonic()
        for _ in train.training_loop(model, rows, rows.only([]), hyper, runtime):
            pass
        return (time.monotonic() - start) / len(rows.tokens)
