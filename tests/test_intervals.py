"""Intervals and differences at the edges: few cases, rare successes, and cases or seeds that all agree."""

from itertools import product

import numpy as np
import pytest
from false_claims import EDGES, claims
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas import DataFrame
from scipy import stats

from selfplay.evaluation.differences import Result, difference
from selfplay.evaluation.intervals import Sample, average, over_cases, rate
from selfplay.results.comparison.runs import COSTS, Runs
from selfplay.results.curves import over_seeds

seeded = settings(derandomize=True, max_examples=150, deadline=None)


def result(values, seed=0, pool=""):
    return Result.of_cases(seed, {f"{pool}{case}": float(value) for case, value in enumerate(values)})


def samples(values):
    return [Sample("test", case, str(case), float(value)) for case, value in enumerate(values)]


@pytest.mark.parametrize(("lost", "won"), [(0, 1), (-1, 1), (0.1, 7.5)])
@pytest.mark.parametrize("unchanged", [0, 1, 300])
def test_paired_outcomes_of_two_kinds_are_judged_by_mcnemars_exact_test(lost, won, unchanged):
    for ups, downs in product(range(2, 14), range(4)):
        before = [lost] * ups + [won] * downs + [lost] * unchanged
        after = [won] * ups + [lost] * downs + [lost] * unchanged
        found = difference([result(before)], [result(after)])
        assert found.is_significant == (stats.binomtest(ups, ups + downs).pvalue < 0.05), (ups, downs)
        assert lost - won <= found.low < found.high <= won - lost + 1e-12


@pytest.mark.parametrize("cases", [5, 12])
def test_unpaired_outcomes_are_judged_by_fishers_exact_test(cases):
    for old, new in product(range(cases + 1), repeat=2):
        sides = [[result([1] * won + [0] * (cases - won), pool=pool)] for pool, won in (("a", old), ("b", new))]
        exact = stats.fisher_exact([[old, cases - old], [new, cases - new]]).pvalue
        assert difference(*sides).is_significant == (exact < 0.05), (old, new)


@pytest.mark.parametrize("seeds", [1, 3])
@pytest.mark.parametrize("cases", [5, 1000])
def test_a_handful_of_successes_is_no_gain_however_they_are_paid_and_whatever_seeds_repeat_them(seeds, cases):
    def shown(gains, noise=0.0):
        after = np.r_[gains, np.random.default_rng(0).normal(0, noise, cases - len(gains))]
        return difference(
            *([result(values, seed) for seed in range(seeds)] for values in (after * 0, after))
        ).is_significant

    assert not any(shown(gains) for gains in ([1] * 4, [1] * 5, [0.9, 1, 1, 0.8, 1]))
    assert not shown([1] * 4, noise=1e-4)
    assert cases == 5 or shown([0.9, 1, 1, 0.8, 1, 1])


def test_graded_gains_are_shown_where_students_test_and_the_permutation_test_both_show_them():
    for gains in np.random.default_rng(0).normal(1, 1, (25, 7)):
        permuted = stats.permutation_test([gains], np.mean, permutation_type="samples").pvalue
        found = difference([result(gains * 0)], [result(gains)])
        assert found.is_significant == (max(permuted, stats.ttest_1samp(gains, 0).pvalue) < 0.05)


def test_seeds_that_agree_by_chance_are_no_surer_than_their_cases():
    before, after = [1] * 30 + [0] * 70, [0] * 30 + [1] * 32 + [0] * 38
    groups = ([result(values, seed, f"{seed}/") for seed in range(2)] for values in (before, after))
    found = difference(*groups)
    assert found.low < -0.05 and found.high > 0.1


@pytest.mark.parametrize("first_seed", [0, 10])
def test_an_exact_figure_on_which_a_few_seeds_agree_still_has_an_interval(first_seed):
    def found(seeds):
        return difference(*([Result(s + n, mean) for n in range(seeds)] for s, mean in ((0, 0.5), (first_seed, 0.1))))

    assert found(1).low == found(1).high
    assert found(2).low < found(2).high and not found(2).is_significant
    assert found(6).is_significant


SHARES = st.lists(st.sampled_from([0, 0, 1, 1, 0.25, 0.3]), min_size=1, max_size=8)
GROUPS = st.lists(st.builds(result, SHARES, st.integers(0, 2), st.sampled_from("aab")), min_size=1, max_size=3)


@seeded
@given(GROUPS, GROUPS)
def test_a_difference_of_shares_has_width_and_stays_possible(baseline, candidate):
    found = difference(baseline, candidate)
    assert -1 <= found.low <= found.mean <= found.high <= 1
    assert found.high - found.low > 1e-3


@seeded
@given(SHARES, st.sampled_from([(0, 1), (-1, 1), (-2, 13)]), st.booleans())
def test_a_mean_has_width_and_stays_in_its_range(shares, bounds, declared):
    lowest, highest = bounds
    found = over_cases(samples([lowest + (highest - lowest) * share for share in shares]), *[bounds] * declared)
    assert found.low <= found.mean <= found.high and 1e-3 < found.high - found.low < np.inf
    if declared or bounds == (0, 1):
        assert lowest <= found.low and found.high <= highest


def test_returns_of_won_and_lost_matches_have_the_win_rates_interval():
    wins = rate([1] + [0] * 99)
    assert over_cases(samples([1] + [-1] * 99), (-1, 1))[:3] == pytest.approx([2 * end - 1 for end in wins[:3]])
    assert over_cases(samples([0, 0, 0, 9])).low == 0


def test_runs_without_records_are_held_to_the_range_that_their_intervals_show():
    shares = [[Result.of_estimate(0, rate([won] * 5))] for won in (0, 1)]
    assert difference(*shares).high == 1
    returns = [Result.of_estimate(0, average([1, 1, 1, -1], (-1, 1)))]
    assert difference(returns, returns).high > 1


def test_a_curve_keeps_its_width_where_the_seeds_agree():
    row = {"stage": "round", "metric": "win_rate", **rate([0] * 10)._asdict()}
    row |= {"group": "grpo", "policy": "good", "label": "round 1", "headline": "win_rate", **dict.fromkeys(COSTS, 1)}
    seeds = DataFrame([row | {"run": f"seed={seed}"} for seed in range(3)])
    (point,) = over_seeds(Runs(seeds, seeds, DataFrame()), "win_rate")
    assert (point["mean"], point["low"], point["high"], point["seeds"]) == (*rate([0] * 10)[:3], 3)
    assert average([0.0] * 3, (0, 1)).high == pytest.approx(stats.binomtest(0, 3).proportion_ci().high)


@pytest.mark.parametrize("design", [design for design in EDGES if design.cases <= 10], ids=lambda design: design.name)
def test_a_few_cases_claim_a_false_difference_at_most_about_once_in_twenty(design):
    assert np.mean(claims(design, trials=400, seed=1)) <= 0.065


def test_a_large_difference_is_found_on_ten_cases_and_among_rare_successes():
    designs = {design.name: design for design in EDGES}
    for name in ("normal rewards, 10 cases", "0.5% wins, 1,000 cases"):
        assert np.mean(claims(designs[name], trials=20, seed=1, effect=3)) > 0.9
