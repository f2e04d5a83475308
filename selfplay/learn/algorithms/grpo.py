"""Group-relative policy optimisation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from selfplay.config import Positive
from selfplay.core.episode import Episode
from selfplay.learn.algorithm import Algorithm
from selfplay.learn.credit import Credit, group_relative
from selfplay.learn.losses import clipped_objective

if TYPE_CHECKING:
    from torch import Tensor


class Grpo(Algorithm):
    clip: Positive = 0.2
    scale_advantages: bool = False
    """Off by default, because dividing by a group's deviation moves mixed equilibria."""

    def credit(self, episodes: Sequence[Episode], policy: str) -> Credit:
        return group_relative(episodes, policy, self.scale_advantages)

    def token_loss(self, ratios: "Tensor", advantages: "Tensor") -> tuple["Tensor", "Tensor"]:
        return clipped_objective(ratios, advantages, self.clip)


ALGORITHM = Grpo
