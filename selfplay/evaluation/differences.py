"""The difference between two groups of results, with an interval that covers both seeds and cases.

The variance of a group's mean has two parts. The spread of its seeds' means holds all that differs from seed to seed.
What it misses is the sampling noise of the cases that the seeds share, which is the covariance of two seeds' means:

    variance = var(seed means) / seeds + mean covariance(seed, other seed)

A single run has only the second part, as its covariance with itself. A few seeds can agree by chance, so the interval
is never narrower than that of the cases alone, which is also the interval of two single runs.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, product
from statistics import NormalDist, fmean
from typing import NamedTuple

from selfplay.evaluation.intervals import UNBOUNDED, Estimate, agree, case_means, range_of
from selfplay.evaluation.two_samples import Interval, Variance, paired_interval, student_interval, unpaired_interval


class Result(NamedTuple):
    """One run's value of a metric at one stage."""

    seed: int
    mean: float
    by_case: Mapping[str, float] = {}
    """Empty for an exact metric, and for a run that kept no records."""
    error: float = 0.0
    """The standard error, which stands in for `by_case` in a run that kept no records."""
    bounds: Interval = UNBOUNDED
    """The metric's range, as far as it is known without `by_case`."""

    @classmethod
    def of_cases(cls, seed: int, by_case: Mapping[str, float]) -> "Result":
        return cls(seed, fmean(by_case.values()), by_case)

    @classmethod
    def of_estimate(cls, seed: int, estimate: Estimate) -> "Result":
        margin = max(estimate.high - estimate.mean, estimate.mean - estimate.low)
        bounds = range_of([estimate.low, estimate.high]) if margin else UNBOUNDED
        return cls(seed, estimate.mean, error=margin / NormalDist().inv_cdf(0.975), bounds=bounds)


class Difference(NamedTuple):
    baseline_mean: float
    candidate_mean: float
    low: float
    high: float
    cases: int
    """The number of distinct cases on which the two were paired, or 0 if they were not."""

    @property
    def mean(self) -> float:
        return self.candidate_mean - self.baseline_mean

    @property
    def is_significant(self) -> bool:
        return self.low > 0 or self.high < 0


def difference(baseline: Sequence[Result], candidate: Sequence[Result], alpha: float = 0.05) -> Difference:
    """Estimate `candidate` minus `baseline`, pairing their seeds and their cases wherever they have the same ones."""
    widest = _width_of_range([*baseline, *candidate])
    baseline, candidate = (sorted(group, key=lambda result: result.seed) for group in (baseline, candidate))
    seeds = [result.seed for result in baseline]
    same_seeds = len(set(seeds)) == len(seeds) > 1 and seeds == [result.seed for result in candidate]
    if same_seeds:
        pairs = [_on_shared_cases(pair) for pair in zip(baseline, candidate, strict=True)]
        baseline, candidate = zip(*pairs, strict=True)
        shared = [_shared_cases(pair) for pair in pairs]
        cases = len(set().union(*shared)) if all(shared) else 0
    else:
        everyone = _on_shared_cases([*baseline, *candidate])
        baseline, candidate = everyone[: len(baseline)], everyone[len(baseline) :]
        cases = len(_shared_cases(everyone))

    before, after = _mean(baseline), _mean(candidate)
    if any(len(result.by_case) == 1 for result in (*baseline, *candidate)):
        return Difference(before, after, -widest, widest, cases)
    ends = [after - before]
    if all(result.by_case for result in (*baseline, *candidate)):
        ends += _over_cases(baseline, candidate, bool(cases), alpha)
    else:
        ends += _over_errors(baseline, candidate, alpha)
    if len(baseline) > 1 or len(candidate) > 1:
        ends += _over_seeds(baseline, candidate, same_seeds, alpha)
    return Difference(before, after, max(-widest, min(ends)), min(widest, max(ends)), cases)


def _mean(group: Sequence[Result]) -> float:
    return fmean(result.mean for result in group)


