"""The reference's Runtime, with what the toolkit adds: several processes under `torchrun`, and frozen models."""

import copy
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from nflkit import speed
from nflkit.encoder import Tokens
from nflkit.errors import UserError

T = TypeVar("T")


class Runtime(speed.Runtime):
    """In a single process it computes exactly as the reference's does."""

    def __init__(self, device: str = "auto", precision: str = "auto", cuda_graphs: bool | None = None) -> None:
        super().__init__(_device_of_this_process(device), precision, cuda_graphs)
        self.cuda_graphs &= "WORLD_SIZE" not in os.environ
        self.rank = 0
        self.processes = 1

    def __str__(self) -> str:
        return super().__str__() + (f", {self.processes} processes" if self.processes > 1 else "")

    def alone(self) -> "Runtime":
        """The same device and precision, for work that the other processes have no part in."""
        runtime = copy.copy(self)
        runtime.rank = 0
        runtime.processes = 1
        return runtime

    @contextmanager
    def training(self) -> Iterator[None]:
        """Turn gradients on, whatever the caller has set, and join torchrun's other processes."""
        self.graphs_recorded = 0
        with ExitStack() as stack, torch.inference_mode(False), torch.enable_grad():
            if self.device.type == "cuda":  # NCCL goes by the current GPU
                stack.enter_context(torch.cuda.device(self.device))
            if int(os.environ.get("WORLD_SIZE", 1)) > 1:
                stack.enter_context(self._joined())
            yield

    @contextmanager
    def _joined(self) -> Iterator[None]:
        # DDP imports this module, whose default arguments keep any group that exists by then. Gloo's
        # threads would outlive `destroy_process_group`, and now and then abort Python as it exits.
        importlib.import_module("torch.distributed.nn")
        dist.init_process_group("cpu:gloo,cuda:nccl" if self.device.type == "cuda" else "gloo")
        self.rank = dist.get_rank()
        self.processes = dist.get_world_size()
        try:
            yield
        finally:
            self.rank = 0
            self.processes = 1
            dist.destroy_process_group()

    def on_first(self, work: Callable[[], T]) -> T:
        """Let the first process alone do the work. All get its result, or its error."""
        if self.processes == 1:
            return work()
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome = [work()]
            except UserError as error:
                outcome = [error]
        dist.broadcast_object_list(outcome, device=torch.device("cpu"))
        if isinstance(outcome[0], UserError):
            raise outcome[0]
        return outcome[0]

    def fetch(self, loss: Tensor | float) -> float:
        """The mean over the processes."""
        total = torch.tensor(float(loss), dtype=torch.float64)
        if self.processes > 1:
            dist.all_reduce(total)
        return total.item() / self.processes

    def for_training(self, objective: nn.Module) -> nn.Module:
        """With several processes, `backward` averages the gradients over them."""
        objective = super().for_training(objective)
        return nn.parallel.DistributedDataParallel(objective) if self.processes > 1 else objective

    def for_prediction(self, encoder: nn.Module) -> None:
        """Freeze an encoder. On a CPU with bf16 all of it becomes bf16, which is too coarse only for neighbors."""
        self.place(encoder.requires_grad_(False).eval())
        if self.bf16 and self.device.type == "cpu":
            encoder.bfloat16()

    def share_of(self, indices: list[int]) -> tuple[list[int], float]:
        mine = indices[self.rank :: self.processes]
        if not mine:  # every process needs something to do
            return indices[:1], 0.0
        return mine, self.processes / len(indices)

    def seed_dropout(self, seed: int, step: int, process: int = 0) -> None:
        super().seed_dropout(seed, step, self.rank)

    def map_texts(
        self, function: Callable[..., Tensor], texts: Sequence[Tokens] | Tensor, description: str = ""
    ) -> Tensor:
        """The processes share the work."""
        if self.processes == 1 or len(texts) < self.processes:
            return super().map_texts(function, texts, description)
        mine = super().map_texts(function, texts[self.rank :: self.processes], description)
        result = mine.new_zeros(len(texts), *mine.shape[1:])
        result[self.rank :: self.processes] = mine
        dist.all_reduce(result)
        return result


def _device_of_this_process(name: str) -> str:
    """Under torchrun, each process takes the GPU of its own number."""
    if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) == 1:
        return name
    if name == "mps" or name.startswith("cuda:"):
        raise UserError(f"--device {name} is one GPU, which torchrun's processes cannot share: use cuda or cpu")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name != "cuda":
        return name
    number = int(os.environ.get("LOCAL_RANK", "0"))
    if number >= torch.cuda.device_count():
        raise UserError(f"PyTorch finds {torch.cuda.device_count()} CUDA GPUs here: lower --nproc-per-node")
    return f"cuda:{number}"
