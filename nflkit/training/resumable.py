"""The reference's loop, with a state on disk: Ctrl-C or SIGTERM saves it, and --resume goes on from it."""

import copy
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from torch import Tensor

from nflkit import train
from nflkit.models.checkpoint import Pretrained
from nflkit.nfl import Classifier
from nflkit.runtime import Runtime
from nflkit.terminal import log
from nflkit.train import Hyperparameters, Progress
from nflkit.training import saved_state
from nflkit.training.balancing import GroupDro
from nflkit.training.rows import Rows
from nflkit.training.run_folder import RunFolder
from nflkit.training.saved_state import Position

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")  # what AdamW keeps for each tensor
# An epoch's end is saved once a second has passed for each 50 MB of the state. On a GPU, to write it after every epoch
# would take longer than the epochs do.
_BYTES_A_SECOND = 50e6


def fit(
    model: Classifier, rows: Rows, validation: Rows, hyper: Hyperparameters, folder: RunFolder, base: Pretrained
) -> Progress:
    """Train to the end, from the folder's saved state if it has one."""
    runtime = folder.runtime
    dro = None if rows.cells is None else GroupDro(rows)
    if dro:  # it reads each step's logits, which a replayed graph does not show
        runtime = copy.copy(runtime)
        runtime.cuda_graphs = False
    with ExitStack() as stack:
        loop = stack.enter_context(closing(train.training_loop(model, rows, validation, hyper, runtime)))
        steps = stack.enter_context(closing(train.with_notes(loop, hyper.epochs)))
        state = _State(folder, base, model, next(steps), dro, hyper.epochs)
        state.restore()
        if dro:
            stack.enter_context(dro.watch(model))
        stop = stack.enter_context(_stop_signals())
        without_offsets = _WithoutOffsets(model, validation, runtime)
        for progress in steps:
            if progress.epoch_ended:
                progress.history[-1] |= without_offsets.metrics()
            elif dro:
                dro.update(progress.batch)
            if runtime.device.type == "cpu":  # on a GPU, reading the loss would make every step wait
                train.finite(runtime.fetch(progress.loss_sum))
            if runtime.fetch(stop.is_set()):
                state.save()
                raise KeyboardInterrupt(f"stopped at step {progress.step} of {state.steps}: add --resume to go on")
            if progress.epoch_ended and runtime.on_first(state.is_due):
                state.save()
    if runtime.fetch(stop.is_set()):
        raise KeyboardInterrupt("stopped after the last epoch: add --resume to test and save the model")
    return state.progress


@contextmanager
def _stop_signals() -> Iterator[threading.Event]:
    stop = threading.Event()
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        yield stop


class _WithoutOffsets:
    """With a product of experts, the loop validates both experts together. This validates the model alone."""

    def __init__(self, model: Classifier, rows: Rows, runtime: Runtime) -> None:
        self.model = model
        self.rows = rows
        self.runtime = runtime
        self.inputs = rows.tokens
        if rows.offsets.any() and model.variant.trains == "head":
            self.inputs = runtime.map_texts(model.eval().features, rows.tokens)

    def metrics(self) -> dict[str, float]:
        if not self.rows.offsets.any():
            return {}
        correct = self.runtime.map_texts(self.model.eval(), self.inputs).argmax(1) == self.rows.labels
        return {"validation_accuracy_without_offsets": fmean(correct.tolist(), self.rows.weights.tolist())}


@dataclass
class _State:
    folder: RunFolder
    base: Pretrained
    model: Classifier
    progress: Progress
    dro: GroupDro | None
    epochs: int

    def __post_init__(self) -> None:
        self.steps = self.epochs * self.progress.steps_per_epoch
        self.saved_at = time.monotonic()

    def _tensors(self) -> dict[str, Tensor]:
        """After the last epoch, only the best weights matter."""
        stored_name = self.base.stored_name
        tensors = {f"best/{stored_name(name)}": tensor for name, tensor in self.progress.best_weights.items()}
        if len(self.progress.history) == self.epochs:
            return tensors
        for name, parameter in self.model.trained().items():
            moments = self.progress.optimizer.state[parameter]
            tensors[f"weight/{stored_name(name)}"] = parameter.data
            tensors |= {f"{key}/{stored_name(name)}": moments[key] for key in _MOMENTS}
        return tensors | ({"dro/shares": self.dro.shares} if self.dro else {})

    def is_due(self) -> bool:
        if len(self.progress.history) == self.epochs and self.folder.recipe.sources.production:
            return True  # the second stage may be stopped, and keeps no state of its own
        size = sum(tensor.nbytes for tensor in self._tensors().values())
        return time.monotonic() - self.saved_at >= size / _BYTES_A_SECOND or size < _BYTES_A_SECOND

    def save(self) -> None:
        loss_sum = train.finite(self.folder.runtime.fetch(self.progress.loss_sum))
        self.folder.save_state(Position(self.progress.step, self.progress.history, loss_sum), self._tensors())
        self.saved_at = time.monotonic()

    def restore(self) -> None:
        saved = self.folder.runtime.on_first(lambda: saved_state.load(self.folder.path, self.base))
        if saved is None:
            return
        position, tensors = saved
        if not self._fits(position, tensors):
            log.warning(
                "the saved steps were taken on rows that were drawn or edited otherwise, so they are taken anew"
            )
            return
        progress = self.progress
        progress.step = position.step
        progress.history = position.history
        progress.loss_sum = position.loss_sum
        for name, parameter in self.model.trained().items():
            stored = self.base.stored_name(name)
            if position.history:
                progress.best_weights[name] = tensors[f"best/{stored}"]
            if len(position.history) < self.epochs:
                parameter.data.copy_(tensors[f"weight/{stored}"])
                moments: Any = {key: tensors[f"{key}/{stored}"].to(parameter.device) for key in _MOMENTS}
                progress.optimizer.state[parameter] = moments
        if self.dro and "dro/shares" in tensors:
            self.dro.set_shares(tensors["dro/shares"])
        log.info(f"resuming at step {position.step} of {self.steps}")

    def _fits(self, position: Position, tensors: dict[str, Tensor]) -> bool:
        kind = "best" if len(position.history) == self.epochs else "weight"
        shapes = {f"{kind}/{self.base.stored_name(name)}": p.shape for name, p in self.model.trained().items()}
        if self.dro and kind == "weight":
            shapes["dro/shares"] = self.dro.shares.shape
        steps_of_epoch = position.step - len(position.history) * self.progress.steps_per_epoch
        has_shapes = all(name in tensors and tensors[name].shape == shape for name, shape in shapes.items())
        return has_shapes and 0 <= steps_of_epoch <= self.progress.steps_per_epoch
