"""The Runtime, which places models and batches on a device and runs them at a precision."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from nflkit.data import Tokens, pack
from nflkit.encoder import Batch
from nflkit.errors import UserError
from nflkit.runtime.cpu import FastDropout, PlainAttention
from nflkit.runtime.cuda_graphs import GraphedStep, Step
from nflkit.runtime.devices import choose_device, has_bf16
from nflkit.runtime.processes import Processes
from nflkit.terminal import progress_bar

Module = TypeVar("Module", bound=nn.Module)


class Runtime:
    """A device and a precision. Making one changes nothing in the process."""

    def __init__(self, device: str = "auto", precision: str = "auto", cuda_graphs: bool = False) -> None:
        if precision not in ("auto", "fp32", "bf16"):
            raise UserError(f"--precision {precision} is unknown: use auto, fp32 or bf16")
        self.device = choose_device(device)
        self.bf16 = precision == "bf16" or (precision == "auto" and has_bf16(self.device))
        self.cuda_graphs = cuda_graphs
        self.processes = Processes()
        self._dropout_seed = (0, 0, 0)
        if cuda_graphs and (self.device.type != "cuda" or "WORLD_SIZE" in os.environ):
            raise UserError("--cuda-graphs needs one CUDA GPU and no torchrun: leave the flag out")

    def __str__(self) -> str:
        description = f"{self.device} in {'bf16' if self.bf16 else 'fp32'}"
        return description if self.processes.count == 1 else f"{description}, {self.processes.count} processes"

    @contextmanager
    def training(self) -> Iterator[None]:
        """Make our GPU the current one, which streams, seeds and NCCL go by, and join torchrun's other processes."""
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
        return pack(texts, 8 if self.device.type == "cpu" else 64, 2 if self.cuda_graphs else 1)

    def my_share(self, indices: list[int], batch_size: int) -> tuple[list[int], Tensor]:
        """This process's rows of a batch, and each one's weight in a loss that is averaged over the processes.

        Repeated rows of weight 0 give a CUDA graph its fixed size, and every process something to do.
        """
        mine = indices[self.processes.rank :: self.processes.count]
        fillers = (batch_size if self.cuda_graphs else max(1, len(mine))) - len(mine)
        weights = [self.processes.count / len(indices)] * len(mine) + [0.0] * fillers
        return mine + [indices[i % len(indices)] for i in range(fillers)], torch.tensor(weights)

    def graphed(self, step: Step, optimizer: torch.optim.Optimizer) -> Step:
        return GraphedStep(step, optimizer, self.device) if self.cuda_graphs else step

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
    def map_texts(self, function: Callable[[Batch], Tensor], texts: Sequence[Tokens], description: str = "") -> Tensor:
        """`function`'s row for each text, in order, in fp32 on the CPU. Processes share the work."""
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
