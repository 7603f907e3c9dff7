"""Finished runs: saving one, and opening it again. docs/reference.md describes the folder."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
import torch
from torch import Tensor

from nflkit import nfl, train
from nflkit.encoder import digest
from nflkit.errors import UserError
from nflkit.files import atomic, check_values, checksum, read_tensors, write_tensors
from nflkit.models import heads
from nflkit.models.checkpoint import Pretrained, open_model
from nflkit.models.export import write_for_transformers
from nflkit.nfl import Classifier
from nflkit.recipe import Recipe, make_recipe, variant_of
from nflkit.rows.dataset import Earlier
from nflkit.storage import records
from nflkit.storage.memory import FINGERPRINTS_FILE, Memory, as_tensors, read_memory
from nflkit.storage.metrics import RunMetrics
from nflkit.storage.records import STATE_FILE, Record


def is_finished(folder: Path) -> bool:
    return (folder / "metrics.json").exists()  # written last


def holds_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in (*train.RUN_FILES, FINGERPRINTS_FILE))


def new_classifier(base: Pretrained, recipe: Recipe, classes: int) -> Classifier:
    """The pretrained encoder, with a head and any prompts that start at random."""
    hyper = recipe.hyper
    encoder = base.encoder(hyper.dropout)
    head = heads.make_head(base, recipe.model.head, classes, hyper.dropout)
    return Classifier(encoder, classes, variant_of(recipe.method), hyper.prompts, head, hyper.prompt_dropout)


def _stored_parameters(model: Classifier, base: Pretrained, method: str) -> dict[str, Tensor]:
    """The trained tensors, under their names in weights.safetensors."""
    named: dict[str, Tensor] = {base.stored_name(name): tensor for name, tensor in model.trained().items()}
    if method == "dfr":  # its head is stored as classifier.weight and classifier.bias
        return {name.replace("classifier.out_proj.", "classifier."): tensor for name, tensor in named.items()}
    return named


def read_weights(folder: Path, record: Record) -> dict[str, Tensor]:
    path = folder / "weights.safetensors"
    stored = read_tensors(path)
    if record.weights_hash and digest(path) != record.weights_hash:
        raise UserError(f"{path} is damaged, as its checksum is not the one in run.json: restore it from a whole copy")
    check_values(path, stored, may_be_zero=record.settings["method"] == "dfr")  # its L1 penalty can leave no weight
    return stored


def save_run(
    folder: Path, base: Pretrained, model: Classifier, record: Record, memory: Memory, metrics: RunMetrics
) -> None:
    with atomic(folder / "weights.safetensors") as path:
        write_tensors(path, _stored_parameters(model, base, record.settings["method"]))
    with atomic(folder / FINGERPRINTS_FILE) as path:
        tensors = as_tensors(memory.fingerprints)
        write_tensors(path, tensors, {"checksum": checksum(tensors)})
    record.weights_hash = digest(folder / "weights.safetensors")
    record.favoured = memory.favoured
    for name, content in (memory.files(record.labels) | {"run.json": record, "metrics.json": metrics}).items():
        with atomic(folder / name) as path:
            indent = 2 if name in ("run.json", "metrics.json") else None
            path.write_text(json.dumps(msgspec.to_builtins(content), indent=indent) + "\n")
    (folder / STATE_FILE).unlink(missing_ok=True)


@dataclass(frozen=True)
class Run(train.Run):
    """A finished run of any format, as `open_run` finds it."""

    base: Pretrained
    record: Record

    @cached_property
    def recipe(self) -> Recipe:
        return self.record.recipe

    @property
    def settings(self) -> SimpleNamespace:
        """Each flag's value, as run.json has it."""
        return SimpleNamespace(**self.recipe.settings())

    @property
    def sides(self) -> tuple[str, ...]:
        """If it learnt pairs, the names of their two columns."""
        return tuple(self.record.sides)

    @property
    def max_length(self) -> int:
        return self.hyper.max_length or self.base.config.max_length

    @property
    def trains_encoder(self) -> bool:
        return nfl.VARIANTS[variant_of(self.method)].trains == "encoder"

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json. A metric that the file lacks is None or empty."""
        return records.as_json(self.typed_metrics())

    def typed_metrics(self) -> RunMetrics:
        return records.read(self.folder / "metrics.json", RunMetrics)

    def memory(self) -> Memory:
        written = records.read_json(self.folder / "run.json")
        has_fingerprints = written["format"] >= 5 and "written_by" not in written
        return read_memory(self.folder, self.record, written["format"], has_fingerprints)

    def word_counts(self) -> tuple[dict[str, dict[str, int]], list[int]]:
        memory = self.memory()
        named = {word: {self.labels[i]: rows for i, rows in count.items()} for word, count in memory.words.items()}
        return named, memory.label_rows

    def check_pairs(self, has_pairs: bool, source: str) -> None:
        self.record.task.check_pairs(has_pairs, source)

    def weights_hash(self) -> str:
        return digest(self.folder / "weights.safetensors")

    def as_earlier(self, memory: Memory) -> Earlier:
        return Earlier(self.labels, self.record.task, memory.fingerprints)

    def classifier(self, dropout: float | None = None) -> Classifier:
        """A fresh copy of the trained model, on the CPU and in eval mode."""
        recipe = self.recipe if dropout is None else self.recipe.changed(dropout=dropout)
        with torch.random.fork_rng([]):  # a new head starts at random, which must not move the caller's random state
            model = new_classifier(self.base, recipe, len(self.labels))
        self._load(model)
        return model.eval()

    def _load(self, model: Classifier) -> None:
        stored = read_weights(self.folder, self.record)
        trained = _stored_parameters(model, self.base, self.method)
        if {name: t.shape for name, t in stored.items()} != {name: p.shape for name, p in trained.items()}:
            path = self.folder / "weights.safetensors"
            raise UserError(f"{path} does not hold the tensors that run.json describes: restore the run's own files")
        for name, parameter in trained.items():
            parameter.data.copy_(stored[name])

    def why_not_exportable(self) -> str | None:
        head = self.recipe.model.head
        if nfl.VARIANTS[variant_of(self.method)].trains == "prompts":
            return "NFL-PT's prompts do not fit transformers' classes: export a run of another method, such as finetune"
        if self.method == "dfr":
            return (
                "DFR's linear head does not fit transformers' classes: export a run of another method, such as finetune"
            )
        if head == "linear" or (head == "gelu" and self.base.kind in ("roberta", "bert")):
            return f"a {head} head does not fit transformers' classes: train with --head roberta to export"
        return None

    def export(self, folder: str | Path) -> None:
        """Write a folder that `transformers` loads as a text classifier."""
        folder = Path(folder).resolve()
        if reason := self.why_not_exportable():
            raise UserError(reason)
        if folder.is_file() or (folder.exists() and any(folder.iterdir())):
            raise UserError(f"{folder} exists and is not an empty folder: choose another --export")
        tensors = {self.base.stored_name(name): t for name, t in self.classifier().state_dict().items()}
        with atomic(folder) as path:
            path.mkdir()
            write_for_transformers(path, self.base, tensors, self.labels, self.max_length, self.recipe.model.head)


@dataclass(frozen=True)
class OutsideClassifier(Run):
    """A classifier that `transformers` saved, or an export, with its head. It knows nothing of its training."""

    def memory(self) -> Memory:
        return Memory(label_rows=[0] * len(self.labels), knows_all_rows=False)

    def check_pairs(self, has_pairs: bool, source: str) -> None:
        """It does not say whether it learnt pairs."""

    def weights_hash(self) -> str:
        return self.base.revision

    def as_earlier(self, memory: Memory) -> Earlier:
        return Earlier(self.labels)

    def _load(self, model: Classifier) -> None:
        heads.load_saved_head(self.base, model.head)


def read_record(folder: Path) -> Record:
    return records.read_record(folder / "run.json", records.read_json(folder / "run.json"))


def open_run(folder: str | Path) -> Run:
    folder = Path(folder)
    if (folder / STATE_FILE).exists() and not is_finished(folder):
        raise UserError(f"{folder} holds an unfinished run: finish it with train.py --out {folder} --resume")
    if not holds_run(folder):
        raise UserError(f"{folder} is not a run folder: give one that train.py wrote, such as out/finetune")
    record = read_record(folder)
    recipe = record.recipe
    is_gone = Path(record.model).is_absolute() and not Path(record.model).exists()
    base = None if is_gone else open_model(record.model, record.revision, recipe.model.ignored_tokenizer_options)
    if base is None or base.revision != record.revision:
        raise UserError(
            f"{folder} was trained from {record.model}, which has {'moved' if is_gone else 'changed'}:"
            ' set "model" in its run.json to a folder with the same files'
        )
    if (recipe.hyper.max_length or 0) > base.config.max_length:
        raise records.edited(folder / "run.json", f'"max_length" must be {base.config.max_length} or less')
    return Run(folder, recipe.method, record.labels, base, recipe.hyper, record)


def open_run_or_classifier(name: str | Path) -> Run:
    """A run's folder, or a `transformers` classifier of a family that we load, in a folder or on the Hub."""
    path = Path(name)
    is_mistyped_folder = not path.exists() and (len(path.parts) != 2 or path.parent.exists())
    if holds_run(path) or is_mistyped_folder or (path.exists() and not (path / "config.json").exists()):
        return open_run(path)
    base = open_model(str(name))
    head, labels = heads.saved_head(base)
    longest = min(512, base.config.max_length, heads.saved_max_length(base))
    recipe = make_recipe("finetune", model=base.name, head=head, max_length=longest).changed(data=None)
    record = Record(model=base.name, revision=base.revision, labels=labels, settings=recipe.settings())
    return OutsideClassifier(path, recipe.method, labels, base, recipe.hyper, record)


def as_run(run: Run | str | Path, opener: Callable[[str | Path], Run] = open_run) -> Run:
    return run if isinstance(run, Run) else opener(run)
