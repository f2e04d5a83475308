"""This is all that a run needs of a trainable player, whatever it is made of."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from selfplay.core.episode import Episode, Player
from selfplay.core.game import Outcome
from selfplay.learn.samples import Samples

if TYPE_CHECKING:
    from selfplay.learn.warm_start import WarmStart


class Learns(Protocol):
    """These are the two stages of learning. All ranks must call both."""

    def credit(self, episodes: Sequence[Episode], seed: int, outcomes: Sequence[Outcome] = ()) -> Samples:
        """Give the policy's decisions their advantages, and change nothing."""

    def update(self, samples: Samples, seed: int, measure_kl: bool) -> dict[str, float]:
        """Move the policy, and return the metrics of doing so."""


class Policy(ABC):
    learner: Learns
    warm_start: "WarmStart | None" = None

    @abstractmethod
    def player(self) -> Player: ...

    @abstractmethod
    def evaluation_player(self, greedy: bool) -> Player: ...

    @abstractmethod
    def past_player(self, name: str, folder: Path) -> Player:
        """Return the policy as it was when `export` wrote `folder`."""

    @abstractmethod
    def past_evaluation_player(self, name: str, folder: Path, greedy: bool) -> Player: ...

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Write what is needed to play."""

    @abstractmethod
    def checkpoint(self) -> Callable[[Path], None]:
        """All ranks must call this. The leader then writes, with the result, what is needed to go on learning."""

    @abstractmethod
    def load(self, folder: Path) -> None: ...

    def end_warm_start(self) -> None:  # noqa: B027 (most kinds have nothing to do)
        """This is called once, before the first round."""
