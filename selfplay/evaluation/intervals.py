"""Means with 95% intervals, which count distinct cases rather than matches."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import NormalDist, fmean, stdev
from typing import NamedTuple

_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float
    games: int
    """This is 0 for a value that was computed exactly."""


class Sample(NamedTuple):
    """The value of one metric in one held-out match."""

    split: str
    match: int
    case: str
    """Matches on the same row of data, or from the same deal, have the same case."""
    value: float


class SampleEstimate(Estimate):
    """An estimate that keeps the samples behind it, so that they can be recorded under whatever name it gets."""

    samples: Sequence[Sample] = ()


def exactly(value: float) -> Estimate:
    return Estimate(value, value, value, games=0)


def rate(values: Sequence[float]) -> Estimate:
    """Return Wilson's interval, which keeps its width at 0 and 1, and is conservative for values in between."""
    games, mean = len(values), fmean(values)
    centre = mean + _Z**2 / (2 * games)
    spread = _Z * math.sqrt(mean * (1 - mean) / games + (_Z / (2 * games)) ** 2)
    low, high = ((centre + sign * spread) / (1 + _Z**2 / games) for sign in (-1, 1))
    return Estimate(mean, max(0.0, min(low, mean)), min(1.0, max(high, mean)), games)


def average(values: Sequence[float], bounds: tuple[float, float] | None = None) -> Estimate:
    """Return Student's interval, kept within `bounds`. One value alone gives the whole range."""
    games, mean = len(values), fmean(values)
    if games == 1:
        return Estimate(mean, *(bounds or (mean, mean)), games)
    lowest, highest = bounds or (-math.inf, math.inf)
    spread = student_quantile(games - 1) * stdev(values) / math.sqrt(games)
    return Estimate(mean, max(lowest, mean - spread), min(highest, mean + spread), games)


def student_quantile(degrees_of_freedom: float, alpha: float = 0.05) -> float:
    """Return the multiple of a standard error that a two-sided interval reaches."""
    from scipy.special import stdtrit  # scipy.stats takes several times as long to import

    return float(stdtrit(degrees_of_freedom, 1 - alpha / 2))


def case_means(values: Iterable[tuple[str, float]]) -> dict[str, float]:
    by_case = defaultdict(list)
    for case, value in values:
        by_case[case].append(value)
    return {case: fmean(repeats) for case, repeats in by_case.items()}


def over_cases(samples: Sequence[Sample], bounds: tuple[float, float] | None = None) -> SampleEstimate:
    """Estimate the mean over cases, each of which counts once however often it was played.

    Without `bounds`, values that all lie between 0 and 1 are taken for shares.
    """
    values = {sample.value for sample in samples}
    means = list(case_means((sample.case, sample.value) for sample in samples).values())
    if bounds is None and min(values) >= 0 and max(values) <= 1:
        interval = rate(means) if values <= {0, 1} or len(set(means)) == 1 else average(means, (0, 1))
    else:
        interval = average(means, bounds)
    estimate = SampleEstimate(interval.mean, interval.low, interval.high, len(samples))
    estimate.samples = samples
    return estimate
