"""REINFORCE with a running mean for each role as its baseline."""

from collections.abc import Sequence

from selfplay.config.sections import Decay
from selfplay.learn.algorithm import Algorithm, Credit
from selfplay.learn.credit import Context, Play, role_relative


class Reinforce(Algorithm):
    baseline_decay: Decay = 0.95
    """The decay of the role's running mean."""

    def credit(self, plays: Sequence[Play], context: Context) -> Credit:
        return Credit(role_relative(plays, context, self.baseline_decay))
