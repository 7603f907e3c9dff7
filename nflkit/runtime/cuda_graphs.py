"""CUDA graphs: record a training step's kernels once for each shape of batch, and then replay them."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nflkit.runtime.devices import is_out_of_memory
from nflkit.terminal import log

Step = Callable[[Any, Any], Tensor]  # takes a batch's inputs and targets, and gives its loss
MOST_SHAPES = 32  # each recording keeps some memory
MOST_TOKENS = 16_384  # a larger batch keeps a GPU busy anyway


class _Recording(NamedTuple):
    graph: "torch.cuda.CUDAGraph"
    batch: list[Tensor]  # the graph reads its batch from these tensors
    loss: Tensor  # and writes its loss to this one


class GraphedStep:
    """Called like the step that it wraps. The first batch of each shape runs eagerly, and is then recorded."""

    def __init__(self, step: Step, optimizer: torch.optim.Optimizer, runtime: Any) -> None:
        self.step, self.optimizer, self.runtime, self.may_record = step, optimizer, runtime, True
        # A graph would keep a float for ever, so it reads the learning rates from tensors.
        self.rates = [torch.zeros((), device=runtime.device) for _ in optimizer.param_groups]
        self.recordings: dict[tuple[torch.Size, ...], _Recording] = {}
        self.memory = torch.cuda.graph_pool_handle()  # only one graph runs at a time, so they can share it
        self.side_stream = torch.cuda.Stream()  # only one, as each stream keeps a workspace
        for group in optimizer.param_groups:
            group["capturable"] = True

    def __call__(self, inputs: Any, targets: Any) -> Tensor:
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate.fill_(group["lr"])
        batch = [inputs, *targets] if isinstance(inputs, Tensor) else [*inputs, *targets]
        shapes = tuple(tensor.shape for tensor in batch)
        if shapes not in self.recordings:
            is_large = not isinstance(inputs, Tensor) and inputs.ids.numel() > MOST_TOKENS
            may_record = self.may_record and not is_large and len(self.recordings) < MOST_SHAPES
            try:
                loss = self._eager(inputs, targets, before_recording=may_record)
            except RuntimeError as error:
                if not (self.recordings and is_out_of_memory(error)):
                    raise
            else:
                if may_record:
                    self._record(shapes, batch, inputs, targets)
                return loss
            self._give_up()  # the recordings hold the memory that this step lacked
            return self._eager(inputs, targets, before_recording=False)
        recording = self.recordings[shapes]
        for recorded, tensor in zip(recording.batch, batch, strict=True):
            recorded.copy_(tensor)
        recording.graph.replay()
        return recording.loss.clone()

    def _record(self, shapes: tuple[torch.Size, ...], batch: list[Tensor], inputs: Any, targets: Any) -> None:
        """Recording computes nothing, so the training is none the worse if it fails."""
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, pool=self.memory):
                loss = self.step(inputs, targets)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            self._give_up()
            return
        self.recordings[shapes] = _Recording(graph, batch, loss)
        self.runtime.graphs_recorded += 1

    def _give_up(self) -> None:
        log.warning("the GPU has no memory for CUDA graphs, so training goes on without them")
        self.optimizer.zero_grad()
        self.recordings, self.may_record, self.runtime.graphs_recorded = {}, False, 0

    def _eager(self, inputs: Any, targets: Any, before_recording: bool) -> Tensor:
        """A real step. Before recording, PyTorch needs one on a side stream, to set up the optimizer's state."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            if not before_recording:
                return self.step(inputs, targets)
            self.side_stream.wait_stream(torch.cuda.current_stream())
            try:
                with torch.cuda.stream(self.side_stream):
                    return self.step(inputs, targets)
            finally:
                torch.cuda.current_stream().wait_stream(self.side_stream)
