"""The runs behind the tables. Each is trained when a table first asks for it, and its figures go into the ledger."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import paper
from ledger import Ledger
from nflkit.comparing import compare_systems, parse_system
from nflkit.errors import UserError
from nflkit.files import digest
from nflkit.neighbors import Analysis
from nflkit.runs import Run, open_run
from nflkit.runtime import Runtime
from nflkit.series import Planned, train_all
from nflkit.settings import Settings, as_json, epochs_for, make_settings
from nflkit.tables.datasets import FileFormat, load_examples, read_labelled
from nflkit.training.evaluation import evaluate
from nflkit.training.first_release import as_first_meant
from nflkit.training.run_folder import saved_record

_KEPT = ("accuracy", "biased_accuracy", "robust_accuracy", "gap", "worst_group_accuracy", "macro_f1", "groups")
_log = logging.getLogger("nfl")


@dataclass
class Study:
    out: Path
    runtime: Runtime
    ledger: Ledger
    files: dict[str, list[str] | None]  # each data set's training and test file, or None to download it
    shelf: Path | None  # the folder that experiments/README.md calls $DATA
    seeds: Sequence[int]
    lambdas: Sequence[float]
    encoders: Sequence[str]
    systems: Sequence[str] | None  # None: all
    settings: dict[str, Any]
    small_model: str
    done: set[Path] = field(default_factory=set)

    @property
    def planted(self) -> list[str]:
        return [name for name in self.files if name in paper.PLANTED]

    def among(self, systems: Sequence[str]) -> list[str]:
        """Those of a table's systems that the user asked for."""
        return [system for system in systems if self.systems is None or system in self.systems]

    def file(self, name: str) -> str:
        if self.shelf is None:
            raise UserError(f"this table needs {name}: give its folder with --short")
        return str(self.shelf / name)

    def train(self, name: str, given: Mapping[str, Any]) -> Run:
        """The run in the folder `name`, trained or resumed if it is not finished."""
        folder = self.out / name
        if folder not in self.done:
            if given["method"] == "dfr":
                source = self.plan(given["data_set"], "finetune", given["seed"])
                given = {**given, "run": self.train(*source).folder}
            train_all([Planned(folder, _settings(given))], self.runtime)
            self.done.add(folder)
        return open_run(folder)

    def figures(self, name: str, given: Mapping[str, Any], test: str | None = None) -> dict[str, Any]:
        """The run's test figures, on its own test rows or on those of another file."""

        def measure() -> dict[str, Any]:
            run = self.train(name, given)
            metrics = {"macro_f1": None, "per_class": None} | run.metrics  # the first release had neither
            if test:  # its labels may have other names, in the same order
                metrics |= evaluate(run, read_labelled(test, FileFormat())[0], self.runtime).metrics
            recalls = [figures["recall"] for figures in (metrics["per_class"] or {}).values() if figures["count"]]
            return {key: metrics[key] for key in (*_KEPT, "cancelled")} | {"mean_recall": fmean(recalls or [0])}

        inputs = self.inputs_of(name, given) | ({"judged on": identify(test)} if test else {})
        return self.ledger.remember(name, inputs, measure)

    def compared(self, name: str, system: str, given: Mapping[str, Any]) -> list[dict[str, Any]]:
        """What `compare.py --json` gives for one system with the small model. `test` is a list of files."""
        flags = {key: value for key, value in given.items() if key not in ("data", "test")}
        flags |= {"model": self.small_model}

        def measure() -> list[dict[str, Any]]:
            rows = (given["data"], given["test"], None)
            found = compare_systems(*rows, [system], self.seeds, flags, self.out / name, self.runtime)
            return [{key: one[key] for key in ("accuracy", "macro_f1", "worst_group_accuracy")} for one in found]

        inputs = self.inputs_of(name, flags | parse_system(system) | {"data": given["data"]})
        inputs |= {"judged on": [identify(test) for test in given["test"]], "seeds": self.seeds}
        return self.ledger.remember(name, inputs, measure)

    def _settings_in(self, name: str, given: Mapping[str, Any]) -> Settings:
        """A run keeps the defaults of the release that began it."""
        saved = saved_record(self.out / name)
        return as_first_meant(_settings(given), saved["settings"]) if saved else _settings(given)

    def inputs_of(self, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """What decides a run's figures, wherever its files lie: the settings that differ from the paper's."""
        made = self._settings_in(name, given)
        settings, usual = as_json(replace(made, epochs=_epochs(made))), as_json(Settings(method=""))
        if settings["release"] != _settings(given).release:
            _log.warning(f"{self.out / name} keeps an earlier release's defaults: for today's, give another --out")
        inputs = {key: value for key, value in settings.items() if value != usual[key]}
        return inputs | {key: identify(inputs[key]) for key in ("data", "test") if key in inputs}

    def plan(self, data: str, system: str, seed: int, **changes: Any) -> tuple[str, dict[str, Any]]:
        """The folder's name and the settings of one of `paper.SYSTEMS`. `changes` may hold another `model` or `lam`."""
        given: dict[str, Any] = self.settings | paper.SYSTEMS[system][1] | {"seed": seed}
        if (epochs := given.pop("prompt_epochs", None)) is not None and system == "nfl-pt":
            given["epochs"] = epochs
        usual = self._settings_in(f"{data}/{system}/seed-{seed}", given).lam
        name = system
        if changes.get("model", given["model"]) != given["model"]:
            name += "-" + Path(changes["model"]).name
        if changes.get("lam", usual) != usual:
            name += f"-lambda-{changes['lam']:g}"
        given |= changes | {"data_set": data, "data": data, "watch": paper.NATURAL[data] if "plant" in given else ()}
        if files := self.files.get(data):
            labels = _labels(files[0])
            given |= {"data": files[0], "test": files[1]}
            given.setdefault("plant", [f"{w}={labels[label]}" for w, label in paper.PLANTED.get(data, {}).items()])
        return f"{data}/{name}/seed-{seed}", given

    def run(self, data: str, system: str, seed: int | None = None) -> Run:
        return self.train(*self.plan(data, system, self.seeds[0] if seed is None else seed))

    def metrics(self, data: str, system: str, **changes: Any) -> list[dict[str, Any]]:
        """One for each seed."""
        return [self.figures(*self.plan(data, system, seed, **changes)) for seed in self.seeds]

    def accuracies(self, system: str, data: str = "amazon", **changes: Any) -> dict[str, float]:
        """The means over the seeds."""
        metrics = self.metrics(data, system, **changes)
        if any(m["robust_accuracy"] is None for m in metrics):
            raise UserError(f"no {paper.DATA_SETS[data]} test row holds a planted word: give more rows")
        return {key: fmean(m[key] for m in metrics) for key in ("biased_accuracy", "robust_accuracy")}

    def remember(self, data: str, system: str, seed: int, what: str, measure: Callable[[], Any]) -> Any:
        """Another measurement of a run, which the ledger keeps under the description `what`."""
        name, given = self.plan(data, system, seed)
        return self.ledger.remember(name, self.inputs_of(name, given) | {"measured": what}, measure)

    def analysis(self, data: str, system: str, words: Sequence[str], seed: int | None = None) -> Analysis:
        reference = None if system == "natural" else self.run(data, "ideal", seed)
        return Analysis(words, self.run(data, system, seed), self.runtime, reference=reference)


def _settings(given: Mapping[str, Any]) -> Settings:
    source = {"run": "finetune"} if given["method"] == "dfr" else {}  # stands in until that run has a folder
    return make_settings(**(source | {name: value for name, value in given.items() if name != "data_set"}))


def _epochs(settings: Settings) -> int:
    """The epochs that a run will take. The rows are counted only if their number can make a difference."""
    if epochs_for(settings, rows=1) == settings.epochs:
        return settings.epochs
    rows = len(load_examples(settings.data, FileFormat.of(settings), settings.seed).train)
    return epochs_for(settings, min(rows, settings.limit or rows))


def identify(source: str) -> str:
    """A file's name with the start of its checksum, or a data set's name."""
    return f"{Path(source).name} {digest(Path(source))[:8]}" if Path(source).is_file() else source


def _labels(file: str) -> list[str]:
    return load_examples(file, FileFormat(), 0).labels
