"""Soft adaptive policy optimisation (arXiv:2511.20347), which has a smooth gate in place of the clip."""

from typing import TYPE_CHECKING

from selfplay.config.sections import Normalisation, Positive
from selfplay.learn.algorithm import Tokens
from selfplay.learn.algorithms.grpo import Grpo

if TYPE_CHECKING:
    from torch import Tensor


class Sapo(Grpo):
    normalisation: Normalisation = "grpo"
    temperature_positive: Positive = 1.0
    """The gate's temperature for an advantage above 0."""
    temperature_negative: Positive = 1.05

    def loss(self, tokens: Tokens) -> tuple["Tensor", "Tensor"]:
        """Return -sigmoid(t * (r - 1)) * 4 / t * A, where the temperature t goes by the advantage's sign."""
        temperatures = tokens.advantages.new_full(tokens.advantages.shape, self.temperature_negative)
        temperatures.masked_fill_(tokens.advantages > 0, self.temperature_positive)
        losses = -(temperatures * (tokens.ratios - 1)).sigmoid() * 4 / temperatures * tokens.advantages
        return losses, losses.new_zeros(losses.shape).bool()
