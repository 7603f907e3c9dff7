"""Run folders: choosing one, the state that `--resume` needs, and a finished run. See docs/reference.md."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from torch import Tensor

from checkpoint import Pretrained, digest, open_model, read_tensors, write_for_transformers, write_tensors
from errors import UserError
from nfl import Classifier
from settings import Settings, flag
from shortcuts import WordCounts

FORMAT = 2
_STATE = "state.safetensors"
_FILES = ("run.json", "words.json", "weights.safetensors", "metrics.json", _STATE)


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


def _finished(folder: Path) -> bool:
    return (folder / "metrics.json").exists()  # written last


def _holds_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in _FILES)


def _read_progress(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """A state file's run.json, and how far it has come."""
    try:
        with safe_open(path, "pt") as file:
            return json.loads(file.metadata()["run"]), json.loads(file.metadata()["progress"])
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is truncated or damaged: restore it, or delete it to start afresh") from error


def _likeness(state: Path, settings: Settings) -> int:
    saved = _read_progress(state)[0]["settings"]
    return sum(saved.get(name) == value for name, value in json.loads(json.dumps(asdict(settings))).items())


@contextmanager
def claim_folder(out: str | Path | None, settings: Settings, resume: bool) -> Iterator[Path]:
    """The folder to train into, locked against a second trainer: `out`, else the next free out/METHOD-N."""
    folders: Iterable[Path]
    if out is not None:
        folders = [Path(out)]
        if _holds_run(Path(out)) and not resume:
            cure = "choose another --out" if _finished(Path(out)) else "add --resume, or choose another --out"
            raise UserError(f"{out} already holds a run: {cure}")
    else:
        method = settings.method
        stopped = [f for f in Path("out").glob(f"{method}*/{_STATE}") if resume and not _finished(f.parent)]
        names = (Path("out") / (method if n == 1 else f"{method}-{n}") for n in count(1))
        stopped.sort(key=lambda state: (_likeness(state, settings), os.path.getmtime(state)))
        folders = [stopped[-1].parent] if stopped else (f for f in names if not _holds_run(f))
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


def describe(
    settings: Settings, base: Pretrained, labels: list[str], data_hash: str, source: "Run | None"
) -> dict[str, Any]:
    """The content of run.json. `source` is the run whose head DFR replaces."""
    record = {"format": FORMAT, "model": base.name, "revision": base.revision, "labels": labels}
    record |= {"source_hash": digest(source.folder / "weights.safetensors")} if source else {}
    return json.loads(json.dumps(record | {"settings": asdict(settings), "data_hash": data_hash}))


def _check_same(folder: Path, saved: dict[str, Any], record: dict[str, Any]) -> None:
    """Refuse to go on with other data or settings. Files may have moved: their hashes count."""
    moved = ("data", "test", "model", "run", "encoding", "text_column", "label_column")
    changes = [
        f"{flag(name)} was {saved['settings'].get(name)}"
        for name, value in record["settings"].items()
        if name not in moved and saved["settings"].get(name) != value
    ]
    changes += ["the base model differs"] * (saved["revision"] != record["revision"])
    changes += ["the weights of --run differ"] * (saved.get("source_hash") != record.get("source_hash"))
    changes += ["the data differ"] * (saved["data_hash"] != record["data_hash"])
    if changes:
        raise UserError(f"cannot resume {folder}: {', '.join(changes)}: repeat its command, or choose another --out")


def finished_metrics(folder: Path, record: dict[str, Any]) -> dict[str, Any] | None:
    """The metrics, if the folder already holds this very run."""
    if not _finished(folder):
        return None
    _check_same(folder, _read_json(folder, "run.json"), record)
    return _read_json(folder, "metrics.json")


