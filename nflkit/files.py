"""Writing a file whole or not at all, and hashing files."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nflkit.errors import UserError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Write a file or folder at the path given out; it takes the place of `path` only once it is whole."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        scratch.mkdir(parents=True, exist_ok=True)
        yield scratch / path.name
        for written in scratch.rglob("*"):
            if written.is_file():
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
        os.replace(scratch / path.name, path)
    except OSError as error:
        raise UserError(
            f"cannot write {path} ({error.strerror or error}): free some disk space or choose another place;"
            " what was saved before is intact"
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def digest(*paths: Path) -> str:
    """One hash of these files' contents."""
    whole = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
