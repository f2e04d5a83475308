"""Deals matches and assigns players to their seats."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from random import Random
from typing import Any

from selfplay.arena.arena import Match
from selfplay.core.episode import NOBODY, Episode, Player
from selfplay.core.game import Game, Lesson
from selfplay.core.seeds import Split, derive

Lineup = Mapping[str, Player]
"""Players by seat (`seat0`), role or policy. The most specific entry wins."""


def seat_key(seat: int) -> str:
    return f"seat{seat}"


def lineup_keys(game: Game) -> list[str]:
    return list(dict.fromkeys([*game.policy_names, *game.policies, *map(seat_key, range(game.seats))]))


def sides(game: Game) -> list[str]:
    """Return the opposing sides: the policies, or in a game of one policy its roles, or failing that its seats."""
    roles = [role for role, policy in game.policies.items() if policy in game.contestants]
    for keys in (game.contestants, roles):
        if len(keys) > 1:
            return list(keys)
    return roles if game.officials else list(map(seat_key, range(game.seats)))


def policy_of(game: Game, side: str) -> str:
    return side if side in game.policy_names else game.contestants[0]


def seats_of_side(game: Game, key: str, episode: Episode) -> list[int]:
    """Return the seats that a policy, role or seat key stands for."""
    present = ((seat, role) for seat, role in enumerate(episode.roles) if episode.players[seat] != NOBODY)
    return [seat for seat, role in present if key in (game.policies[role], role, seat_key(seat))]


def seated(game: Game, lineup: Lineup, seat: int, role: str) -> Player:
    return lineup.get(seat_key(seat)) or lineup.get(role) or lineup[game.policies[role]]


def deal_group(
    game: Game, lineup: Lineup, split: Split, seed: int, group: int, size: int = 1, deal: Any = None
) -> Iterator[Match]:
    """Deal `size` matches from one deal against the same players. The split is part of every seed."""
    for index in range(size):
        match_seed = derive(split, seed, group, index, "players")
        try:
            deal = game.deal(_deal_rng(split, seed, group), split) if deal is None else deal
            begin = partial(game.begin, deal, derive(split, seed, group, index, "chance"))
            state = begin()
        except Exception as error:
            error.add_note(f"In dealing the {game.name} match with seed {match_seed}")
            raise
        players = [seated(game, lineup, seat, role) for seat, role in enumerate(state.roles)]
        yield Match(state, players, match_seed, group, begin)


def training_deals(game: Game, seed: int, lessons: Sequence[Lesson], groups: Iterable[int]) -> Iterator[Any]:
    """Draw the deals of some of a step's groups.

    A game that lists its deals gets each equally often, which removes the deal's variance from the gradient.
    """
    listed, rng = game.deals(), Random(derive("train", seed, "deals"))
    if not listed or any(lesson.level or lesson.scenario for lesson in lessons):
        return (game.deal_lesson(_deal_rng("train", seed, group), "train", lessons[group]) for group in groups)
    repeats, rest = divmod(len(lessons), len(listed))
    balanced = [*listed] * repeats + rng.sample(listed, rest)
    rng.shuffle(balanced)
    return (balanced[group] for group in groups)


def _deal_rng(split: Split, seed: int, group: int) -> Random:
    return Random(derive(split, seed, group, "deal"))


def deal_matches(
    game: Game, lineup: Lineup, split: Split, seed: int, count: int, lesson: Lesson | None = None
) -> Iterator[Match]:
    """Deal `count` matches, each from a deal of its own."""
    for group in range(count):
        deal = None if lesson is None else game.deal_lesson(_deal_rng(split, seed, group), split, lesson)
        yield from deal_group(game, lineup, split, seed, group, deal=deal)
