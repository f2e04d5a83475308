"""Magnetic mirror descent (arXiv:2206.05825): group-relative credit, and a KL pull towards a reference that moves."""

from selfplay.config.sections import Count, NonNegative
from selfplay.learn.algorithms.grpo import Grpo


class Mmd(Grpo):
    """A fixed magnet stops the circling of self-play, but short of the equilibrium. A moving one ends up there."""

    kl: NonNegative = 0.5
    """The weight of the KL to the magnet."""
    magnet_steps: Count = 18
    """The policy becomes its own magnet after every so many steps."""

    def moves_reference(self, steps: int) -> bool:
        return steps % self.magnet_steps == 0
