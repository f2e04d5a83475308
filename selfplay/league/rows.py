"""Chooses the stored row of each training group: in shuffled passes, with replays of rows whose rewards vary."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from random import Random
from statistics import fmean
from typing import Any, NamedTuple

from selfplay.config.sections import RowsConfig
from selfplay.core.episode import Episode
from selfplay.core.game import Game, RowPool
from selfplay.core.seeds import derive
from selfplay.league.schedule import Phase

ROWS_REMEMBERED = 4096
"""For each pool, the rows last played. Their statistics are copied before every step, so they must stay few."""
OLD_MATCHES = 2
"""A row's earlier rewards count as this many matches beside its latest group."""
FRESH_WINDOW = 100
"""The groups over which the variance of a fresh row is averaged."""


class Pick(NamedTuple):
    """A group's row. It is None where the pool is empty, and the game makes one up."""

    pool: str
    row: int | None = None
    is_replay: bool = False


class Rewards(NamedTuple):
    """The moments of a row's rewards. For rewards of 0 and 1, these are p and p(1 - p)."""

    mean: float
    variance: float

    def towards(self, new: "Rewards", weight: float) -> "Rewards":
        """Return the moments of the mixture in which `new` has this weight."""
        gap = new.mean - self.mean
        within = self.variance + weight * (new.variance - self.variance)
        return Rewards(self.mean + weight * gap, within + weight * (1 - weight) * gap**2)


def rewards_of(group: Sequence[Episode], learners: Sequence[str]) -> Rewards | None:
    """Measure the variance among seats that credit compares, since a gap between two roles teaches neither."""
    by_peers = defaultdict(list)
    for episode in group:
        for seat, player in enumerate(episode.players):
            if player in learners:
                peers = episode.peers[seat] if episode.peers else seat
                by_peers[episode.roles[seat], peers].append(episode.returns[seat])
    if not by_peers:
        return None
    squares = []
    for returns in by_peers.values():
        mean = fmean(returns) if min(returns) < max(returns) else returns[0]  # a tie must give exactly 0
        squares += [(value - mean) ** 2 for value in returns]
    return Rewards(fmean(value for returns in by_peers.values() for value in returns), fmean(squares))


def pools_of(game: Game, policies: Sequence[str]) -> dict[str, RowPool]:
    """Return the pools of policies that take a phase's groups in turn."""
    pools: dict[str, RowPool] = {}
    for policy in policies:
        for name, (size, share) in game.row_pools(policy).items():
            earlier = pools[name].share if name in pools else 0.0
            pools[name] = RowPool(size, earlier + share / len(policies))
    return pools


@lru_cache(16)
def _shuffled(size: int, seed: int) -> list[int]:
    return Random(seed).sample(range(size), size)


class _Deck:
    """One phase's way through one pool."""

    def __init__(self, size: int, seed: int) -> None:
        self.size, self._seed = size, seed
        self.fresh = self.replays = 0
        self._fresh_variance = 0.0
        self._recent: dict[int, Rewards] = {}

    def picks(self, rng: Random, fresh_share: float) -> Iterator[tuple[int, bool]]:
        """Yield a step's rows, each with whether it is a replay. No replay repeats a row of the step."""
        variances = {row: rewards.variance for row, rewards in self._recent.items() if rewards.variance}
        position = self.fresh
        while True:
            row = self._replay(rng, variances) if variances and rng.random() >= fresh_share else None
            is_replay = row is not None
            if row is None:
                finished, place = divmod(position, self.size)
                row, position = _shuffled(self.size, derive(self._seed, finished))[place], position + 1
            variances.pop(row, None)
            yield row, is_replay

    def _replay(self, rng: Random, variances: Mapping[int, float]) -> int | None:
        """Draw a row by its variance, and keep it as far as it promises more than a fresh one.

        Where all rows vary alike, little is replayed, so variety is given up only for a gain.
        """
        (row,) = rng.choices(list(variances), list(variances.values()))
        return row if rng.random() * variances[row] >= self._fresh_variance else None

    def remember(self, row: int, is_replay: bool, rewards: Rewards | None, matches: int) -> None:
        """Learn from a group that has been counted. A row that gave no reward is forgotten."""
        if not is_replay:
            variance = rewards.variance if rewards else 0.0
            self._fresh_variance += (variance - self._fresh_variance) / min(self.fresh, FRESH_WINDOW)
        old = self._recent.pop(row, None)
        if rewards:
            self._recent[row] = old.towards(rewards, matches / (matches + OLD_MATCHES)) if old else rewards
        if len(self._recent) > ROWS_REMEMBERED:
            del self._recent[next(iter(self._recent))]

    def to_json(self) -> dict[str, Any]:
        recent = [[row, *rewards] for row, rewards in self._recent.items()]
        return {"fresh": self.fresh, "replays": self.replays, "fresh_variance": self._fresh_variance, "recent": recent}

    def load(self, state: Mapping[str, Any]) -> None:
        self.fresh, self.replays, self._fresh_variance = state["fresh"], state["replays"], state["fresh_variance"]
        self._recent = {row: Rewards(*moments) for row, *moments in state["recent"] if row < self.size}


