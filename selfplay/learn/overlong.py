"""DAPO's two remedies for replies that run into the token limit: a soft penalty, and masking (arXiv:2503.14476)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from selfplay.config.sections import AlgorithmConfig, SamplingConfig
from selfplay.core.episode import Episode, Turn
from selfplay.core.forms import Choice
from selfplay.learn.algorithm import Credit
from selfplay.learn.credit import Advantages, Play
from selfplay.support.errors import SelfplayError

PENALTY_PART = "reward_overlong_penalty"


class LengthPenalty(NamedTuple):
    """Falls linearly from 0 to -1 over the last `buffer` tokens before `limit`."""

    weight: float
    limit: int
    buffer: int

    @classmethod
    def of(cls, algorithm: AlgorithmConfig, sampling: SamplingConfig) -> "LengthPenalty":
        limit = sampling.max_tokens + sampling.reasoning_tokens
        buffer = algorithm.overlong_buffer or max(1, limit // 5)
        if buffer > limit:
            raise SelfplayError(f"algorithm.overlong_buffer={buffer} exceeds the {limit} tokens that `sampling` allows")
        return cls(algorithm.overlong_penalty, limit, buffer)

    def value(self, turn: Turn) -> float:
        trace, own_limit = turn.reply.trace, getattr(turn.decision.form, "max_tokens", None)
        if trace is None or (own_limit and own_limit <= self.limit and not turn.hit_the_limit):
            return 0.0  # a form's own limit is a rule of the game, and reaching it is no fault
        if trace.cut:
            return -1.0
        if isinstance(turn.decision.form, Choice) and not trace.answer_start:
            return 0.0  # the game wrote the options
        return max(-1.0, min(0.0, (self.limit - self.buffer - len(trace.reply)) / self.buffer))


def penalised(episode: Episode, penalties: Mapping[str, LengthPenalty]) -> Episode:
    """Charge each seat of these policies for its longest reply, and log that as a part of its reward.

    An unreadable reply, or one on which the reward failed, pays in full, so that it stays the lowest.
    """
    if not episode.counts or penalties.keys().isdisjoint(episode.players):
        return episode
    returns, metrics = list(episode.returns), list(episode.metrics)
    failed = episode.details.get("failed", ()) if episode.failure else ()
    for seat, player in enumerate(episode.players):
        if penalty := penalties.get(player):
            values = [penalty.value(turn) for turn in episode.turns if turn.decision.seat == seat]
            value = -1.0 if episode.unreadable[seat] or seat in failed else min(values, default=0.0)
            returns[seat] += penalty.weight * value
            metrics[seat] = metrics[seat] | {PENALTY_PART: value}
    return replace(episode, returns=returns, metrics=metrics)


def without_cut_replies(
    episodes: Sequence[Episode], plays: Sequence[Play], credit: Credit
) -> tuple[list[Play], Credit]:
    """Take the replies that were cut out of the loss. Their rewards have already counted in the baselines."""
    kept = []
    for play in plays:
        turns = [episodes[play.match].turns[index] for index in play.turns]
        cut = [turn.hit_the_limit for turn in turns]
        kept.append([not is_cut for is_cut in cut] if any(cut) else None)

    def masked(values: Sequence, mask: Sequence[bool] | None) -> list:
        return list(values if mask is None else compress(values, mask))

    def per_play(values: Advantages) -> Advantages:
        return [masked(own, mask) for own, mask in zip(values, kept, strict=True)]

    plays = [
        play._replace(traces=masked(play.traces, mask), turns=masked(play.turns, mask))
        for play, mask in zip(plays, kept, strict=True)
    ]
    value_targets = per_play(credit.value_targets) if credit.value_targets else None
    return plays, credit._replace(advantages=per_play(credit.advantages), value_targets=value_targets)
