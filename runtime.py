"""How the work executes: device, precision, processes, CUDA graphs. Nothing here changes the mathematics."""

import ctypes
import importlib
import logging
import os
import platform
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from tqdm import tqdm

from data import Tokens, pack
from encoder import Batch, Encoder
from errors import UserError
from nfl import Objective, Targets

_T = TypeVar("_T")
_M = TypeVar("_M", bound=nn.Module)
_log = logging.getLogger("nfl")


def progress(description: str, total: int, unit: str, initial: int = 0) -> "tqdm[Any]":
    """A bar with the time left, shown when the "nfl" logger shows notes."""
    quiet, slow = not _log.isEnabledFor(logging.INFO), 0.2 if os.isatty(2) else 30
    return tqdm(desc=description, total=total, initial=initial, unit=unit, disable=quiet, mininterval=slow, delay=1)


def _device(name: str) -> torch.device:
    alone = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) == 1
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if alone and torch.backends.mps.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or not (index or "0").isdecimal():
        raise UserError(f"--device {name} is unknown: use auto, cpu, cuda, cuda:N or mps")
    if not alone and (kind == "mps" or (kind == "cuda" and index)):
        raise UserError(f"--device {name} is one GPU, which torchrun's processes cannot share: use cuda or cpu")
    if kind == "mps" and not torch.backends.mps.is_available():
        raise UserError("--device mps: PyTorch finds no Apple GPU here: use --device cpu")
    if kind != "cuda":
        return torch.device(kind)
    number = int(index or os.environ.get("LOCAL_RANK", "0"))
    if number >= (found := torch.cuda.device_count()):
        cure = "use --device cpu" if not found else "choose a lower number" if index else "lower --nproc-per-node"
        raise UserError(f"--device {name}: PyTorch finds {found or 'no'} CUDA GPUs here: {cure}")
    torch.cuda.set_device(number)
    return torch.device("cuda", number)


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class Runtime:
    """Where and how precisely to compute. Under `torchrun`, it also joins the other processes."""

    def __init__(self, device: str = "auto", precision: str = "auto", cuda_graphs: bool = False) -> None:
        if precision not in ("auto", "fp32", "bf16"):
            raise UserError(f"--precision {precision} is unknown: use auto, fp32 or bf16")
        self.device = _device(device)
        self.bf16 = precision == "bf16" or (precision == "auto" and _has_bf16(self.device))
        self.cuda_graphs = cuda_graphs
        self.rank, self.world = 0, 1
        if cuda_graphs and (self.device.type != "cuda" or "WORLD_SIZE" in os.environ):
            raise UserError("--cuda-graphs needs one CUDA GPU and no torchrun: leave the flag out")
        if self.device.type == "cpu" and platform.libc_ver()[0] == "glibc":
            # glibc hands big blocks back to the kernel, and every step then faults them in again.
            libc = ctypes.CDLL(None)
            libc.mallopt(-1, 2**31 - 1)  # M_TRIM_THRESHOLD
            libc.mallopt(-3, 2**25)  # M_MMAP_THRESHOLD, at its maximum

    def __str__(self) -> str:
        return f"{self.device} in {'bf16' if self.bf16 else 'fp32'}" + f", {self.world} processes" * (self.world > 1)

    @contextmanager
    def distributed(self) -> Iterator[None]:
        """Join torchrun's other processes, if there are any. Small messages always go through gloo."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield
            return
        # DDP imports this module, whose default arguments keep any group that exists by then. Gloo's
        # threads would outlive `destroy_process_group`, and now and then abort Python as it exits.
        importlib.import_module("torch.distributed.nn")
        dist.init_process_group("cpu:gloo,cuda:nccl" if self.device.type == "cuda" else "gloo")
        self.rank, self.world = dist.get_rank(), dist.get_world_size()
        try:
            yield
        finally:
            self.rank, self.world = 0, 1
            dist.destroy_process_group()

    def on_first(self, work: Callable[[], _T]) -> _T:
        """Let the first process alone do the work. All get its result, or its error."""
        if self.world == 1:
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

    def total(self, value: float) -> float:
        """The sum over processes."""
        summed = torch.tensor(value, dtype=torch.float64)
        if self.world > 1:
            dist.all_reduce(summed)
        return summed.item()

    def place(self, module: _M) -> _M:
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
        """A CPU pays for every place in a row; a GPU for every new shape."""
        return pack(texts, 8 if self.device.type == "cpu" else 64, 2 if self.cuda_graphs else 1)

    @contextmanager
    def computing(self, seed: Sequence[int] = (0,)) -> Iterator[None]:
        """The context of a forward pass. On a CPU, `seed` decides its dropout."""
        with ExitStack() as stack:
            cache = not torch.is_grad_enabled()  # a step uses each weight once, and graphs forbid the cache
            if self.bf16:
                stack.enter_context(torch.autocast(self.device.type, torch.bfloat16, cache_enabled=cache))
            if self.device.type == "cpu":
                stack.enter_context(_CpuKernels(seed))
            elif self.device.type == "cuda":  # not cuDNN, which plans anew for each shape
                stack.enter_context(sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]))
            yield

    @property
    def tokens_at_once(self) -> int:
        return 32_768 if self.device.type == "cuda" else 2048

    @torch.no_grad()
    def map_texts(self, function: Callable[[Batch], Tensor], texts: Sequence[Tokens], description: str = "") -> Tensor:
        """`function`'s row for each text, in order, in fp32 on the CPU. Processes share the work."""
        chunks: list[list[int]] = [[]]
        size = 0
        for i in sorted(range(len(texts)), key=lambda i: len(texts[i])):
            if size >= self.tokens_at_once:
                chunks.append([])
                size = 0
            chunks[-1].append(i)
            size += len(texts[i])
        mine = chunks[self.rank :: self.world] or chunks[:1]
        result = torch.empty(0)
        with self.computing(), progress(description, sum(map(len, mine)), " texts") as bar:
            bar.leave, bar.disable = False, bar.disable or not description
            for chunk in mine:
                rows = function(self.send(self.pack([texts[i] for i in chunk]))).float()
                if not len(result):
                    result = rows.new_zeros(len(texts), *rows.shape[1:])
                result[self.send(torch.tensor(chunk))] = rows
                bar.update(len(chunk))
        result = result.cpu()
        if self.world > 1:
            dist.all_reduce(result if self.rank < len(chunks) else result.zero_())
        return result


