"""The opponent pool: keeps snapshots, samples opponents, and updates their ratings and priorities."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, cycle, islice
from random import Random
from statistics import fmean
from typing import Any, NamedTuple

from selfplay.arena.seating import seats_of_side, sides
from selfplay.config.sections import LeagueConfig
from selfplay.core.episode import Episode
from selfplay.core.game import Game
from selfplay.core.seeds import derive
from selfplay.league.ratings import Rating, Ratings, rate

LATEST, ASSIGNED = "latest", "assigned"
SCORE_DECAY = 0.95  # for each group, so that a snapshot which has been overtaken loses its priority
MIN_PRIORITY = 0.01

Opponent = int | str | None
"""A snapshot's round, a bot's name, or None for the latest policies."""


class Pairing(NamedTuple):
    """One group's matchup: a learner plays `side`, and `opponent` plays the other sides."""

    side: str
    opponent: Opponent


def _name(opponent: Opponent) -> str:
    return LATEST if opponent is None else opponent if isinstance(opponent, str) else f"round {opponent}"


def side_returns(game: Game, episode: Episode) -> dict[str, float]:
    seats = {side: seats_of_side(game, side, episode) for side in sides(game)}
    return {side: sum(episode.returns[seat] for seat in held) / len(held) for side, held in seats.items() if held}


class League:
    def __init__(self, game: Game, owners: Mapping[str, str], settings: Mapping[str, LeagueConfig]) -> None:
        """`owners` names the policy of each side that is not frozen, and `settings` are by policy."""
        self._game, self._owners, self._settings = game, owners, settings
        self.pool: list[int] = []
        self.ratings: Ratings = {}
        self._scores: dict[str, dict[str, float]] = {side: {} for side in owners}
        """Each side's moving average score against each snapshot, from 0 to 1."""

    def add_snapshot(self, round_number: int) -> None:
        """Add a round to the pool, and drop the oldest if it is full. A pool that nobody samples from stays empty."""
        if sizes := [mix.pool_size for mix in self._settings.values() if mix.uniform or mix.prioritised]:
            self.pool = [*self.pool, round_number][-max(sizes) :]
        for by_player in self.ratings.values():
            if LATEST in by_player:
                by_player[_name(round_number)] = by_player[LATEST]

    def draw(self, learners: Sequence[str], groups: int, seed: int) -> list[Pairing]:
        """Pair each group with an opponent. The learners' sides take the groups in turn."""
        learning = [side for side, policy in self._owners.items() if policy in learners]
        Random(derive(seed, "sides")).shuffle(learning)
        opponents = {}
        for index, side in enumerate(learning):
            count = len(range(index, groups, len(learning)))
            opponents[side] = iter(self._opponents(side, count, Random(derive(seed, "league", side))))
        return [Pairing(side, next(opponents[side])) for side in islice(cycle(learning), groups)]

    def _opponents(self, side: str, count: int, rng: Random) -> list[Opponent]:
        """Sample opponents, stratified by kind. Few snapshots play in a step, since each needs its own KV cache."""
        mix = self._settings[self._owners[side]]
        pool: Sequence[Opponent] = self.pool[-mix.pool_size :] or [None]
        priorities = [max(1 - self._scores[side].get(_name(past), 0.5), MIN_PRIORITY) ** 2 for past in pool]
        bots = mix.bot_names or (self._game.reference_bot,)
        kinds: list[tuple[float, Sequence[Opponent]]] = [
            (mix.latest, [None]),
            (mix.uniform, rng.choices(pool, k=mix.snapshots_per_step)),
            (mix.prioritised, rng.choices(pool, priorities, k=mix.snapshots_per_step)),
            (mix.bots, rng.sample(bots, len(bots))),
        ]
        bounds, offset = list(accumulate(weight for weight, _ in kinds)), rng.random()
        chosen = [kinds[bisect_right(bounds, (index + offset) / count * bounds[-1])][1] for index in range(count)]
        return [candidates[index % len(candidates)] for index, candidates in enumerate(chosen)]

    def record(self, pairings: Sequence[Pairing], results: Sequence[tuple[int, Mapping[str, float]]]) -> None:
        """Update priorities and ratings from each match's group and its return for each side."""
        groups = defaultdict(list)
        for group, returns in results:
            groups[group].append(returns)
        low, high = self._game.payoff_range
        for group, matches in groups.items():
            side, opponent = pairings[group]
            if isinstance(opponent, int) and (earned := [returns[side] for returns in matches if side in returns]):
                old = self._scores[side].get(_name(opponent), 0.5)
                new = max(0.0, (fmean(earned) - low) / (high - low))
                self._scores[side][_name(opponent)] = SCORE_DECAY * old + (1 - SCORE_DECAY) * new
            if len(matches[0]) > 1:  # one match for each group, because the others repeat its deal
                players = dict.fromkeys(sides(self._game), ASSIGNED) | dict.fromkeys(self._owners, _name(opponent))
                rate(self.ratings, players | {side: LATEST}, matches[0])

    def to_json(self) -> dict[str, Any]:
        ratings = {side: {name: r._asdict() for name, r in rated.items()} for side, rated in self.ratings.items()}
        return {"pool": self.pool, "ratings": ratings, "scores": self._scores}

    def load(self, state: Mapping[str, Any]) -> None:
        self.pool, self._scores = state["pool"], state["scores"]
        self.ratings = {
            side: {name: Rating(**r) for name, r in rated.items()} for side, rated in state["ratings"].items()
        }
