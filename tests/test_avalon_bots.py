from collections import Counter

import pytest

from selfplay import make_game
from selfplay.arena.arena import play, play_lazily
from selfplay.arena.seating import deal_matches
from selfplay.players.bot import BotPlayer


def matches(count, good="naive", evil="naive", **options):
    game = make_game("avalon", **options)
    return deal_matches(game, {"good": BotPlayer(game, good), "evil": BotPlayer(game, evil)}, "test", 0, count)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("good", "options", "reference"),
    [
        ("naive", {}, (39.5, 41.2, 19.3, 0)),
        ("naive", {"fifth_vote": "printed", "view": "transcript"}, (11.9, 27.9, 5.9, 54.2)),
        ("yielding", {"fifth_vote": "printed", "view": "transcript"}, (39.5, 41.2, 19.3, 0)),
    ],
)
def test_naive_play_matches_avalonbench_cause_by_cause(good, options, reference):
    endings, sequences = Counter(), set()
    for episode in play_lazily(matches(5000, good, **options), 16):
        endings[episode.ending.reason] += 1
        sequences.add(tuple((p.leader, p.team) for p in episode.turns[-1].decision.knowledge.board.proposals))
    causes = ("good_quests", "evil_quests", "evil_assassination", "evil_rejections")
    assert [endings[cause] / 50 for cause in causes] == pytest.approx(reference, abs=3)
    assert len(sequences) > 4000


@pytest.mark.slow
def test_reading_votes_wins_about_four_in_five():
    wins = sum(e.ending.reason != "good_quests" for e in play_lazily(matches(1500, evil="vote_reader"), 16))
    assert wins / 15 == pytest.approx(79, abs=3.5)


def test_matches_are_the_same_alone_and_interleaved():
    alone, together = (play(matches(30), in_flight) for in_flight in (1, 30))
    assert [episode.to_json() for episode in alone] == [episode.to_json() for episode in together]


def test_each_decision_is_asked_once():
    asked = []

    class Counting(BotPlayer):
        def answer(self, decisions, seeds):
            asked.extend(seeds)
            return super().answer(decisions, seeds)

    game = make_game("avalon", view="transcript")
    (episode,) = play(deal_matches(game, dict.fromkeys(["good", "evil"], Counting(game, "naive")), "test", 1, 1))
    assert len(asked) == len(set(asked)) == len(episode.turns)
    cards = [turn for turn in episode.turns if turn.decision.knowledge.board.phase == "quest"]
    assert len({(len(t.decision.knowledge.board.quests), t.decision.seat) for t in cards}) == len(cards) >= 7


def test_the_splits_share_no_match():
    game = make_game("avalon")
    lineup = dict.fromkeys(game.policy_names, BotPlayer(game, "naive"))
    seeds = [m.seed for split in ("train", "validation", "test") for m in deal_matches(game, lineup, split, 0, 200)]
    assert len(set(seeds)) == 600
