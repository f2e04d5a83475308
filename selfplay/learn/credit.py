"""Advantage estimators: group-relative, running baseline and GAE, and a shuffled control. Imports no torch."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from random import Random
from statistics import fmean, pstdev
from typing import NamedTuple

from selfplay.cluster.ranks import Ranks
from selfplay.core.episode import Episode, Player, Student, Trace
from selfplay.core.game import Outcome
from selfplay.core.seeds import derive


class Play(NamedTuple):
    """One seat's rollout in one match: its completions that have a sampled token, and the return-to-go of each."""

    group: int
    match: int
    seat: int
    role: str
    traces: list[Trace]
    to_go: list[float]
    """The return from each decision on, with the last value repeated. A seat without decisions has its return."""
    paid_per_turn: bool
    peers: Hashable = None
    """Plays of one role with equal `peers` share a baseline. With None, plays of the same seat do."""
    turns: Sequence[int] = ()
    """The traces' indices in `Episode.turns`."""

    @property
    def kind(self) -> Hashable:
        return self.group, self.seat if self.peers is None else self.peers, self.role

    def to_go_at(self, step: int) -> float:
        return self.to_go[min(step, len(self.traces))]


Advantages = list[list[float]]
"""One for each decision of each play."""


class Context(NamedTuple):
    """What `Algorithm.credit` can use besides this rank's plays."""

    ranks: Ranks
    baselines: dict[str, float]
    """A copy of the policy's running means. Credit may change it, and the update keeps the result."""
    values: Callable[[Sequence[Trace]], list[float]]
    """Returns the value head's prediction at each decision."""
    episodes: Sequence[Episode] = ()
    """`Play.match` is an index into these."""
    seed: int = 0
    student: Student | None = None
    """The policy that played, if it is a language model or a lookup table."""
    frozen: Mapping[str, Player] = {}
    """The players that the algorithm's `frozen_players` named."""
    outcomes: Sequence[Outcome] = ()
    """The step's matches on all ranks, as `Game.settle` got them."""


def plays_of(episodes: Sequence[Episode], policy: str) -> list[Play]:
    plays: list[Play] = []
    for match, episode in enumerate(episodes):
        peers = episode.peers or [None] * len(episode.roles)
        by_seat = {
            seat: Play(episode.group, match, seat, episode.roles[seat], [], [], bool(episode.earned), peers[seat])
            for seat in episode.seats_of(policy)
        }
        turns = defaultdict(list)
        for index, (decision, reply) in enumerate(episode.turns):
            if (play := by_seat.get(decision.seat)) and reply.trace and reply.trace.sampled:
                play.traces.append(reply.trace)
                turns[play.seat].append(index)
                play.to_go.append(episode.returns[play.seat] - (episode.earned[index] if episode.earned else 0.0))
        for play in by_seat.values():
            play.to_go.append(play.to_go[-1] if play.to_go else episode.returns[play.seat])
        plays += [play._replace(turns=turns[seat]) for seat, play in by_seat.items()]
    return plays


def centred(returns: Sequence[float], scale: bool = False) -> list[float]:
    if min(returns) == max(returns):  # exactly zero, which subtracting a rounded mean would miss
        return [0.0] * len(returns)
    mean, deviation = fmean(returns), pstdev(returns) if scale else 1.0
    return [(value - mean) / deviation for value in returns]


def left_out(returns: Sequence[float]) -> list[float]:
    """Return each return minus the mean of the others."""
    return [value * len(returns) / max(len(returns) - 1, 1) for value in centred(returns)]


def group_relative(plays: Sequence[Play], compare: Callable[[Sequence[float]], list[float]]) -> Advantages:
    """Apply `compare` to the returns of each seat and its peers in the group, at each decision in turn."""
    peers = defaultdict(list)
    for index, play in enumerate(plays):
        peers[play.kind].append(index)
    advantages: Advantages = [[] for _ in plays]
    for indices in peers.values():
        compared: list[float] = []
        for step in range(max(len(plays[index].traces) for index in indices)):
            if not step or plays[indices[0]].paid_per_turn:
                compared = compare([plays[index].to_go_at(step) for index in indices])
            for index, value in zip(indices, compared, strict=True):
                if step < len(plays[index].traces):
                    advantages[index].append(value)
    return advantages


