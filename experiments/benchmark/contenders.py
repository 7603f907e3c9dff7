"""Each contender lives in a process of its own, so that it has its own allocator and its own peak of memory."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from benchmark import ours
from benchmark.clock import seconds_of
from benchmark.operators import seconds_by_kind
from benchmark.tricks import TRICKS
from benchmark.workload import TURNS, Setup, Turn, make_round
from nflkit.models.checkpoint import Pretrained

# In a worker process: the contender's work, and the contexts that stay open for as long as it lives.
_work: Callable[[Turn], Any]
_contexts = ExitStack()


@contextmanager
def build(name: str, task: str, setup: Setup) -> Iterator[Callable[[Turn], Any]]:
    """The work of "ours", of a peer, or, given a trick's name, of ours without that trick."""
    with ExitStack() as stack:
        if setup.runtime.device.type == "cuda":
            stack.enter_context(torch.cuda.device(setup.runtime.device))
        if name in TRICKS:
            stack.enter_context(TRICKS[name].turned_off())
        if name == "ours" or name in TRICKS:
            yield stack.enter_context(ours.build(task, setup))
        else:
            from benchmark import peers  # our own start-up should not pay for importing transformers

            work = peers.build(name, task, setup)
            yield lambda turn: [work(batch) for batch in turn]


def _start(name: str, task: str, setup: Setup) -> None:
    global _work
    _work = _contexts.enter_context(build(name, task, setup))


def _time(turn: Turn, device: torch.device) -> float:
    return seconds_of(lambda: _work(turn), device)


def _profile(turns: list[Turn], device: torch.device) -> dict[str, float]:
    return seconds_by_kind(lambda: [_work(turn) for turn in turns], device)


def _peak_gb(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved() / 1e9
    if sys.platform == "linux":  # there getrusage would also count what the parent process once held
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9  # macOS counts in bytes


def new_process() -> Executor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@dataclass(frozen=True)
class Contender:
    """A contender as the benchmark's own process sees it."""

    process: Executor
    device: torch.device
    turns: list[Turn]  # one round
    startup_seconds: float

    def take_turn(self, number: int) -> float:
        return self.process.submit(_time, self.turns[number % TURNS], self.device).result()

    def profile_a_round(self) -> dict[str, float]:
        return self.process.submit(_profile, self.turns, self.device).result()

    def peak_gb(self) -> float:
        return self.process.submit(_peak_gb, self.device).result()


@contextmanager
def started(name: str, task: str, setup: Setup, base: Pretrained) -> Iterator[Contender]:
    """A contender that has loaded its model and warmed up."""
    device, turns = setup.runtime.device, make_round(name, task, setup, base)
    start = time.perf_counter()
    with new_process() as process:
        process.submit(_start, name, task, setup).result()
        startup_seconds = time.perf_counter() - start
        # A few texts make the optimizer set up its state, and then the turn with the longest makes the heap grow.
        warm_up = [[turns[0][0][:4]]] if name == "recipe" else [[turns[0][0][:4]], turns[-1]]
        for turn in warm_up if device.type == "cpu" else turns:  # a GPU records or compiles for each shape
            process.submit(_time, turn, device).result()
        yield Contender(process, device, turns, startup_seconds)
