"""The bookkeeping of the training loop: the step count, the progress bar, stop requests and the saved state."""

import logging
import math
import signal
import threading
from contextlib import ExitStack
from typing import Any, Self

import torch
from torch import Tensor

from nflkit.errors import UserError
from nflkit.job import Job
from nflkit.nfl import Classifier
from nflkit.progress import progress_bar
from nflkit.state import State

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")  # what AdamW keeps for each tensor
_log = logging.getLogger("nfl")


class Tracker:
    """As a context, it goes on from the job's saved state, and turns Ctrl-C or SIGTERM into a saved stop."""

    def __init__(self, job: Job, model: Classifier, optimizer: torch.optim.Optimizer, steps_per_epoch: int) -> None:
        self.step = 0
        self.history: list[dict[str, Any]] = []  # one entry for each finished epoch
        self._job, self._optimizer, self._processes = job, optimizer, job.runtime.processes
        self._parameters = {job.base.stored_name(name): tensor for name, tensor in model.trained().items()}
        self._steps_per_epoch, self._steps = steps_per_epoch, steps_per_epoch * job.settings.epochs
        self._loss_sum = torch.zeros((), device=job.runtime.device)  # of this epoch
        self._remembered: dict[str, Tensor] = {}
        self._stop, self._cleanup = threading.Event(), ExitStack()

    def __enter__(self) -> Self:
        if (state := self._job.take_state()) is not None:
            self._load(state)
            _log.info(f"resuming at step {self.step} of {self._steps}")
        self._bar = self._cleanup.enter_context(progress_bar("training", self._steps, " steps", initial=self.step))
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            for number in (signal.SIGINT, signal.SIGTERM):
                earlier = signal.signal(number, lambda *_: self._stop.set())
                self._cleanup.callback(signal.signal, number, earlier)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._cleanup.close()
        if error_type is None and self._stop_requested():
            raise KeyboardInterrupt("stopped after the last epoch: add --resume to test and save the model")

    @property
    def steps_into_epoch(self) -> int:
        """More than 0 at the start of an epoch only if the run was stopped in its middle."""
        return self.step - len(self.history) * self._steps_per_epoch

    def end_step(self, loss: Tensor) -> None:
        self.step += 1
        self._loss_sum += loss
        self._bar.update()
        if loss.is_cpu:  # on a GPU, reading the loss would make every step wait
            self._epoch_loss_sum()
        if self._stop_requested():
            self.save()
            raise KeyboardInterrupt(f"stopped at step {self.step} of {self._steps}: add --resume to go on from here")

    def end_epoch(self, validation: dict[str, float]) -> None:
        _check_finite(validation["validation_loss"])
        epoch, loss = len(self.history) + 1, self._epoch_loss_sum() / self._steps_per_epoch
        self.history.append({"epoch": epoch, "train_loss": loss} | validation)
        self._loss_sum.zero_()
        if self._job.settings.epochs <= 10 or epoch % 10 == 0:
            note = f"epoch {epoch}: loss {loss:.3f}, validation loss {validation['validation_loss']:.3f},"
            note += f" validation accuracy {validation['validation_accuracy']:.1%}"
            if (alone := validation.get("validation_accuracy_without_offsets")) is not None:
                note += f" with the cancelled features' offsets, and {alone:.1%} without"
            self._bar.clear()
            _log.info(note)

    def remember_weights(self) -> None:
        self._remembered = {name: tensor.detach().to("cpu", copy=True) for name, tensor in self._parameters.items()}

    def restore_weights(self) -> None:
        for name, parameter in self._parameters.items():
            parameter.data.copy_(self._remembered[name])

    def save(self) -> None:
        tensors = {f"best/{name}": tensor for name, tensor in self._remembered.items()}
        for name, parameter in self._parameters.items():
            tensors[f"weight/{name}"] = parameter.data
            tensors |= {f"{key}/{name}": self._optimizer.state[parameter][key] for key in _MOMENTS}
        progress = {"step": self.step, "history": self.history, "loss_sum": self._epoch_loss_sum()}
        self._job.save_state(State(progress, tensors))

    def _load(self, state: State) -> None:
        self.step, self.history = state.progress["step"], state.progress["history"]
        self._loss_sum += state.progress["loss_sum"]
        for name, parameter in self._parameters.items():
            parameter.data.copy_(state.tensors[f"weight/{name}"])
            moments = {key: state.tensors[f"{key}/{name}"].to(parameter.device) for key in _MOMENTS}
            self._optimizer.state[parameter] = moments
            if self.history:
                self._remembered[name] = state.tensors[f"best/{name}"]

    def _epoch_loss_sum(self) -> float:
        return _check_finite(self._processes.mean(self._loss_sum.item()))

    def _stop_requested(self) -> bool:
        return self._processes.mean(self._stop.is_set()) > 0


def _check_finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise UserError("the loss became NaN or infinite: lower --lr, --head-lr or --lambda, or try --precision fp32")
    return loss