def save_state(folder: Path, record: dict[str, Any], progress: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    with atomic(folder / _STATE) as path:
        write_tensors(path, tensors, {"run": json.dumps(record), "progress": json.dumps(progress)})


def load_state(folder: Path, record: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
    """What `save_state` was given, or None if nothing is saved."""
    if not (folder / _STATE).exists():
        return None
    saved, progress = _read_progress(folder / _STATE)
    _check_same(folder, saved, record)
    return progress, {name: tensor.clone() for name, tensor in read_tensors(folder / _STATE).items()}


def _hub_name(base: Pretrained, name: str) -> str:
    part, _, rest = name.partition(".")
    return base.hub_name(rest) if part == "encoder" else f"classifier.{rest}" if part == "head" else name


def save_run(
    folder: Path,
    record: dict[str, Any],
    base: Pretrained,
    model: Classifier,
    words: WordCounts,
    metrics: dict[str, Any],
) -> None:
    with atomic(folder / "weights.safetensors") as path:
        write_tensors(path, {_hub_name(base, name): p for name, p in model.trained().items()})
    named = {word: {record["labels"][label]: rows for label, rows in count.items()} for word, count in words.items()}
    for name, content in (("words.json", named), ("run.json", record), ("metrics.json", metrics)):
        with atomic(folder / name) as path:
            path.write_text(json.dumps(content, indent=None if content is named else 2) + "\n")
    (folder / _STATE).unlink(missing_ok=True)


def _read_json(folder: Path, name: str) -> dict[str, Any]:
    try:
        return json.loads((folder / name).read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UserError(f"{folder / name} is missing, truncated or damaged: restore it from a whole copy") from error


@dataclass(frozen=True)
class Run:
    """A finished run, as `open_run` finds it."""

    folder: Path
    settings: Settings
    labels: list[str]
    base: Pretrained
    data_hash: str

    @property
    def max_length(self) -> int:
        return self.settings.max_length or self.base.config.max_length

    def words(self) -> WordCounts:
        """For each word of the training data, its number of rows under each label."""
        index, named = {label: i for i, label in enumerate(self.labels)}, _read_json(self.folder, "words.json")
        return {word: {index[label]: rows for label, rows in count.items()} for word, count in named.items()}

    def classifier(self) -> Classifier:
        """A fresh copy of the trained model, on the CPU and in eval mode."""
        s = self.settings
        model = Classifier(self.base.encoder(), len(self.labels), s.method, s.prompts, s.head)
        path = self.folder / "weights.safetensors"
        stored = read_tensors(path)
        trained = {_hub_name(self.base, name): p for name, p in model.trained().items()}
        if {n: t.shape for n, t in stored.items()} != {n: p.shape for n, p in trained.items()}:
            raise UserError(f"{path} does not hold the tensors that run.json describes: restore the run's own files")
        for name, parameter in trained.items():
            parameter.data.copy_(stored[name])
        return model.eval()

    def export(self, folder: str | Path) -> None:
        """Write a folder that `transformers` loads as a text classifier."""
        folder = Path(folder).resolve()
        if unfit := {"nfl-pt": "NFL-PT's prompts do", "dfr": "DFR's linear head does"}.get(self.settings.method):
            raise UserError(f"{unfit} not fit transformers' classes: export a finetune, nfl-f, nfl-co or nfl-cp run")
        if folder.is_file() or (folder.exists() and any(folder.iterdir())):
            raise UserError(f"{folder} exists and is not an empty folder: choose another --export")
        tensors = {_hub_name(self.base, name): t for name, t in self.classifier().state_dict().items()}
        with atomic(folder) as path:
            path.mkdir()
            write_for_transformers(path, self.base, tensors, self.labels, self.max_length)


def open_run(folder: str | Path) -> Run:
    folder = Path(folder)
    if (folder / _STATE).exists() and not _finished(folder):
        raise UserError(f"{folder} holds an unfinished run: repeat its train.py command with --resume")
    if not _holds_run(folder):
        raise UserError(f"{folder} is not a run folder: give one that train.py wrote, such as out/finetune")
    record = _read_json(folder, "run.json")
    try:
        if record["format"] > FORMAT:
            raise UserError(f"{folder} has run format {record['format']}, which is newer than this release: upgrade")
        fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in record["settings"].items()}
        settings = Settings(**fields)
        model, revision, labels, data_hash = (record[key] for key in ("model", "revision", "labels", "data_hash"))
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{folder / 'run.json'} is damaged ({error!r}): restore it from a whole copy") from error
    gone = Path(model).is_absolute() and not Path(model).is_dir()
    if gone or (base := open_model(model, revision)).revision != revision:
        raise UserError(
            f"{folder} was trained from {model}, which has {'moved' if gone else 'changed'}:"
            ' set "model" in its run.json to a folder with the same files'
        )
    return Run(folder, settings, labels, base, data_hash)
