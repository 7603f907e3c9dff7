"""Writing a file whole or not at all, and hashing files."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nflkit.errors import UserError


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


def digest(*paths: Path) -> str:
    """One hash of these files' contents."""
    whole = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
