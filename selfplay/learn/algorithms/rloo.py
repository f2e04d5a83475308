"""REINFORCE with the mean of the rest of the group as its baseline."""

from collections.abc import Sequence

from selfplay.learn.algorithm import Algorithm, Credit
from selfplay.learn.credit import Context, Play, group_relative, left_out


class Rloo(Algorithm):
    @property
    def smallest_group(self) -> int:
        return 2

    def credit(self, plays: Sequence[Play], context: Context) -> Credit:
        return Credit(group_relative(plays, left_out))
