"""Tries a game that runs a user's program. Its matches may have effects and need not repeat, so few are played."""

from collections.abc import Iterator
from statistics import fmean

from selfplay.arena.arena import play
from selfplay.arena.seating import deal_matches
from selfplay.core.game import Game
from selfplay.players.bot import bots_in_all_seats
from selfplay.support.errors import SelfplayError
from selfplay.support.terminal import quoted


def try_program(game: Game, matches: int, seed: int, show: bool) -> Iterator[str]:
    """Play against the random bot, and yield the lines of a summary."""
    game.counts_failures = False
    episodes = play(deal_matches(game, bots_in_all_seats(game, "random"), "train", seed, matches))
    if not (counted := [episode for episode in episodes if episode.counts]):
        raise SelfplayError(f"{game.setting}: no completion was asked of `base_url` in {matches} matches")
    for decision, reply in counted[0].turns if show else ():
        yield from (f"{message['role']}: {message['content']}" for message in decision.messages)
        yield f"{decision.role} replies: {reply.text}\n"
    failures = [episode.failure for episode in counted if episode.failure]
    if broken := [episode.failure for episode in counted if episode.details.get("broken")]:
        raise SelfplayError(f"the agent is broken: {broken[0]}")
    if all(episode.ending.reason == "time_limit" for episode in counted):
        raise SelfplayError(f"the agent ran out of time in every match. The first: {failures[0]}")
    yield f"{game.setting}: {len(counted) - len(failures)} of {matches} matches against the random bot finished."
    for seat, role in enumerate(counted[0].roles):
        if returns := [episode.returns[seat] for episode in counted if episode.players[seat]]:
            asked = sum(decision.seat == seat for episode in counted for decision, _ in episode.turns) / len(returns)
            yield f"  {role}: mean return {fmean(returns):.3f}, {asked:.1f} completions a match"
        else:
            yield f"  {role}: never asked"
    if failures:
        yield f"{len(failures)} failed, and got the worst pay. The first: {quoted(failures[0], 600)}"
    if len(failures) == len(counted):
        yield "Random replies may cause that in a sound agent, but its reward is untested."
    yield "Repeatability, secrets and cheats are not checked, since the program runs outside the game."
