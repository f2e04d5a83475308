"""The difference between two groups of results, with an interval that covers both seeds and cases.

The variance of a group's mean has two parts. The spread of its seeds' means holds all that differs from seed to seed.
What it misses is the luck of the cases that the seeds share, which is the covariance of two seeds' means:

    variance = var(seed means) / seeds + mean covariance(seed, other seed)

A single run has only the second part, as its covariance with itself.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, product
from statistics import NormalDist, fmean, variance
from typing import NamedTuple

from selfplay.evaluation.intervals import Estimate, student_quantile

_NO_VARIANCE = 1e-20


class Result(NamedTuple):
    """One run's figure at one stage."""

    seed: int
    mean: float
    by_case: Mapping[str, float] = {}
    """This is empty for an exact figure, and for a run that kept no records."""
    error: float = 0.0
    """This standard error stands in for `by_case` in a run that kept no records."""

    @classmethod
    def of_cases(cls, seed: int, by_case: Mapping[str, float]) -> "Result":
        return cls(seed, fmean(by_case.values()), by_case)

    @classmethod
    def of_estimate(cls, seed: int, estimate: Estimate) -> "Result":
        reach = max(estimate.high - estimate.mean, estimate.mean - estimate.low)
        return cls(seed, estimate.mean, error=reach / NormalDist().inv_cdf(0.975))


class Difference(NamedTuple):
    baseline_mean: float
    candidate_mean: float
    low: float
    high: float
    cases: int
    """This counts the distinct cases on which the two were paired, and is 0 if they were not."""

    @property
    def mean(self) -> float:
        return self.candidate_mean - self.baseline_mean

    @property
    def is_shown(self) -> bool:
        return self.low > 0 or self.high < 0


class _Part(NamedTuple):
    variance: float
    degrees_of_freedom: float


def difference(baseline: Sequence[Result], candidate: Sequence[Result], alpha: float = 0.05) -> Difference:
    """Estimate `candidate` minus `baseline`, pairing their seeds and their cases wherever they have the same ones."""
    baseline, candidate = (sorted(group, key=lambda result: result.seed) for group in (baseline, candidate))
    seeds = [result.seed for result in baseline]
    same_seeds = seeds == [result.seed for result in candidate] and len(set(seeds)) == len(seeds)
    pairs = [_on_shared_cases(pair) for pair in zip(baseline, candidate, strict=True)] if same_seeds else []
    if pairs and (len(pairs) > 1 or _shared_cases(pairs[0])):
        baseline, candidate = zip(*pairs, strict=True)
        gains = [_gain(*pair) for pair in pairs]
        cases = len({case for gain in gains for case in gain.by_case}) if all(g.by_case for g in gains) else 0
        seed_parts, case_variance = _seed_part(gains), _covariance_within(gains)
    else:
        everyone = _on_shared_cases([*baseline, *candidate])
        baseline, candidate = everyone[: len(baseline)], everyone[len(baseline) :]
        cases, seed_parts = len(_shared_cases(everyone)), _seed_part(baseline) + _seed_part(candidate)
        between = fmean(_covariance(*pair) for pair in product(baseline, candidate))
        case_variance = _covariance_within(baseline) + _covariance_within(candidate) - 2 * between

    sizes = [len(result.by_case) for result in (*baseline, *candidate) if result.by_case]
    parts = [*seed_parts, _Part(max(0.0, case_variance), min(sizes, default=math.inf) - 1)]
    before, after = (fmean(result.mean for result in group) for group in (baseline, candidate))
    if 1 in sizes:
        low, high = -math.inf, math.inf
    elif sizes and sum(part.variance for part in parts) < _NO_VARIANCE:
        values = [value for result in (*baseline, *candidate) for value in result.by_case.values()]
        low, high = _when_all_agree(after - before, cases or min(sizes), values, alpha)
    else:
        margin = _margin(parts, alpha)
        low, high = after - before - margin, after - before + margin
    return Difference(before, after, low, high, cases)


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


def _seed_part(group: Sequence[Result]) -> list[_Part]:
    return [_Part(variance([result.mean for result in group]) / len(group), len(group) - 1)] if len(group) > 1 else []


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


def _margin(parts: Sequence[_Part], alpha: float) -> float:
    """Weight each part's Student quantile by its variance, after Cochran and Cox.

    Satterthwaite's degrees of freedom would claim twice as many false differences with two seeds.
    """
    parts = [part for part in parts if part.variance]
    if (total := sum(part.variance for part in parts)) in (0, math.inf):
        return total
    return sum(student_quantile(part.degrees_of_freedom, alpha) * part.variance for part in parts) / math.sqrt(total)


def _when_all_agree(gain: float, cases: int, values: Sequence[float], alpha: float) -> tuple[float, float]:
    """Bound a difference that was the same on every case, for which Student's interval would have no width.

    By Clopper and Pearson's bound, a certain share of cases may still differ. With 0 and 1 this is the sign test.
    """
    unseen = 1 - (alpha / 2) ** (1 / cases)
    reach = max(abs(gain), max(values) - min(values)) or 1.0
    return (1 - unseen) * gain - unseen * reach, (1 - unseen) * gain + unseen * reach
