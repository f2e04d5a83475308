import re
from collections import Counter
from itertools import permutations
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from selfplay import SelfplayError, make_game
from selfplay.core.bots import random_bot
from selfplay.games.avalon.brief import seat_classes
from selfplay.games.avalon.game import Deal
from selfplay.games.avalon.rules import EVIL_ROLES
from selfplay.games.avalon.transcript import names

FIVE = ("merlin", "servant", "servant", "assassin", "minion")
SEVEN = ("merlin", "servant", "servant", "servant", "assassin", "minion", "minion")
ALL_ROLES = ["percival", "morgana", "mordred", "oberon"]
TEN = ("merlin", "percival", *["servant"] * 4, "assassin", "morgana", "mordred", "oberon")
VIEWS = ["brief", "transcript"]


def begin(roles=FIVE, seed=0, **options):
    special = [role for role in ALL_ROLES if role in roles]
    game = make_game("avalon", **{"players": len(roles), "roles": special, "view": "transcript", **options})
    return game.begin(Deal(tuple(roles), leader=0), seed)


def seen(state, seat):
    return [(d.messages, d.form, d.knowledge) for d in state.decisions() if d.seat == seat]


def propose(state, team):
    if not state.game.brief:
        return state.apply({state.board.leader: names(team)})
    for seat in team:
        (decision,) = state.decisions()
        (label,) = [name for name, seats in seat_classes(decision.knowledge).items() if seat in seats]
        state.apply({decision.seat: f"{label}@{seat}"})


def vote(state, approvers):
    state.apply({d.seat: "yes" if d.seat in approvers else "no" for d in state.decisions()})


def quest(state, team, failing=()):
    propose(state, team)
    vote(state, range(10))
    state.apply({seat: "fail" if seat in failing else "pass" for seat in team})


def reject(state, times):
    for _ in range(times):
        propose(state, range(state.board.team_size))
        vote(state, ())


@pytest.mark.parametrize(
    ("players", "evil", "sizes", "fourth_threshold"),
    [
        (5, 2, [2, 3, 2, 3, 3], 1),
        (6, 2, [2, 3, 4, 3, 4], 1),
        (7, 3, [2, 3, 3, 4, 4], 2),
        (8, 3, [3, 4, 4, 5, 5], 2),
        (9, 3, [3, 4, 4, 5, 5], 2),
        (10, 4, [3, 4, 4, 5, 5], 2),
    ],
)
def test_the_table_and_every_number_in_the_briefing(players, evil, sizes, fourth_threshold):
    state = make_game("avalon", players=players, view="transcript").start(0)
    rules = state.board.rules
    assert sum(role in EVIL_ROLES for role in state.roles) == evil
    assert [rules.team_size(number) for number in range(5)] == sizes
    assert [rules.threshold(number) for number in range(5)] == [1, 1, 1, fourth_threshold, 1]
    briefing = state.decisions()[0].messages[0]["content"]
    cast = [1, players - evil - 1, 1, evil - 1]
    assert [int(n) for n in re.findall(r"\d+", briefing)] == [players - evil, evil, *cast, *sizes] + [4] * (players > 6)
    brief = make_game("avalon", players=players).start(0).decisions()[0].messages[0]["content"]
    assert re.findall(r"\d+", brief) == [str(players - evil), str(evil)]


def test_who_sees_what():
    sights = [begin(TEN).knowledge(seat).sight for seat in range(10)]
    assert [sight.evil for sight in sights] == [(6, 7, 9), (), (), (), (), (), (7, 8), (6, 8), (6, 7), ()]
    assert [sight.mages for sight in sights] == [(), (0, 7), *[()] * 8]
    assert begin(TEN, merlin_sees_oberon=False).knowledge(0).sight.evil == (6, 7)
    assert begin(("merlin", "percival", *FIVE[2:])).knowledge(1).sight.mages == (0,)