class _CpuKernels(TorchFunctionMode):
    """Faster stand-ins for two CPU kernels of training, swapped in under the unchanged model code.

    PyTorch's dropout draws a double for each value, where 16 bits do. Its attention falls back to
    fp32 as soon as there is dropout.
    """

    def __init__(self, seed: Sequence[int]) -> None:
        super().__init__()
        self.bits = np.random.SFC64(list(seed))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.dropout:
            func = self.dropout
        elif func is F.scaled_dot_product_attention and torch.is_grad_enabled():
            func = self.attention
        return func(*args, **(kwargs or {}))

    def dropout(self, x: Tensor, p: float, training: bool = True, inplace: bool = False) -> Tensor:
        if not training or p == 0:
            return x
        draws = self.bits.random_raw(-(-x.numel() // 4)).view(np.uint16)[: x.numel()]
        kept = torch.from_numpy((draws >= round(p * 2**16)).view(np.uint8)).view(x.shape)
        return (x * kept.to(x.dtype)).mul_(1 / (1 - p))

    def attention(
        self, q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor, dropout_p: float, scale: float | None
    ) -> Tensor:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, 0.0, -torch.inf).to(q.dtype)
        scores = torch.add(attn_mask, q @ k.mT, alpha=scale or q.shape[-1] ** -0.5)
        return self.dropout(scores.softmax(-1), dropout_p) @ v


class _SomeWords(nn.Embedding):
    """Some rows of a word table, looked up by their ids in the whole one."""

    def __init__(self, whole: nn.Embedding, ids: Tensor) -> None:
        super().__init__(len(ids), whole.embedding_dim, _weight=whole.weight.data[ids])
        self.row = torch.zeros(whole.num_embeddings, dtype=torch.long, device=ids.device)
        self.row[ids] = torch.arange(len(ids), device=ids.device)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self.row[input])


@contextmanager
def only_words_of(texts: Sequence[Tokens], encoder: Encoder) -> Iterator[None]:
    """Meanwhile, shrink a trained word table to the rows that the texts use.

    Without weight decay AdamW never moves a row that gets no gradient, so the result is the same.
    """
    whole = encoder.words
    if not whole.weight.requires_grad:
        yield
        return
    ids = torch.from_numpy(np.flatnonzero(np.bincount(np.concatenate(texts)))).to(whole.weight.device)
    encoder.words = _SomeWords(whole, ids)
    try:
        yield
    finally:
        whole.weight.data[ids] = encoder.words.weight.data
        encoder.words = whole


