"""The folder of an unfinished run: claiming it, its saved state, and making sure that it is the one to go on with."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from torch import Tensor

from nflkit.errors import UserError
from nflkit.files import atomic, check_values, checksum, read_metadata, read_tensors, write_tensors
from nflkit.models.checkpoint import Pretrained
from nflkit.runs.json_files import STATE_FILE, check_keys, check_record, read_record
from nflkit.runs.run import holds_run, is_finished
from nflkit.settings import FILE_SETTINGS, Settings, as_json, flag, from_json
from nflkit.training.first_release import as_first_meant, renamed_tensor

# These settings only say where the rows and the model are. Their hashes are compared in their place.
_PLACES = ("data", "test", "validation", "model", "run", *FILE_SETTINGS)
_CURE = "restore it, or delete it to start afresh"


class CannotResume(UserError):
    """The folder holds a run of other data or settings."""


def stopped_runs(settings: Settings) -> list[Path]:
    """The folders that --resume may mean when there is no --out, the likeliest first."""
    states = [state for state in Path("out").glob(f"{settings.method}*/{STATE_FILE}") if not is_finished(state.parent)]
    states.sort(key=lambda state: (_likeness(state.parent, settings), os.path.getmtime(state)), reverse=True)
    return [state.parent for state in states]


@contextmanager
def claim(out: str | Path | None, settings: Settings, resume: bool) -> Iterator[Path]:
    """The folder to train into, locked against a second trainer: `out`, else the next free out/METHOD-N."""
    folders: Iterable[Path]
    if out is not None:
        folders = [Path(out)]
        if holds_run(Path(out)) and not resume:
            cure = "choose another --out" if is_finished(Path(out)) else "add --resume, or choose another --out"
            raise UserError(f"{out} already holds a run: {cure}")
    else:
        method = settings.method
        names = (Path("out") / (method if n == 1 else f"{method}-{n}") for n in count(1))
        folders = (folder for folder in names if not holds_run(folder))
    for folder in folders:
        new, lock = not folder.exists(), FileLock(folder / ".lock")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
            break
        except Timeout:
            continue
        except OSError as error:
            raise UserError(f"cannot write to {folder} ({error.strerror}): choose another --out") from error
    else:
        raise UserError(f"another training is writing to {folder}: wait for it, or choose another --out")
    try:
        for leftover in folder.glob(".*.partial"):  # of a killed trainer
            shutil.rmtree(leftover, ignore_errors=True)
        yield folder
    finally:
        lock.release()
        with suppress(OSError):
            (folder / ".lock").unlink(missing_ok=True)
            if new:
                folder.rmdir()  # only if nothing came of it


def saved_record(folder: Path) -> dict[str, Any] | None:
    """The run.json of the folder's run, whether that is finished or stopped. None if it holds no run."""
    if is_finished(folder):
        return read_record(folder)
    return read_header(folder)[0] if (folder / STATE_FILE).exists() else None


def _differences(saved: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """The saved settings that differ from the present ones."""
    return {name: value for name, value in as_json(from_json(saved)).items() if settings[name] != value}


def _likeness(folder: Path, settings: Settings) -> int:
    saved = read_header(folder)[0]["settings"]
    return -len(_differences(saved, as_json(as_first_meant(settings, saved))))


def check_same(folder: Path, saved: dict[str, Any], record: dict[str, Any]) -> None:
    """Refuse to go on with other data or settings."""
    differences = _differences(saved["settings"], record["settings"])
    changes = [f"{flag(name)} was {value}" for name, value in differences.items() if name not in _PLACES]
    hashes = {
        "revision": "the base model differs",
        "source_hash": "the weights of --run differ",
        "data_hash": "the data differ",
    }
    changes += [message for key, message in hashes.items() if saved.get(key) != record.get(key)]
    if saved.get("columns_hash", record.get("columns_hash")) != record.get("columns_hash") and not changes:
        changes.append("the data differ in a column that --debias or --watch uses")
    if changes:
        raise CannotResume(f"cannot resume {folder}: {', '.join(changes)}: repeat its command, or choose another --out")


class State(NamedTuple):
    progress: dict[str, Any]  # the step, the history, and the sum of this epoch's losses
    tensors: dict[str, Tensor]  # KIND/NAME, where KIND is weight, best, or one of AdamW's moments


def save_state(folder: Path, record: dict[str, Any], state: State) -> None:
    """`record` is what will become run.json."""
    tensors = {name: tensor.detach().cpu() for name, tensor in state.tensors.items()}
    progress = json.dumps(state.progress)
    metadata = {"run": json.dumps(record), "progress": progress, "checksum": checksum(tensors, progress)}
    with atomic(folder / STATE_FILE) as path:
        write_tensors(path, tensors, metadata)


def read_header(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """A state's record and its progress, without its tensors."""
    path = folder / STATE_FILE
    try:
        metadata = read_metadata(path)
        record, progress = json.loads(metadata["run"]), json.loads(metadata["progress"])
    except (UserError, ValueError, KeyError) as error:
        raise UserError(f"{path} is truncated or damaged: {_CURE}") from error
    check_keys(path, progress, {"step": int, "history": list[dict[str, Any]], "loss_sum": float})
    return check_record(path, record), progress


def load_state(folder: Path, base: Pretrained) -> State | None:
    path = folder / STATE_FILE
    if not path.exists():
        return None
    (record, progress), metadata = read_header(folder), read_metadata(path)
    tensors = {name: tensor.clone() for name, tensor in read_tensors(path).items()}
    if "checksum" in metadata and metadata["checksum"] != checksum(tensors, metadata["progress"]):
        raise UserError(f"{path} is damaged, as its content does not match its checksum: {_CURE}")
    if record["format"] == 1:
        tensors = {renamed_tensor(name, base): tensor for name, tensor in tensors.items()}
    for name, tensor in tensors.items():  # AdamW's moments are zero where no gradient has reached
        check_values(path, {name: tensor}, may_be_zero=name.startswith("exp_avg"))
    return State(progress, tensors)
