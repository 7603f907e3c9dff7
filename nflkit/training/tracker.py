"""What the loop needs only in a run folder: the progress bar, stop requests, and saving and resuming its state."""

import logging
import math
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import torch

from nflkit.errors import UserError
from nflkit.nfl import Classifier
from nflkit.runtime.used_words import only_used_words
from nflkit.terminal import progress_bar
from nflkit.training.job import Job
from nflkit.training.preparation import Prepared
from nflkit.training.run_folder import State, load_state, save_state

if TYPE_CHECKING:
    from nflkit.train import Progress

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")  # what AdamW keeps for each tensor
_log = logging.getLogger("nfl")


@contextmanager
def tracking(job: Job, prepared: Prepared, model: Classifier) -> Iterator["Tracker"]:
    """A tracker for one call of `train.fit`. For speed, the word table meanwhile holds only the rows' tokens."""
    tokens = prepared.train_rows.tokens + prepared.validation_rows.tokens
    with only_used_words(job.runtime.place(model).encoder, tokens), ExitStack() as cleanup:
        tracker = Tracker(job, prepared, cleanup)
        yield tracker
    if tracker.stop_requested():
        raise KeyboardInterrupt("stopped after the last epoch: add --resume to test and save the model")


class Tracker:
    """It goes on from the job's saved state, and turns Ctrl-C or SIGTERM into a saved stop."""

    def __init__(self, job: Job, prepared: Prepared, cleanup: ExitStack) -> None:
        self._job, self._record, self._dro, self._cleanup = job, prepared.record, prepared.dro, cleanup
        self._epochs = prepared.settings.epochs
        self._processes, self._stop = job.runtime.processes, threading.Event()

    def start(self, model: Classifier, optimizer: torch.optim.Optimizer, progress: "Progress", steps: int) -> None:
        self._parameters, self._optimizer, self.progress, self._steps = model.trained(), optimizer, progress, steps
        if (state := self._processes.on_first(lambda: load_state(self._job.folder, self._job.base))) is not None:
            self._load(state)
            _log.info(f"resuming at step {progress.step} of {steps}")
        if self._dro:
            self._cleanup.enter_context(self._dro.watch(model))
        self._bar = self._cleanup.enter_context(progress_bar("training", steps, " steps", initial=progress.step))
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            for number in (signal.SIGINT, signal.SIGTERM):
                earlier = signal.signal(number, lambda *_: self._stop.set())
                self._cleanup.callback(signal.signal, number, earlier)

    def end_step(self, indices: list[int]) -> None:
        if self._dro:
            self._dro.update(indices)
        self._bar.update()
        if self._job.runtime.device.type == "cpu":  # on a GPU, reading the loss would make every step wait
            self._loss_sum()
        if self.stop_requested():
            self._save()
            step = self.progress.step
            raise KeyboardInterrupt(f"stopped at step {step} of {self._steps}: add --resume to go on from here")

    def end_epoch(self) -> None:
        figures = self.progress.history[-1]
        epoch, loss, validation_loss = figures["epoch"], figures["train_loss"], figures["validation_loss"]
        _check_finite(loss + (validation_loss or 0))
        if self._epochs <= 10 or epoch % 10 == 0:
            note = f"epoch {epoch}: loss {loss:.3f}"
            if validation_loss is not None:
                note += (
                    f", validation loss {validation_loss:.3f}, validation accuracy {figures['validation_accuracy']:.1%}"
                )
            if (alone := figures.get("validation_accuracy_without_offsets")) is not None:
                note += f" with the cancelled features' offsets, and {alone:.1%} without"
            self._bar.clear()
            _log.info(note)
        self._save()

    def stop_requested(self) -> bool:
        return self._processes.mean(self._stop.is_set()) > 0

    def _save(self) -> None:
        progress, stored_name = self.progress, self._job.base.stored_name
        tensors = {f"best/{stored_name(name)}": tensor for name, tensor in progress.best_weights.items()}
        for name, parameter in self._parameters.items():
            tensors[f"weight/{stored_name(name)}"] = parameter.data
            tensors |= {f"{key}/{stored_name(name)}": self._optimizer.state[parameter][key] for key in _MOMENTS}
        if self._dro:
            tensors["dro/shares"] = self._dro.shares
        state = State({"step": progress.step, "history": progress.history, "loss_sum": self._loss_sum()}, tensors)
        self._processes.on_first(lambda: save_state(self._job.folder, self._record, state))

    def _load(self, state: State) -> None:
        progress = self.progress
        progress.step, progress.history = state.progress["step"], state.progress["history"]
        progress.loss_sum = state.progress["loss_sum"]
        if self._dro:
            self._dro.set_shares(state.tensors["dro/shares"])
        for name, parameter in self._parameters.items():
            stored = self._job.base.stored_name(name)
            parameter.data.copy_(state.tensors[f"weight/{stored}"])
            moments = {key: state.tensors[f"{key}/{stored}"].to(parameter.device) for key in _MOMENTS}
            self._optimizer.state[parameter] = moments
            if progress.history:
                progress.best_weights[name] = state.tensors[f"best/{stored}"]

    def _loss_sum(self) -> float:
        return _check_finite(self._processes.mean(float(self.progress.loss_sum)))


def _check_finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise UserError("the loss became NaN or infinite: lower --lr, --head-lr or --lambda, or try --precision fp32")
    return loss
