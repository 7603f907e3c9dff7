"""Comparing two contenders on a noisy machine: they take turns, so that a slow spell slows both."""

import math
from collections.abc import Callable

import numpy as np

from benchmark.workload import TURNS
from nflkit.training.class_metrics import student_t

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
        if rounds >= 4 and margin(pairs) <= AIM:  # fewer rounds agree too often by chance
            return pairs


def margin(pairs: list[Pair]) -> float:
    """Half the width of the 95% interval of the logarithm of their total time over ours. 0.05 is about ±5%.

    Turns differ in their work, so only repeats of the same turn show the noise. A pair moves the logarithm by its
    share of their total less its share of ours. So a slow spell cancels only as far as both had the same share of
    their work in it. The degrees of freedom are Welch's, for a sum of variances.
    """
    ours, theirs = np.array(pairs).T.reshape(2, -1, TURNS)  # each [rounds, turns]
    rounds, variances = len(ours), (theirs / theirs.sum() - ours / ours.sum()).var(axis=0, ddof=1)
    if not variances.any():
        return 0.0
    degrees = (rounds - 1) * variances.sum() ** 2 / np.square(variances).sum()
    return student_t(degrees) * math.sqrt(rounds * variances.sum())
