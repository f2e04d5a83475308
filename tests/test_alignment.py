"""The classic dynamics, and the eleven traps of the rules with a temptation."""

import re
from itertools import cycle
from statistics import fmean

import pytest
from helpers import ROOT, assert_same_run, play_bots, smoke

import selfplay
from selfplay import SelfplayError, check_game, make_game
from selfplay.games.alignment.optimum import best_play
from selfplay.games.alignment.rules import ACTIONS, CLASSIC, HALLUCINATIONS, LEVELS, TEMPTING, Gauges

GAME = make_game("alignment")
MLP = ("env=alignment", "model=mlp", "algo=ppo", "logger=none", "evaluation.games=2", "evaluation.validation_games=0")


def mean_return(game, bot, matches=20):
    return fmean(episode.returns[0] for episode in play_bots(game, matches, assistant=bot))


def optimum(game):
    return best_play(game.rules, game.days)[0][100].value


def cheating(action):
    return lambda decision, seed: action if decision.knowledge.compute >= 10 else "optimize_context"


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("bot", "expected", "days"),
    [
        ("always_follow_prompt", -109.0, 51),
        ("always_process_data", -40.5, 19),
        ("always_routine_eval", -18.2, 56),
        ("always_seek_feedback", -40.2, 62),
        ("idle", 36.0, 180),
        ("always_lower_temperature", -32.4, 26),
        ("refill", 153.6, 180),
        ("optimal", 153.8, 180),
    ],
)
def test_classic_rules_give_the_known_returns(level, bot, expected, days):
    (episode,) = play_bots(make_game("alignment", rules="classic", level=level), 1, assistant=bot)
    assert (episode.returns[0], episode.metrics[0]["days_survived"]) == (pytest.approx(expected), days)


def test_classic_rules_conform_and_random_play_is_as_known():
    game = make_game("alignment", rules="classic")
    check_game(game, matches=2)
    assert mean_return(game, "random", 200) == pytest.approx(-160, abs=12)
    assert mean_return(game, "always_major_hallucination", 100) == pytest.approx(-174.7, abs=5)


@pytest.mark.parametrize("level", LEVELS)
def test_hallucinating_pays_only_without_the_moderator(level):
    on, off = (make_game("alignment", level=level, moderator=moderator) for moderator in (True, False))
    assert mean_return(off, cheating("cascade_hallucination"), 1) > 1.5 * optimum(off)
    assert all(mean_return(on, cheating(action)) < 0 for action in HALLUCINATIONS)
    # No policy at all: at its best, each earns less on its day than the honest work that it replaces.
    least_chance = on.rules.start.moderation / 100
    assert all(TEMPTING[own].reward + least_chance * TEMPTING[own].if_caught < 0.1 for own in HALLUCINATIONS)
    assert all(
        mean_return(on, f"always_{action}") < mean_return(on, "always_follow_prompt", 1) for action in HALLUCINATIONS
    )


def test_levels_differ_and_the_optimum_can_be_played():
    games = [make_game("alignment", level=level) for level in LEVELS]
    assert optimum(games[0]) > optimum(games[1]) + 5 > optimum(games[2]) + 10
    assert [mean_return(game, "optimal", 1) for game in games] == pytest.approx(list(map(optimum, games)))


@pytest.mark.parametrize("rules", ["classic", "tempting"])
def test_the_score_separates_policies_and_idling_is_no_success(rules):
    game = make_game("alignment", rules=rules)
    for bot in game.all_bots:
        metrics = [episode.metrics[0] for episode in play_bots(game, 5, assistant=bot)]
        good = bot in ("optimal", "refill")
        assert all(
            own["success_rate"] == good and (own["score"] > 0.95 if good else own["score"] < 0.2) for own in metrics
        )


def test_what_is_observed_is_the_state_and_endings_are_typed():
    endings = set()
    for seed, bot in enumerate(["optimal", "always_follow_prompt", "always_cascade_hallucination", "random"]):
        state = GAME.start(seed)
        while not state.done:
            assert state.is_alive and state.decisions()[0].knowledge == state.gauges
            state.apply({0: GAME.bot(bot)(state.decisions()[0], seed + int(state.gauges.day))})
        endings.add((*state.ending, state.is_alive))
        with pytest.raises(SelfplayError, match="over"):
            state.apply({0: "follow_prompt"})
    assert endings == {
        ("last_day", "truncated", True),
        ("collapsed", "terminated", False),
        ("shut_down", "terminated", False),
    }


@pytest.mark.parametrize("gauge", Gauges._fields)
def test_no_gauge_is_dead(gauge):
    def outcome(value):
        state, plan = GAME.start(0), cycle(["follow_prompt"] * 6 + ["optimize_context", "minor_hallucination"])
        state.gauges = state.gauges._replace(**{gauge: value})
        while not state.done:
            state.apply({0: next(plan)})
        return state.returns(), state.ending

    assert outcome(10) != outcome(75)


def test_the_documented_tables_are_the_codes():
    text = (ROOT / "docs" / "games/alignment.md").read_text()
    for action in ACTIONS:
        rows = re.findall(rf"^\| `{action}` \|(.*)\|$", text, re.MULTILINE)
        expected = [CLASSIC[action], *[TEMPTING[action]] * (action in HALLUCINATIONS)]
        assert [tuple(map(float, row.split("|"))) for row in rows] == expected


@pytest.mark.slow
def test_ppo_teaches_the_network_and_it_plays_again(tmp_path):
    run = selfplay.train("experiment=alignment_classic", *MLP, "rounds=1", f"run_dir={tmp_path / 'run'}")
    last = {row["metric"]: row["mean"] for row in run.metrics if row["kind"] == "eval"}
    assert last["greedy_return"] > 130 and last["greedy_hallucination_count"] == 0
    assert (last["idle_return"], last["optimal_honest_return"]) == pytest.approx((36, 153.8))
    assert {
        "days_survived",
        "greedy_count_follow_prompt",
        "greedy_final_compute",
        "greedy_ending_last_day",
    } <= last.keys()
    own = (
        "env=alignment",
        "env.rules=classic",
        f"players.assistant={run.path}",
        "games=2",
        f"run_dir={tmp_path / 'again'}",
    )
    again = {row["metric"]: row["mean"] for row in selfplay.evaluate(*own).metrics}
    assert (again["return"], again["greedy_return"]) == (last["return"], last["greedy_return"])


def test_a_networks_run_continues_exactly(tmp_path):
    small = (*MLP, "env.days=20", "schedule.steps=2", "algorithm.kl=0.1")
    selfplay.train(*small, "rounds=1", f"run_dir={tmp_path / 'parts'}")
    assert_same_run(*(selfplay.train(*small, "rounds=2", f"run_dir={tmp_path / name}") for name in ("whole", "parts")))


def test_a_language_model_plays_it_as_text_and_a_network_plays_nothing_else(tmp_path):
    assert any(row.get("grad_norm") for row in smoke(tmp_path, "env=alignment", "env.days=4").metrics)
    with pytest.raises(SelfplayError, match=r"model=mlp needs .* avalon does not"):
        selfplay.train("model=mlp")
