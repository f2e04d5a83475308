"""Turns episodes into an advantage for each decision, comparing like with like. Imports no torch."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from statistics import fmean, pstdev
from typing import NamedTuple

from selfplay.core.episode import Episode, Trace
from selfplay.core.seeds import derive


class Credited(NamedTuple):
    trace: Trace
    advantage: float
    group: int


class Credit(NamedTuple):
    decisions: list[Credited]
    has_signal: dict[int, bool]
    """For each group, whether any advantage is not zero."""


def centred(returns: Sequence[float], scale: bool = False) -> list[float]:
    if min(returns) == max(returns):  # exactly zero, which subtracting a rounded mean would miss
        return [0.0] * len(returns)
    mean, deviation = fmean(returns), pstdev(returns) if scale else 1.0
    return [(value - mean) / deviation for value in returns]


def group_relative(episodes: Sequence[Episode], policy: str, scale: bool = False) -> Credit:
    """A seat's return minus the mean for that seat and role over its group, for each of its decisions."""
    peers: dict[tuple[int, int, str], list[int]] = defaultdict(list)
    for index, episode in enumerate(episodes):
        for seat in episode.seats_of(policy):
            peers[episode.group, seat, episode.roles[seat]].append(index)
    advantages: list[dict[int, float]] = [{} for _ in episodes]
    has_signal: dict[int, bool] = defaultdict(bool)
    for (group, seat, _), indices in peers.items():
        values = centred([episodes[index].returns[seat] for index in indices], scale)
        has_signal[group] |= any(values)
        for index, value in zip(indices, values, strict=True):
            advantages[index][seat] = value
    decisions = [
        Credited(reply.trace, by_seat[decision.seat], episode.group)
        for episode, by_seat in zip(episodes, advantages, strict=True)
        for decision, reply in episode.turns
        if decision.seat in by_seat and reply.trace and reply.trace.draws
    ]
    return Credit(decisions, dict(has_signal))


def shuffle_rewards(episodes: Sequence[Episode], seed: int) -> list[Episode]:
    """A control: within each group, hand each match the rewards of a random one, so that they say nothing."""
    groups = defaultdict(list)
    for episode in episodes:
        groups[episode.group].append(episode)
    return [
        replace(episode, returns=donor.returns)
        for number, group in groups.items()
        for episode, donor in zip(group, Random(derive(seed, number)).sample(group, len(group)), strict=True)
    ]
