"""Where and how fast to compute. Nothing here changes the mathematics, so a reader may skip this file.

The other files call these methods of a `Runtime`:

    place, for_training   move a model to the device
    pack, send            make a batch, and move it there
    computing             is the context of a forward pass
    map_texts             calls a model on any number of texts
    graphed               gives a training step back, on a GPU in a faster form
    seed_dropout          seeds the next step's dropout
    share_of, fetch       are trivial here. With several processes, the toolkit splits a batch and sums its loss there.
"""

import hashlib
import logging
import math
import os
import re
import threading
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary
from tqdm import tqdm

if TYPE_CHECKING or not __package__:
    from data import UserError
    from encoder import Batch, Encoder, Tokens, pack
else:  # once installed, these files are the modules of a package
    from .data import UserError
    from .encoder import Batch, Encoder, Tokens, pack

log = logging.getLogger("nfl")  # takes every note and warning
CPU_TOKENS = 768  # in one forward pass outside training. More would not fit in the cache.
Module = TypeVar("Module", bound=nn.Module)
Step = Callable[[Any, Any], Tensor]  # takes a batch's inputs and targets, and gives its loss


class Runtime:
    """A device and a precision. Making one changes nothing in the process."""

    def __init__(self, device: str = "auto", precision: str = "auto", cuda_graphs: bool | None = None) -> None:
        if precision not in ("auto", "fp32", "bf16"):
            raise UserError(f"--precision {precision} is unknown: use auto, fp32 or bf16")
        self.device = choose_device(device)
        self.bf16 = has_bf16(self.device) if precision == "auto" else precision == "bf16"
        self.precision = "bf16" if self.bf16 else "fp32"
        self.cuda_graphs = self.device.type == "cuda" and cuda_graphs is not False
        self.reorders_weights = self.device.type == "cpu" and self.bf16 and has_bf16(self.device)
        self.tokens_at_once = 32_768 if self.device.type == "cuda" else CPU_TOKENS
        self.graphs_recorded = 0
        self._graphs: GraphedStep | None = None
        self._dropout = FastDropout([0])

    def __str__(self) -> str:
        return f"{self.device} in {self.precision}"

    def place(self, module: Module) -> Module:
        """Move to the device. Frozen matrices become bf16 once, as autocast would make them at every use."""
        module.to(self.device)
        for part in module.modules():
            if self.bf16 and isinstance(part, nn.Linear) and not part.weight.requires_grad:
                part.bfloat16()
        return module

    def for_training(self, objective: nn.Module) -> nn.Module:
        return self.place(objective)

    def send(self, tensors: Any) -> Any:
        """A tensor or a named tuple of them, copied to the device without waiting for it."""
        if not isinstance(tensors, Tensor):
            return type(tensors)(*map(self.send, tensors))
        if self.device.type == "cuda" and tensors.is_cpu:
            return tensors.pin_memory().to(self.device, non_blocking=True)
        return tensors.to(self.device)

    def pack(self, texts: Sequence[Tokens]) -> Batch:
        """A training batch. A CPU is fastest with little padding, and a GPU with few different shapes."""
        return pack(texts, 8 if self.device.type == "cpu" else 64, 2 if self.cuda_graphs else 1)

    def share_of(self, indices: list[int]) -> tuple[list[int], float]:
        """The rows of a batch that this process computes, and each one's share of the loss."""
        return indices, 1 / len(indices)

    def fetch(self, loss: Tensor | float) -> float:
        """Wait for a loss, and give it as a number."""
        return float(loss)

    def seed_dropout(self, seed: int, step: int, process: int = 0) -> None:
        """Make the next step's dropout depend on these numbers alone, and not on the steps before it."""
        self._dropout = FastDropout([seed, step, process])
        if self.device.type != "cpu":
            mixed = int(np.random.SeedSequence([seed, step, process]).generate_state(1)[0])
            torch.get_device_module(self.device).manual_seed(mixed)

    @contextmanager
    def computing(self) -> Iterator[None]:
        """The context of a forward pass."""
        training = torch.is_grad_enabled()
        with ExitStack() as stack:
            if self.bf16:  # a step casts each weight only once, and CUDA graphs forbid the cache of casts
                stack.enter_context(torch.autocast(self.device.type, torch.bfloat16, cache_enabled=not training))
            if self.device.type == "cuda":  # not cuDNN, which plans anew for each shape
                stack.enter_context(sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]))
            elif self.device.type == "cpu" and training:
                stack.enter_context(self._dropout)
            elif self.device.type == "mps" or self.bf16:
                stack.enter_context(PlainAttention())
            if self.reorders_weights:
                stack.enter_context(ReorderedWeights())
            yield

    @contextmanager
    def graphed(self, step: Step, optimizer: torch.optim.Optimizer) -> Iterator[Step]:
        """The step itself, or on a GPU a faster one that gives the same result."""
        with ExitStack() as stack:
            if self.device.type == "cuda":  # streams and seeds go by the current GPU
                stack.enter_context(torch.cuda.device(self.device))
            self._graphs = GraphedStep(step, optimizer, self) if self.cuda_graphs else None
            stack.callback(setattr, self, "_graphs", None)
            yield self._graphs or step

    def with_room(self, work: Callable[..., Tensor], *arguments: Any) -> Tensor:
        """Do the work. If it lacks the memory that CUDA graphs hold, give all those up and do it again."""
        try:
            return work(*arguments)
        except RuntimeError as error:
            if not (self._graphs and self._graphs.recordings and is_out_of_memory(error)):
                raise
        self._graphs.give_up()
        return work(*arguments)

    @torch.no_grad()
    def map_texts(
        self, function: Callable[..., Tensor], texts: Sequence[Tokens] | Tensor, description: str = ""
    ) -> Tensor:
        """`function`'s row for each text, in order, in fp32 on the CPU. A description shows a progress bar."""
        if isinstance(texts, Tensor):  # the texts' features
            return function(self.send(texts)).cpu()
        order = sorted(range(len(texts)), key=lambda i: len(texts[i]))  # texts of like length need no padding
        chunks: list[list[Tokens]] = []
        size = self.tokens_at_once
        for i in order:
            if size >= self.tokens_at_once:
                chunks.append([])
                size = 0
            chunks[-1].append(texts[i])
            size += len(texts[i])
        results = []
        with self.computing(), progress_bar(description, len(texts), " texts") as bar:
            for chunk in chunks:
                results.append(self.with_room(function, self.send(pack(chunk, width_multiple=1))).float())
                bar.update(len(chunk))
        return torch.cat(results).cpu()[torch.tensor(order).argsort()] if results else torch.empty(0)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if not re.fullmatch(r"cpu|mps|cuda(:\d{1,2})?", name):
        raise UserError(f"--device {name} is unknown: use auto, cpu, cuda, cuda:N or mps")
    device = torch.device("cuda:0" if name == "cuda" else name)
    try:
        torch.ones(1, device=device).add_(1)
    except (RuntimeError, AssertionError) as error:  # no such GPU, an old driver, or a build without its kernels
        raise UserError(
            f"--device {name} does not work ({str(error).splitlines()[0][:160]}): use --device cpu. An older NVIDIA"
            ' GPU or driver needs the build for CUDA 12.6: pip install --force-reinstall "torch<2.15" --index-url'
            " https://download.pytorch.org/whl/cu126"
        ) from error
    return device


