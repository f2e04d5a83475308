"""A schedule says which policies there are, and lists the phases of a round."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from selfplay.config import LeagueConfig, ScheduleConfig
from selfplay.core.errors import SelfplayError, unknown
from selfplay.core.plugins import Plugin, blaming, load_class, name_and_options


class Phase(NamedTuple):
    """`learners` learn for `steps` steps while every other policy is frozen."""

    learners: tuple[str, ...]
    steps: int
    groups: int | None = None
    group_size: int | None = None
    """Where these depart from the schedule's."""

    @property
    def name(self) -> str:
        return "+".join(self.learners)


class Schedule(ScheduleConfig, Plugin, ABC):
    """A module in `selfplay.league.schedules` exports a subclass as `SCHEDULE`; its fields are its config keys."""

    @abstractmethod
    def own_phases(self, policies: Sequence[str]) -> list[Phase]:
        """One round, unless the user has listed the phases."""

    def owners(self, trained: Sequence[str]) -> dict[str, str]:
        """Who plays each of the game's policies that is not given to a frozen player."""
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
            Phase(tuple(dict.fromkeys(own.learners)), own.steps or self.steps, own.groups, own.group_size)
            for own in self.phases
        ]


def make_schedule(values: Mapping[str, Any]) -> Schedule:
    name, options = name_and_options(values, "schedule")
    schedule_type = load_class("selfplay.league.schedules", name, "schedule", Schedule)  # type: ignore[type-abstract]
    with blaming(name):
        return schedule_type.read({"name": name, **options}, "schedule")
