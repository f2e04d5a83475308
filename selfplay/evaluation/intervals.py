"""Means with 95% intervals, which count distinct cases rather than matches."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from statistics import NormalDist, fmean, stdev
from typing import NamedTuple

_Z = NormalDist().inv_cdf(0.975)

UNBOUNDED = (-math.inf, math.inf)
ROUNDING = 1e-9
"""Values that differ by less than this share of their size are the same."""


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float
    games: int
    """The number of matches, or 0 for a value that was computed exactly."""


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
    margin = _Z * math.sqrt(mean * (1 - mean) / games + (_Z / (2 * games)) ** 2)
    low, high = ((centre + sign * margin) / (1 + _Z**2 / games) for sign in (-1, 1))
    return Estimate(mean, max(0.0, min(low, mean)), min(1.0, max(high, mean)), games)


def agree(values: Collection[float]) -> bool:
    return math.isclose(min(values), max(values), rel_tol=ROUNDING, abs_tol=ROUNDING**2)


def range_of(values: Collection[float], declared: Iterable[tuple[float, float]] = ()) -> tuple[float, float]:
    """Return the first range that holds all values: a declared one, that of shares, or that of counts."""
    ranges = (*declared, (0.0, 1.0), (0.0, math.inf))
    return next(((low, high) for low, high in ranges if low <= min(values) and max(values) <= high), UNBOUNDED)


def average(values: Sequence[float], bounds: tuple[float, float] | None = None) -> Estimate:
    """Return Student's interval, kept within `bounds`. One value alone gives the whole range."""
    games, mean = len(values), fmean(values)
    lowest, highest = bounds or UNBOUNDED
    if not agree(values):
        margin = student_quantile(games - 1) * stdev(values) / math.sqrt(games)
        return Estimate(mean, max(lowest, mean - margin), min(highest, mean + margin), games)
    # Student's would have no width. By Clopper and Pearson's bound, this share of cases may still lie anywhere.
    unseen = 1.0 if games == 1 else 1 - 0.025 ** (1 / games)
    fallback_margin = abs(mean) or 1.0  # where the range has no end
    lowest = lowest if math.isfinite(lowest) else mean - fallback_margin
    highest = highest if math.isfinite(highest) else mean + fallback_margin
    low, high = ((1 - unseen) * mean + unseen * end for end in (lowest, highest))
    return Estimate(mean, max(lowest, min(low, mean)), min(highest, max(high, mean)), games)


def student_quantile(degrees_of_freedom: float, alpha: float = 0.05) -> float:
    """Return the multiple of a standard error that a two-sided interval reaches."""
    from scipy.special import stdtrit  # scipy.stats takes several times as long to import

    return float(stdtrit(degrees_of_freedom, 1 - alpha / 2))


def case_means(values: Iterable[tuple[str, float]]) -> dict[str, float]:
    by_case = defaultdict(list)
    for case, value in values:
        by_case[case].append(value)
    return {case: fmean(repeats) for case, repeats in by_case.items()}


def over_cases(samples: Sequence[Sample], *ranges: tuple[float, float]) -> SampleEstimate:
    """Estimate the mean over cases, each of which counts once however often it was played.

    The interval stays within the first of `ranges` that holds all values, or else within what the values suggest.
    """
    values = {sample.value for sample in samples}
    means = list(case_means((sample.case, sample.value) for sample in samples).values())
    lowest, highest = range_of(values, ranges)
    width = highest - lowest
    if 0 < width < math.inf and (values <= {lowest, highest} or agree(means)):
        shares = rate([(mean - lowest) / width for mean in means])
        mean, low, high = fmean(means), lowest + width * shares.low, lowest + width * shares.high
        interval = Estimate(mean, min(low, mean), min(highest, max(high, mean)), len(means))
    else:
        interval = average(means, (lowest, highest))
    estimate = SampleEstimate(interval.mean, interval.low, interval.high, len(samples))
    estimate.samples = samples
    return estimate