def has_bf16(device: torch.device) -> bool:
    """Whether the device multiplies bf16 numbers natively. Emulating them is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)  # from the A100 on
    if device.type == "cpu" and hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    description = Path("/proc/cpuinfo")  # older releases of torch have no public way to ask
    return device.type == "cpu" and description.exists() and "avx512_bf16" in description.read_text()


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only PyTorch's own allocator raises a class for it. MPS, CUDA and cuBLAS say it in words."""
    return isinstance(error, torch.OutOfMemoryError) or bool(re.search("out of memory|ALLOC_FAILED", str(error)))


class _Bar(tqdm):
    monitor_interval = 0  # tqdm would start a thread in the host process


_Bar.set_lock(threading.RLock())  # tqdm's own lock would fix the host's start method for multiprocessing


def progress_bar(description: str, total: int, unit: str) -> "tqdm[Any]":
    """A bar with the time left. It is shown when it has a description and the logger shows notes."""
    hidden = not description or not log.isEnabledFor(logging.INFO)
    interval = 0.2 if os.isatty(2) else 30
    return _Bar(desc=description, total=total, unit=unit, disable=hidden, mininterval=interval, delay=1, leave=False)


class FastDropout(TorchFunctionMode):
    """Inside this context dropout draws 16 random bits for each value, where PyTorch's CPU kernel draws 64."""

    def __init__(self, seed: Sequence[int]) -> None:
        super().__init__()
        self.bits = np.random.SFC64(list(seed))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.dropout:
            func = self.dropout
        elif func is F.scaled_dot_product_attention:  # it has a dropout of its own
            func = self.attention
        return func(*args, **(kwargs or {}))

    def dropout(self, x: Tensor, p: float, training: bool = True, inplace: bool = False) -> Tensor:
        if not training or p == 0:
            return x
        draws = self.bits.random_raw(math.ceil(x.numel() / 4)).view(np.uint16)[: x.numel()]
        kept = torch.from_numpy((draws >= round(p * 2**16)).view(np.uint8)).view(x.shape)
        return (x * kept.to(x.dtype)).mul_(1 / (1 - p))

    def attention(
        self, q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor, dropout_p: float, scale: float | None
    ) -> Tensor:
        return self.dropout(attention_weights(q, k, attn_mask, scale), dropout_p) @ v


