"""The bots that listen remember what was said, and no fixed way of talking gets round them."""

import time
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from talk_scripts import good_wins, say

from selfplay import make_game
from selfplay.games.avalon.brief import standings
from selfplay.games.avalon.listening import beliefs, insight
from selfplay.games.avalon.rules import Board, Knowledge, Statement, sight_of
from selfplay.games.avalon.talk import accused_seats, claims_in, records_heard

ROLES = ("merlin", "servant", "servant", "assassin", "minion")
RULES = make_game("avalon", talk=True).rules
SEATS = st.lists(st.integers(0, 9), max_size=3).map(tuple)


def heard(seat, *statements, quests=()):
    """Each statement is a speaker and its words, and comes before any of the quests. The last team was rejected."""
    board = Board(RULES, 0)
    for team, fails in quests:
        board = board.propose(team).vote((True,) * 5).quest(fails)
    board = board.propose((0, 1)).vote((False,) * 5)
    return Knowledge(sight_of(seat, ROLES, RULES), board, talk=tuple(Statement(0, *said) for said in statements))


def weights(known):
    return beliefs(RULES, known.sight.seat, known.board.quests, records_heard(known))


@pytest.mark.parametrize("afterwards", ["D is Good.", "D is Good. E is Good.", "B is Evil.", "D is Evil.", "Hello."])
def test_nothing_that_merlin_says_later_takes_back_what_he_knew(afterwards):
    assert insight(heard(3, (0, "D is Evil."), *[(0, afterwards)] * 3)) == {0: 2, 1: 1, 2: 1}


def test_an_echo_a_safe_remark_and_talk_after_the_last_quest_draw_no_shot():
    assert insight(heard(3, (0, say((3, 4))), (1, say((3, 4))), (2, say(trusted=(0, 1))))) == {0: 6, 1: 1, 2: 1}
    known = heard(3, quests=[((0, 1), 0), ((1, 2, 4), 1)])
    safe = Statement(2, 1, say(trusted=(0,))), Statement(3, 2, say((3, 4)))
    assert insight(known._replace(talk=safe)) == pytest.approx({0: 1, 1: 1, 2: 1}, abs=0.03)


@given(st.lists(st.tuples(st.sampled_from([3, 4]), SEATS, SEATS), max_size=6))
def test_nothing_that_evil_says_makes_another_placement_likelier_than_the_true_one(claims):
    found = weights(heard(1, *((speaker, say(accused, trusted)) for speaker, accused, trusted in claims)))
    assert found[frozenset({3, 4})] == max(found.values())


def test_repeating_adds_nothing_and_a_speaker_who_was_wrong_is_suspected_and_not_believed():
    once = heard(1, (3, "A is Evil."))
    assert weights(heard(1, *[(3, "A is Evil.")] * 9)) == weights(once)
    assert accused_seats(once) == {0, 3}
    for record in ("A is Good.", "B is Evil.", "C is Evil. E is Evil."):
        refuted = heard(1, (3, record), (3, "A is Evil."))
        assert accused_seats(refuted) == {3}
        assert weights(refuted) == {evil: 8 if 3 in evil else 1 for evil in weights(once)}
    assert accused_seats(heard(1, (3, "A is Good."), quests=[((0, 1), 1)])) == {3}


def test_accusing_everyone_does_not_wipe_the_records_from_a_brief():
    known = heard(1, (3, say((0, 2))), (4, say((0, 2))), quests=[((0, 1), 0)])
    assert standings(known) == ["accused-won", "me", "accused-new", "accused-new", "accused-new"]


def test_the_talking_assassin_mostly_shoots_a_merlin_who_has_named_evil_and_retracted():
    game = make_game("avalon", talk=True, view="transcript")
    known = heard(3, (0, say((3, 4))), (0, say(trusted=(3, 4))), quests=[((0, 1), 0), ((0, 1, 2), 0), ((0, 1), 0)])
    shot = Mock(knowledge=known._replace(board=known.board._replace(phase="assassinate")))
    assert sum(game.bot("talker")(shot, seed) == "A" for seed in range(200)) > 160


def test_one_fixed_accusation_hands_good_the_quests():
    assert sum(good_wins("Evil repeats one accusation", 30)) >= 15


@pytest.mark.slow
def test_no_script_gains_half_of_what_the_bots_talk_gains_over_silence():
    def wins(name):
        return sum(good_wins(name, 600))

    honest, good_silent, evil_silent = map(wins, ("All talk as the bot does", "Good is silent", "Evil is silent"))
    for name in ("Merlin accuses, and retracts before the shot", "Merlin names all of Evil"):
        assert wins(name) < min(honest, good_silent)
    assert wins("Evil repeats one accusation") > max(honest, evil_silent)


@pytest.mark.parametrize(
    "text", ["\uff23 is \uff25vil", "C is Ev\u200bil", "C\u00a0is\nEvil", "C isn\u2019t \U0001d420ood"]
)
def test_claims_are_read_after_unicode_normalisation(text):
    assert claims_in(text) == {2: 1}


def test_a_long_clause_is_read_in_linear_time():
    """Looking through the clause again for each of its claims would take a minute."""
    started = time.thread_time()
    assert claims_in("B is evil " * 20_000 + ". I do not trust C") == {1: 1, 2: 1}
    assert time.thread_time() - started < 5


def test_only_the_game_with_talk_has_a_new_version():
    assert [make_game("avalon", talk=talks).version for talks in (False, True)] == [1, 2]
