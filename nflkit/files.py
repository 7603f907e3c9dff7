"""Our own files: writing one whole or not at all, reading tensors, and noticing damage."""

import math
import os
import pickle
import shutil
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from nflkit.errors import UserError

_CURE = "restore it from a whole copy"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Write a file or folder at the path given out; it takes the place of `path` only once it is whole.

    It keeps the permissions of what it replaces. A folder can replace only an empty one.
    """
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        scratch.mkdir(parents=True, exist_ok=True)
        if path.exists():
            with suppress(OSError):  # some file systems have no permissions
                scratch.chmod(0o700)  # what is private stays so while it is written
        yield scratch / path.name
        for written in scratch.rglob("*"):
            if written.is_file():
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
        _replace(scratch / path.name, path)
    except OSError as error:
        raise UserError(
            f"cannot write {path} ({error.strerror or error}): free some disk space or choose another place;"
            " what was saved before is intact"
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _replace(new: Path, old: Path) -> None:
    if old.exists():
        with suppress(OSError):
            _copy_permissions(old, new)
    if not (new.is_dir() and old.is_dir()):
        os.replace(new, old)
        return
    old.rmdir()  # Windows renames nothing onto a folder, even an empty one
    try:
        os.replace(new, old)
    except OSError:
        old.mkdir()
        raise


def _copy_permissions(old: Path, new: Path) -> None:
    shutil.copystat(old, new)  # on Linux this includes an access control list
    os.utime(new)
    before = old.stat()
    if new.stat().st_gid != before.st_gid:
        try:
            shutil.chown(new, group=before.st_gid)
        except OSError:  # what the old group might do must not pass to ours
            new.chmod(stat.S_IMODE(before.st_mode) & ~stat.S_IRWXG)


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


def read_one_tensor(path: Path, choose: Callable[[Iterable[str]], str]) -> Tensor:
    """The tensor whose name `choose` picks. The others are not read."""
    if path.suffix == ".bin":
        stored = read_tensors(path)
        return stored[choose(stored)]
    with _reading(path), safe_open(path, "pt") as file:
        return file.get_tensor(choose(file.keys()))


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
        if tensor.numel():  # an empty tensor has no view as bytes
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
