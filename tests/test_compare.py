"""`selfplay compare`: its statistics against SciPy and on simulated records, and the command on real folders."""

import json
import shutil
import sys

import numpy as np
import pytest
from false_claims import DESIGNS, claims
from helpers import smoke
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import selfplay
from selfplay import SelfplayError
from selfplay.cli import main
from selfplay.evaluation.differences import Result, difference


def result(values, seed=0, first_case=0):
    return Result.of_cases(seed, {str(case): float(value) for case, value in enumerate(values, first_case)})


def test_the_plain_designs_give_scipys_intervals():
    before, after = np.random.default_rng(0).normal(size=(2, 12))
    paired = stats.ttest_rel(after, before).confidence_interval()
    assert difference([result(before)], [result(after)])[2:] == pytest.approx((*paired, 12))
    exact = [[Result(seed, mean) for seed, mean in enumerate(means)] for means in (before, after)]
    assert difference(exact[0], exact[1][::-1])[2:] == pytest.approx((*paired, 0))
    apart = stats.ttest_ind(after, before).statistic
    found = difference([result(before)], [result(after, seed=1, first_case=12)])
    assert (found.mean / (found.high - found.mean) * stats.t.ppf(0.975, 11), found.cases) == pytest.approx((apart, 0))


@pytest.mark.parametrize("cases", range(1, 9))
def test_winning_every_case_is_judged_as_by_the_sign_test(cases):
    assert difference([result([0] * cases)], [result([1] * cases)]).is_significant == (
        stats.binomtest(0, cases).pvalue < 0.05
    )


def test_many_cases_do_not_hide_few_seeds_and_many_seeds_do_not_hide_few_cases():
    noise = np.random.default_rng(0).normal(size=(3, 5000))
    lucky = [result(noise[seed] + gain, seed) for seed, gain in enumerate((0.9, 0.1, -0.1))]
    assert not difference([result(noise[seed] * 0, seed) for seed in range(3)], lucky).is_significant
    same_rows = [result([1, 1, 1, -1 + seed / 1000], seed) for seed in range(20)]
    assert not difference([result([0] * 4, seed) for seed in range(20)], same_rows).is_significant


GROUPS = st.lists(st.builds(result, st.lists(st.integers(0, 3), min_size=1), *[st.integers(0, 2)] * 2), min_size=1)


@given(GROUPS, GROUPS)
def test_swapping_the_sides_mirrors_the_interval_and_nothing_differs_from_itself(first, second):
    there, back = difference(first, second), difference(second, first)
    assert (there.low, there.high) == pytest.approx((-back.high, -back.low), abs=1e-6)
    assert there.low <= there.high
    assert not difference(first, first).is_significant


@pytest.mark.parametrize("design", [design for design in DESIGNS if design.cases <= 20], ids=lambda design: design.name)
def test_with_no_true_difference_about_one_trial_in_twenty_claims_one(design):
    assert 0.01 <= np.mean(claims(design, trials=1000, seed=1)) <= 0.065


@pytest.mark.slow
def test_over_all_designs_false_claims_stay_near_one_in_twenty_and_true_ones_are_found():
    larger = [design for design in DESIGNS if design.cases > 20]
    rates = [np.mean(claims(design, trials=400, seed=1)) for design in larger]
    assert max(rates) <= 0.08  # three standard errors above 5%
    assert 0.025 <= np.mean(rates) <= 0.055
    assert np.mean(claims(DESIGNS[0], trials=100, seed=1, effect=1)) > 0.9


@pytest.fixture(scope="module")
def bots(tmp_path_factory):
    """Evaluations of Avalon's bots, under the names of Good's bot and the seed."""
    folder = tmp_path_factory.mktemp("bots")
    for name, *more in (
        *((f"sweep/good={good},seed={s}", f"players.good={good}", f"seed={s}") for good in BOTS for s in range(3)),
        ("short", "players.good=random", "games=30"),
        ("easy", "players.evil=random"),
        ("seven", "env.players=7", "games=2"),
    ):
        selfplay.evaluate("env=avalon", "games=80", "logged_episodes=0", *more, f"run_dir='{folder / name}'")
    return folder


BOTS = ("naive", "random")
NAIVE, RANDOM = (f"sweep/good={good},seed=0" for good in BOTS)