def prompt_relative(plays: Sequence[Play], compare: Callable[[Sequence[float]], list[float]]) -> Advantages:
    """Apply `compare` to the decisions of a group that had the same prompt, so that none answers for an earlier one."""
    alike = defaultdict(list)
    for index, play in enumerate(plays):
        for step, trace in enumerate(play.traces):
            alike[play.kind, trace.prompt].append((index, step))
    advantages = no_advantages(plays)
    for decisions in alike.values():
        compared = compare([plays[index].to_go[step] for index, step in decisions])
        for (index, step), value in zip(decisions, compared, strict=True):
            advantages[index][step] = value
    return advantages


def zero_variance_groups(plays: Sequence[Play]) -> set[int]:
    """Return the groups of several matches in which each seat always got the same rewards."""
    distinct_returns, matches = defaultdict(set), defaultdict(set)
    for play in plays:
        distinct_returns[play.group, play.kind].add(tuple(play.to_go) if play.paid_per_turn else play.to_go[0])
        matches[play.group].add(play.match)
    varied = {group for (group, _), returns in distinct_returns.items() if len(returns) > 1}
    return {group for group, members in matches.items() if len(members) > 1} - varied


def role_relative(plays: Sequence[Play], context: Context, decay: float) -> Advantages:
    """Subtract the role's running mean, which each match reads before it updates it.

    Every rank goes through all ranks' matches in the same order, and so keeps the same means.
    """

    def key(play: Play, step: int) -> str:
        return f"{play.role}, decision {step + 1}" if play.paid_per_turn else play.role

    by_match: dict[tuple[int, int], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for play in plays:
        for step in range(len(play.traces) if play.paid_per_turn else 1):
            by_match[play.group, play.match][key(play, step)].append(play.to_go[step])
    means, baselines = context.baselines, {}
    for match, by_key in context.ranks.in_order([(match, (match, dict(by_key))) for match, by_key in by_match.items()]):
        baselines[match] = before = {name: means.get(name, 0.0) for name in by_key}
        for name, returns in by_key.items():
            if math.isfinite(sum(returns)):  # or one bad reward would spoil every later update
                means[name] = decay * before[name] + (1 - decay) * fmean(returns)
    return [
        [play.to_go[step] - baselines[play.group, play.match][key(play, step)] for step in range(len(play.traces))]
        for play in plays
    ]


def generalised_advantages(play: Play, values: Sequence[float], discount: float, decay: float) -> list[float]:
    """Compute GAE over one seat's decisions. A decision's reward is all that the seat gets until its next one."""
    advantages, next_to_go, next_value, next_advantage = [], 0.0, 0.0, 0.0
    for to_go, value in zip(reversed(play.to_go[:-1]), reversed(values), strict=True):
        next_advantage = to_go - next_to_go + discount * (next_value + decay * next_advantage) - value
        next_to_go, next_value = to_go, value
        advantages.append(next_advantage)
    return advantages[::-1]


def shuffle_rewards(episodes: Sequence[Episode], seed: int) -> list[Episode]:
    """Permute the returns within each group, as a control in which rewards carry no signal."""
    groups = defaultdict(list)
    for episode in episodes:
        groups[episode.group].append(episode)
    sources = {number: iter(Random(derive(seed, number)).sample(group, len(group))) for number, group in groups.items()}
    shuffled = []
    for episode in episodes:
        source = next(sources[episode.group])
        seats = _peers_shuffled(source, Random(derive(seed, "seats", episode.seed)))
        returns, metrics = [source.returns[seat] for seat in seats], [source.metrics[seat] for seat in seats]
        shuffled.append(replace(episode, returns=returns, metrics=metrics, earned=()))
    return shuffled


def _peers_shuffled(episode: Episode, rng: Random) -> list[int]:
    """Permute peers within a match, since a match that drew its own returns would otherwise keep their signal."""
    peers = defaultdict(list)
    for seat, role in enumerate(episode.roles):
        peers[role, episode.players[seat], episode.peers[seat] if episode.peers else seat].append(seat)
    moved = {
        old: new for seats in peers.values() for old, new in zip(seats, rng.sample(seats, len(seats)), strict=True)
    }
    return [moved[seat] for seat in range(len(episode.roles))]


def no_advantages(plays: Sequence[Play]) -> Advantages:
    return [[0.0] * len(play.traces) for play in plays]


def match_count(plays: Sequence[Play], ranks: Ranks) -> int:
    """Count the matches in which the policy played, on all ranks. It is at least 1, so that it can divide."""
    return max(1, sum(ranks.gather(len({play.match for play in plays}))))
