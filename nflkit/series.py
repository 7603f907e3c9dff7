"""Training many runs in turn, with the time that is left. compare.py and experiments/reproduce.py both do it here."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from nflkit import data
from nflkit.models.checkpoint import open_model
from nflkit.models.tokenization import tokenize
from nflkit.nfl import Classifier
from nflkit.runs.run import is_finished
from nflkit.runtime import Runtime
from nflkit.runtime.used_words import only_used_words
from nflkit.settings import Settings, epochs_for
from nflkit.tables.datasets import Dataset
from nflkit.train import Trainer, make_batch, train
from nflkit.training.debias import plan_for
from nflkit.training.job import open_job

_TIMED_STEPS = 3
_log = logging.getLogger("nfl")


class Planned(NamedTuple):
    folder: Path
    settings: Settings
    dataset: Dataset | None = None  # None: the run reads its own files, and its time is not estimated

    def work(self) -> float:
        """Roughly, as how many fine-tuned texts the run counts. A text that is only encoded counts as a third."""
        if self.dataset is None or is_finished(self.folder):
            return 0.0
        settings, dataset = self.settings, self.dataset.limited(self.settings.limit, self.settings.seed)
        epochs = epochs_for(settings, len(dataset.train))
        passes = {"nfl-f": 1 / 3, "dfr": 1 / 3, "nfl-co": 4 / 3 * epochs, "jtt": 1.5 * epochs + settings.first_epochs}
        return len(dataset.train) * passes.get(settings.method, epochs) + len(dataset.test)


def check(run: Planned, runtime: Runtime) -> None:
    """Refuse now what the run would refuse only in its turn."""
    if not is_finished(run.folder):
        with open_job(run.settings, run.folder, runtime, True, run.dataset) as job:
            if job.settings.debias != ("auto",):
                plan_for(job, job.examples)


def train_all(planned: Sequence[Planned], runtime: Runtime) -> None:
    """Finished runs are only checked against their settings, and stopped ones go on."""
    for run in planned:
        if is_finished(run.folder):
            train(run.settings, run.folder, runtime, resume=True, dataset=run.dataset)
    waiting = [run for run in planned if not is_finished(run.folder)]
    work = [run.work() for run in waiting]
    seconds_per_text = _time_steps(waiting[0], runtime) if any(work) else 0.0
    start = time.monotonic()
    for i, run in enumerate(waiting):
        if sum(work[:i]):  # whole runs say more than a few steps
            seconds_per_text = (time.monotonic() - start) / sum(work[:i])
        minutes = max(1, round(seconds_per_text * sum(work[i:]) / 60))
        left = f", with about {minutes:,} min to go" if seconds_per_text else ""
        _log.info(f"== run {len(planned) - len(waiting) + i + 1} of {len(planned)}{left}: {run.folder}")
        try:
            train(run.settings, run.folder, runtime, resume=True, dataset=run.dataset)
        except KeyboardInterrupt as stop:
            raise KeyboardInterrupt(f"stopped in {run.folder}: repeat the command to go on") from stop


def _time_steps(run: Planned, runtime: Runtime) -> float:
    """The seconds that fine-tuning takes for each text here, from a few steps of a model that is thrown away."""
    assert run.dataset is not None
    base, size = open_model(run.settings.model), run.settings.batch_size
    examples = data.shuffled(run.dataset.train, 0, "timing")[: _TIMED_STEPS * size]
    length = min(run.settings.max_length or 512, base.config.max_length)
    rows = data.Rows.of(tokenize(base.tokenizer, [e.text for e in examples], length)[0], [e.label for e in examples])
    with runtime.training(), torch.random.fork_rng([]):
        model = runtime.place(Classifier(base.encoder(), len(run.dataset.labels), "finetune")).train()
        with only_used_words(model.encoder, rows.tokens):
            trainer = Trainer(model, Settings("finetune"), runtime)
            batches = [make_batch(rows, None, i, size, runtime) for i in data.batches(rows.used_in(0), size, 0, 0)]
            trainer.step(*batches[0]).item()  # the first step also sets things up
            start = time.monotonic()
            for batch in batches:
                trainer.step(*batch).item()  # reading the loss waits for a GPU
            return (time.monotonic() - start) / len(examples)
