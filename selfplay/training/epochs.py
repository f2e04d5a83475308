"""Lays a run whose length is given in epochs out as rounds."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from selfplay.league.schedule import Phase
from selfplay.support.errors import SelfplayError

MAX_ROUNDS = 1_000_000
_ROUNDING = 1e-7


def shortened(phases: Sequence[Phase], share: float) -> list[Phase]:
    return [phase._replace(steps=max(1, math.ceil(share * phase.steps - _ROUNDING))) for phase in phases]


def rounds_for(
    epochs: float, phases: Sequence[Phase], epochs_per_step: Callable[[Phase], float]
) -> tuple[int, dict[int, float]]:
    """Return the number of rounds, and the share of its steps that each short one takes.

    A round stops short where an epoch ends, and not where the run does, so more epochs only lengthen the same run.
    Where phases differ in size, the slowest sets the pace.
    """
    rates = [epochs_per_step(phase) for phase in phases]

    def covered(steps: Sequence[int]) -> Counter[str]:
        total: Counter[str] = Counter()
        for phase, rate, count in zip(phases, rates, steps, strict=True):
            total.update({phase.name: rate * count})
        return total

    per_round = covered([phase.steps for phase in phases])
    if epochs / min(per_round.values()) > MAX_ROUNDS:
        raise SelfplayError(f"epochs={epochs:g} needs more than {MAX_ROUNDS:,} rounds. Raise schedule.steps")
    rounds, short, taken = 0, {}, [0] * len(phases)
    while (epoch := min((done := covered(taken)).values()) + _ROUNDING) < epochs:
        rounds += 1
        share = min(1.0, max((math.floor(epoch) + 1 - done[name]) / per_round[name] for name in per_round))
        played = shortened(phases, share)
        if played != list(phases):
            short[rounds] = share
        taken = [count + phase.steps for count, phase in zip(taken, played, strict=True)]
    return rounds, short
