"""A schedule is a list of phases for each round, and the matches of each step."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from selfplay.arena.arena import Match
from selfplay.arena.seating import Lineup, deal_group
from selfplay.config import ScheduleConfig
from selfplay.core.episode import Player
from selfplay.core.game import Game
from selfplay.core.plugins import load_plugin


class Phase(NamedTuple):
    """`learners` learn for `steps` steps while every other policy is frozen."""

    learners: tuple[str, ...]
    steps: int

    @property
    def name(self) -> str:
        return "+".join(self.learners)


class Schedule(ScheduleConfig, ABC):
    """A module in `selfplay.league.schedules` exports a subclass as `SCHEDULE`; its fields are its config keys."""

    @abstractmethod
    def phases(self, policies: Sequence[str]) -> list[Phase]:
        """One round."""

    def matches(
        self, game: Game, phase: Phase, latest: Lineup, bot: Player, seed: int, groups: Iterable[int]
    ) -> Iterator[Match]:
        """Some groups of a step. In `bot_share` of all, evenly spread, the bot stands in for the frozen policies."""
        against_bot = {**latest, **{policy: bot for policy in game.policy_names if policy not in phase.learners}}
        for group in groups:
            faces_bot = int((group + 1) * self.bot_share) > int(group * self.bot_share)
            yield from deal_group(game, against_bot if faces_bot else latest, "train", seed, group, self.group_size)


def make_schedule(values: Mapping[str, Any]) -> Schedule:
    return load_plugin("selfplay.league.schedules", values["name"], "schedule").read(values, "schedule")
