"""What makes training and prediction faster on a CPU. docs/performance.md has the gain from each."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_SHORT_ROW = 512  # keys. Plain attention holds all its scores at once, and they grow with the square of this.


def has_bf16() -> bool:
    """Whether the CPU multiplies bf16 numbers natively. Emulating them is slower than fp32."""
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    description = Path("/proc/cpuinfo")  # older releases of torch have no public way to ask
    return description.exists() and "avx512_bf16" in description.read_text()


class FastDropout(TorchFunctionMode):
    """Inside this context dropout draws 16 random bits for each value, where PyTorch draws 64.

    Attention has a dropout of its own, so it is replaced too. The model's code stays as it is.
    """

    def __init__(self, seed: Sequence[int]) -> None:
        super().__init__()
        self.bits = np.random.SFC64(list(seed))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.dropout:
            func = self.dropout
        elif func is F.scaled_dot_product_attention:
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
        return self.dropout(_attention_weights(q, k, attn_mask, scale), dropout_p) @ v


class PlainAttention(TorchFunctionMode):
    """Inside this context attention is two matrix products, which on short rows in bf16 beat PyTorch's fused kernel."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Other people's models may call attention in other ways than our encoders do. Those calls stay as they are.
        if func is F.scaled_dot_product_attention and kwargs.keys() == {"attn_mask", "dropout_p", "scale"}:
            q, k, v = args
            if kwargs["attn_mask"] is not None and kwargs["dropout_p"] == 0 and k.shape[-2] <= _SHORT_ROW:
                return _attention_weights(q, k, kwargs["attn_mask"], kwargs["scale"]) @ v
        return func(*args, **kwargs)


def _attention_weights(q: Tensor, k: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    if mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -torch.inf).to(q.dtype)
    return torch.add(mask, q @ k.mT, alpha=scale or q.shape[-1] ** -0.5).softmax(-1)
