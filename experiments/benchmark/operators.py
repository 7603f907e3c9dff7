"""Where the time goes: torch.profiler's operators, added up by kind."""

import re
from collections.abc import Callable

import torch
from torch.autograd import DeviceType
from torch.profiler import profile

from benchmark.clock import seconds_of

# An operator is of the first kind whose pattern its name matches.
KINDS = {
    "the linear layers' products": r"::(addmm|mm)$",
    "attention": r"attention|::bmm$|::_(safe_)?softmax",
    "casts and copies": r"::(copy_|_to_copy|cat|clone|fill_|zero_)$",
    "GELU and LayerNorm": r"gelu|layer_norm",
    "PyTorch's random draws": r"bernoulli|dropout",
    "AdamW and the gradient's norm": r"adam|norm",
    "sums and scaling": r"::(_foreach_)?(add|sub|mul|div|sum)_?$",
    "other operators": r"^aten::",
}
OUTSIDE = "outside operators"  # Python, NumPy's random draws, and on a GPU the wait for the next kernel


def seconds_by_kind(work: Callable[[], object], device: torch.device) -> dict[str, float]:
    """The values add up to the time on the clock, which the profiler itself makes a little longer."""
    with profile() as recorded:
        total = seconds_of(work, device)
    seconds = dict.fromkeys(KINDS, 0.0)
    for event in recorded.key_averages():
        if event.device_type == DeviceType.CPU and event.key.startswith("aten::"):
            kind = next(kind for kind, pattern in KINDS.items() if re.search(pattern, event.key))
            seconds[kind] += (
                event.self_device_time_total if device.type == "cuda" else event.self_cpu_time_total
            ) / 1e6
    return seconds | {OUTSIDE: total - sum(seconds.values())}
