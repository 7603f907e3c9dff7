"""The training loop: epochs of steps, the best epoch kept, and a state to resume from."""

import logging
import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from data import Tokens, shuffled
from encoder import Batch
from errors import UserError
from nfl import Classifier, Objective, Targets, constrained_weights
from runtime import Runtime, Stepper, only_words_of, progress
from settings import Settings

State = tuple[dict[str, Any], dict[str, Tensor]]  # how far training has come, and its tensors
_log = logging.getLogger("nfl")


@dataclass(frozen=True)
class Rows:
    tokens: list[Tokens]
    labels: Tensor  # [N]
    offsets: Tensor  # [N, C], see nfl.Targets


def fit(
    model: Classifier,
    train: Rows,
    validation: Rows,
    settings: Settings,
    runtime: Runtime,
    state: State | None,
    save: Callable[[State], None],
) -> list[dict[str, Any]]:
    """Train, and leave the model at its best epoch by validation accuracy. Returns one entry an epoch."""
    s = settings
    features = validation_features = None
    if s.method == "nfl-f":  # the encoder never changes, so it reads each text once
        features = runtime.map_texts(model.eval().features, train.tokens, "encoding")
        validation_features = runtime.map_texts(model.features, validation.tokens).to(runtime.device)
    steps_per_epoch = math.ceil(len(train.tokens) / s.batch_size)
    steps = s.epochs * steps_per_epoch

    with only_words_of(train.tokens + validation.tokens, model.encoder), _stop_requests() as stop:
        objective = Objective(model, s.method, s.lam, s.clip_penalty)
        stepper = Stepper(objective, _parameter_groups(model, s), runtime, s.seed)
        step, history, best = 0, [], {}
        loss_sum = torch.zeros((), device=runtime.device)
        if state is not None:
            step, history = state[0]["step"], state[0]["history"]
            loss_sum += state[0]["loss_sum"] / runtime.world
            best = {name.removeprefix("best/"): t for name, t in state[1].items() if name.startswith("best/")}
            stepper.load_state(state[1])
            _log.info(f"resuming at step {step} of {steps}")

        def checkpoint() -> None:
            tensors = stepper.state() | {f"best/{name}": t for name, t in best.items()}
            save(({"step": step, "history": history, "loss_sum": total_loss()}, tensors))

        def total_loss() -> float:
            return _finite(runtime.total(loss_sum.item()))

        with progress("training", steps, " steps", initial=step) as bar:
            for epoch in range(len(history), s.epochs):
                done = step - epoch * steps_per_epoch
                model.train()
                for inputs, targets in stepper.prepare(_batches(train, features, s, runtime, epoch, done)):
                    loss_sum += stepper(inputs, targets, step, _rate(step, steps, s.warmup))
                    step += 1
                    bar.update()
                    if runtime.device.type == "cpu":  # on a GPU, looking would stall the step
                        total_loss()
                    if runtime.total(stop.is_set()):
                        checkpoint()
                        raise KeyboardInterrupt(f"stopped at step {step} of {steps}: add --resume to go on from here")

                entry = {"epoch": epoch + 1, "train_loss": total_loss() / steps_per_epoch}
                history.append(entry | _validate(model, validation, validation_features, runtime))
                loss_sum.zero_()
                if best_epoch(history) == epoch + 1:
                    best = {name: p.detach().to("cpu", copy=True) for name, p in model.trained().items()}
                checkpoint()
                if s.epochs <= 10 or (epoch + 1) % 10 == 0:
                    bar.clear()
                    _log.info(
                        "epoch {epoch}: loss {train_loss:.3f}, validation loss {validation_loss:.3f},"
                        " validation accuracy {validation_accuracy:.1%}".format(**history[-1])
                    )
        for name, parameter in model.trained().items():
            parameter.data.copy_(best[name])
    if runtime.total(stop.is_set()):
        raise KeyboardInterrupt("stopped after the last epoch: add --resume to test and save the model")
    return history


def best_epoch(history: list[dict[str, Any]]) -> int:
    return max(history, key=lambda entry: (entry["validation_accuracy"], -entry["validation_loss"]))["epoch"]


def _parameter_groups(model: Classifier, s: Settings) -> list[dict[str, Any]]:
    """The encoder's matrices or the prompts; the encoder's biases and LayerNorms; the head."""
    matrices = {id(weight) for weight in constrained_weights(model.encoder)}
    groups: dict[float, list[Tensor]] = {}
    for name, p in model.trained().items():
        free = name.startswith("encoder.") and id(p) not in matrices
        lr = s.head_lr if name.startswith("head.") else s.bias_lr if free and s.bias_lr is not None else s.lr
        groups.setdefault(lr, []).append(p)
    return [{"params": parameters, "lr": float(lr)} for lr, parameters in groups.items()]


def _rate(step: int, steps: int, warmup: float) -> float:
    """The share of the peak learning rate: up in a line during the warm-up, then down in a line to 0."""
    rising = round(warmup * steps)
    return (step + 1) / rising if step < rising else (steps - step) / (steps - rising)


def _batches(
    rows: Rows, features: Tensor | None, s: Settings, runtime: Runtime, epoch: int, skip: int
) -> Iterator[tuple[Batch | Tensor, Targets]]:
    """This process's part of each random batch of the epoch."""
    order = shuffled(range(len(rows.tokens)), s.seed, f"epoch {epoch}")
    for start in range(skip * s.batch_size, len(order), s.batch_size):
        whole = order[start : start + s.batch_size]
        mine = whole[runtime.rank :: runtime.world]
        # Fillers of weight 0 give a graph its fixed size, and every process something to do.
        fillers = (s.batch_size if runtime.cuda_graphs else max(1, len(mine))) - len(mine)
        weights = torch.tensor([1 / len(whole)] * len(mine) + [0.0] * fillers)
        chosen = mine + [min(whole, key=lambda i: len(rows.tokens[i]))] * fillers
        inputs = runtime.pack([rows.tokens[i] for i in chosen]) if features is None else features[chosen]
        yield inputs, Targets(rows.labels[chosen], weights, rows.offsets[chosen])


@torch.no_grad()
def _validate(model: Classifier, rows: Rows, features: Tensor | None, runtime: Runtime) -> dict[str, float]:
    model.eval()
    logits = (runtime.map_texts(model, rows.tokens) if features is None else model(features).cpu()) + rows.offsets
    return {
        "validation_loss": _finite(F.cross_entropy(logits, rows.labels).item()),
        "validation_accuracy": (logits.argmax(1) == rows.labels).double().mean().item(),
    }


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise UserError("the loss became NaN or infinite: lower --lr, --head-lr or --lambda, or try --precision fp32")
    return loss


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C or SIGTERM into an event, so that the step can end and be saved."""
    event = threading.Event()
    main = threading.current_thread() is threading.main_thread()  # only it may set handlers
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if main}
    for number in before:
        signal.signal(number, lambda *_: event.set())
    try:
        yield event
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
