"""Asks the schedule for each round's phases as the round begins, and keeps them for checkpoints."""

from collections.abc import Mapping
from typing import Any

from selfplay.league.schedule import Phase
from selfplay.training.experiment import Experiment


class Plan:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._rounds_begun = 0
        self._changed: dict[int, list[Phase]] = {}
        """The rounds whose phases differ from the first round's."""
        self._short: dict[int, float] = {}
        """The share of its steps that each short round took, from which a run with more epochs is laid out."""

    def phases_of(self, round_number: int) -> list[Phase]:
        """Return a round's phases, which stay fixed once it has begun, even if the schedule adapts."""
        if round_number > self._rounds_begun:
            self._rounds_begun = round_number
            if share := self._experiment.short_rounds.get(round_number):
                self._short[round_number] = share
            if (phases := self._experiment.phases_in(round_number)) != self._experiment.phases:
                self._changed[round_number] = phases
        return self._changed.get(round_number, self._experiment.phases)

    def to_json(self) -> dict[str, Any]:
        return {"rounds_begun": self._rounds_begun, "changed_rounds": self._changed, "short_rounds": self._short}

    def load(self, state: Mapping[str, Any]) -> None:
        self._rounds_begun = state.get("rounds_begun", 0)
        planned = {n: share for n, share in self._experiment.short_rounds.items() if n <= self._rounds_begun}
        self._short = {int(number): share for number, share in state.get("short_rounds", planned).items()}
        self._changed = {
            int(number): [Phase(tuple(learners), *sizes) for learners, *sizes in phases]
            for number, phases in state.get("changed_rounds", {}).items()
        }
