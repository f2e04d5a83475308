"""Group-relative policy optimisation."""

from collections.abc import Sequence
from functools import partial

from selfplay.learn.algorithm import Algorithm, Credit
from selfplay.learn.credit import Context, Play, centred, group_relative


class Grpo(Algorithm):
    scale_advantages: bool = False
    """Divide by the group's standard deviation. It is off because that moves mixed equilibria."""

    @property
    def smallest_group(self) -> int:
        return 2

    def credit(self, plays: Sequence[Play], context: Context) -> Credit:
        return Credit(group_relative(plays, partial(centred, scale=self.scale_advantages)))
