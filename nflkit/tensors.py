"""Files of tensors."""

import pickle
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from nflkit.errors import UserError


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return torch.load(path, "cpu", weights_only=True) if path.suffix == ".bin" else load_file(path)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
        raise UserError(f"{path} is missing, truncated or damaged: restore it from a whole copy") from error


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    path.touch()
    mode = path.stat().st_mode  # safetensors would leave the file readable by its owner alone
    try:
        save_file({name: t.detach().cpu().contiguous() for name, t in tensors.items()}, path, metadata)
    except SafetensorError as error:
        raise OSError(str(error)) from error
    path.chmod(mode)