def swapped(roles, first, second):
    roles = list(roles)
    roles[first], roles[second] = roles[second], roles[first]
    return roles


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    ("first", "second", "blind"),
    [
        (0, 2, [3, 6, 7, 8, 9]),  # Merlin and a Servant, to Evil
        (0, 7, [1, 2]),  # Percival's pair
        (8, 3, [0, 1, 2, 9]),  # Mordred, to Merlin
        (9, 3, [1, 2, 6, 7, 8]),  # Oberon, to Evil and in the Assassin's targets
        (7, 8, [2, 6, 9]),  # which ally has which role
    ],
)
def test_deals_that_a_seat_cannot_tell_apart_look_the_same_throughout(view, first, second, blind):
    states = begin(TEN, view=view), begin(swapped(TEN, first, second), view=view)
    rng, compared = Random(0), 0
    while states[0].board.phase != "assassinate":
        team = rng.sample(range(10), states[0].board.team_size)
        approvers = rng.sample(range(10), rng.choice([4, 7]))
        for state in states:
            propose(state, team)
        for seat in blind:
            assert seen(states[0], seat) == seen(states[1], seat) != []
        for state in states:
            vote(state, approvers)
            if state.board.phase == "quest":
                state.apply(dict.fromkeys(team, "pass"))
        for seat in blind:
            assert seen(states[0], seat) == seen(states[1], seat)
            compared += len(seen(states[0], seat))
    assert compared


@pytest.mark.parametrize("view", VIEWS)
def test_ballots_stay_unseen_until_all_are_in(view):
    state = begin(view=view)
    propose(state, (0, 1))
    before = [seen(state, seat) for seat in range(5)]
    for ballot in ("yes", "no"):
        with pytest.raises(SelfplayError, match=r"each of the seats \[0, 1, 2, 3, 4\]"):
            state.apply({0: ballot})
        assert [seen(state, seat) for seat in range(5)] == before
    vote(state, (0, 3))
    assert state.board.proposals[0].ballots == (True, False, False, True, False)


@pytest.mark.parametrize("view", VIEWS)
def test_nobody_learns_whose_card_failed(view):
    states = begin(view=view), begin(view=view)
    for state, failing in zip(states, (3, 4), strict=True):
        quest(state, (3, 4), [failing])
        propose(state, (0, 1, 2))
    assert all(seen(states[0], seat) == seen(states[1], seat) for seat in (0, 1, 2))
    assert seen(states[0], 3) != seen(states[1], 3)


@pytest.mark.parametrize("reply", ["<think>MARKER</think>A B", "<think>MARKER A B", "MARKER</think> A B"])
def test_reasoning_reaches_no_seat(reply):
    state = begin()
    state.apply({0: reply})
    assert state.unreadable[0] == ("</think>" not in reply)
    assert "MARKER" not in repr([seen(state, seat) for seat in range(5)])


def test_the_fifth_vote():
    printed, forced = begin(fifth_vote="printed"), begin(fifth_vote="forced")
    for state in (printed, forced):
        reject(state, 5)
    assert printed.ending.reason == "evil_rejections"
    assert printed.returns() == [-1, -1, -1, 1, 1]
    assert not forced.done
    assert forced.board.phase == "quest"
    assert "printed" in printed.game.setting
    assert "forced" in forced.game.setting

    restarted = begin(fifth_vote="printed")
    reject(restarted, 4)
    quest(restarted, (0, 1))
    reject(restarted, 1)
    assert not restarted.done
    assert restarted.board.leader == 6 % 5


def test_a_tie_rejects():
    for approvals, phase in ((3, "propose"), (4, "quest")):
        state = begin(("servant", *FIVE))
        propose(state, (0, 1))
        vote(state, range(approvals))
        assert state.board.phase == phase


def test_with_seven_players_one_fail_passes_the_fourth_quest_and_sinks_the_fifth():
    state = begin(SEVEN)
    quest(state, (0, 4), [4])
    quest(state, (0, 1, 4), [4])
    quest(state, (0, 1, 2))
    quest(state, (0, 1, 2, 4), [4])
    assert [q.lost for q in state.board.quests] == [True, True, False, False]
    quest(state, (0, 1, 2, 4), [4])
    assert state.ending.reason == "evil_quests"


def three_quests_won(**options):
    state = begin(**options)
    for team in ((0, 1), (0, 1, 2), (0, 1)):
        quest(state, team)
    return state


