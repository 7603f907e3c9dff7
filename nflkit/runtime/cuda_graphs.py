"""CUDA graphs: record a training step's kernels once for each shape of batch, and then replay them."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

Step = Callable[[Any, Any], Tensor]  # takes a batch's inputs and targets, and gives its loss


class _Recording(NamedTuple):
    graph: "torch.cuda.CUDAGraph"
    batch: list[Tensor]  # the graph reads its batch from these tensors
    loss: Tensor  # and writes its loss to this one


class GraphedStep:
    """Called like the step that it wraps. The first batch of each shape runs eagerly, and is then recorded."""

    def __init__(self, step: Step, optimizer: torch.optim.Optimizer, device: torch.device) -> None:
        self.step, self.optimizer = step, optimizer
        # A graph would keep a float for ever, so it reads the learning rates from tensors.
        self.rates = [torch.zeros((), device=device) for _ in optimizer.param_groups]
        self.recordings: dict[tuple[torch.Size, ...], _Recording] = {}
        self.memory = torch.cuda.graph_pool_handle()  # only one graph runs at a time, so they can share it
        for group in optimizer.param_groups:
            group["capturable"] = True

    def __call__(self, inputs: Any, targets: Any) -> Tensor:
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate.fill_(group["lr"])
        batch = [inputs, *targets] if isinstance(inputs, Tensor) else [*inputs, *targets]
        shapes = tuple(tensor.shape for tensor in batch)
        if shapes not in self.recordings:
            loss = self._warm_up(inputs, targets)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=self.memory):  # recording computes nothing
                self.recordings[shapes] = _Recording(graph, batch, self.step(inputs, targets))
            return loss
        recording = self.recordings[shapes]
        for recorded, tensor in zip(recording.batch, batch, strict=True):
            recorded.copy_(tensor)
        recording.graph.replay()
        return recording.loss.clone()

    def _warm_up(self, inputs: Any, targets: Any) -> Tensor:
        """A real step on a side stream. PyTorch needs one before recording, to set up the optimizer and its kernels."""
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            loss = self.step(inputs, targets)
        torch.cuda.current_stream().wait_stream(side)
        return loss
