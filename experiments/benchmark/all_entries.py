"""The time that the neighbors and spurious scores of a whole vocabulary take, with no cached table."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F

from benchmark.clock import seconds_of
from nflkit.neighbors import Space, polarities, search, spurious_score
from nflkit.runs import Run
from nflkit.runtime import Runtime


def seconds_by_phase(run: Run, runtime: Runtime) -> dict[str, float]:
    seconds: dict[str, float] = {}

    @contextmanager
    def timed(phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        taken = time.perf_counter() - start
        seconds[phase] = seconds.get(phase, 0) + taken + seconds_of(lambda: None, runtime.device)  # a GPU catches up

    found = []
    for encoder in (run.base.encoder(), run.classifier().encoder):
        space = Space(encoder, run.base.tokenizer, runtime)
        entries = torch.arange(space.size)
        with timed("tables"):
            table = F.normalize(space.entry_vectors(entries))
        with timed("search"):
            found.append(search(table, table, 100, entries, space.special).ids)
    with timed("polarities and scores"):
        scores, _ = spurious_score(*polarities(run, torch.stack(found), runtime))
    return seconds | {f"all, for {len(scores):,} entries": sum(seconds.values())}
