"""The Runtime, which places models and batches on a device and runs them at a precision."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from nflkit.data import Rows, Tokens, pack
from nflkit.encoder import Batch, Encoder
from nflkit.errors import UserError
from nflkit.nfl import Targets
from nflkit.runtime.cpu import FastDropout, PlainAttention
from nflkit.runtime.cuda_graphs import GraphedStep, Step
from nflkit.runtime.devices import choose_device, has_bf16
from nflkit.runtime.processes import Processes
from nflkit.settings import Settings
from nflkit.terminal import progress_bar

Module = TypeVar("Module", bound=nn.Module)


class Runtime:
    """A device and a precision. Making one changes nothing in the process."""

    def __init__(self, device: str = "auto", precision: str = "auto", cuda_graphs: bool | None = None) -> None:
        """By default, CUDA graphs are used where they are known to work. With True, also where they are untried."""
        if precision not in ("auto", "fp32", "bf16"):
            raise UserError(f"--precision {precision} is unknown: use auto, fp32 or bf16")
        self.device = choose_device(device)
        self.bf16 = precision == "bf16" or (precision == "auto" and has_bf16(self.device))
        self.cuda_graphs = cuda_graphs if self.device.type == "cuda" and "WORLD_SIZE" not in os.environ else False
        self.processes = Processes()
        self.graphs_recorded = 0  # in this training
        self._dropout_seed = (0, 0, 0)

    def description(self) -> dict[str, Any]:
        precision = "bf16" if self.bf16 else "fp32"
        return {"device": str(self.device), "precision": precision, "cuda_graphs": self.graphs_recorded > 0}

    def __str__(self) -> str:
        description = "{device} in {precision}".format(**self.description())
        return description if self.processes.count == 1 else f"{description}, {self.processes.count} processes"

    @contextmanager
    def training(self) -> Iterator[None]:
        """Make our GPU the current one, which streams, seeds and NCCL go by, and join torchrun's other processes."""
        self.graphs_recorded = 0
        with ExitStack() as stack, torch.inference_mode(False), torch.enable_grad():  # whatever the caller has set
            if self.device.type == "cuda":
                stack.enter_context(torch.cuda.device(self.device))
            stack.enter_context(self.processes.joined(self.device))
            yield

    def place(self, module: Module) -> Module:
        """Move to the device. Frozen matrices become bf16 once, as autocast would make them at every use."""
        for part in module.modules():
            if self.bf16 and isinstance(part, nn.Linear) and not part.weight.requires_grad:
                part.bfloat16()
        return module.to(self.device)

    def send(self, tensors: Any) -> Any:
        """A tensor or a named tuple of them, copied to the device without waiting for it."""
        if not isinstance(tensors, Tensor):
            return type(tensors)(*map(self.send, tensors))
        if self.device.type == "cuda" and tensors.is_cpu:
            return tensors.pin_memory().to(self.device, non_blocking=True)
        return tensors.to(self.device)

    def pack(self, texts: Sequence[Tokens]) -> Batch:
        """A CPU is fastest with the least padding, and a GPU with few different shapes."""
        return pack(texts, 8 if self.device.type == "cpu" else 64, 1 if self.cuda_graphs is False else 2)

    def batch(self, rows: Rows, indices: list[int]) -> tuple[Batch | Tensor, Targets]:
        """The rows at these indices, on the device. Under torchrun, this process's share of them."""
        mine = indices[self.processes.rank :: self.processes.count]
        share = self.processes.count / len(indices) if mine else 0.0  # each row's, of the processes' mean loss
        mine = mine or indices[:1]  # every process needs something to do
        inputs = rows.tokens[mine] if isinstance(rows.tokens, Tensor) else self.pack([rows.tokens[i] for i in mine])
        return self.send(inputs), self.send(Targets(rows.labels[mine], share * rows.weights[mine], rows.offsets[mine]))

    def graphed(self, step: Step, optimizer: torch.optim.Optimizer, encoder: Encoder, settings: Settings) -> Step:
        """The step itself, or on one GPU a faster one that gives the same result."""
        is_tried = type(encoder) is Encoder or settings.method in ("nfl-co", "nfl-pt")  # on a real GPU
        reads_losses = "dro" in (settings.cancelled or {}).values()  # which a graph cannot hand out
        if reads_losses or not (is_tried if self.cuda_graphs is None else self.cuda_graphs):
            return step
        return GraphedStep(step, optimizer, self)

    def seed_dropout(self, seed: int, step: int) -> None:
        """Make the next step's dropout depend on these numbers alone, so that a resumed run draws the same masks."""
        self._dropout_seed = (seed, step, self.processes.rank)
        if self.device.type != "cpu":
            mixed = int(np.random.SeedSequence(self._dropout_seed).generate_state(1)[0])
            torch.get_device_module(self.device).manual_seed(mixed)

    @contextmanager
    def computing(self) -> Iterator[None]:
        """The context of a forward pass."""
        training = torch.is_grad_enabled()
        with ExitStack() as stack:
            if self.bf16:  # a step casts each weight only once, and CUDA graphs forbid the cache of casts
                stack.enter_context(torch.autocast(self.device.type, torch.bfloat16, cache_enabled=not training))
            if self.device.type == "cpu" and training:
                stack.enter_context(FastDropout(self._dropout_seed))
            elif self.device.type == "cpu" and self.bf16 or self.device.type == "mps":
                stack.enter_context(PlainAttention())
            elif self.device.type == "cuda":  # not cuDNN, which plans anew for each shape
                stack.enter_context(sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]))
            yield

    @property
    def tokens_at_once(self) -> int:
        return 32_768 if self.device.type == "cuda" else 2048

    @torch.no_grad()
    def map_texts(self, function: Callable[..., Tensor], texts: Sequence[Tokens], description: str = "") -> Tensor:
        """`function`'s row for each text, in order, in fp32 on the CPU. Processes share the work."""
        if isinstance(texts, Tensor):  # the texts' features
            return function(self.send(texts)).cpu()
        if not texts:
            return torch.empty(0)
        chunks: list[list[int]] = [[]]
        size = 0
        for i in sorted(range(len(texts)), key=lambda i: len(texts[i])):
            if size >= self.tokens_at_once:
                chunks.append([])
                size = 0
            chunks[-1].append(i)
            size += len(texts[i])
        mine = chunks[self.processes.rank :: self.processes.count]
        result = torch.empty(0)
        with self.computing(), progress_bar(description, sum(map(len, mine)), " texts") as bar:
            bar.leave = False
            for chunk in mine or chunks[:1]:  # a process with no chunk of its own still needs the result's shape
                rows = function(self.send(self.pack([texts[i] for i in chunk]))).float()
                if not len(result):
                    result = rows.new_zeros(len(texts), *rows.shape[1:])
                result[self.send(torch.tensor(chunk))] = rows
                bar.update(len(chunk))
        return self.processes.sum(result.cpu() if mine else torch.zeros(result.shape))
