"""Comparing two contenders on a noisy machine: they take turns, so that a slow spell slows both."""

import math
from collections.abc import Callable

import numpy as np

from benchmark.workload import TURNS

AIM = 0.05  # the interval's half-width, as a share of the ratio
Pair = tuple[float, float]  # our seconds and theirs, for one turn each
TakeTurn = Callable[[int], float]  # from a turn's number to its seconds


def time_pair(ours: TakeTurn, theirs: TakeTurn, number: int) -> Pair:
    """Who goes first changes from turn to turn, and for each turn from round to round."""
    if (number + number // TURNS) % 2 == 0:
        return ours(number), theirs(number)
    their_seconds = theirs(number)
    return ours(number), their_seconds


def time_rounds(ours: TakeTurn, theirs: TakeTurn, seconds: float) -> list[Pair]:
    """At least two rounds, and more until the interval is narrow enough or the turns have taken so many seconds."""
    pairs: list[Pair] = []
    while True:
        pairs += [time_pair(ours, theirs, len(pairs) + i) for i in range(TURNS)]
        rounds = len(pairs) // TURNS
        if rounds >= 2 and sum(map(sum, pairs)) >= seconds:
            return pairs
        if rounds >= 3 and margin(pairs) <= AIM:  # two rounds agree too often by chance
            return pairs


def margin(pairs: list[Pair]) -> float:
    """Half the width of the 95% interval of the logarithm of their total time over ours. 0.05 is about ±5%.

    Turns differ in their work, so only repeats of the same turn show the noise. We take it to be the same share of
    every turn's time. The logarithm of the whole ratio is nearly a mean of the turns' own, weighted by their time.
    """
    ours, theirs = np.array(pairs).T.reshape(2, -1, TURNS)  # each [rounds, turns]
    rounds, variance = len(ours), np.log(theirs / ours).var(axis=0, ddof=1).mean()
    weights = (ours / ours.sum() + theirs / theirs.sum()).sum(axis=0) / 2
    standard_error = math.sqrt(variance * np.square(weights).sum() / rounds)
    return _student_t(TURNS * (rounds - 1)) * standard_error


def _student_t(degrees: int) -> float:
    """The 97.5% quantile, from its series in 1 / degrees. From 4 degrees on, it is right to within 0.01."""
    return 1.96 + 2.372 / degrees + 2.823 / degrees**2 + 2.556 / degrees**3
