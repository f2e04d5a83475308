"""Schedules say which policies exist and list the phases of a round: the base class and the built-in ones."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from selfplay.config.sections import SHARED, LeagueConfig, ScheduleConfig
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


class Alternating(Schedule):
    """The policies take turns: each trains while the others are frozen."""

    def own_phases(self, policies: Sequence[str]) -> list[Phase]:
        return [Phase((policy,), self.steps) for policy in policies]


class Fixed(Alternating):
    """Each policy learns against opponents that never change: the frozen players, and otherwise bots."""

    def opponents(self, asked: LeagueConfig) -> LeagueConfig:
        return asked.model_copy(update={"latest": 0, "uniform": 0, "prioritised": 0, "bots": 1})


class Simultaneous(Schedule):
    """Every policy learns in every step, from the same matches."""

    def own_phases(self, policies: Sequence[str]) -> list[Phase]:
        return [Phase(tuple(policies), self.steps)]


class Shared(Simultaneous):
    """One adapter plays all roles."""

    def owners(self, trained: Sequence[str]) -> dict[str, str]:
        return dict.fromkeys(trained, SHARED if len(trained) > 1 else trained[0])


BUILT_IN = {"alternating": Alternating, "fixed": Fixed, "shared": Shared, "simultaneous": Simultaneous}


def make_schedule(values: Mapping[str, Any]) -> Schedule:
    name, options = name_and_options(values, "schedule")
    schedule_type = load_class(BUILT_IN, name, "schedule", Schedule)  # type: ignore[type-abstract]
    with blaming(name):
        return schedule_type.read({"name": name, **options}, "schedule")
