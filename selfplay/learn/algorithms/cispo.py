"""CISPO (arXiv:2506.13585) caps a token's importance weight, and keeps its gradient."""

from typing import TYPE_CHECKING

from selfplay.config.sections import Normalisation, Positive
from selfplay.learn.algorithm import Tokens
from selfplay.learn.algorithms.grpo import Grpo

if TYPE_CHECKING:
    from torch import Tensor


class Cispo(Grpo):
    normalisation: Normalisation = "dapo"
    max_ratio: Positive = 5.0
    """The cap on an importance weight."""

    def loss(self, tokens: Tokens) -> tuple["Tensor", "Tensor"]:
        """Return -min(r, cap) * A * logprob, whose weight carries no gradient, and where the cap acts."""
        weights = tokens.ratios.detach().clamp(max=self.max_ratio)
        return -weights * tokens.advantages * tokens.logprobs, tokens.ratios > self.max_ratio
