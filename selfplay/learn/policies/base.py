"""What the orchestrator needs of a trainable player, whatever it is made of."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from selfplay.core.episode import Episode, Player

if TYPE_CHECKING:
    from selfplay.learn.warm_start import WarmStart


class Policy(ABC):
    warm_start: "WarmStart | None" = None

    @abstractmethod
    def player(self) -> Player: ...

    @abstractmethod
    def evaluation_player(self, greedy: bool) -> Player: ...

    @abstractmethod
    def past_player(self, name: str, folder: Path) -> Player:
        """As it was when `export` wrote `folder`."""

    @abstractmethod
    def learn(self, episodes: Sequence[Episode], seed: int, measure_kl: bool) -> dict[str, float]:
        """One step from this rank's episodes. All ranks must call this."""

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Write what is needed to play."""

    @abstractmethod
    def checkpoint(self) -> Callable[[Path], None]:
        """All ranks must call this. The leader then writes, with the result, what is needed to go on learning."""

    @abstractmethod
    def load(self, folder: Path) -> None: ...

    def end_warm_start(self) -> None:  # noqa: B027 (most kinds have nothing to do)
        """Called once, before the first round."""
