"""Confidence intervals for the difference between two samples, paired or not, with one value for each case.

Binary outcomes get an interval for proportions, and others get Student's. Both are approximations, which claim too
much where few cases differ. So an interval excludes 0 only if an exact or a permutation test agrees.
"""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from selfplay.evaluation.intervals import ROUNDING, agree, student_quantile

Interval = tuple[float, float]

_FLIPPED_EXACTLY = 12


class Variance(NamedTuple):
    """One part of the variance of a difference."""

    value: float
    degrees_of_freedom: float

    @classmethod
    def of_mean(cls, values: Sequence[float]) -> "Variance":
        mean, count = fmean(values), len(values)
        return cls(math.fsum((value - mean) ** 2 for value in values) / (count - 1) / count, count - 1)


def student_interval(gain: float, parts: Sequence[Variance], alpha: float) -> Interval:
    """Weight each part's Student quantile by its variance, after Cochran and Cox.

    Satterthwaite's degrees of freedom would claim twice as many false differences with two seeds.
    """
    parts = [part for part in parts if part.value]
    if (total := sum(part.value for part in parts)) in (0, math.inf):
        return gain - total, gain + total
    margin = sum(student_quantile(part.degrees_of_freedom, alpha) * part.value for part in parts) / math.sqrt(total)
    return gain - margin, gain + margin


def paired_interval(before: Sequence[float], after: Sequence[float], alpha: float) -> Interval:
    pairs = zip(before, after, strict=True)
    gains = [0.0 if math.isclose(old, new, rel_tol=ROUNDING) else new - old for old, new in pairs]
    sizes = [abs(gain) for gain in gains if gain]
    if sizes and not agree(sizes):
        interval = student_interval(fmean(gains), [Variance.of_mean(gains)], alpha)
        return _confirmed(interval, lambda: _sign_flip_test(gains), alpha)
    step = max(sizes, default=_spread(before))
    ups, downs = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
    # Bonett and Price's interval adds one case that rose and one that fell.
    cases = len(gains) + 2
    centre = (ups - downs) / cases
    interval = _proportion_interval(centre, ((ups + downs + 2) / cases - centre**2) / cases, step, alpha)
    return _confirmed(interval, lambda: _mcnemar_test(ups, downs), alpha)


def unpaired_interval(before: Sequence[float], after: Sequence[float], alpha: float) -> Interval:
    values = [*before, *after]
    middle = (min(values) + max(values)) / 2
    if not agree([abs(value - middle) for value in values]) and not agree(values):
        parts = [Variance.of_mean(side) for side in (before, after) if len(side) > 1]
        interval = student_interval(fmean(after) - fmean(before), parts, alpha)
        return _confirmed(interval, lambda: _permutation_test(before, after), alpha)
    middle = math.inf if agree(values) else middle
    table = [[sum(v > middle for v in side), sum(v <= middle for v in side)] for side in (before, after)]
    # Agresti and Caffo's interval adds one outcome of each kind to each side.
    old, new = ((high + 1) / (high + low + 2) for high, low in table)
    variance = old * (1 - old) / (len(before) + 2) + new * (1 - new) / (len(after) + 2)
    low, high = _proportion_interval(new - old, variance, _spread(values), alpha)
    if agree(values):  # nothing says which of the two kinds this is
        return min(low, -high), max(high, -low)
    return _confirmed((low, high), lambda: _fisher_test(table), alpha)


def _spread(values: Sequence[float]) -> float:
    """Return how far a case could move. Values that all agree give no scale, and are taken for proportions."""
    return 1.0 if agree(values) else max(values) - min(values)


def _proportion_interval(centre: float, variance: float, step: float, alpha: float) -> Interval:
    margin = NormalDist().inv_cdf(1 - alpha / 2) * math.sqrt(variance)
    return step * max(-1, centre - margin), step * min(1, centre + margin)


def _confirmed(interval: Interval, p_value: Callable[[], float], alpha: float) -> Interval:
    """Stretch the interval to 0, unless the test also rejects that."""
    low, high = interval
    if low <= 0 <= high or p_value() < alpha:
        return interval
    return min(low, 0.0), max(high, 0.0)


def _mcnemar_test(ups: int, downs: int) -> float:
    from scipy.stats import binomtest

    return float(binomtest(ups, ups + downs).pvalue)


def _fisher_test(table: Sequence[Sequence[int]]) -> float:
    from scipy.stats import fisher_exact

    return float(fisher_exact(table).pvalue)


def _sign_flip_test(gains: Sequence[float]) -> float:
    """Return the p-value of the gains' sum under random signs.

    The largest gains take every combination of signs, and the sum of the others is taken to be normal. SciPy's
    `permutation_test` would draw at random, and take seconds on 1,000 cases.
    """
    from scipy.special import ndtr

    sizes, sums = sorted(map(abs, gains), reverse=True), [0.0]
    for size in sizes[:_FLIPPED_EXACTLY]:
        sums = [total + sign * size for total in sums for sign in (-1, 1)]
    observed = abs(math.fsum(gains)) * (1 - ROUNDING)
    if rest := math.hypot(*sizes[_FLIPPED_EXACTLY:]):
        return 2 * float(ndtr([(total - observed) / rest for total in sums]).mean())
    return 2 * fmean(total >= observed for total in sums)


def _permutation_test(before: Sequence[float], after: Sequence[float]) -> float:
    """Approximate the p-value of the difference under random assignment of the values to the sides.

    A small side that has met no rare success shows no variance of its own, but here it has that of both.
    """
    values = [*before, *after]
    error = math.sqrt(Variance.of_mean(values).value * len(values) * (1 / len(before) + 1 / len(after)))
    return 2 * NormalDist().cdf(-abs(fmean(after) - fmean(before)) / error)