class Stepper:
    """Takes optimizer steps: eagerly, through DistributedDataParallel, or by replaying CUDA graphs."""

    def __init__(self, objective: Objective, groups: list[dict[str, Any]], runtime: Runtime, seed: int) -> None:
        """`groups` are the optimizer's, each with its peak rate as "lr"."""
        self.objective, self.runtime, self.seed = objective, runtime, seed
        if objective.frozen is not None:
            runtime.place(objective.frozen)
        self.peaks = [group["lr"] for group in groups]
        if runtime.cuda_graphs:  # a graph would freeze a float
            groups = [group | {"lr": torch.tensor(group["lr"], device=runtime.device)} for group in groups]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=0.0, fused=True, capturable=runtime.cuda_graphs)
        self.forward: nn.Module = objective
        if runtime.world > 1:
            self.forward = nn.parallel.DistributedDataParallel(objective)
        self.graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}
        self.pool = torch.cuda.graph_pool_handle() if runtime.cuda_graphs else None

    def __call__(self, inputs: Batch | Tensor, targets: Targets, step: int, rate: float) -> Tensor:
        """One step at `rate` times the peak rates. The loss stays on the device: reading it would wait."""
        for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
            group["lr"] = group["lr"].fill_(peak * rate) if self.runtime.cuda_graphs else peak * rate
        seed = (self.seed, step, self.runtime.rank)  # dropout depends on nothing that a resumed run could lack
        if self.runtime.device.type != "cpu":
            torch.get_device_module(self.runtime.device).manual_seed(
                int(np.random.SeedSequence(seed).generate_state(1)[0])
            )
        inputs, targets = self.runtime.send(inputs), self.runtime.send(targets)
        if not self.runtime.cuda_graphs:
            return self._step(inputs, targets, seed)
        graph, slots, loss = self.graphs[_shapes(inputs, targets)]
        torch._foreach_copy_(slots, _flat(inputs, targets))
        graph.replay()
        return loss.clone()

    def _step(self, inputs: Batch | Tensor, targets: Targets, seed: Sequence[int] = (0,)) -> Tensor:
        with self.runtime.computing(seed):
            loss = self.forward(inputs, targets)
        (loss * self.runtime.world).backward()  # DDP averages; the weights already make a global mean
        self.objective.finish_gradients()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def prepare(self, batches: Iterable[tuple[Batch | Tensor, Targets]]) -> Iterable[tuple[Batch | Tensor, Targets]]:
        """The batches again. With CUDA graphs on, they are packed ahead, and each new shape gets its graph."""
        if not self.runtime.cuda_graphs:
            return batches
        batches = list(batches)
        new = {shapes: batch for batch in batches if (shapes := _shapes(*batch)) not in self.graphs}
        if not new:
            return batches
        largest_first = sorted(new, key=lambda s: -s[0].numel())  # the rest then reuse its memory
        slots = {shapes: tuple(map(self.runtime.send, new[shapes])) for shapes in largest_first}
        side = torch.cuda.Stream()
        with self.undone(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):  # warm up: the optimizer's state must exist before capture
                for inputs, targets in slots.values():
                    self._step(inputs, targets)
            torch.cuda.current_stream().wait_stream(side)
            for shapes, (inputs, targets) in slots.items():
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, pool=self.pool):
                    loss = self._step(inputs, targets)
                self.graphs[shapes] = graph, _flat(inputs, targets), loss
        return batches

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Take back the steps made inside, in place, since graphs hold on to the tensors' addresses."""
        before = {name: tensor.to("cpu", copy=True) for name, tensor in self.state().items()}
        yield
        for name, tensor in self.state().items():
            tensor.copy_(before[name]) if name in before else tensor.zero_()

    def state(self) -> dict[str, Tensor]:
        """The trained tensors and the optimizer's moments; not copies."""
        state = {}
        for name, parameter in self.objective.model.trained().items():
            state[f"weight/{name}"] = parameter.data
            state |= {f"{key}/{name}": value for key, value in self.optimizer.state.get(parameter, {}).items()}
        return state

    def load_state(self, state: dict[str, Tensor]) -> None:
        for name, parameter in self.objective.model.trained().items():
            parameter.data.copy_(state[f"weight/{name}"])
            keys = ("step", "exp_avg", "exp_avg_sq")
            self.optimizer.state[parameter] = {key: state[f"{key}/{name}"].to(parameter.device) for key in keys}


def _flat(inputs: Batch | Tensor, targets: Targets) -> list[Tensor]:
    return [inputs, *targets] if isinstance(inputs, Tensor) else [*inputs, *targets]


def _shapes(inputs: Batch | Tensor, targets: Targets) -> tuple[torch.Size, ...]:
    return tuple(tensor.shape for tensor in _flat(inputs, targets))
