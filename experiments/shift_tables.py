"""The README's road on real shifts: an old corpus, and another one for the same task that stands for production.

The pool's labels are hidden. Sheets are drawn from it as audit.py draws them, and are filled in with those labels.
"""

import csv
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from nflkit.errors import import_extra
from nflkit.intervals import mean_recall
from nflkit.rows import sheet
from nflkit.rows.dataset import Splitting, load_dataset
from nflkit.rows.sources import Sources
from nflkit.runs import Run
from nflkit.tables.reading import Reading
from nflkit.text import clean_text
from readme_tables import FASTER, MODEL, mean_over_labels, rows_of
from study import Scores, Study, Table, among, cell, spread

_SHIFTS = ("topics", "intents", "emotions", "offensive", "fakenews")
_SYSTEMS = {
    "finetune": "fine-tuning",
    "auto": "--debias auto, no labels",
    "sheet-alone": "100 labels, with no other production text",
    "labels": "100 labels, no --debias",
    "auto-labels": "100 labels and --debias auto",
    "more": "200 more, through --from",
    "nfl-cp": "100 labels, after NFL-CP",
    "setfit": "SetFit on the same 100",
    "production": "trained on the whole pool",
}
_SETFIT_PAIRS = 2000


def _read(path: Path) -> list[tuple[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return [(row["text"], row["label"]) for row in csv.DictReader(file)]


def _write(path: Path, rows: list[tuple[str, str]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return path


@dataclass(frozen=True)
class Shift:
    study: Study
    name: str
    seed: int

    def file(self, part: str) -> Path:
        return self.study.files["files"] / "shifts" / f"{self.name}_{part}.csv"

    def production(self, *counts: int) -> list[Path]:
        """The pool without its labels, and a filled sheet of each size."""
        folder = self.study.out / self.name / f"sheets-{self.seed}"
        pool = _read(self.file("pool"))
        files = [_write(folder / "texts.csv", [(text, "") for text, _ in pool])]
        label_of = {clean_text(text, "the pool"): label for text, label in pool}
        for count in counts:
            sources = Sources(str(self.file("train")), production=tuple(map(str, files)))
            drawn = sheet.draw(load_dataset(sources, Reading(), Splitting()), count, self.seed)
            rows = [(row.text, label_of[row.text]) for row in drawn]
            files.append(_write(folder / f"sheet-{len(files)}.csv", rows))
        return files

    def run(self, system: str) -> Run:
        is_small = self.study.settings.get("model", MODEL) == MODEL
        first: dict[str, Any] = {"model": MODEL, "data": self.file("train"), "test": self.file("test")}
        first |= (FASTER if is_small else {}) | self.study.settings
        if system in ("sheet-alone", "labels"):  # the second stage alone, on top of the plain run
            files = self.production(100)
            given = {"start": self.run("finetune").folder, "production": files if system == "labels" else files[1:]}
        elif system == "more":
            given = {"start": self.run("labels").folder, "production": self.production(100, 200)[2:]}
        elif system == "production":
            given = first | {"data": self.file("pool")}
        elif system == "nfl-cp":
            given = first | {"method": "nfl-cp", "production": self.production(100)}
        elif system == "auto-labels":
            given = first | {"debias": "auto", "production": self.production(100)}
        elif system == "auto":
            given = first | {"debias": "auto", "production": self.production()}
        else:
            given = first
        return self.study.run(f"{self.name}/{system}", self.seed, given)

    def setfit(self) -> Scores:
        """The SetFit package with its own defaults. As in our second stage, every label counts the same."""
        setfit = import_extra("setfit", "setfit")
        datasets = import_extra("datasets", "setfit")
        texts, labels = map(list, zip(*_read(self.production(100)[1]), strict=True))
        name = self.study.settings.get("model", MODEL)
        model = setfit.SetFitModel.from_pretrained(name, head_params={"class_weight": "balanced"})
        arguments = setfit.TrainingArguments(
            output_dir=str(self.study.out / self.name / "setfit"),
            num_iterations=_SETFIT_PAIRS // (2 * len(texts)),
            seed=self.seed,
            save_strategy="no",
            report_to="none",
        )
        setfit.Trainer(model, arguments, datasets.Dataset.from_dict({"text": texts, "label": labels})).train()
        scores = {}
        for part in ("judge", "test"):
            rows = _read(self.file(part))
            number = {label: i for i, label in enumerate({*labels, *(label for _, label in rows)})}
            predicted = model.predict([text for text, _ in rows], use_labels=False, as_numpy=True)
            scores[part] = mean_recall([number[label] for _, label in rows], [number[label] for label in predicted])
        return scores


def _measure(study: Study, name: str, system: str, seed: int) -> Scores:
    shift = Shift(study, name, seed)
    if system == "setfit":
        return shift.setfit()
    run = shift.run(system)
    metrics = run.metrics
    scores: Scores = {"debiased": metrics["cancelled"]}
    for part in ("judge", "test"):
        scores[part] = mean_over_labels(study, run, rows_of(run, shift.file(part)), "recall")
    if "second_stage" in metrics:
        kept = metrics["production"]["kept"]
        scores |= {"kept": kept, "interval": metrics["second_stage"]["intervals"][kept]}
    return scores


def shifts(study: Study) -> Table:
    """Real shifts: mean recall on production rows that nothing learnt"""
    names = among(_SHIFTS, study.data)
    yield ["", *names, "mean", "on the old test rows", "stages kept", "intervals that hold it"]
    for system in among(_SYSTEMS, study.systems):
        by_shift = [study.scores(f"{name}/{system}", partial(_measure, study, name, system)) for name in names]
        by_seed = list(zip(*by_shift, strict=True))
        means = [spread(fmean(one[part] for one in scores) for scores in by_seed) for part in ("judge", "test")]
        stages = [one for scores in by_shift for one in scores if "kept" in one]
        kept = sum(one["kept"] for one in stages)
        held = sum(one["interval"][0] <= one["judge"] <= one["interval"][1] for one in stages)
        counts = [f"{count} of {len(stages)}" if stages else "" for count in (kept, held)]
        yield [_SYSTEMS[system], *(cell(scores, "judge") for scores in by_shift), *means, *counts]
