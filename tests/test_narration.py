"""Games tell their matches to people, and tell no seat what it may not know."""

import re
from random import Random

import pytest
from helpers import play_bots

from selfplay import SelfplayError, make_game
from selfplay.arena.arena import replayed
from selfplay.commands.compose.composition import compose_config
from selfplay.commands.play import run_play
from selfplay.commands.show import show
from selfplay.results.story import story


def heard(state, seat):
    return [event for event in state.narration if event.reaches(seat)]


@pytest.mark.parametrize("options", [{}, {"players": 10, "roles": ["percival", "morgana", "mordred", "oberon"]}])
def test_an_avalon_seat_is_told_the_same_in_every_deal_that_it_cannot_tell_apart(options):
    game, differing = make_game("avalon", view="transcript", **options), 0
    for number, episode in enumerate(play_bots(game, 12, good="random", evil="random")):
        state, places = Random(number).choice(list(replayed_states(episode)))
        for seat in range(game.seats):
            other = state.resample(seat, number)
            again = game.begin(type(game.deal(Random(0), "test"))(other.roles, episode.turns[0].decision.seat), 0)
            cards = [iter(other.knowledge(each).cards) for each in range(game.seats)]
            while sum(again.answered) < places.start:
                turns = episode.turns[sum(again.answered) :][: len(again.decisions())]
                on_quest = again.board.phase == "quest"
                again.apply(
                    {d.seat: ("fail" if next(cards[d.seat]) else "pass") if on_quest else r.text for d, r in turns}
                )
            assert heard(again, seat) == heard(state, seat)
            differing += again.narration != state.narration
    assert differing > 20


def replayed_states(episode):
    return ((state.copy(), places) for state, places in replayed(episode))


@pytest.mark.parametrize(("name", "deals"), [("kuhn", [(1, 0), (1, 2)]), ("leduc", [(1, 0, 2), (1, 2, 0)])])
def test_a_poker_seat_hears_nothing_of_the_other_cards(name, deals):
    states = [make_game(name).begin(deal, 0) for deal in deals]
    for state in states:
        state.apply({0: state.decisions()[0].form.options[-1]})
    assert heard(states[0], 0) == heard(states[1], 0) and heard(states[0], 1) != heard(states[1], 1)


@pytest.mark.parametrize(
    ("name", "role", "secret"),
    [
        ("mindflayer", "eleven", "is the Flayer|is innocent|suspicion of"),
        ("mindflayer", "flayer", "suspicion of"),
        ("recalltrace", "investigator", "adversary hides"),
        ("mutation", "user", "Its answer is|The task:|mutator plays"),
        ("mutation", "mutator", "Its answer is"),
    ],
)
def test_the_other_games_keep_their_secrets_for_the_referee(name, role, secret):
    for episode in play_bots(make_game(name), 3):
        logged = episode.to_json()
        assert re.search(secret, "\n".join(story(logged)))
        assert not re.search(secret, "\n".join(story(logged, episode.roles.index(role))))


@pytest.mark.parametrize("view", ["brief", "compact"])
def test_the_referee_hears_a_whole_avalon_match_in_any_view_and_no_model_does(view):
    episodes = play_bots(make_game("avalon", view=view), 20)
    episode = next(own for own in episodes if own.ending.reason == "evil_assassination")
    told, board = "\n".join(story(episode.to_json())), episode.turns[-1].decision.knowledge.board
    assert told.count(" proposes seats ") == told.count(". For: ") == len(board.proposals)
    assert told.count("Score: Good") == len(board.quests) and "Score: Good 3" in told
    assert f"Seat {episode.roles.index('assassin')} shoots seat {episode.roles.index('merlin')}, Merlin." in told
    prompts = str([turn.decision.messages for turn in episode.turns])
    assert not any(event.text in prompts for event in episode.events)


def played(monkeypatch, capsys, reply, *overrides):
    monkeypatch.setattr("builtins.input", lambda prompt: reply(prompt.strip("[]> ").split(" | ")))
    run_play(compose_config("play", overrides))
    return capsys.readouterr().out


@pytest.mark.parametrize("seat", ["good", "assassin"])
def test_a_person_plays_avalon_by_seat_numbers_and_sees_what_the_others_did(smoke_run, monkeypatch, capsys, seat):
    offered = set()

    def last(options):
        offered.update(options)
        return ", ".join(reversed(options[-1].split()))

    said = played(monkeypatch, capsys, last, f"from_run={smoke_run}", f"seat={seat}", "deal=2")
    assert all(re.fullmatch(r"yes|no|pass|fail|[\d ]+", option) for option in offered)
    assert all(words in said for words in ("proposes seats", "For: ", "Score: Good", "The roles were", "match is over"))
    assert len(re.findall(r"Seat \d is \w+, on the", said)) == 1 and "no legal reply" not in said


def test_help_gives_the_rules_and_quit_leaves(monkeypatch, capsys):
    typed = iter(["help", "Quit "])
    said = played(monkeypatch, capsys, lambda _: next(typed), "deal=4")
    assert make_game("avalon").rules_in_short in said and "deal=4." in said.splitlines()[-1]


def test_show_tells_a_match_of_any_stage(smoke_run):
    whole, one_seat = show(str(smoke_run)), show(f"{smoke_run}@start", 2, seat=3)
    assert "round 2, held out, greedy, the referee's view" in whole and whole.count(", on the ") == 5
    assert "Match 2 of 8: start" in one_seat and one_seat.count(", on the ") == 1
    assert "round 1, training" in show(f"{smoke_run}@1", training=True)
    for arguments, message in [((f"{smoke_run}@9",), "Valid: 1, 2, start"), ((str(smoke_run), 99), "8 matches")]:
        with pytest.raises(SelfplayError, match=message):
            show(*arguments)