def test_two_evaluations_are_paired_and_a_side_whose_opponent_changed_is_left_out(bots, monkeypatch, capsys):
    monkeypatch.chdir(bots)
    (found,) = selfplay.compare(RANDOM, NAIVE)
    wins = selfplay.load_runs(RANDOM, NAIVE).records.query("policy == 'good'")
    before, after = (wins.loc[wins["run"] == run, "win_rate"] for run in (RANDOM, NAIVE))
    ups, downs = (after.to_numpy() > before.to_numpy()).sum() + 1, (after.to_numpy() < before.to_numpy()).sum() + 1
    error = np.sqrt(ups + downs - (ups - downs) ** 2 / 82) / 82  # Bonett and Price's, on 80 cases and two more
    assert (found.low, found.high) == pytest.approx(stats.norm.interval(0.95, (ups - downs) / 82, error))
    assert (found.policy, found.metric, found.verdict, found.cases) == ("good", "win_rate", "better", 80)
    assert selfplay.compare(NAIVE, RANDOM)[0].verdict == "worse"
    assert {found.verdict for found in selfplay.compare(NAIVE, NAIVE)} == {"no difference shown"}
    monkeypatch.setattr(sys, "argv", ["selfplay", "compare", RANDOM, NAIVE])
    main()
    printed = capsys.readouterr().out
    assert f"good: {NAIVE} is better than {RANDOM}." in printed
    assert "evil is left out. The opponents of evil differ" in printed


def test_groups_of_seeds_can_be_named_in_every_way(bots, monkeypatch):
    monkeypatch.chdir(bots)
    lists = [[f"sweep/good={good},seed={seed}" for seed in range(3)] for good in BOTS]
    ways = [
        ["sweep"],
        [f"sweep:players.good={good}" for good in BOTS],
        [f"sweep/good={good},*" for good in BOTS],
        [",".join(members) for members in lists],
        lists,
    ]
    (figures,) = {selfplay.compare(*way)[0][2:] for way in ways}
    assert figures[-4:-2] == (240, (3, 3))


def test_more_candidates_widen_the_intervals(bots):
    one, two = (selfplay.compare(bots / RANDOM, *[bots / NAIVE] * count)[0] for count in (1, 2))
    assert (two.low < one.low, two.high > one.high, two.confidence) == (True, True, 0.975)


def test_other_cases_and_old_runs_are_flagged(bots, tmp_path):
    def notes(*runs, **options):
        found = selfplay.compare(*runs, policy="good", **options)[0]
        return found.cases, " ".join(found.notes)

    assert "only those that they share" in (found := notes(bots / "short", bots / NAIVE))[1]
    assert found[0] == 30
    assert "not tested on the same cases" in notes(bots / RANDOM, bots / "sweep/good=naive,seed=1")[1]
    assert "opponents of good differ" in notes(bots / NAIVE, bots / "easy", anyway=True)[1]
    old = shutil.copytree(bots / NAIVE, tmp_path / "old", ignore=shutil.ignore_patterns("held_out"))
    assert "nothing is paired" in (found := notes(bots / RANDOM, old))[1]
    assert found[0] == 0


@pytest.mark.parametrize(
    ("runs", "options", "words"),
    [
        ([NAIVE, "seven"], {}, "The game or its data differ"),
        ([NAIVE, "easy"], {"policy": "good"}, "opponents of good differ: 'naive' and 'random'"),
        ([NAIVE, RANDOM], {"metric": "winrate"}, "Did you mean 'win_rate'"),
        ([NAIVE, RANDOM], {"policy": "god"}, "Did you mean 'good'"),
        ([NAIVE, f"{RANDOM}@3"], {}, "It was measured at: evaluate"),
        ([NAIVE, [RANDOM, RANDOM]], {}, "not two seeds"),
        ([NAIVE, "sweep:random"], {}, "unknown group"),
        ([NAIVE, "nowhere"], {}, "neither a run folder"),
        ([NAIVE, []], {}, "at least one run"),
        ([NAIVE], {}, "name two things"),
    ],
)
def test_what_cannot_be_compared_is_refused(bots, monkeypatch, runs, options, words):
    monkeypatch.chdir(bots)
    with pytest.raises(SelfplayError, match=words):
        selfplay.compare(*runs, **options)


def test_a_game_says_which_policy_wants_a_metric_low(bots, tmp_path):
    low = shutil.copytree(bots / NAIVE, tmp_path / "low")
    info = json.loads((low / "run.json").read_text())
    for policy, verdict in (("good", "worse"), ("evil", "better")):
        (low / "run.json").write_text(json.dumps(info | {"lower_is_better": {policy: ["win_rate"]}}))
        assert selfplay.compare(bots / RANDOM, low, metric="sampled_win_rate")[0].verdict == verdict


@pytest.mark.slow
def test_stages_are_compared_on_an_exact_metric_across_seeds(tmp_path):
    runs = [smoke(tmp_path / str(seed), "env=kuhn", "rounds=2", f"seed={seed}") for seed in range(3)]
    figures = np.array([[row["mean"] for row in run.metrics if row.get("metric") == "exploitability"] for run in runs])
    (found,) = selfplay.compare(f"{tmp_path}@warm_start", f"{tmp_path}@2")
    assert (found.low, found.high) == pytest.approx(stats.ttest_rel(figures[:, 3], figures[:, 1]).confidence_interval())
    (found,) = selfplay.compare(f"{runs[0].path}@best")
    assert (found.baseline_mean, found.candidate_mean) == (figures[0, 0], figures[0, 1:].min())
    assert found.verdict == ("better" if found.difference < 0 else "worse")
    assert "lower is better" in str(found)
