"""What an algorithm is: its settings, its credit and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from selfplay.config import AlgorithmConfig
from selfplay.core.plugins import Plugin, blaming, load_class, name_and_options
from selfplay.learn.credit import Advantages, Context, Play
from selfplay.learn.losses import clipped_objective

if TYPE_CHECKING:
    from torch import Tensor


class Credit(NamedTuple):
    advantages: Advantages
    value_targets: Advantages | None = None
    """What the value head should have expected, for an algorithm that has one."""
    value_weight: float = 0.0


class Algorithm(AlgorithmConfig, Plugin, ABC):
    """A module in `selfplay.learn.algorithms` exports a subclass as `ALGORITHM`; its fields are its config keys."""

    @abstractmethod
    def credit(self, plays: Sequence[Play], context: Context) -> Credit: ...

    @property
    def smallest_group(self) -> int:
        """In smaller groups, no decision would ever get an advantage."""
        return 1

    def token_loss(self, ratios: "Tensor", advantages: "Tensor") -> tuple["Tensor", "Tensor"]:
        """The loss of each drawn token, and whether it was clipped."""
        return clipped_objective(ratios, advantages, self.clip, self.clip_high or self.clip)

    def after(self, steps: int) -> Self:
        """The settings once a policy has learnt for so many steps."""
        progress = min(steps / self.anneal.steps, 1.0) if self.anneal.steps else 0.0
        ends = self.anneal.model_dump(exclude={"steps"})
        return self.model_copy(update={key: getattr(self, key) * end**progress for key, end in ends.items()})


def make_algorithm(values: Mapping[str, Any], section: str = "algorithm") -> Algorithm:
    name, options = name_and_options(values, section)
    algorithm_type = load_class("selfplay.learn.algorithms", name, "algorithm", Algorithm)  # type: ignore[type-abstract]
    with blaming(name):
        return algorithm_type.read({"name": name, **options}, section)
