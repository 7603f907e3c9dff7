"""Choosing a device, and saying why one cannot be used."""

import os

import torch

from nflkit import cpu
from nflkit.errors import UserError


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
    return torch.device("cuda", number)


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)  # from the A100 on
    return device.type == "cpu" and cpu.has_bf16()
