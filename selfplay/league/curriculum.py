"""Chooses the level and scenario of each training group."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from selfplay.config.sections import CurriculumConfig
from selfplay.core.bots import random_bot
from selfplay.core.episode import Episode
from selfplay.core.game import Game, Lesson
from selfplay.core.seeds import derive
from selfplay.support.errors import SelfplayError, unknown


def _metric_names(game: Game) -> set[str]:
    """Collect the names from a few random matches, so that a misspelt one is refused before the warm start."""
    names = {"return"}
    for seed in range(20):
        state = game.start(seed)
        for turn in range(game.max_turns):
            if not state.done:
                state.apply({d.seat: random_bot(d, derive(seed, turn, d.seat)) for d in state.decisions()})
        names.update(*map(state.metrics, range(game.seats)))
    return names


class Curriculum:
    """Promotes to the next level at `bar`. Without one, the game's options set the level. Scenarios always rotate."""

    def __init__(self, game: Game, settings: CurriculumConfig, policies: Sequence[str]) -> None:
        self._game, self._settings = game, settings
        self._policy = settings.policy or policies[0]
        if self._policy not in policies:
            raise SelfplayError(f"curriculum.policy: {unknown('policy', self._policy, policies)}")
        if settings.bar is not None and not game.levels:
            raise SelfplayError(f"curriculum.bar={settings.bar:g}: {game.name} has no levels")
        if settings.bar is not None and settings.metric not in (known := _metric_names(game)):
            raise SelfplayError(f"curriculum.metric: {unknown('metric', settings.metric, known)}")
        for name in settings.scenarios:
            if name not in game.scenarios:
                raise SelfplayError(f"curriculum.scenarios: {unknown('scenario', name, game.scenarios)}")
        self.level = None if settings.bar is None else game.levels[0]
        self._window: list[float] = []
        self._groups_dealt = 0

    def next_lessons(self, groups: int) -> list[Lesson]:
        """Return the next groups' lessons. Scenarios continue from the last step, so small steps cover them evenly."""
        scenarios: Sequence[str | None] = self._settings.scenarios or self._game.scenarios or [None]
        numbers = range(self._groups_dealt, self._groups_dealt + groups)
        return [Lesson(self.level, scenarios[number % len(scenarios)]) for number in numbers]

    def rotate(self, groups: int) -> None:
        self._groups_dealt += groups

    def measure(self, episode: Episode) -> float | None:
        metric, seats = self._settings.metric, episode.seats_of(self._policy)
        if self.level is None or not seats:
            return None
        by_seat = [{"return": episode.returns[seat], **episode.metrics[seat]} for seat in seats]
        values = [metrics[metric] for metrics in by_seat if metric in metrics]
        return fmean(values) if values else None

    def record(self, values: Sequence[float]) -> None:
        """Promote once a full window, all of it played at this level, has reached the bar."""
        bar, size, levels = self._settings.bar, self._settings.window, self._game.levels
        if bar is None or self.level == levels[-1]:
            return
        self._window = [*self._window, *values][-max(size, len(values)) :]  # a step counts whole
        if len(self._window) >= size and fmean(self._window) >= bar:
            self.level, self._window = levels[levels.index(self.level) + 1], []

    def to_json(self) -> dict[str, Any]:
        return {"level": self.level, "window": self._window, "groups_dealt": self._groups_dealt}

    def load(self, state: Mapping[str, Any]) -> None:
        self.level, self._window, self._groups_dealt = state["level"], state["window"], state["groups_dealt"]
