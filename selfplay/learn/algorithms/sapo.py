"""Soft adaptive policy optimisation (arXiv:2511.20347), which has a smooth gate in place of the clip."""

from typing import TYPE_CHECKING

from selfplay.config.sections import Normalisation, Positive
from selfplay.learn.algorithm import Tokens
from selfplay.learn.algorithms.grpo import Grpo
from selfplay.learn.losses import gated_objective

if TYPE_CHECKING:
    from torch import Tensor


class Sapo(Grpo):
    normalisation: Normalisation = "grpo"
    temperature_positive: Positive = 1.0
    """The gate's temperature for an advantage above 0."""
    temperature_negative: Positive = 1.05

    def loss(self, tokens: Tokens) -> tuple["Tensor", "Tensor"]:
        losses = gated_objective(tokens.ratios, tokens.advantages, self.temperature_positive, self.temperature_negative)
        return losses, losses.new_zeros(losses.shape).bool()


ALGORITHM = Sapo
