"""Lays a run whose length is given in epochs out as rounds."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from selfplay.league.schedule import Phase
from selfplay.runs.checkpoints import Checkpoints
from selfplay.support.errors import SelfplayError

MAX_ROUNDS = 1_000_000
_ROUNDING = 1e-7


def shortened(phases: Sequence[Phase], share: float) -> list[Phase]:
    return [phase._replace(steps=max(1, math.ceil(share * phase.steps - _ROUNDING))) for phase in phases]


def begun_rounds(run_dir: Path | None) -> dict[int, float]:
    """Return the share of its steps that each round was given which a stored run has begun."""
    states = list(Checkpoints(run_dir.expanduser(), 1).states()) if run_dir else []
    if not states or not {"short_rounds", "rounds_begun"} <= (latest := states[-1]).keys():
        return {}
    return {number: latest["short_rounds"].get(str(number), 1.0) for number in range(1, latest["rounds_begun"] + 1)}


def rounds_for(
    epochs: float, phases: Sequence[Phase], epochs_per_step: Callable[[Phase], float], begun: Mapping[int, float] = {}
) -> tuple[int, dict[int, float]]:
    """Return the number of rounds, and the share of its steps that each short one takes.

    A round stops short where an epoch or the run ends. Those that a stored run has `begun` keep their shares.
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
        end = min(math.floor(epoch) + 1, epochs)
        share = begun.get(rounds) or min(1.0, max((end - done[name]) / per_round[name] for name in per_round))
        played = shortened(phases, share)
        if played != list(phases):
            short[rounds] = share
        taken = [count + phase.steps for count, phase in zip(taken, played, strict=True)]
    return rounds, short