class RowOrder:
    """Phases with the same learners share their passes and statistics, and others have their own."""

    def __init__(self, game: Game, settings: RowsConfig, seed: int) -> None:
        self._game, self._settings, self._seed = game, settings, seed
        self._decks: dict[str, dict[str, _Deck]] = defaultdict(dict)

    @property
    def prioritises(self) -> bool:
        return self._settings.order == "prioritised"

    def draw(self, phase: Phase, policies: Sequence[str], seed: int) -> list[Pick]:
        """Pick a row for each group, given the policy that it is played for, and change nothing.

        There are no picks where the game draws for itself.
        """
        pools = pools_of(self._game, list(dict.fromkeys(policies))) if self._settings.order != "random" else {}
        if not pools:
            return []
        rng = Random(derive(seed, "rows"))
        decks = {name: self._deck(phase.name, name, size) for name, (size, _) in pools.items() if size}
        rows = {name: deck.picks(rng, self._settings.fresh) for name, deck in decks.items()}
        names = {policy: self._pool_names(policy, policies.count(policy), rng) for policy in dict.fromkeys(policies)}
        chosen = [next(names[policy]) for policy in policies]
        return [Pick(name, *next(rows[name])) if name in rows else Pick(name) for name in chosen]

    def _pool_names(self, policy: str, groups: int, rng: Random) -> Iterator[str]:
        """Share a policy's groups among its pools, each within one group of its share."""
        pools, offset = self._game.row_pools(policy), rng.random()
        bounds = list(accumulate(pool.share for pool in pools.values()))
        for group in range(groups):
            yield list(pools)[bisect_right(bounds[:-1], (group + offset) / groups * bounds[-1])]

    def _deck(self, phase: str, pool: str, size: int) -> _Deck:
        known = self._decks.get(phase, {}).get(pool)
        return known or _Deck(size, derive(self._seed, "rows", phase, pool))

    def record(self, phase: Phase, picks: Sequence[Pick], measured: Mapping[int, tuple[Rewards | None, int]]) -> None:
        """Move on by a step's picks. `measured` has each scored group's rewards and number of matches."""
        for group, (pool, row, is_replay) in enumerate(picks):
            if row is not None:
                deck = self._decks[phase.name][pool] = self._deck(phase.name, pool, self._sizes[pool])
                deck.fresh, deck.replays = deck.fresh + (not is_replay), deck.replays + is_replay
                if self.prioritises:
                    deck.remember(row, is_replay, *measured.get(group, (None, 0)))

    @property
    def _sizes(self) -> dict[str, int]:
        return {name: pool.size for name, pool in pools_of(self._game, self._game.contestants).items()}

    def dealt(self, phase: Phase) -> int:
        """Count the stored rows that the phase's learners have been dealt, replays included."""
        return sum(deck.fresh + deck.replays for deck in self._decks.get(phase.name, {}).values())

    def to_json(self) -> dict[str, Any]:
        return {phase: {pool: deck.to_json() for pool, deck in decks.items()} for phase, decks in self._decks.items()}

    def load(self, state: Mapping[str, Any]) -> None:
        self._decks.clear()
        for phase, decks in state.items():
            for pool, saved in decks.items():
                self._decks[phase][pool] = self._deck(phase, pool, self._sizes[pool])
                self._decks[phase][pool].load(saved)
