"""Timing work that a GPU may finish later than Python does."""

import time
from collections.abc import Callable

import torch

from nflkit.runtime import Runtime


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    work()
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - start


def matmul_peak(runtime: Runtime, hidden: int) -> float:
    """Operations a second, in the best of many products that are large for a model of this hidden size."""
    size = hidden * (2 if runtime.device.type == "cpu" else 8)
    x = torch.randn(size, size, dtype=torch.bfloat16 if runtime.bf16 else torch.float32, device=runtime.device)
    return 2 * size**3 / min(seconds_of(lambda: x @ x.T, runtime.device) for _ in range(15))