class PlainAttention(TorchFunctionMode):
    """Inside this context attention is two matrix products, which on short rows in bf16 beat PyTorch's fused kernel."""

    SHORT_ROW = 512  # keys. Plain attention holds all its scores at once, and they grow with the square of this.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention and kwargs["dropout_p"] == 0 and args[1].shape[-2] <= self.SHORT_ROW:
            q, k, v = args
            return attention_weights(q, k, kwargs["attn_mask"], kwargs["scale"]) @ v
        return func(*args, **kwargs)


class ReorderedWeights(TorchFunctionMode):
    """A CPU multiplies bf16 matrices in a blocked layout. Inside this context, a frozen one is put in it only once."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and len(args) == 3:
            x, weight, bias = args
            if weight.dtype == torch.bfloat16 and not weight.requires_grad:
                return _FrozenLinear.apply(x.bfloat16(), weight, bias)
        return func(*args, **(kwargs or {}))


class _FrozenLinear(torch.autograd.Function):
    """F.linear, by the two operators of oneDNN that torch.compile calls for a frozen model."""

    blocked = WeakTensorKeyDictionary()
    blocked_transposes = WeakTensorKeyDictionary()

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        blocked = _FrozenLinear.blocked
        if weight not in blocked:
            blocked[weight] = torch.ops.mkldnn._reorder_linear_weight(weight, CPU_TOKENS)
        return torch.ops.mkldnn._linear_pointwise(x, blocked[weight], bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        weight = context.weight
        blocked = _FrozenLinear.blocked_transposes
        if weight not in blocked:
            blocked[weight] = torch.ops.mkldnn._reorder_linear_weight(weight.T.contiguous(), CPU_TOKENS)
        return torch.ops.mkldnn._linear_pointwise(gradient, blocked[weight], None, "none", [], ""), None, None


def attention_weights(q: Tensor, k: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    if mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -torch.inf).to(q.dtype)
    return torch.add(mask, q @ k.mT, alpha=scale or q.shape[-1] ** -0.5).softmax(-1)


class _SomeWords(nn.Embedding):
    """Some rows of a word table, looked up by their ids in the whole one."""

    def __init__(self, whole: nn.Embedding, ids: Tensor) -> None:
        super().__init__(len(ids), whole.embedding_dim, device="meta")
        self.weight = nn.Parameter(whole.weight.data[ids])
        self.row = torch.zeros(whole.num_embeddings, dtype=torch.long, device=ids.device)
        self.row[ids] = torch.arange(len(ids), device=ids.device)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self.row[input])


@contextmanager
def only_used_words(encoder: Encoder, *texts: Sequence[Tokens]) -> Iterator[None]:
    """Inside this context, a trained word table holds only the rows that the texts use.

    Without weight decay AdamW never moves a row that gets no gradient, so the result is the same.
    """
    whole = encoder.embeddings.words
    if not whole.weight.requires_grad:
        yield
        return
    counts = np.bincount(np.concatenate([text for some in texts for text in some]).ravel())
    ids = torch.from_numpy(np.flatnonzero(counts)).to(whole.weight.device)
    encoder.embeddings.words = _SomeWords(whole, ids)
    try:
        yield
    finally:
        whole.weight.data[ids] = encoder.embeddings.words.weight.data
        encoder.embeddings.words = whole


class _Recording(NamedTuple):
    graph: "torch.cuda.CUDAGraph"
    batch: list[Tensor]  # the graph reads its batch from these tensors
    loss: Tensor  # and writes its loss to this one


class GraphedStep:
    """A small batch spends most of its time on launching kernels. So they are recorded as a CUDA graph, and replayed.

    It is called like the step that it wraps. The first batch of each shape runs eagerly, and is then recorded.
    """

    MOST_SHAPES = 32  # each recording keeps some memory
    MOST_TOKENS = 16_384  # a larger batch keeps a GPU busy anyway

    def __init__(self, step: Step, optimizer: torch.optim.Optimizer, runtime: Runtime) -> None:
        self.step = step
        self.optimizer = optimizer
        self.runtime = runtime
        self.may_record = True
        self.recordings: dict[tuple[torch.Size, ...], _Recording] = {}
        self.memory = torch.cuda.graph_pool_handle()  # only one graph runs at a time, so they can share it
        self.stream = torch.cuda.Stream()  # our own, since the one that torch keeps is of the first GPU that it met
        # A graph would keep a float for ever, so it reads the learning rates from tensors.
        self.learning_rates = [torch.zeros((), device=runtime.device) for _ in optimizer.param_groups]
        for group in optimizer.param_groups:
            group["capturable"] = True

    def __call__(self, inputs: Any, targets: Any) -> Tensor:
        for group, learning_rate in zip(self.optimizer.param_groups, self.learning_rates, strict=True):
            group["lr"] = learning_rate.fill_(group["lr"])
        batch = [inputs, *targets] if isinstance(inputs, Tensor) else [*inputs, *targets]
        shapes = tuple(tensor.shape for tensor in batch)
        if recording := self.recordings.get(shapes):
            for recorded, tensor in zip(recording.batch, batch, strict=True):
                recorded.copy_(tensor)
            recording.graph.replay()
            return recording.loss.clone()
        loss = self.runtime.with_room(self._eager, inputs, targets)
        is_large = not isinstance(inputs, Tensor) and inputs.ids.numel() > self.MOST_TOKENS
        if self.may_record and not is_large and len(self.recordings) < self.MOST_SHAPES:
            self._record(shapes, batch, inputs, targets)
        return loss

    def _eager(self, inputs: Any, targets: Any) -> Tensor:
        """A real step. Before a recording, PyTorch needs one on a side stream, to set up the optimizer's state."""
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            with warnings.catch_warnings(), torch.cuda.stream(self.stream):
                warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
                return self.step(inputs, targets)
        finally:
            torch.cuda.current_stream().wait_stream(self.stream)

    def _record(self, shapes: tuple[torch.Size, ...], batch: list[Tensor], inputs: Any, targets: Any) -> None:
        """Recording computes nothing, so the training is none the worse if it lacks memory."""
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, pool=self.memory, stream=self.stream):
                loss = self.step(inputs, targets)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                cause = str(error).splitlines()[0]
                raise UserError(f"a step cannot be recorded as a CUDA graph ({cause}): add --no-cuda-graphs") from error
            self.give_up()
            return
        self.recordings[shapes] = _Recording(graph, batch, loss)
        self.runtime.graphs_recorded += 1

    def give_up(self) -> None:
        """The graphs share their memory, so none of it is free until all are gone."""
        log.warning("the GPU has no memory for CUDA graphs, so training goes on without them")
        self.optimizer.zero_grad()
        self.recordings = {}
        self.may_record = False


