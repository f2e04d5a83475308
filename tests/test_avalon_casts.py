"""Casts without the Assassin's card, and without Merlin."""

from collections import Counter

import pytest
from helpers import play_bots
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import selfplay
from selfplay import SelfplayError, check_game, make_game
from selfplay.core.seeds import derive
from selfplay.games.avalon.rules import EVIL_COUNT, EVIL_ROLES


@pytest.mark.parametrize(
    ("options", "cast", "rule"),
    [
        ({"assassin": "morgana"}, "merlin servant servant morgana minion", "Morgana takes the shot."),
        ({"assassin": "minion"}, "merlin servant servant minion minion", "A Minion takes the shot."),
        (
            {"assassin": "mordred", "roles": ["percival", "morgana", "mordred"]},
            "merlin percival servant morgana mordred",
            "Mordred takes the shot. Merlin does not see Mordred.",
        ),
        ({"merlin": False}, "servant servant servant minion minion", "and Good when three succeed."),
        (
            {"merlin": False, "roles": ["mordred", "oberon"]},
            "servant servant servant mordred oberon",
            "Oberon sees nobody, and nobody sees Oberon.",
        ),
    ],
)
def test_the_cast_and_its_briefing(options, cast, rule):
    game = make_game("avalon", view="transcript", **options)
    briefing = game.start(0).decisions()[0].messages[0]["content"]
    assert game.rules.cast == tuple(cast.split())
    assert briefing.endswith(rule) and "Assassin" not in briefing
    assert ("Merlin" in briefing) == ("merlin" in cast)
    assert game.setting != make_game("avalon", view="transcript").setting


@settings(max_examples=60, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    players=st.integers(5, 10),
    roles=st.sets(st.sampled_from(["percival", "morgana", "mordred", "oberon"])),
    shooter=st.sampled_from([*EVIL_ROLES, None]),
    view=st.sampled_from(["brief", "transcript"]),
)
def test_any_cast_is_shot_at_once_by_its_shooter_or_never(seed, players, roles, shooter, view):
    assume(len({*roles, shooter} & set(EVIL_ROLES)) <= EVIL_COUNT[players] and (shooter or "percival" not in roles))
    cast = {"assassin": shooter} if shooter else {"merlin": False}
    game = make_game("avalon", players=players, roles=sorted(roles), view=view, **cast)
    state, shots = game.start(seed), []
    assert sum(role in EVIL_ROLES for role in state.roles) == EVIL_COUNT[players]
    assert roles <= set(state.roles) and ("assassin" in state.roles) == (shooter == "assassin")
    while not state.done:
        decisions = state.decisions()
        replies = {d.seat: game.bot("random")(d, derive(seed, sum(state.answered), d.seat)) for d in decisions}
        if state.board.phase == "quest" and seed % 4:
            replies = dict.fromkeys(replies, "pass")
        if state.board.phase == "assassinate":
            shots += [d.role for d in decisions]
            (same,) = state.resample(decisions[0].seat, seed).decisions()
            assert (same.seat, same.messages) == (decisions[0].seat, decisions[0].messages)
        state.apply(replies)
    three_won = sum(not quest.lost for quest in state.board.quests) == 3
    assert shots == [shooter] * (three_won and shooter is not None)
    assert state.ending.reason in game.endings
    assert shooter or (state.ending.reason == "good_quests") == three_won
    assert [state.metrics(seat)["win_rate"] for seat in range(players)] == [paid > 0 for paid in state.returns()]


@pytest.mark.parametrize("view", ["brief", "transcript"])
@pytest.mark.parametrize("cast", [{"assassin": "oberon"}, {"merlin": False}])
def test_the_casts_conform_with_talk(view, cast):
    check_game(make_game("avalon", talk=True, view=view, **cast), matches=1)


def test_the_bots_play_a_cast_without_an_assassin_as_they_play_the_usual_one():
    usual, morgana = (play_bots(make_game("avalon", assassin=role), 60) for role in ("assassin", "morgana"))
    assert [episode.ending for episode in usual] == [episode.ending for episode in morgana]
    assert len(Counter(episode.ending for episode in morgana)) == 3


def test_one_of_two_minions_on_a_team_fails_it():
    fails = [
        quest.fails
        for episode in play_bots(make_game("avalon", merlin=False), 100)
        for quest in episode.turns[-1].decision.knowledge.board.quests
        if sum(episode.roles[seat] == "minion" for seat in quest.team) == 2
    ]
    assert set(fails) == {1}


def test_the_command_line_takes_both_keys(tmp_path):
    for key, named in (("env.assassin=morgana", "morgana shoots"), ("env.merlin=false", "no Merlin")):
        bots = ("players.good=naive", "players.evil=naive", "games=4")
        run = selfplay.evaluate("env=avalon", key, *bots, f"run_dir={tmp_path / named.split()[0]}")
        assert named in run.info()["setting"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"assassin": "percival"}, "env.assassin=percival: .*morgana"),
        ({"assassin": "oberon", "roles": ["morgana", "mordred"]}, "5 players seat 1 beside Oberon"),
        ({"merlin": False, "roles": ["morgana", "mordred", "oberon"]}, "5 players seat 2 Evil"),
        ({"merlin": False, "roles": ["percival"]}, "looks for Merlin"),
        ({"merlin": False, "assassin": "morgana"}, "no shot"),
        ({"merlin": False, "assassination": "uniform"}, "no shot"),
    ],
)
def test_an_impossible_cast_names_the_cause(options, message):
    with pytest.raises(SelfplayError, match=message):
        make_game("avalon", **options)
