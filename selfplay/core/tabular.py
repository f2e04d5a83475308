"""Policies of a few named numbers, which a game can offer for `model=tabular`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from selfplay.core.decision import Decision

Parameters = Mapping[str, float]


class Trial(NamedTuple):
    """One seat's match: what it knew at its first decision, and how it did."""

    knowledge: Any
    metrics: Mapping[str, float]
    advantage: float
    """From the algorithm's credit."""


@dataclass(frozen=True)
class Tabular(ABC):
    start: Parameters

    @abstractmethod
    def reply(self, parameters: Parameters, decision: Decision, seed: int, greedy: bool) -> str: ...

    @abstractmethod
    def learn(self, parameters: Parameters, trials: Sequence[Trial]) -> Parameters:
        """Return the parameters after a step's matches."""