def identity(module: nn.Module, *details: object) -> str:
    """A hash of the weights themselves and of torch's release, so that no stale table can look fresh."""

    def digest(tensor: Tensor) -> bytes:
        return hashlib.sha256(tensor.cpu().contiguous().view(torch.uint8).numpy().data).digest()

    with ThreadPoolExecutor() as pool:
        digests = list(pool.map(digest, module.state_dict().values()))
    return hashlib.sha256(b"".join([repr((details, torch.__version__)).encode(), *digests])).hexdigest()


def cached(key: str, compute: Callable[[], Tensor]) -> Tensor:
    """A table that takes minutes to compute on a CPU. The last 16 are kept on disk, each with a checksum."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nfl"
    path = Path(os.environ.get("NFL_CACHE") or usual) / f"vocabulary-{key}.safetensors"
    with suppress(OSError, SafetensorError, KeyError):
        stored = load_file(path)
        if zlib.crc32(stored["table"].numpy().data) == stored["checksum"]:
            with suppress(OSError):
                os.utime(path)
            return stored["table"].clone()  # in the file it is unaligned, which changes how products round
    table = compute().cpu()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_stem(f"{path.stem}-{os.getpid()}")
        save_file({"table": table, "checksum": torch.tensor(zlib.crc32(table.numpy().data))}, partial)
        partial.replace(path)
        for old in sorted(path.parent.glob("vocabulary-*.safetensors"), key=os.path.getmtime)[:-16]:
            old.unlink()
    except (OSError, SafetensorError):
        log.warning(f"cannot keep the vocabulary table in {path.parent}: set NFL_CACHE to a folder with room")
    return table
