import csv
import shutil
from random import Random

import pyspiel
import pytest
from helpers import assert_same_run, launch, smoke
from made_up_games import Pennies
from open_spiel.python import policy as spiel_policy
from open_spiel.python.algorithms import exploitability, policy_aggregator

import selfplay
from selfplay import SelfplayError, make_game
from selfplay.evaluation.crossplay import Entry, as_gains, coarse_to_fine, regressions, worst_against_earlier
from selfplay.evaluation.exact import RunningAverage, solve_table, tabulate
from selfplay.evaluation.intervals import Estimate, rate
from selfplay.evaluation.matches import Evaluator
from selfplay.results.crossplay import crossplay_of

KUHN, SPIEL = make_game("kuhn"), pyspiel.load_game("kuhn_poker")


def random_policy(seed):
    """The same policy as our table and as OpenSpiel's."""
    rng, theirs = Random(seed), spiel_policy.TabularPolicy(SPIEL)
    for row in theirs.action_probability_array:
        bet = rng.choice([rng.random(), rng.random(), 0.001, 0.999])
        row[:] = 1 - bet, bet
    ours = tabulate(KUHN, lambda ds: [theirs.policy_for_key(f"{d.knowledge.card}{d.knowledge.history}") for d in ds])
    return ours, theirs


@pytest.mark.parametrize("seed", range(20))
def test_exploitability_equals_openspiels(seed):
    ours, theirs = random_policy(seed)
    assert solve_table(KUHN, ours).exploitability == pytest.approx(
        exploitability.exploitability(SPIEL, theirs), abs=1e-9
    )


@pytest.mark.parametrize(("heads", "expected"), [(0.5, 0), (0.8, 0.6), (1, 1)])
def test_seats_that_move_at_once_do_not_see_each_other(heads, expected):
    game = Pennies()
    table = tabulate(game, lambda decisions: [[heads, 1 - heads]] * len(decisions))
    assert solve_table(game, table).exploitability == pytest.approx(expected)


def test_the_average_over_rounds_weighs_states_by_reach_as_openspiel_does():
    tables, policies = zip(*map(random_policy, range(3)), strict=True)
    running = RunningAverage()
    ours = solve_table(KUHN, [running.add(KUHN, table) for table in tables][-1]).exploitability
    mixed = policy_aggregator.PolicyAggregator(SPIEL).aggregate([0, 1], [policies] * 2, [[1 / 3] * 3] * 2)
    assert ours == pytest.approx(exploitability.exploitability(SPIEL, mixed), abs=1e-6)
    unweighted = {view: [sum(own) / 3 for own in zip(*(t[view] for t in tables), strict=True)] for view in tables[0]}
    assert abs(solve_table(KUHN, unweighted).exploitability - ours) > 1e-3


@pytest.fixture(scope="module")
def kuhn_runs(tmp_path_factory):
    return [smoke(tmp_path_factory.mktemp("kuhn"), "env=kuhn", "rounds=2", f"seed={seed}") for seed in (0, 1)]


def test_a_run_reports_the_average_beside_the_latest(kuhn_runs):
    latest, average = (
        [row["mean"] for row in kuhn_runs[0].metrics if row.get("metric") == metric and row["round"]]
        for metric in ("exploitability", "average_exploitability")
    )
    assert average[0] == pytest.approx(latest[0])
    assert average[1] != pytest.approx(latest[1])


def test_exact_cells_between_runs_agree_with_played_matches(kuhn_runs, tmp_path):
    first, second = (run.path for run in kuhn_runs)
    cells = selfplay.cross_play(f"runs=[{first},{second}]", f"folder={tmp_path}")
    assert len({cell["mean"] for cell in cells}) == len(cells) == 36
    (cell,) = (c for c in cells if (c["player"], c["opponent"]) == ("run 1 round 2", "run 2 round 0"))
    players = [f"players.first={first}@2", f"players.second={second}@warm_start"]
    rows = selfplay.evaluate("env=kuhn", *players, "games=4000", f"run_dir={tmp_path / 'played'}").metrics
    (played,) = (row for row in rows if (row["policy"], row["metric"]) == ("first", "return"))
    assert played["low"] < cell["mean"] < played["high"]
    assert [float(row["mean"]) for row in csv.DictReader((tmp_path / "table.csv").open())] == [c["mean"] for c in cells]


def test_a_budget_bounds_the_matches_and_cells_are_played_once(smoke_run, tmp_path, monkeypatch):
    run = shutil.copytree(smoke_run.path, tmp_path / "run")
    contests, contest = [], Evaluator.contest
    monkeypatch.setattr(Evaluator, "contest", lambda *arguments: contests.append(1) or contest(*arguments))
    corners = selfplay.cross_play(f"runs={run}", "games=2", "budget=9")
    assert {(c["player"][-1], c["opponent"][-1]) for c in corners} == {(a, b) for a in "02" for b in "02"}
    with (run / "crossplay/cells.jsonl").open("a") as cache:
        cache.write('\n["torn", 0.')
    whole = selfplay.cross_play(f"runs={run}", "games=2")
    assert (len(whole), len(contests), whole[0]["metric"]) == (9, 9, "win_rate")
    assert selfplay.cross_play(f"runs={run}", "games=2", "budget=0") == whole
    assert selfplay.cross_play(f"runs={run}", "games=3", "budget=0") == []


