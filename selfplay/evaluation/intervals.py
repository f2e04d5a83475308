"""95% intervals over matches."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev
from typing import NamedTuple

_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float
    games: int
    """0 for a value that was computed exactly."""


def exactly(value: float) -> Estimate:
    return Estimate(value, value, value, games=0)


def rate(values: Sequence[float]) -> Estimate:
    """Wilson's interval: it keeps its width at 0 and 1, and is conservative for values in between."""
    games, mean = len(values), fmean(values)
    centre = mean + _Z**2 / (2 * games)
    spread = _Z * math.sqrt(mean * (1 - mean) / games + (_Z / (2 * games)) ** 2)
    low, high = ((centre + sign * spread) / (1 + _Z**2 / games) for sign in (-1, 1))
    return Estimate(mean, max(0.0, min(low, mean)), min(1.0, max(high, mean)), games)


def average(values: Sequence[float], bounds: tuple[float, float] | None = None) -> Estimate:
    """Student's interval, kept within what is possible. One match alone gives the whole range."""
    games, mean = len(values), fmean(values)
    if games == 1:
        return Estimate(mean, *(bounds or (mean, mean)), games)
    lowest, highest = bounds or (-math.inf, math.inf)
    spread = _student_quantile(games - 1) * stdev(values) / math.sqrt(games)
    return Estimate(mean, max(lowest, mean - spread), min(highest, mean + spread), games)


def _student_quantile(freedom: int) -> float:
    few = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}
    series = _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    return few.get(freedom, series)
