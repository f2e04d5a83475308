"""Credit gives each decision an advantage, comparing like with like. It imports no torch."""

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
    """A play is one seat in one match: the decisions in which it drew a token, and what it was paid from each on."""

    group: int
    match: int
    seat: int
    role: str
    traces: list[Trace]
    to_go: list[float]
    """This is the return from each decision on. It ends with its last value repeated,
    or with the return if the seat decided nothing."""
    paid_per_turn: bool
    peers: Hashable = None
    """It is compared with plays of its role that have the same peers; None stands for the same seat."""
    turns: Sequence[int] = ()
    """These are the traces' places among the episode's turns."""

    @property
    def kind(self) -> Hashable:
        return self.group, self.seat if self.peers is None else self.peers, self.role

    def to_go_at(self, step: int) -> float:
        return self.to_go[min(step, len(self.traces))]


Advantages = list[list[float]]
"""Each decision of each play has one."""


class Context(NamedTuple):
    """Credit may draw on this besides this rank's plays."""

    ranks: Ranks
    baselines: dict[str, float]
    """These are the policy's running means. Credit may change them, and the checkpoint keeps them."""
    values: Callable[[Sequence[Trace]], list[float]]
    """It returns what the policy's value head expects at each of these decisions."""
    episodes: Sequence[Episode] = ()
    """`Play.match` is an index into these."""
    seed: int = 0
    student: Student | None = None
    """This is the policy as it played, if it is a language model or a lookup table."""
    frozen: Mapping[str, Player] = {}
    """These are the players that the algorithm's `frozen_players` named."""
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
    """Compare a seat with its peers over its group, at its first decision, its second, and so on."""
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


def uneventful_groups(plays: Sequence[Play]) -> set[int]:
    """Return the groups of several matches, all of which paid each seat the same at each decision."""
    paid, matches = defaultdict(set), defaultdict(set)
    for play in plays:
        paid[play.group, play.kind].add(tuple(play.to_go) if play.paid_per_turn else play.to_go[0])
        matches[play.group].add(play.match)
    varied = {group for (group, _), returns in paid.items() if len(returns) > 1}
    return {group for group, members in matches.items() if len(members) > 1} - varied


def role_relative(plays: Sequence[Play], context: Context, decay: float) -> Advantages:
    """Subtract the role's running mean, which each match reads before it updates it.

    Every rank goes through all ranks' matches in the same order, and so keeps the same means.
    """

    def key(play: Play, step: int) -> str:
        return f"{play.role}, decision {step + 1}" if play.paid_per_turn else play.role

    paid: dict[tuple[int, int], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for play in plays:
        for step in range(len(play.traces) if play.paid_per_turn else 1):
            paid[play.group, play.match][key(play, step)].append(play.to_go[step])
    means, read = context.baselines, {}
    for match, by_key in context.ranks.in_order([(match, (match, dict(sums))) for match, sums in paid.items()]):
        read[match] = before = {name: means.get(name, 0.0) for name in by_key}
        for name, returns in by_key.items():
            if math.isfinite(sum(returns)):  # or one bad reward would spoil every later update
                means[name] = decay * before[name] + (1 - decay) * fmean(returns)
    return [
        [play.to_go[step] - read[play.group, play.match][key(play, step)] for step in range(len(play.traces))]
        for play in plays
    ]


def generalised_advantages(play: Play, values: Sequence[float], discount: float, decay: float) -> list[float]:
    """Compute GAE over one seat's decisions. A decision's reward is all that the seat is paid until its next."""
    advantages, later_to_go, later_value, later_advantage = [], 0.0, 0.0, 0.0
    for to_go, value in zip(reversed(play.to_go[:-1]), reversed(values), strict=True):
        later_advantage = to_go - later_to_go + discount * (later_value + decay * later_advantage) - value
        later_to_go, later_value = to_go, value
        advantages.append(later_advantage)
    return advantages[::-1]


def counted(episodes: Sequence[Episode], shuffled: bool, seed: int) -> list[Episode]:
    """Return the episodes to learn from, in their order."""
    kept = [episode for episode in episodes if episode.counts]
    return shuffle_rewards(kept, derive(seed, "shuffle")) if shuffled else kept


def shuffle_rewards(episodes: Sequence[Episode], seed: int) -> list[Episode]:
    """This is a control: within each group, hand each match the returns of a random one, so that they say nothing."""
    groups = defaultdict(list)
    for episode in episodes:
        groups[episode.group].append(episode)
    donors = {number: iter(Random(derive(seed, number)).sample(group, len(group))) for number, group in groups.items()}
    shuffled = []
    for episode in episodes:
        donor = next(donors[episode.group])
        seats = _peers_shuffled(donor, Random(derive(seed, "seats", episode.seed)))
        returns, metrics = [donor.returns[seat] for seat in seats], [donor.metrics[seat] for seat in seats]
        shuffled.append(replace(episode, returns=returns, metrics=metrics, earned=()))
    return shuffled


def _peers_shuffled(episode: Episode, rng: Random) -> list[int]:
    """Permute the seats that credit compares within a match, or one that drew its own returns would still teach."""
    alike = defaultdict(list)
    for seat, role in enumerate(episode.roles):
        alike[role, episode.players[seat], episode.peers[seat] if episode.peers else seat].append(seat)
    moved = {
        old: new for seats in alike.values() for old, new in zip(seats, rng.sample(seats, len(seats)), strict=True)
    }
    return [moved[seat] for seat in range(len(episode.roles))]


def no_advantages(plays: Sequence[Play]) -> Advantages:
    return [[0.0] * len(play.traces) for play in plays]


def match_count(plays: Sequence[Play], ranks: Ranks) -> int:
    """Count the matches in which the policy played, on all ranks. It is at least 1, so that it can divide."""
    return max(1, sum(ranks.gather(len({play.match for play in plays}))))
