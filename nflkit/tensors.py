"""Files of tensors, and noticing that one is damaged."""

import math
import pickle
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from nflkit.errors import UserError

_CURE = "restore it from a whole copy"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError) as error:
        raise UserError(f"{path} is missing, truncated or damaged: {_CURE}") from error


def read_tensors(path: Path) -> dict[str, Tensor]:
    with _reading(path):
        if path.suffix != ".bin":
            return load_file(path)
        stored = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))  # old files are no zips
    if not isinstance(stored, dict) or not all(isinstance(tensor, Tensor) for tensor in stored.values()):
        raise UserError(f"{path} holds more than named tensors: save the model with save_pretrained")
    return stored


def tensor_names(path: Path) -> list[str]:
    if path.suffix == ".bin":
        return list(read_tensors(path))
    with _reading(path), safe_open(path, "pt") as file:
        return list(file.keys())


def read_tensor(path: Path, name: str) -> Tensor:
    with _reading(path):
        if path.suffix == ".bin":
            return read_tensors(path)[name]
        with safe_open(path, "pt") as file:
            return file.get_tensor(name)


def read_metadata(path: Path) -> dict[str, str]:
    with _reading(path), safe_open(path, "pt") as file:
        return file.metadata() or {}


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    path.touch()
    mode = path.stat().st_mode  # safetensors would leave the file readable by its owner alone
    try:
        save_file({name: t.detach().cpu().contiguous() for name, t in tensors.items()}, path, metadata)
    except SafetensorError as error:
        raise OSError(str(error)) from error
    path.chmod(mode)


def checksum(tensors: dict[str, Tensor], text: str = "") -> str:
    """A CRC-32 of the tensors' names, shapes and values, and of a text, to keep in their file's metadata."""
    crc = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {list(tensor.shape)}".encode(), crc)
        crc = zlib.crc32(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def check_values(place: Path | str, tensors: dict[str, Tensor], may_be_zero: bool = False) -> None:
    """Refuse what no training gives: NaN, infinity, or a matrix of zeros. This needs no checksum."""
    for name, tensor in tensors.items():
        if not tensor.numel():
            continue
        low, high = (bound.item() for bound in tensor.aminmax())
        if not math.isfinite(low) or not math.isfinite(high):
            raise UserError(f"{place} is damaged, as the tensor {name} holds NaN or infinity: {_CURE}")
        # A model with one token type may add nothing for it.
        if low == high == 0 and tensor.dim() > 1 and "token_type" not in name and not may_be_zero:
            raise UserError(f"{place} is damaged, as the tensor {name} is all zeros: {_CURE}")