@pytest.mark.parametrize(("target", "ending", "good"), [("A", "evil_assassination", -1), ("B", "good_quests", 1)])
def test_the_assassination(target, ending, good):
    state = three_quests_won()
    assert state.decisions()[0].form.options == ("A", "B", "C")
    state.apply({3: target})
    assert state.ending.reason == ending
    assert state.returns() == [good] * 3 + [-good] * 2
    with pytest.raises(SelfplayError, match="over"):
        state.apply({3: target})


@pytest.mark.parametrize("options", [{"assassination": "uniform"}, {}])
def test_a_drawn_target_is_uniform_and_never_pays_an_unreadable_reply(options):
    hits = 0
    for seed in range(300):
        state = three_quests_won(seed=seed, **options)
        state.apply({3: "A" if options else "D"})  # D is the Assassin itself
        hits += state.ending.reason == "evil_assassination"
        if not options:
            assert state.returns()[3] < -1
            assert state.metrics(3) == {"win_rate": 0}
    assert 75 < hits < 125


@pytest.mark.parametrize("reply", ["A", "A B C", "A A", "A Z", "", "1+1", "__import__('os')", "A B\nSent."])
def test_an_illegal_team_is_counted_and_play_goes_on(reply):
    state = begin()
    state.apply({0: reply})
    assert state.unreadable == [1, 0, 0, 0, 0]
    assert len(set(state.board.team)) == 2


@pytest.mark.parametrize("reply", ["evil@1", "other@3", "me@9", "other@", "other@1+0", "won"])
def test_a_pick_outside_its_class_is_unreadable(reply):
    state = begin(view="brief")
    state.apply({0: reply})
    assert state.unreadable[0] == 1


def test_a_refused_card_does_not_betray_the_seat():
    honest, cheating = begin(), begin()
    quest(honest, (0, 1))
    quest(cheating, (0, 1), failing=[1])
    assert cheating.unreadable == [0, 1, 0, 0, 0]
    assert cheating.board == honest.board


def test_the_game_draws_evenly_within_a_class():
    game, partners = make_game("avalon"), Counter()
    for seed in range(400):
        state = game.begin(Deal(FIVE, leader=0), seed)
        state.apply({0: "me"})
        state.apply({0: "other"})
        partners[state.board.team] += 1
    assert set(partners) == {(0, 1), (0, 2)}
    assert min(partners.values()) > 160


def test_roles_and_the_lead_move_between_seats():
    game = make_game("avalon")
    states = [game.start(seed) for seed in range(1000)]
    assert {state.roles for state in states} == set(permutations(FIVE))
    assert {state.board.leader for state in states} == set(range(5))


@given(seed=st.integers(0, 2**32), players=st.integers(5, 10), rule=st.sampled_from(["forced", "printed"]))
def test_a_transcript_only_grows_and_holds_the_seats_own_replies(seed, players, rule):
    state = make_game("avalon", players=players, fifth_vote=rule, view="transcript").start(seed)
    chats, rng = {}, Random(seed)
    while not state.done:
        replies = {d.seat: random_bot(d, rng.getrandbits(32)) for d in state.decisions()}
        for decision in state.decisions():
            before = chats.get(decision.seat, decision.messages[:1])
            assert decision.messages[:-1] == before
            chats[decision.seat] = [*decision.messages, {"role": "assistant", "content": replies[decision.seat]}]
        state.apply(replies)
    assert len(state.board.proposals) <= 25
    assert sorted(set(state.returns())) == [-1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"players": 4}, "env.players=4: .*5"),
        ({"players": 11}, "env.players=11: .*10"),
        ({"roles": ["morgana", "mordred"]}, "5 players seat 1"),
        ({"roles": ["percival", "percival"]}, "twice"),
        ({"roles": ["lancelot"]}, "env.roles.0=lancelot: .*percival"),
        ({"veiw": "brief"}, "Did you mean 'view'"),
    ],
)
def test_bad_options_name_the_cause(options, message):
    with pytest.raises(SelfplayError, match=message):
        make_game("avalon", **options)
