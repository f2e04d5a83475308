"""Group sequence policy optimisation (arXiv:2507.18071), which clips a whole reply's ratio."""

from typing import TYPE_CHECKING

from selfplay.config.sections import Normalisation, Positive
from selfplay.learn.algorithm import Tokens
from selfplay.learn.algorithms.grpo import Grpo

if TYPE_CHECKING:
    from torch import Tensor


class Gspo(Grpo):
    sequence_level = True

    clip: Positive = 3e-4
    clip_high: Positive | None = 4e-4
    normalisation: Normalisation = "grpo"

    def loss(self, tokens: Tokens) -> tuple["Tensor", "Tensor"]:
        assert tokens.sequence_ratios is not None
        return self.token_loss(tokens.sequence_ratios, tokens.advantages)
