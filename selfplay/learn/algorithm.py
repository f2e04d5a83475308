"""What an algorithm is: its settings, its credit and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from selfplay.config import AlgorithmConfig
from selfplay.core.episode import Episode
from selfplay.core.plugins import load_plugin
from selfplay.learn.credit import Credit

if TYPE_CHECKING:
    from torch import Tensor


class Algorithm(AlgorithmConfig, ABC):
    """A module in `selfplay.learn.algorithms` exports a subclass as `ALGORITHM`; its fields are its config keys."""

    @abstractmethod
    def credit(self, episodes: Sequence[Episode], policy: str) -> Credit: ...

    @abstractmethod
    def token_loss(self, ratios: "Tensor", advantages: "Tensor") -> tuple["Tensor", "Tensor"]:
        """The loss of each drawn token, and whether it was clipped."""


def make_algorithm(values: Mapping[str, Any], section: str = "algorithm") -> Algorithm:
    return load_plugin("selfplay.learn.algorithms", values["name"], "algorithm").read(values, section)
