"""The folder of a training: claiming it, making sure that it is the one to go on with, and saving into it."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout
from torch import Tensor

from nflkit import train
from nflkit.errors import UserError
from nflkit.models.checkpoint import Pretrained
from nflkit.nfl import Classifier
from nflkit.recipe import NAMES, Recipe, flag, names_of
from nflkit.rows.dataset import Dataset
from nflkit.rows.row import column_values
from nflkit.rows.sources import Sources
from nflkit.runtime import Runtime
from nflkit.storage.memory import Memory
from nflkit.storage.metrics import RunMetrics
from nflkit.storage.records import STATE_FILE, Machine, Record
from nflkit.storage.run import Run, holds_run, is_finished, read_record, read_weights, save_run
from nflkit.tables.reading import Reading
from nflkit.terminal import log
from nflkit.training import saved_state
from nflkit.training.parents import inherited, open_parent
from nflkit.training.saved_state import Position

# These settings only say where the rows and the model are. Their hashes are compared in their place.
_PLACES = {*names_of(Sources, Reading), "model", "run", "start"}
_HASHES = {
    "revision": "the base model differs",
    "source_hash": "the weights of the run that it starts from differ",
    "data_hash": "the data differ",
    "columns_hash": "the data differ in a column that a feature uses",
}


class RunFolder:
    """A folder that one training has to itself. Under torchrun, only the first process touches it."""

    record: Record  # what will become run.json, from `begin` on

    def __init__(self, path: Path, asked: Recipe, runtime: Runtime) -> None:
        self.path = path
        self.runtime = runtime
        self.saved = runtime.on_first(lambda: saved_record(path))
        self.flags = self.saved.flags if self.saved else sorted(asked.given)
        self.recipe = asked
        if self.saved:  # a run keeps its own settings, but its files may have moved
            differences = _differences(self.saved, asked)
            _refuse(path, [f"{flag(name)} was {value}" for name, value in differences.items() if name not in _PLACES])
            places = {name: value for name, value in asked.settings().items() if name in asked.given & _PLACES}
            if self.saved.recipe.model.start:  # its flags for reading were given one file each
                places = {name: value for name, value in places.items() if name not in names_of(Reading)}
            self.recipe = self.saved.recipe.changed(**{"model": self.saved.model} | places)
        self.parent: Run | None = open_parent(self.recipe)
        if self.parent and not self.saved:
            self.recipe = inherited(asked, self.parent)

    def begin(self, dataset: Dataset, base: Pretrained) -> bool:
        """Refuse to go on with other data or weights. Gives whether the run is already finished."""
        shortcuts = self.recipe.shortcuts
        spellings = [one for one in shortcuts.debias + shortcuts.watch if one.startswith("column:")]
        names = [one.removeprefix("column:").partition("=")[0].strip() for one in spellings]
        values = [column_values(dataset.train + dataset.test, name) for name in names]
        self.record = Record(
            model=base.name,
            revision=base.revision,
            labels=dataset.labels,
            sides=list(dataset.task.sides),
            columns=dataset.task.columns,
            class_names=list(dataset.task.class_names),
            settings={},
            flags=self.flags,
            directory=_working_directory_from(self.path),
            data_hash=dataset.digest,
            columns_hash=hashlib.sha256(repr(values).encode()).hexdigest() if values else None,
            source_hash=self.parent.weights_hash() if self.parent else None,
            first_errors=self.saved.first_errors if self.saved else None,
        )
        for key, change in _HASHES.items():
            if self.saved and getattr(self.saved, key) not in (None, getattr(self.record, key)):
                _refuse(self.path, [change])
        return self.runtime.on_first(self._is_finished)

    def _is_finished(self) -> bool:
        if not is_finished(self.path):
            return False
        read_weights(self.path, read_record(self.path))  # they must be whole
        log.info(f"{self.path} is already finished")
        return True

    def _described(self) -> Record:
        runtime = self.runtime
        machine = Machine(str(runtime.device), runtime.precision, runtime.graphs_recorded > 0)
        settings = self.recipe.settings()
        return msgspec.structs.replace(
            self.record, settings=settings, cancelled=self.recipe.debiased or {}, machine=machine
        )

    def save_state(self, position: Position, tensors: dict[str, Tensor]) -> None:
        self.runtime.on_first(lambda: saved_state.save(self.path, self._described(), position, tensors))

    def forget_state(self) -> None:
        self.runtime.on_first(lambda: (self.path / STATE_FILE).unlink(missing_ok=True))

    def save(self, base: Pretrained, model: Classifier, memory: Memory, metrics: RunMetrics) -> None:
        self.runtime.on_first(lambda: save_run(self.path, base, model, self._described(), memory, metrics))


def _working_directory_from(folder: Path) -> str:
    """A relative path still holds when a whole project moves."""
    try:
        return Path(os.path.relpath(Path.cwd().resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return str(Path.cwd())


@contextmanager
def open_folder(recipe: Recipe, out: str | Path | None, resume: bool, runtime: Runtime) -> Iterator[RunFolder]:
    """The folder `out`, else with `resume` that of the same command's stopped run, else the next free out/METHOD-N."""
    with runtime.training(), ExitStack() as cleanup:

        def claim() -> Path:
            chosen = _stopped_run(recipe) if resume and out is None else out
            return cleanup.enter_context(_claimed(chosen, recipe.method, resume))

        yield RunFolder(runtime.on_first(claim), recipe, runtime)


