"""Group-relative policy optimisation."""

from collections.abc import Sequence
from functools import partial

from selfplay.learn.algorithm import Algorithm, Credit
from selfplay.learn.credit import Context, Play, centred, group_relative, prompt_relative


class Grpo(Algorithm):
    scale_advantages: bool = False
    """Divide by the group's standard deviation. It is off because that moves mixed equilibria."""
    per_turn: bool = False
    """Compare a decision only with those of its group that had the same prompt. One that had no peer gets no credit."""

    @property
    def smallest_group(self) -> int:
        return 2

    def credit(self, plays: Sequence[Play], context: Context) -> Credit:
        relative = prompt_relative if self.per_turn else group_relative
        return Credit(relative(plays, partial(centred, scale=self.scale_advantages)))
