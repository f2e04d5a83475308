"""Does one statement change a vote? The same held-out votes are asked after an accusation and after an empty remark.

Each is a Servant's vote on a team that it is on. In the latest round of talk, one speaker who is off the team either
has nothing to add or accuses one of the listener's team mates. All else is as the talking bots played it.
"""

import argparse
from collections.abc import Iterator
from random import Random

from selfplay import make_game
from selfplay.arena.arena import play
from selfplay.arena.seating import deal_matches
from selfplay.config.sections import ModelConfig, SamplingConfig
from selfplay.core.decision import Decision
from selfplay.core.game import Game
from selfplay.evaluation.intervals import average, rate
from selfplay.games.avalon.forms import APPROVE, BALLOT
from selfplay.games.avalon.talk import ACCUSE, NOTHING, sentence
from selfplay.players.bot import BotPlayer
from selfplay.players.roster import Roster
from selfplay.players.sources import read_sources
from selfplay.results.tables import percentage


def paired_votes(game: Game, matches: int) -> Iterator[tuple[Decision, Decision]]:
    """One pair from each match, so that the pairs are independent."""
    lineup, rng = dict.fromkeys(game.policy_names, BotPlayer(game, "talker")), Random(0)
    for episode in play(deal_matches(game, lineup, "test", 0, matches)):
        votes = [
            d for d, _ in episode.turns if d.form is BALLOT and d.role == "servant" and d.seat in d.knowledge.board.team
        ]
        if not votes:
            continue
        vote = rng.choice(votes)
        known, team = vote.knowledge, vote.knowledge.board.team
        edited = rng.choice([own for own in known.talk[-game.seats :] if own.seat not in team])
        mate = rng.choice([seat for seat in team if seat != vote.seat])
        talks = (
            [own._replace(text=text) if own is edited else own for own in known.talk]
            for text in (sentence(NOTHING), sentence(ACCUSE, mate))
        )
        quiet, accusing = (vote.with_knowledge(known._replace(talk=tuple(talk))) for talk in talks)
        yield quiet, accusing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("players", nargs="+", help="bots or runs, as for players.good")
    parser.add_argument("--view", default="brief")
    parser.add_argument("--matches", type=int, default=1000)
    arguments = parser.parse_args()
    game = make_game("avalon", talk=True, view=arguments.view)
    pairs, roster = list(paired_votes(game, arguments.matches)), Roster(game)
    for spec in arguments.players:
        sources = read_sources(game, {"good": spec}, ModelConfig(name="HuggingFaceTB/SmolLM2-135M-Instruct"))
        player = roster.lineup(sources, SamplingConfig(), greedy=True)["good"]
        quiet, accused = (
            [reply.text == APPROVE for reply in player.answer(own, range(len(own)))] for own in zip(*pairs, strict=True)
        )
        change = average([after - before for before, after in zip(quiet, accused, strict=True)])
        estimates = {"approves": rate(quiet), "after an accusation": rate(accused), "change": change}
        print(
            f"{spec}, {len(pairs)} votes:",
            *(f"{k} {percentage(v.mean, v.low, v.high)};" for k, v in estimates.items()),
        )


if __name__ == "__main__":
    main()
