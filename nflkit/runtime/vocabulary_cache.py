"""Vocabulary tables on disk, named by a hash of everything that went into them."""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor, nn

from nflkit.errors import UserError
from nflkit.files import atomic, checksum, read_metadata, read_tensors, write_tensors
from nflkit.terminal import log

_KEPT = 16  # tables; roberta-base's is 154 MB


def identity(module: nn.Module, *details: object) -> str:
    """Hashes the weights themselves, so no name, date or revision can make a stale table look fresh.

    The release of torch counts too, so that a table from a faulty kernel does not outlive an upgrade.
    """

    def digest(tensor: Tensor) -> bytes:
        return hashlib.sha256(tensor.cpu().contiguous().view(torch.uint8).numpy().data).digest()

    with ThreadPoolExecutor() as pool:
        return hashlib.sha256(
            b"".join([repr((details, torch.__version__)).encode(), *pool.map(digest, module.state_dict().values())])
        ).hexdigest()


def cached(key: str, compute: Callable[[], Tensor]) -> Tensor:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nfl"
    path = Path(os.environ.get("NFL_CACHE") or default) / f"vocabulary-{key}.safetensors"
    if os.path.exists(path):
        with suppress(UserError):
            stored = read_tensors(path)
            if read_metadata(path).get("checksum") == checksum(stored):
                with suppress(OSError):
                    os.utime(path)
                return stored["table"].clone()  # in the file it is unaligned, which changes how products round
        log.warning(f"the vocabulary table kept in {path.parent} is damaged or has no checksum, so it is made again")
    table = compute()
    try:
        with atomic(path) as scratch:
            write_tensors(scratch, {"table": table}, {"checksum": checksum({"table": table})})
        for old in sorted(path.parent.glob("vocabulary-*.safetensors"), key=os.path.getmtime)[:-_KEPT]:
            old.unlink()
    except (UserError, OSError):
        log.warning(f"cannot keep the vocabulary table in {path.parent}: set NFL_CACHE to a folder with room")
    return table
