"""Ours against a peer, or against ours without a trick. Each comparison gives one object of `--json`."""

import logging
import math
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import Any

from benchmark import pairs
from benchmark.contenders import Contender, started
from benchmark.workload import TURNS, Setup, count_operations, count_texts
from nflkit.encoder import Config
from nflkit.models.checkpoint import open_model

_SLOW = ("recipe", "tuned")  # on a CPU they take only two turns, which gives no interval
_log = logging.getLogger("nfl")


def compare(task: str, rivals: Sequence[str], setup: Setup, seconds: float, compiled: bool) -> Iterator[dict[str, Any]]:
    """With `compiled`, best is also timed under torch.compile, and its faster form counts."""
    base = open_model(setup.model)
    with started("ours", task, setup, base) as ours:

        def against(name: str) -> dict[str, Any]:
            _log.info(f"timing {task}: {name}")
            with started(name, task, setup, base) as rival:
                if name in _SLOW and rival.device.type == "cpu":
                    timed = [pairs.time_pair(ours.take_turn, rival.take_turn, number) for number in range(2)]
                else:
                    timed = pairs.time_rounds(ours.take_turn, rival.take_turn, seconds)
                return _result(task, ours, rival, timed, base.config)

        for name in rivals:
            result = against(name)
            if name == "best" and compiled:
                try:
                    result = min(result, against("compiled") | {"compiled": True}, key=lambda r: r["speedup"])
                except Exception as error:  # the compiler's errors share no base class
                    _log.warning(f"torch.compile fails on {task}, so best runs without it: {error}")
            yield {"task": task, "peer": name} | result


def _result(task: str, ours: Contender, rival: Contender, timed: list[pairs.Pair], config: Config) -> dict[str, Any]:
    def figures(contender: Contender, seconds: list[float]) -> dict[str, float]:
        turns = [contender.turns[number % TURNS] for number in range(len(seconds))]
        operations = [count_operations(turn, task, config) for turn in turns]
        rates = [count / taken for count, taken in zip(operations, seconds, strict=True)]
        return {
            "startup_seconds": contender.startup_seconds,
            "examples_per_second": sum(map(count_texts, turns)) / sum(seconds),
            "spread": stdev(rates) / fmean(rates),
            "peak_gb": contender.peak_gb(),
            "operations_per_second": sum(operations) / sum(seconds),
        }

    our, their = figures(ours, [pair[0] for pair in timed]), figures(rival, [pair[1] for pair in timed])
    speedup, interval = our["examples_per_second"] / their["examples_per_second"], None
    if len(timed) >= 2 * TURNS:
        interval = [speedup * math.exp(sign * pairs.margin(timed)) for sign in (-1, 1)]
    return {"speedup": speedup, "interval": interval, "pairs": len(timed), **their, "ours": our}


def profile(task: str, setup: Setup) -> Iterator[dict[str, Any]]:
    """The seconds of one round by kind of operator, for ours and for best."""
    base = open_model(setup.model)
    for name in ("ours", "best"):
        _log.info(f"profiling {task} for {name}")
        with started(name, task, setup, base) as contender:
            yield {"task": task, "contender": name, "seconds": contender.profile_a_round()}
