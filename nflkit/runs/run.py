"""Finished runs: saving one, and opening it again. docs/reference.md describes the folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

import nflkit
from nflkit.errors import UserError
from nflkit.files import atomic, check_values, digest, read_tensors, write_tensors
from nflkit.models.checkpoint import Pretrained, open_model
from nflkit.models.export import write_for_transformers
from nflkit.nfl import Classifier
from nflkit.runs import json_files
from nflkit.runs.json_files import STATE_FILE, edited
from nflkit.runs.training_rows import Remembered
from nflkit.runs.word_counts import WordCounts
from nflkit.settings import Settings, from_json

if TYPE_CHECKING:
    from nflkit.comparing.results import Evaluation

_FILES = ("run.json", "words.json", "rows.json", "weights.safetensors", "metrics.json", STATE_FILE)


def is_finished(folder: Path) -> bool:
    return (folder / "metrics.json").exists()  # written last


def holds_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in _FILES)


def _stored_parameters(model: Classifier, base: Pretrained, method: str) -> dict[str, torch.Tensor]:
    """The trained tensors, under their names in weights.safetensors."""
    named: dict[str, torch.Tensor] = {base.stored_name(name): tensor for name, tensor in model.trained().items()}
    if method == "dfr":  # its head is stored as classifier.weight and classifier.bias
        return {name.replace("classifier.out_proj.", "classifier."): tensor for name, tensor in named.items()}
    return named


def read_weights(folder: Path) -> dict[str, torch.Tensor]:
    path, record = folder / "weights.safetensors", json_files.read(folder, "run.json")
    stored = read_tensors(path)
    if "weights_hash" in record and digest(path) != record["weights_hash"]:
        raise UserError(f"{path} is damaged, as its checksum is not the one in run.json: restore it from a whole copy")
    check_values(path, stored, may_be_zero=record["settings"]["method"] == "dfr")  # its L1 penalty can leave no weight
    return stored


def save_run(folder: Path, base: Pretrained, model: Classifier, files: dict[str, Any]) -> None:
    """`files` has the content of each JSON file, with metrics.json last."""
    with atomic(folder / "weights.safetensors") as path:
        write_tensors(path, _stored_parameters(model, base, files["run.json"]["settings"]["method"]))
    files["run.json"]["weights_hash"] = digest(folder / "weights.safetensors")
    for name, content in files.items():
        with atomic(folder / name) as path:
            path.write_text(json.dumps(content, indent=2 if name in ("run.json", "metrics.json") else None) + "\n")
    (folder / STATE_FILE).unlink(missing_ok=True)


@dataclass(frozen=True)
class Run:
    """A finished run, as `open_run` finds it."""

    folder: Path
    settings: Settings
    labels: list[str]
    base: Pretrained
    sides: tuple[str, ...]  # if it learnt pairs, the names of their two columns

    @property
    def max_length(self) -> int:
        return self.settings.max_length or self.base.config.max_length

    @property
    def metrics(self) -> dict[str, Any]:
        return json_files.read(self.folder, "metrics.json")

    def remembered(self) -> Remembered:
        return Remembered.read(self.folder)

    def words(self) -> WordCounts:
        """For each word of the training data, its number of rows under each label."""
        return self.remembered().words

    def classifier(self) -> Classifier:
        """A fresh copy of the trained model, on the CPU and in eval mode."""
        method, encoder = self.settings.method, self.base.encoder()
        with torch.random.fork_rng([]):  # a new head starts at random, which must not move the caller's random state
            model = Classifier(encoder, len(self.labels), method, self.settings.prompts, self.settings.head)
        path, stored = self.folder / "weights.safetensors", read_weights(self.folder)
        trained = _stored_parameters(model, self.base, method)
        if {n: t.shape for n, t in stored.items()} != {n: p.shape for n, p in trained.items()}:
            raise UserError(f"{path} does not hold the tensors that run.json describes: restore the run's own files")
        for name, parameter in trained.items():
            parameter.data.copy_(stored[name])
        return model.eval()

    def evaluate(self, data: Any, labels: Any = None, **options: Any) -> "Evaluation":
        """The run's figures on labelled rows. This is the package's `evaluate`, which has the options."""
        return nflkit.evaluate(self, data, labels, **options)

    def export(self, folder: str | Path) -> None:
        """Write a folder that `transformers` loads as a text classifier."""
        folder = Path(folder).resolve()
        if unfit := {"nfl-pt": "NFL-PT's prompts do", "dfr": "DFR's linear head does"}.get(self.settings.method):
            raise UserError(f"{unfit} not fit transformers' classes: export a run of another method, such as finetune")
        if self.settings.head == "linear":
            raise UserError("a linear head does not fit transformers' classes: train with --head roberta to export")
        if folder.is_file() or (folder.exists() and any(folder.iterdir())):
            raise UserError(f"{folder} exists and is not an empty folder: choose another --export")
        tensors = {self.base.stored_name(name): t for name, t in self.classifier().state_dict().items()}
        with atomic(folder) as path:
            path.mkdir()
            write_for_transformers(path, self.base, tensors, self.labels, self.max_length)


def open_run(folder: str | Path) -> Run:
    folder = Path(folder)
    if (folder / STATE_FILE).exists() and not is_finished(folder):
        raise UserError(f"{folder} holds an unfinished run: finish it with train.py --out {folder} --resume")
    if not holds_run(folder):
        raise UserError(f"{folder} is not a run folder: give one that train.py wrote, such as out/finetune")
    record = json_files.read(folder, "run.json")
    settings, model, revision = from_json(record), record["model"], record["revision"]
    gone = Path(model).is_absolute() and not Path(model).exists()
    if gone or (base := open_model(model, revision, settings.ignored_tokenizer_options)).revision != revision:
        raise UserError(
            f"{folder} was trained from {model}, which has {'moved' if gone else 'changed'}:"
            ' set "model" in its run.json to a folder with the same files'
        )
    if settings.max_length is not None and not 3 <= settings.max_length <= base.config.max_length:
        raise edited(folder / "run.json", f'the setting "max_length" must be 3 to {base.config.max_length}')
    return Run(folder, settings, record["labels"], base, tuple(record.get("sides", ())))


def as_run(run: Run | str | Path) -> Run:
    return run if isinstance(run, Run) else open_run(run)
