"""Deals matches and decides who sits where."""

from collections.abc import Iterator, Mapping
from random import Random

from selfplay.arena.arena import Match
from selfplay.core.episode import Player
from selfplay.core.game import Game
from selfplay.core.seeds import Split, derive

Lineup = Mapping[str, Player]
"""Players by seat (`seat0`), role or policy. The most specific entry wins."""


def seat_key(seat: int) -> str:
    return f"seat{seat}"


def lineup_keys(game: Game) -> list[str]:
    return list(dict.fromkeys([*game.policy_names, *game.policies, *map(seat_key, range(game.seats))]))


def seated(game: Game, lineup: Lineup, seat: int, role: str) -> Player:
    return lineup.get(seat_key(seat)) or lineup.get(role) or lineup[game.policies[role]]


def deal_group(game: Game, lineup: Lineup, split: Split, seed: int, group: int, size: int = 1) -> Iterator[Match]:
    """`size` matches from one deal against the same players. The split is part of every seed."""
    deal = game.deal(Random(derive(split, seed, group, "deal")), split)
    for index in range(size):
        state = game.begin(deal, derive(split, seed, group, index, "chance"))
        players = [seated(game, lineup, seat, role) for seat, role in enumerate(state.roles)]
        yield Match(state, players, derive(split, seed, group, index, "players"), group)


def deal_matches(game: Game, lineup: Lineup, split: Split, seed: int, count: int) -> Iterator[Match]:
    """`count` matches, each from a deal of its own."""
    for group in range(count):
        yield from deal_group(game, lineup, split, seed, group)