def _width_of_range(results: Sequence[Result]) -> float:
    """Return the width of the metric's range, which bounds any difference."""
    values: list[float] = []
    for result in results:
        values += result.bounds if result.error else result.by_case.values() or [result.mean]
    low, high = range_of(values)
    known = max(result.bounds[1] for result in results) - min(result.bounds[0] for result in results)
    return min(high - low, known)


def _over_cases(baseline: Sequence[Result], candidate: Sequence[Result], paired: bool, alpha: float) -> Interval:
    """Return the interval over cases alone, pooling each group's seeds into one run."""
    before, after = (
        case_means(item for result in group for item in result.by_case.items()) for group in (baseline, candidate)
    )
    if paired:
        return paired_interval(list(before.values()), [after[case] for case in before], alpha)
    return unpaired_interval(list(before.values()), list(after.values()), alpha)


def _over_errors(baseline: Sequence[Result], candidate: Sequence[Result], alpha: float) -> Interval:
    """Return the interval from each run's standard error. Where that is unknown, the seeds' spread covers it."""
    parts = [
        Variance(_covariance_within([result]) / len(group) ** 2, (len(result.by_case) or math.inf) - 1)
        for group in (baseline, candidate)
        for result in group
        if math.isfinite(result.error) or len(group) == 1
    ]
    return student_interval(_mean(candidate) - _mean(baseline), parts, alpha)


def _over_seeds(baseline: Sequence[Result], candidate: Sequence[Result], paired: bool, alpha: float) -> Interval:
    results = [*baseline, *candidate]
    if paired:
        groups: list[Sequence[Result]] = [[_gain(*pair) for pair in zip(baseline, candidate, strict=True)]]
        case_variance = _covariance_within(groups[0])
    else:
        groups = [baseline, candidate]
        between = fmean(_covariance(*pair) for pair in product(baseline, candidate))
        case_variance = _covariance_within(baseline) + _covariance_within(candidate) - 2 * between
    means = [[result.mean for result in group] for group in groups]
    if all(map(agree, means)) and not any(result.by_case or 0 < result.error < math.inf for result in results):
        # Student's interval would have no width, and there are no cases to give it one. Count seeds as cases.
        interval = paired_interval if paired else unpaired_interval
        return interval([result.mean for result in baseline], [result.mean for result in candidate], alpha)
    fewest_cases = min((len(result.by_case) for result in results if result.by_case), default=math.inf)
    parts = [Variance.of_mean(by_seed) for by_seed in means if len(by_seed) > 1]
    parts.append(Variance(max(0.0, case_variance), fewest_cases - 1))
    return student_interval(_mean(candidate) - _mean(baseline), parts, alpha)


def _shared_cases(results: Sequence[Result]) -> list[str]:
    return sorted(set(results[0].by_case).intersection(*(result.by_case for result in results)))


def _on_shared_cases(results: Sequence[Result]) -> Sequence[Result]:
    """Cut the results down to the cases that all have. If there are none, leave them whole."""
    if not (shared := _shared_cases(results)):
        return results
    return [Result.of_cases(result.seed, {case: result.by_case[case] for case in shared}) for result in results]


def _gain(before: Result, after: Result) -> Result:
    by_case = {case: after.by_case[case] - before.by_case[case] for case in _shared_cases([before, after])}
    return Result(before.seed, after.mean - before.mean, by_case)


def _covariance_within(group: Sequence[Result]) -> float:
    if len(group) == 1:
        return _covariance(group[0], group[0]) + group[0].error ** 2
    return fmean(_covariance(*pair) for pair in combinations(group, 2))


def _covariance(first: Result, second: Result) -> float:
    """Estimate the covariance of two results' means, which comes from the cases that they share."""
    shared = first.by_case.keys() & second.by_case.keys()
    if len(shared) < 2:
        return 0.0
    products = math.fsum((first.by_case[case] - first.mean) * (second.by_case[case] - second.mean) for case in shared)
    return products * len(shared) / (len(shared) - 1) / (len(first.by_case) * len(second.by_case))
