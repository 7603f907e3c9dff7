"""The folder of a training: claiming it, making sure that it is the one to go on with, and saving into it."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nflkit.errors import UserError
from nflkit.files import digest
from nflkit.models.checkpoint import Pretrained
from nflkit.runs import json_files
from nflkit.runs.json_files import STATE_FILE
from nflkit.runs.prediction import TextClassifier
from nflkit.runs.run import holds_run, is_finished, read_weights, save_run
from nflkit.runs.training_rows import Remembered
from nflkit.runs.upgrade import FORMAT
from nflkit.runtime import Runtime
from nflkit.settings import FILE_SETTINGS, NAMES, Settings, as_json, flag, from_json, make_settings
from nflkit.tables.columns import column_values
from nflkit.tables.datasets import Dataset
from nflkit.terminal import log
from nflkit.training import dfr, saved_state

# These settings only say where the rows and the model are. Their hashes are compared in their place.
_PLACES = {"data", "test", "validation", "production", "model", "run", *FILE_SETTINGS}
_HASHES = {"revision": "the base model differs", "source_hash": "the weights of --run differ"}
_HASHES |= {"data_hash": "the data differ", "columns_hash": "the data differ in a column that a feature uses"}


class RunFolder:
    """A folder that one training has to itself. Under torchrun, only the first process touches it."""

    def __init__(self, path: Path, asked: Settings, runtime: Runtime) -> None:
        self.path, self.runtime = path, runtime
        self._saved = runtime.processes.on_first(lambda: saved_record(path))
        self.settings = replace(asked, given=given_names(asked))
        self.record = {"flags": sorted(self.settings.given)} | self._saved  # what will become run.json
        if self._saved:  # a run keeps its own settings, but its files may have moved
            _refuse(
                path, [f"{flag(n)} was {v}" for n, v in _differences(self._saved, asked).items() if n not in _PLACES]
            )
            places = {name: getattr(asked, name) for name in self.settings.given & _PLACES}
            self.settings = replace(from_json(self._saved), **{"model": self._saved["model"]} | places)
        elif asked.run:
            self.settings = dfr.as_its_run(self.settings)
        # A resumed run has fixed these two, and so has the run that DFR starts from.
        earlier = self._saved or (json_files.read(Path(asked.run), "run.json") if asked.run else {})
        self.labels, self.revision = earlier.get("labels"), earlier.get("revision")

    def begin(self, settings: Settings, dataset: Dataset, base: Pretrained) -> dict[str, Any] | None:
        """Refuse to go on with other data or weights. Gives the run's metrics if it is already finished."""
        found = {"format": FORMAT, "model": base.name, "revision": base.revision, "labels": dataset.labels}
        found |= {"sides": list(dataset.sides), "data_hash": dataset.digest}
        if settings.run:
            found["source_hash"] = digest(Path(settings.run) / "weights.safetensors")
            dfr.check_rows(settings.run, dataset)
        columns = [
            s.removeprefix("column:").partition("=")[0] for s in settings.debias + settings.watch if s[:7] == "column:"
        ]
        if values := [column_values(dataset.train + dataset.test, name.strip()) for name in columns]:
            found["columns_hash"] = hashlib.sha256(repr(values).encode()).hexdigest()
        changes = [why for key, why in _HASHES.items() if self._saved.get(key, found.get(key)) != found.get(key)]
        _refuse(self.path, changes[:1])
        self.record |= found
        log.info(f"{settings.method} on {self.runtime}")
        return self.runtime.processes.on_first(self._finished_metrics)

    def _finished_metrics(self) -> dict[str, Any] | None:
        if not is_finished(self.path):
            return None
        read_weights(self.path)  # they must be whole
        log.info(f"{self.path} is already finished")
        return json_files.read(self.path, "metrics.json")

    def described(self, settings: Settings) -> dict[str, Any]:
        """The content of run.json."""
        record = self.record | {"settings": as_json(settings), "cancelled": settings.cancelled or {}}
        return record | {"machine": self.runtime.description()}

    def save(self, trained: TextClassifier, remembered: Remembered, metrics: dict[str, Any]) -> None:
        files = remembered.files(trained.labels)
        files["run.json"] = self.described(trained.settings) | {"favoured": remembered.favoured}
        files["metrics.json"] = metrics
        self.runtime.processes.on_first(lambda: save_run(self.path, trained.base, trained.model, files))


@contextmanager
def open_folder(settings: Settings, out: str | Path | None, resume: bool, runtime: Runtime) -> Iterator[RunFolder]:
    """The folder `out`, else with `resume` that of the same command's stopped run, else the next free out/METHOD-N."""
    with runtime.training(), ExitStack() as cleanup:

        def claim() -> Path:
            chosen = _stopped_run(settings) if resume and out is None else out
            return cleanup.enter_context(_claimed(chosen, settings.method, resume))

        yield RunFolder(runtime.processes.on_first(claim), settings, runtime)


def saved_record(folder: Path) -> dict[str, Any]:
    """The run.json of the folder's run, whether that is finished or stopped. It is empty if there is no run."""
    if is_finished(folder):
        return json_files.read(folder, "run.json")
    return saved_state.read_record(folder) if (folder / STATE_FILE).exists() else {}


def given_names(settings: Settings) -> frozenset[str]:
    """The settings that the user chose: those that were given, and any that a program has changed since."""
    usual = make_settings(settings.method, settings.preset, run=settings.run)
    return settings.given | {name for name in NAMES if getattr(settings, name) != getattr(usual, name)}


def _differences(record: dict[str, Any], asked: Settings, whole: bool = False) -> dict[str, Any]:
    """The saved settings that the user now gives otherwise. With `whole`, also those that are now left out."""
    saved, given = from_json(record), given_names(asked)
    names = given | set(record.get("flags", ()) if whole else ())
    return {
        name: getattr(saved, name) for name in NAMES if name in names and getattr(saved, name) != getattr(asked, name)
    }


def check_same_command(folder: Path, asked: Settings) -> None:
    """Refuse the folder's run, if it has one, unless the same flags began it."""
    differences = _differences(record, asked, whole=True) if (record := saved_record(folder)) else {}
    moved = _PLACES & given_names(asked)
    _refuse(folder, [f"{flag(name)} was {value}" for name, value in differences.items() if name not in moved])


def _refuse(folder: Path, changes: list[str]) -> None:
    if changes:
        raise UserError(f"cannot resume {folder}: {', '.join(changes)}: repeat its command, or choose another --out")


def _stopped_run(settings: Settings) -> Path | None:
    """The latest of the stopped runs that are most like this one."""
    states = [state for state in Path("out").glob(f"{settings.method}*/{STATE_FILE}") if not is_finished(state.parent)]
    states.sort(key=lambda s: (len(_differences(saved_record(s.parent), settings, whole=True)), -os.path.getmtime(s)))
    for state in states[:1]:
        check_same_command(state.parent, settings)
    return states[0].parent if states else None


@contextmanager
def _claimed(out: str | Path | None, method: str, resume: bool) -> Iterator[Path]:
    """The folder to train into, locked against a second trainer."""
    folders: Iterable[Path]
    if out is not None:
        folders = [Path(out)]
        if holds_run(Path(out)) and not resume:
            cure = "choose another --out" if is_finished(Path(out)) else "add --resume, or choose another --out"
            raise UserError(f"{out} already holds a run: {cure}")
    else:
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
