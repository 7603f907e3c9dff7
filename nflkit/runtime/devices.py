"""Choosing a device, and saying why one cannot be used."""

import os
import re

import torch

from nflkit.errors import UserError
from nflkit.runtime import cpu


def choose_device(name: str) -> torch.device:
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
    _check_kernels(number)
    return torch.device("cuda", number)


def _check_kernels(number: int) -> None:
    """Refuse a GPU that is older than all those which this build of PyTorch has kernels for."""
    # The list has names such as sm_75, sm_90a and compute_120. A build for AMD GPUs has no such names.
    built_for = [int(digits) for digits in re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability(number)
    if not built_for or 10 * major + minor >= min(built_for):
        return
    cure = "use --device cpu"
    if major >= 5:  # the builds for CUDA 12.6 reach back this far, and 2.14 is the last release to have one
        install = 'pip install --force-reinstall "torch<2.15" --index-url https://download.pytorch.org/whl/cu126'
        cure = f"{cure}, or get the build for CUDA 12.6 with {install}"
    raise UserError(
        f"this build of PyTorch has no kernels for a GPU as old as the {torch.cuda.get_device_name(number)}"
        f" (compute capability {major}.{minor}): {cure}"
    )


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only PyTorch's own allocator raises a class for it. MPS, CUDA and cuBLAS say it in words."""
    return isinstance(error, torch.OutOfMemoryError) or bool(re.search("out of memory|ALLOC_FAILED", str(error)))


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)  # from the A100 on
    return device.type == "cpu" and cpu.has_bf16()
