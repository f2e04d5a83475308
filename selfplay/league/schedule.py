"""The base class of schedules, which say which policies exist and list the phases of a round."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from selfplay.config.sections import LeagueConfig, ScheduleConfig
from selfplay.core.plugins import Plugin, blaming, load_class, name_and_options
from selfplay.support.errors import SelfplayError, unknown


class Phase(NamedTuple):
    """`learners` learn for `steps` steps while every other policy is frozen."""

    learners: tuple[str, ...]
    steps: int
    groups: int | None = None
    group_size: int | None = None
    """None stands for the schedule's own size."""

    @property
    def name(self) -> str:
        return "+".join(self.learners)


class Schedule(ScheduleConfig, Plugin, ABC):
    """A subclass lists a round's phases, and may adapt them to what it observes. Its fields are its config keys."""

    @abstractmethod
    def own_phases(self, policies: Sequence[str]) -> list[Phase]:
        """Return the next round's phases, unless `schedule.phases` lists them. This may read `state`, not change it."""

    def observe(self, phase: Phase, metrics: Mapping[str, Mapping[str, float]]) -> None:
        """Receive a step's training metrics for each learner. Rewards and losses are the same on all ranks."""

    def owners(self, trained: Sequence[str]) -> dict[str, str]:
        """Map each of the game's policies that is not frozen to the adapter that plays it."""
        return {policy: policy for policy in trained}

    def opponents(self, asked: LeagueConfig) -> LeagueConfig:
        return asked

    def round(self, policies: Sequence[str]) -> list[Phase]:
        if self.phases is None:
            return self.own_phases(policies)
        for index, phase in enumerate(self.phases):
            for name in phase.learners:
                if name not in policies:
                    raise SelfplayError(f"schedule.phases.{index}.learners: {unknown('policy', name, policies)}")
        return [
            Phase(tuple(dict.fromkeys(phase.learners)), phase.steps or self.steps, phase.groups, phase.group_size)
            for phase in self.phases
        ]


def make_schedule(values: Mapping[str, Any]) -> Schedule:
    name, options = name_and_options(values, "schedule")
    schedule_type = load_class("selfplay.league.schedules", name, "schedule", Schedule)  # type: ignore[type-abstract]
    with blaming(name):
        return schedule_type.read({"name": name, **options}, "schedule")
