"""Training in several processes, under `torchrun`. In a single process every method here does nothing special."""

import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from nflkit.errors import UserError

T = TypeVar("T")


class Processes:
    def __init__(self) -> None:
        self.rank, self.count = 0, 1

    @contextmanager
    def joined(self, device: torch.device) -> Iterator[None]:
        """Join torchrun's other processes, if there are any. Small messages always go through gloo."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield
            return
        # DDP imports this module, whose default arguments keep any group that exists by then. Gloo's
        # threads would outlive `destroy_process_group`, and now and then abort Python as it exits.
        importlib.import_module("torch.distributed.nn")
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        self.rank, self.count = dist.get_rank(), dist.get_world_size()
        try:
            yield
        finally:
            self.rank, self.count = 0, 1
            dist.destroy_process_group()

    def on_first(self, work: Callable[[], T]) -> T:
        """Let the first process alone do the work. All get its result, or its error."""
        if self.count == 1:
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

    def sum(self, values: Tensor) -> Tensor:
        """Add up a CPU tensor over the processes, in place."""
        if self.count > 1:
            dist.all_reduce(values)
        return values

    def mean(self, value: float) -> float:
        return self.sum(torch.tensor(value, dtype=torch.float64)).item() / self.count

    def parallel(self, module: nn.Module) -> nn.Module:
        """The module, wrapped so that `backward` averages its gradients over the processes."""
        return nn.parallel.DistributedDataParallel(module) if self.count > 1 else module
