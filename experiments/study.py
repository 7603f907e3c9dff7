"""The runs behind some tables, and the tables' cells."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from nflkit.flags import as_settings
from nflkit.runs import Run, open_run
from nflkit.runtime import Runtime
from nflkit.terminal import printable
from nflkit.train import train

Table = Iterator[list[str]]  # its header, and then its rows


class Study(NamedTuple):
    out: Path
    runtime: Runtime
    seeds: Sequence[int]
    files: dict[str, Any]  # what stands in for each of the paper's data sets, and the folder of the README's
    data: Sequence[str] | None  # the only ones that are wanted
    systems: Sequence[str] | None
    settings: dict[str, Any]  # of every run

    def runs(self, name: str, given: dict[str, Any]) -> list[Run]:
        """One for each seed. Those that are not finished are trained now."""
        found = []
        for seed in self.seeds:
            own = {"run": given["run"] / f"seed-{seed}"} if "run" in given else {}
            settings = as_settings(given | own | {"seed": seed})
            found.append(open_run(train(settings, self.out / name / f"seed-{seed}", self.runtime, resume=True)[0]))
        return found


def among(names: Iterable[str], wanted: Sequence[str] | None) -> list[str]:
    return [name for name in names if wanted is None or name in wanted]


def spread(values: Iterable[float | None], scale: float = 100) -> str:
    """The mean and the standard deviation over the seeds."""
    scaled = [scale * value for value in values if value is not None]
    return f"{fmean(scaled):.1f}" + (f" ± {stdev(scaled):.1f}" if len(scaled) > 1 else "") if scaled else "-"


def markdown(rows: Sequence[Sequence[str]]) -> str:
    """A word from the data stays text, and cannot end its cell."""
    cells = [[re.sub(r"[\\|<>*_`\[\]&]", r"\\\g<0>", printable(cell)) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [cells[0], ["---"] * len(cells[0]), *cells[1:]])
