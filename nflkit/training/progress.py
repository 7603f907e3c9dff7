"""How far a training has come: its bar and, with a run folder, saving it, stopping it and going on with it."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nflkit import data
from nflkit.errors import UserError
from nflkit.models.checkpoint import Pretrained
from nflkit.nfl import Classifier
from nflkit.runtime import Runtime
from nflkit.settings import Settings
from nflkit.terminal import log, progress_bar
from nflkit.training import saved_state
from nflkit.training.balancing import GroupDro
from nflkit.training.run_folder import RunFolder

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")  # what AdamW keeps for each tensor


class Saving(NamedTuple):
    """Where a training's state is kept, and the run that it belongs to."""

    folder: RunFolder
    base: Pretrained
    settings: Settings


class Progress:
    def __init__(
        self, model: Classifier, optimizer: torch.optim.Optimizer, rows: data.Rows, settings: Settings, runtime: Runtime
    ) -> None:
        self.step, self._steps_per_epoch = 0, math.ceil(len(rows.used_in(epoch=0)) / settings.batch_size)
        self.steps = settings.epochs * self._steps_per_epoch
        self.loss_sum: Tensor | float = 0.0  # over this epoch's steps
        self.history: list[dict[str, Any]] = []  # one entry for each finished epoch
        self.best_weights: dict[str, Tensor] = {}  # as they were after the best of those epochs
        self._model, self._optimizer, self._runtime, self._epochs = model, optimizer, runtime, settings.epochs
        self._dro = None if rows.cells is None else GroupDro(rows)
        self._stop = threading.Event()

    @contextmanager
    def kept(self, saving: Saving | None) -> Iterator["Progress"]:
        """Go on from the saved state. Inside this context, Ctrl-C or SIGTERM saves the training and stops it."""
        self._saving = saving
        if saving and (
            state := self._runtime.processes.on_first(lambda: saved_state.load(saving.folder.path, saving.base))
        ):
            self._load(saving.base, *state)
        with ExitStack() as cleanup:
            if self._dro:
                cleanup.enter_context(self._dro.watch(self._model))
            self._bar = cleanup.enter_context(
                progress_bar("training" if saving else "", self.steps, " steps", self.step)
            )
            if saving and threading.current_thread() is threading.main_thread():  # no other may set handlers
                for number in (signal.SIGINT, signal.SIGTERM):
                    cleanup.callback(signal.signal, number, signal.signal(number, lambda *_: self._stop.set()))
            yield self
        if self._runtime.processes.mean(self._stop.is_set()):
            raise KeyboardInterrupt("stopped after the last epoch: add --resume to test and save the model")

    def remaining(self, batches: list[list[int]]) -> Iterator[list[int]]:
        """Those of an epoch's batches that are still to be learnt. Each counts as a step once the next is asked for."""
        for indices in batches[self.step - len(self.history) * self._steps_per_epoch :]:
            yield indices
            self.step += 1
            self._bar.update()
            if self._dro:
                self._dro.update(indices)
            if self._runtime.device.type == "cpu":  # on a GPU, reading the loss would make every step wait
                self._total_loss()
            if self._runtime.processes.mean(self._stop.is_set()):
                self.save()
                raise KeyboardInterrupt(f"stopped at step {self.step} of {self.steps}: add --resume to go on from here")

    def end_epoch(self, figures: dict[str, Any]) -> None:
        """Add the epoch, with its validation figures, to the history."""
        epoch, loss = len(self.history) + 1, self._total_loss() / self._steps_per_epoch
        self.history.append({"epoch": epoch, "train_loss": loss} | figures)
        self.loss_sum, note = 0.0, f"epoch {epoch}: loss {loss:.3f}"
        if figures["validation_loss"] is not None:
            note += f", validation loss {_finite(figures['validation_loss']):.3f}"
            note += f", validation accuracy {figures['validation_accuracy']:.1%}"
        if (alone := figures.get("validation_accuracy_without_offsets")) is not None:
            note += f" with the cancelled features' offsets, and {alone:.1%} without"
        if self._saving and (self._epochs <= 10 or epoch % 10 == 0):
            self._bar.clear()
            log.info(note)

    def _total_loss(self) -> float:
        return _finite(self._runtime.processes.mean(float(self.loss_sum)))

    def save(self) -> None:
        if not self._saving:
            return
        folder, base, settings = self._saving
        tensors = {f"best/{base.stored_name(name)}": tensor for name, tensor in self.best_weights.items()}
        for name, parameter in self._model.trained().items():
            kinds = {"weight": parameter.data} | {key: self._optimizer.state[parameter][key] for key in _MOMENTS}
            tensors |= {f"{kind}/{base.stored_name(name)}": tensor for kind, tensor in kinds.items()}
        tensors |= {"dro/shares": self._dro.shares} if self._dro else {}
        progress = {"step": self.step, "history": self.history, "loss_sum": self._total_loss()}
        record = folder.described(settings)
        self._runtime.processes.on_first(lambda: saved_state.save(folder.path, record, progress, tensors))

    def _load(self, base: Pretrained, progress: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        parameters = {name: (base.stored_name(name), p) for name, p in self._model.trained().items()}
        fits = all(tensors[f"weight/{stored}"].shape == parameter.shape for stored, parameter in parameters.values())
        fits &= not self._dro or tensors["dro/shares"].shape == self._dro.shares.shape
        if (
            not fits
            or not 0 <= progress["step"] - len(progress["history"]) * self._steps_per_epoch <= self._steps_per_epoch
        ):
            log.warning(
                "the saved steps were taken on rows that were drawn or edited otherwise, so they are taken anew"
            )
            return
        self.step, self.history, self.loss_sum = progress["step"], progress["history"], progress["loss_sum"]
        if self._dro:
            self._dro.set_shares(tensors["dro/shares"])
        for name, (stored, parameter) in parameters.items():
            parameter.data.copy_(tensors[f"weight/{stored}"])
            self._optimizer.state[parameter] = {
                key: tensors[f"{key}/{stored}"].to(parameter.device) for key in _MOMENTS
            }
            if self.history:
                self.best_weights[name] = tensors[f"best/{stored}"]
        log.info(f"resuming at step {self.step} of {self.steps}")


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise UserError("the loss became NaN or infinite: lower --lr, --head-lr or --lambda, or try --precision fp32")
    return loss
