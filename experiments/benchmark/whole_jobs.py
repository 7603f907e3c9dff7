"""Jobs that a user waits for, timed from start to end."""

import csv
import json
import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.nn.functional as F

from nflkit import find_shortcuts
from nflkit.neighbors import Space, polarities, search, spurious_score
from nflkit.rows.dataset import Splitting, load_dataset
from nflkit.rows.roles import assign, with_test_rows
from nflkit.rows.sources import Sources
from nflkit.runs import open_run
from nflkit.runtime import Runtime
from nflkit.tables.reading import Reading

_HERE = Path(__file__).resolve().parent


def _timed(job: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return job(*arguments, **options), time.perf_counter() - start


def commands(data: str, test: str, model: str, runtime: Runtime) -> list[dict[str, Any]]:
    """Ours, theirs twice and ours again, so that a machine that drifts favours neither."""
    results = []
    for name in ("train.py", "Trainer", "Trainer", "train.py"):
        with TemporaryDirectory() as out:
            flags = ["--data", data, "--test", test, "--model", model, "--out", out, "--epochs", "2"]
            flags += ["--device", runtime.device.type, "--precision", runtime.precision]
            script = [_HERE / "trainer.py"] if name == "Trainer" else [_HERE.parents[1] / name, "--method", "finetune"]
            _, seconds = _timed(subprocess.run, [sys.executable, *script, *flags], check=True, stdout=2)  # as notes
            accuracy = json.loads(Path(out, "metrics.json").read_text())["accuracy"]
        results.append({"command": name, "seconds": seconds, "accuracy": accuracy})
    return results


def _read_and_split(path: Path) -> None:
    dataset = with_test_rows(load_dataset(Sources(str(path)), Reading(), Splitting()), seed=0)
    assign(dataset, dataset.train, seed=0)


def scaling(data: str, model: str, with_audit: bool) -> list[dict[str, Any]]:
    """The rows and the production texts are spliced from halves of the file's texts, so that few are copies."""
    rows = load_dataset(Sources(data), Reading(), Splitting()).train
    by_label = {label: [row.text for row in rows if row.label == label] for label in {row.label for row in rows}}
    rng = random.Random(0)
    if with_audit:
        find_shortcuts(data, model=model)  # fills the caches
    results = []
    for times in (1, 10):
        with TemporaryDirectory() as folder:
            training, production = Path(folder, "training.csv"), Path(folder, "production.csv")
            for path, width in ((training, 2), (production, 1)):
                halves = ((row.text, rng.choice(by_label[row.label]), row.label) for row in rows * times)
                spliced = [(one[: len(one) // 2] + other[len(other) // 2 :], label) for one, other, label in halves]
                with path.open("w", encoding="utf-8", newline="") as file:
                    csv.writer(file).writerows(row[:width] for row in [("text", "label"), *spliced])
            seconds = {"reading_and_splitting": _timed(_read_and_split, training)[1]}
            if with_audit:
                seconds["audit"] = _timed(find_shortcuts, training, model=model)[1]
                seconds["audit_with_production"] = _timed(find_shortcuts, training, model=model, production=production)[
                    1
                ]
        results.append({"rows": times * len(rows)} | {f"seconds_of_{job}": taken for job, taken in seconds.items()})
        print(results[-1], file=sys.stderr)  # the larger size takes many minutes
    return results


def all_entries(folder: str, runtime: Runtime) -> list[dict[str, Any]]:
    """With no cached table, and with both encoders already on the device."""
    run = open_run(folder)
    spaces = [Space(encoder, run.base.tokenizer, runtime) for encoder in (run.base.encoder(), run.classifier().encoder)]
    entries = torch.arange(spaces[0].size)

    def nearest(space: Space) -> torch.Tensor:
        table = F.normalize(space.entry_vectors(entries))
        return search(table, table, 100, entries, space.special).ids

    found, seconds = zip(*(_timed(nearest, space) for space in spaces), strict=True)
    _, of_scores = _timed(lambda: spurious_score(*polarities(run, torch.stack(found), runtime)))
    return [{"entries": len(entries), "seconds_of_all_neighbors": seconds[1], "seconds_of_scores": of_scores}]