@pytest.mark.parametrize("frozen", ["good", "evil"])
def test_a_side_that_the_run_did_not_train_is_one_row_or_column(tmp_path, frozen):
    run = smoke(tmp_path, "env=avalon", "model=lookup", f"players.{frozen}=naive", "rounds=2")
    cells = selfplay.cross_play(f"runs={tmp_path}", "games=2")
    pairs = [(cell["player"], cell["opponent"])[:: 1 if frozen == "good" else -1] for cell in cells]
    assert pairs == [("frozen", f"round {number}") for number in range(3)]
    assert crossplay_of(run).warnings == []
    header, first, _, last = (table := tmp_path / "crossplay/table.csv").read_text().splitlines(keepends=True)
    table.write_text(header + first + last)
    assert "partial: 2 of 3 cells" in crossplay_of(run).warnings[0]
    (tmp_path / "crossplay/axes.json").unlink()  # which earlier releases did not write
    assert "partial: 2 of 3 cells" in crossplay_of(run).warnings[0]


def test_a_partial_table_never_replaces_a_fuller_one_and_no_cells_show_nothing(tmp_path, capsys):
    smoke(tmp_path, "env=avalon", "model=lookup", "rounds=1")
    selfplay.cross_play(f"runs={tmp_path}", "games=2")
    table, partial = tmp_path / "crossplay/table.csv", tmp_path / "crossplay/partial.csv"
    whole = table.read_text()
    assert "No round does worse" in capsys.readouterr().out
    for budget in (2, 3):
        assert len(selfplay.cross_play(f"runs={tmp_path}", "games=3", f"budget={budget}")) == budget - 2
        assert table.read_text() == whole
        assert "does worse" not in capsys.readouterr().out
    assert partial.exists()
    selfplay.cross_play(f"runs={tmp_path}", "games=3")
    assert {row["games"] for row in csv.DictReader(table.open())} == {"3"} and not partial.exists()


@pytest.mark.slow
def test_the_command_prints_the_table_and_refuses_other_games(kuhn_runs, smoke_run, tmp_path):
    assert "return of first (rows) against second" in launch("crossplay", f"runs={kuhn_runs[0].path}").stdout
    with pytest.raises(SelfplayError, match="other env options"):
        selfplay.cross_play(f"runs=[{kuhn_runs[0].path},{smoke_run.path}]")
    with pytest.raises(SelfplayError, match=r"cannot read .*run\.json"):
        selfplay.cross_play(f"runs={tmp_path}")


def test_rock_paper_scissors_shows_as_cycling_and_steady_progress_does_not():
    entries = [Entry(f"round {number}", 0, number, "") for number in range(3)]

    def table(result):
        means = {(row, column): result(row.round - column.round) for row, column in coarse_to_fine(entries, entries)}
        return {pair: Estimate(mean, mean - 0.1, mean + 0.1, 100) for pair, mean in means.items()}

    cycle, ladder = table(lambda lead: (lead + 1) % 3 - 1), table(lambda lead: lead)
    assert (entries[1], entries[2], entries[0]) in regressions(cycle)
    assert regressions(ladder) == []
    assert regressions(as_gains(table(lambda lead: -lead), lower_is_better=True)) == []
    for as_row, loss in ((True, -1), (False, 1)):
        opponent, estimate = worst_against_earlier(cycle, entries[2], as_row)
        assert (opponent, estimate.mean) == (entries[0], loss)


def test_a_large_table_of_equal_players_seldom_shows_cycling():
    rng, entries = Random(0), [Entry(f"round {number}", 0, number, "") for number in range(10)]

    def table():
        return {pair: rate([rng.random() < 0.4 for _ in range(100)]) for pair in coarse_to_fine(entries, entries)}

    assert sum(bool(regressions(table())) for _ in range(60)) <= 3


def test_a_budget_thins_out_evaluation_but_not_the_last_round(tmp_path):
    thrifty = ["env=kuhn", "evaluation.budget=0.4"]  # 10 matches a stage, and 16 a round
    smoke(tmp_path / "extended", *thrifty, "rounds=1")
    run, unbroken = (smoke(tmp_path / name, *thrifty, "rounds=5") for name in ("extended", "unbroken"))
    assert_same_run(run, unbroken)
    rounds = {
        m: [r["round"] for r in run.metrics if r.get("metric") == m and r["round"]]
        for m in ("return", "exploitability")
    }
    assert rounds == {"return": [2, 4, 5], "exploitability": [1, 2, 3, 4, 5]}


@pytest.mark.slow
def test_a_fresh_best_responder_reports_what_it_wins_from_a_frozen_policy(kuhn_runs, tmp_path):
    frozen = kuhn_runs[0].path
    sizes = ["schedule.steps=30", "schedule.groups=32", "schedule.group_size=8", "evaluation.games=3000"]
    rates = ["algorithm.learning_rate=3e-3", "algorithm.entropy=0", "warm_start.max_steps=0"]
    run = smoke(tmp_path, "env=kuhn", "schedule=fixed", f"players.second={frozen}", *sizes, *rates)
    start, end = (row for row in run.metrics if row.get("metric") == "return")
    assert end["opponent"] == str(frozen)
    assert start["high"] < end["low"]
