"""The runs behind some tables, and the tables' cells."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from nflkit.runs import Run, open_run
from nflkit.runtime import Runtime
from nflkit.train import printable
from nflkit.training.pipeline import run_training
from nflkit.training.recipes import recipe_of

Table = Iterator[list[str]]  # its header, and then its rows
Scores = dict[str, Any]


class Study(NamedTuple):
    out: Path
    runtime: Runtime
    seeds: Sequence[int]
    files: dict[str, Any]  # what stands in for each of the paper's data sets, and the folder of the README's
    data: Sequence[str] | None  # the only ones that are wanted
    systems: Sequence[str] | None
    settings: dict[str, Any]  # of every run

    def run(self, name: str, seed: int, given: dict[str, Any]) -> Run:
        """It is trained now, unless it is finished."""
        recipe = recipe_of(given | {"seed": seed}, default_method="finetune")
        return open_run(run_training(recipe, self.out / name / f"seed-{seed}", self.runtime, resume=True))

    def scores(self, name: str, measure: Callable[[int], Scores]) -> list[Scores]:
        """What `measure` gives for each seed. It is kept, so that a table can be made in parts and without its runs."""
        found = []
        for seed in self.seeds:
            path = self.out / name / f"seed-{seed}.json"
            settings = json.loads(json.dumps(self.settings))
            if not path.exists() or json.loads(path.read_text())["settings"] != settings:
                scores = measure(seed)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps({"settings": settings, "scores": scores}))
            found.append(json.loads(path.read_text())["scores"])
        return found


def among(names: Iterable[str], wanted: Sequence[str] | None) -> list[str]:
    return [name for name in names if wanted is None or name in wanted]


def spread(values: Iterable[float | None], scale: float = 100) -> str:
    """The mean and the standard deviation over the seeds."""
    scaled = [scale * value for value in values if value is not None]
    if not scaled:
        return "-"
    return f"{fmean(scaled):.1f}" + (f" ± {stdev(scaled):.1f}" if len(scaled) > 1 else "")


def cell(by_seed: Sequence[Scores], *keys: str) -> str:
    return " / ".join(spread(scores[key] for scores in by_seed) for key in keys)


def markdown(rows: Sequence[Sequence[str]]) -> str:
    """A word from the data stays text, and cannot end its cell."""
    cells = [[re.sub(r"[\\|<>*_`\[\]&]", r"\\\g<0>", printable(cell)) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [cells[0], ["---"] * len(cells[0]), *cells[1:]])
