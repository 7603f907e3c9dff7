"""Comparing two contenders on a noisy machine. They take turns, so that a slow spell slows both.

Each lives in a process of its own, with its own peak of memory.
"""

import math
import multiprocessing
import re
import time
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmark.contenders import TRICKS, TURNS, Setup, Turn, Work, make_round, operations, ours
from nflkit.intervals import student_t
from nflkit.runtime import Runtime

_work: Work  # in a contender's process
_open = ExitStack()  # for as long as that process lives


def _start(name: str, task: str, setup: Setup) -> None:
    global _work
    _open.enter_context(setup.runtime.training())
    if name == "ours" or name in TRICKS:
        _work = _open.enter_context(ours(task, setup, without=name))
    else:
        from benchmark.peers import peer  # transformers would add to our peak of memory

        _work = peer(task, setup, name)


def _time(turn: Turn, device: torch.device) -> float:
    start = time.perf_counter()
    _work(turn)
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - start


def _peak_gb(device: torch.device) -> float | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved() / 1e9
    status = Path("/proc/self/status")  # getrusage would also count what the parent process once held
    return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) * 1024 / 1e9 if status.exists() else None


def peak_operations(runtime: Runtime) -> float:
    """A second's operations in a large matrix product, at the best of ten tries."""
    size = 2048 if runtime.device.type == "cpu" else 8192
    matrix = torch.randn(size, size, device=runtime.device, dtype=torch.bfloat16 if runtime.bf16 else torch.float32)
    times = []
    for _ in range(10):
        start = time.perf_counter()
        torch.nn.functional.linear(matrix, matrix)
        torch.get_device_module(runtime.device).synchronize()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)


def new_process() -> Executor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def compare_all(trials: list[tuple[str, str]], setup: Setup, seconds: float) -> list[dict[str, Any]]:
    """A result for each task and peer. A slow spell lowers a reading of the peak, so the highest serves for all."""
    results, peak_speeds = zip(*(_compare(task, other, setup, seconds) for task, other in trials), strict=True)
    for result in results:
        result["our_share_of_peak"] = result.pop("our_operations_per_second") / max(peak_speeds)
    return list(results)


def _compare(task: str, other: str, setup: Setup, seconds: float) -> tuple[dict[str, Any], float]:
    """Ours against a peer, or against ours without a trick: two rounds, and more until so many seconds have gone.

    Also gives a reading of the device's peak speed.
    """
    device, rounds = setup.runtime.device, [make_round(task, setup, by) for by in (False, other not in TRICKS)]
    times: list[list[float]] = [[], []]
    with new_process() as first, new_process() as second:
        processes = (first, second)
        for process, name, turns in zip(processes, ("ours", other), rounds, strict=True):
            process.submit(_start, name, task, setup).result()
            for turn in turns * (1 if device.type == "cpu" else 3):  # a GPU compiles or records each shape
                process.submit(_time, turn, device).result()
        while len(times[0]) < 2 * TURNS or np.sum(times) < seconds:
            for turn_number in range(TURNS):
                goes_first = (turn_number + len(times[0]) // TURNS) % 2
                for side in (goes_first, 1 - goes_first):
                    times[side].append(processes[side].submit(_time, rounds[side][turn_number], device).result())
        peaks = [process.submit(_peak_gb, device).result() for process in processes]
        peak_speed = first.submit(peak_operations, setup.runtime).result()
    texts = sum(len(batch) for turn in rounds[0] for batch in turn) * len(times[0]) / TURNS
    speedup, half_width = sum(times[1]) / sum(times[0]), margin(times)
    result = {
        "task": task,
        "peer": other,
        "speedup": speedup,
        "interval": [speedup * math.exp(-half_width), speedup * math.exp(half_width)],
        "our_examples_per_second": texts / sum(times[0]),
        "examples_per_second": texts / sum(times[1]),
        "our_operations_per_second": operations(task, setup, rounds[0]) * len(times[0]) / TURNS / sum(times[0]),
        "our_peak_gb": peaks[0],
        "peak_gb": peaks[1],
    }
    return result, peak_speed


def margin(times: list[list[float]]) -> float:
    """Half the width of the 95% interval of the logarithm of their total time over ours. 0.05 is about ±5%.

    Turns differ in their work, so only repeats of the same turn show the noise. A pair of turns moves the logarithm by
    its share of their total less its share of ours. The degrees of freedom are Welch's, for a sum of variances.
    """
    own, theirs = np.array(times).reshape(2, -1, TURNS)  # each [rounds, turns]
    rounds, variances = len(own), (theirs / theirs.sum() - own / own.sum()).var(axis=0, ddof=1)
    degrees = (rounds - 1) * variances.sum() ** 2 / np.square(variances).sum()
    return student_t(degrees) * math.sqrt(rounds * variances.sum())
