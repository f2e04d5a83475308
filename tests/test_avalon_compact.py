"""The compact view holds all that the transcript does, and the bots that deduce."""

import re

import pytest
from helpers import play_bots

from selfplay import make_game
from selfplay.games.avalon.deduction import belief
from selfplay.games.avalon.rules import EVIL_ROLES

LINE = re.compile(r"(\w+): ([\w ]+?) for ([\w ]+?)(?: fails(\d)(?: (pass|fail))?)?")


def rebuilt(text, seat, players):
    """Read a prompt as a model must, knowing only where it sits."""
    identity, *record, asked = text.splitlines()
    table = {name: (seat + step) % players for step, name in enumerate(identity.partition("Table: ")[2].split())}

    def seats(words):
        return tuple(sorted(table[name] for name in words.split() if name != "none"))

    shown = dict(re.findall(r"(Evil|Merlin and Morgana|Merlin): ([\w ]+)\.", identity))
    lines = [LINE.fullmatch(line).groups() for line in record]
    proposed = re.fullmatch(r"(\w+): ([\w ]+)\?", asked)
    return {
        "role": re.match(r"You are (\w+)", identity)[1].lower(),
        "evil": seats(shown.pop("Evil", "")),
        "mages": seats(" ".join(shown.values())),
        "proposals": [(table[leader], seats(team), seats(yes)) for leader, team, yes, _, _ in lines],
        "quests": [(seats(team), int(fails)) for _, team, _, fails, _ in lines if fails],
        "failed": [card == "fail" for _, team, _, fails, card in lines if fails and seat in seats(team)],
        "voting_on": proposed and (table[proposed[1]], seats(proposed[2])),
    }


@pytest.mark.parametrize("options", [{}, {"players": 10, "roles": ["percival", "morgana", "mordred", "oberon"]}])
@pytest.mark.parametrize("bot", ["random", "naive"])
def test_the_prompt_gives_back_every_fact_of_the_match(options, bot):
    game = make_game("avalon", view="compact", **options)
    for decision, _ in (turn for episode in play_bots(game, 4, good=bot, evil=bot) for turn in episode.turns):
        known, board = decision.knowledge, decision.knowledge.board
        assert rebuilt(decision.messages[-1]["content"], decision.seat, game.seats) == {
            "role": known.sight.role,
            "evil": tuple(sorted(known.sight.evil)),
            "mages": tuple(sorted(known.sight.mages)),
            "proposals": [
                (leader, tuple(sorted(team)), tuple(seat for seat, yes in enumerate(ballots) if yes))
                for leader, team, ballots, _ in board.proposals
            ],
            "quests": [(tuple(sorted(quest.team)), quest.fails) for quest in board.quests],
            "failed": list(known.cards),
            "voting_on": (board.leader, tuple(sorted(board.team))) if board.phase == "vote" else None,
        }


def test_a_proposal_takes_at_most_twelve_words_and_marks():
    """Each of these is one token of SmolLM2's, and so is the line's end."""
    for episode in play_bots(make_game("avalon", view="compact"), 20, good="random"):
        for line in episode.turns[-1].decision.messages[-1]["content"].splitlines()[1:-1]:
            assert len(re.findall(r"\w+|:", line.partition(" fails")[0])) + 1 <= 12


@pytest.mark.parametrize("view", ["brief", "transcript", "compact"])
@pytest.mark.parametrize("options", [{}, {"players": 7, "roles": ["percival", "morgana", "oberon"]}, {"merlin": False}])
def test_the_deducing_bots_play_legally_and_never_rule_out_the_truth(view, options):
    game = make_game("avalon", view=view, **options)
    for episode in play_bots(game, 2, good="bayes", evil="logic") + play_bots(game, 2, good="logic", evil="bayes"):
        evil = frozenset(seat for seat, role in enumerate(episode.roles) if role in EVIL_ROLES)
        truth = (evil, episode.roles.index("merlin") if "merlin" in episode.roles else None)
        assert not any(episode.unreadable)
        assert all(belief(d.knowledge.board, d.knowledge.sight)[truth] > 0 for d, _ in episode.turns[-8:])


def good_wins(count, good, evil, **options):
    episodes = play_bots(make_game("avalon", view="compact", **options), count, good=good, evil=evil)
    return sum(episode.ending.reason == "good_quests" for episode in episodes) / count


@pytest.mark.slow
def test_bayes_beats_naive_on_both_sides():
    plain = good_wins(600, "naive", "naive")
    assert good_wins(600, "bayes", "naive") > plain + 0.1
    assert good_wins(600, "naive", "bayes") < plain - 0.1


@pytest.mark.slow
def test_five_logic_bots_give_good_the_published_rate():
    """The published bot shoots at any of the five seats, which our rules otherwise do not allow."""
    assert good_wins(3000, "logic", "logic", fifth_vote="printed", assassination="anyone") == pytest.approx(
        0.259, abs=0.025
    )
