"""The play stage: computes the final rewards of a step's matches."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from selfplay.arena.overlong import OverlongTally
from selfplay.cluster.ranks import Ranks
from selfplay.core.episode import Episode
from selfplay.core.game import Game, Outcome
from selfplay.learn.overlong import LengthPenalty, penalised


class Rollouts(NamedTuple):
    episodes: list[Episode]
    """This rank's matches, with their final returns."""
    outcomes: list[Outcome]
    """All ranks' scored matches, with their returns before `Game.settle`."""


def settled(game: Game, episodes: list[Episode], ranks: Ranks, penalties: Mapping[str, LengthPenalty] = {}) -> Rollouts:
    """Let the game settle the rewards that depend on other matches, and add each policy's penalty for length."""
    overlong = OverlongTally()
    for episode in episodes:
        overlong.add(episode)
    overlong.check(ranks)
    outcomes = ranks.in_order([(e.group, Outcome(e.group, e.returns, e.details)) for e in episodes if e.counts])
    if (settled_returns := game.settle(outcomes)) is not None:
        groups = {episode.group for episode in episodes}
        returns = (
            rewards for outcome, rewards in zip(outcomes, settled_returns, strict=True) if outcome.group in groups
        )
        episodes = [replace(episode, returns=next(returns)) if episode.counts else episode for episode in episodes]
    return Rollouts([penalised(episode, penalties) for episode in episodes], outcomes)