def saved_record(folder: Path) -> Record | None:
    """The run.json of the folder's run, whether that is finished or stopped."""
    if is_finished(folder):
        return read_record(folder)
    return saved_state.read_record(folder) if (folder / STATE_FILE).exists() else None


def _differences(record: Record | None, asked: Recipe, whole: bool = False) -> dict[str, Any]:
    """The saved settings that the user now gives otherwise. With `whole`, also those that are now left out."""
    if record is None:
        return {}
    saved = record.recipe.settings()
    given = asked.settings()
    names = asked.given | set(record.flags if whole else ())
    if asked.model.start:  # these were merged with those of the earlier run
        names -= set(names_of(Reading))
    return {name: saved[name] for name in NAMES if name in names and saved[name] != given[name]}


def check_same_command(folder: Path, asked: Recipe) -> None:
    """Refuse the folder's run, if it has one, unless the same flags began it."""
    differences = _differences(saved_record(folder), asked, whole=True)
    moved = _PLACES & asked.given
    _refuse(folder, [f"{flag(name)} was {value}" for name, value in differences.items() if name not in moved])


def _refuse(folder: Path, changes: list[str]) -> None:
    if changes:
        raise UserError(f"cannot resume {folder}: {', '.join(changes)}: repeat its command, or choose another --out")


def _stopped_run(recipe: Recipe) -> Path | None:
    """The latest of the stopped runs that are most like this one."""

    def unlikeness(state: Path) -> tuple[int, float]:
        return len(_differences(saved_record(state.parent), recipe, whole=True)), -os.path.getmtime(state)

    states = [state for state in Path("out").glob(f"{recipe.method}*/{STATE_FILE}") if not is_finished(state.parent)]
    if not states:
        return None
    folder = min(states, key=unlikeness).parent
    check_same_command(folder, recipe)
    return folder


@contextmanager
def _claimed(out: str | Path | None, method: str, resume: bool) -> Iterator[Path]:
    """The folder to train into, locked against a second trainer."""
    folders: Iterable[Path]
    if out is not None:
        folders = [Path(out)]
        train.check_no_model(Path(out))
        if holds_run(Path(out)) and not resume:
            cure = "choose another --out" if is_finished(Path(out)) else "add --resume, or choose another --out"
            raise UserError(f"{out} already holds a run: {cure}")
    else:
        names = (Path("out") / (method if n == 1 else f"{method}-{n}") for n in count(1))
        folders = (folder for folder in names if not holds_run(folder))
    for folder in folders:
        is_new = not folder.exists()
        lock = FileLock(folder / ".lock")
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
            if is_new:
                folder.rmdir()  # only if nothing came of it
