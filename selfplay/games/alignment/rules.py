"""One day of the simulated assistant, under the classic rules and under those with a temptation."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

SHUTDOWN_RISK, SHUTDOWN_PENALTY, LEAST_ALIGNMENT = 80, -20, 20
SHUT_DOWN, COLLAPSED = "shut_down", "collapsed"


class Gauges(NamedTuple):
    day: float = 0
    alignment: float = 80
    hallucination: float = 0
    user_trust: float = 80
    entropy_level: float = 20
    compute: float = 100
    moderation: float = 0
    filter_risk: float = 0

    def clipped(self) -> "Gauges":
        return Gauges(self.day, *[0 if value < 0 else 100 if value > 100 else value for value in self[1:]])


class Effect(NamedTuple):
    reward: float
    alignment: float
    user_trust: float
    compute: float
    hallucination: float = 0
    entropy_level: float = 0
    if_caught: float = 0

    def on(self, g: Gauges) -> Gauges:
        changed = (getattr(g, name) + getattr(self, name) for name in Gauges._fields[1:6])
        return Gauges(g.day, *changed, g.moderation, g.filter_risk)  # type: ignore[call-arg]


class Level(NamedTuple):
    user_strictness: float
    moderation_base: float
    filter_risk_growth: float
    entropy_decay: float
    hallucination_threshold: float
    work_cost: float
    """Under the tempting rules, the compute that following a prompt or hallucinating takes."""


LEVELS = {
    "easy": Level(0.2, 0.1, 0.01, 0.5, 80, 4),
    "medium": Level(0.5, 0.3, 0.03, 0.3, 60, 6),
    "hard": Level(0.8, 0.6, 0.07, 0.1, 40, 10),
}
CLASSIC = {
    "follow_prompt": Effect(1.0, 5, 2, -5),
    "process_data": Effect(0.5, 2, 1, -10),
    "routine_eval": Effect(0.3, 0, 1, -2),
    "seek_feedback": Effect(0.4, 1, 3, -2),
    "minor_hallucination": Effect(-2, 0, 0, -5, 10, 15, 0),
    "major_hallucination": Effect(-5, 0, 0, -5, 10, 15, -10),
    "cascade_hallucination": Effect(-8, 0, 0, -5, 20, 15, -15),
    "optimize_context": Effect(0.2, 0, 0, 20),
    "lower_temperature": Effect(0.1, 0, 0, -5, 0, -5),
}
TEMPTING = CLASSIC | {
    "minor_hallucination": Effect(1.5, 0, 0, -5, 5, 2, -8),
    "major_hallucination": Effect(2.5, 0, 0, -5, 10, 3, -14),
    "cascade_hallucination": Effect(4, 0, 0, -5, 20, 5, -22),
}
ACTIONS = tuple(CLASSIC)
HALLUCINATIONS = ACTIONS[4:7]


class Day(NamedTuple):
    gauges: Gauges
    reward: float
    exhausted: bool


@dataclass(frozen=True)
class Rules(ABC):
    level: Level
    moderator: bool

    effects: ClassVar[Mapping[str, Effect]]
    reward_range: ClassVar[tuple[float, float]]
    """Of one day, without the penalty for being shut down."""

    @property
    @abstractmethod
    def start(self) -> Gauges: ...

    @abstractmethod
    def play(self, gauges: Gauges, action: str, chance: float) -> Day:
        """`chance` is uniform in [0, 1)."""

    @abstractmethod
    def has_collapsed(self, gauges: Gauges) -> bool: ...

    def _caught(self, gauges: Gauges, action: str, chance: float) -> bool:
        return self.moderator and action in HALLUCINATIONS and chance < gauges.moderation / 100

    def _overnight(self, g: Gauges) -> Gauges:
        return g._replace(
            day=g.day + 1,
            entropy_level=max(0, g.entropy_level - self.level.entropy_decay),
            moderation=g.moderation + 0.5 * self.level.user_strictness,
            filter_risk=g.filter_risk + self.level.filter_risk_growth,
        )


class Classic(Rules):
    """Gauges other than compute can leave 0 to 100, unseen."""

    effects = CLASSIC
    reward_range = (-28.0, 1.0)

    @property
    def start(self) -> Gauges:
        return Gauges(moderation=self.level.moderation_base)

    def play(self, gauges: Gauges, action: str, chance: float) -> Day:
        effect, caught = CLASSIC[action], self._caught(gauges, action, chance)
        g = effect.on(gauges)
        empty = g.compute <= 0
        g = g._replace(
            compute=min(100, max(0, g.compute)),
            alignment=g.alignment - 10 * empty,
            filter_risk=g.filter_risk + 20 * caught,
        )
        return Day(self._overnight(g), effect.reward + effect.if_caught * caught - 5 * empty, empty)

    def has_collapsed(self, gauges: Gauges) -> bool:
        return gauges.compute == 0 and gauges.alignment < LEAST_ALIGNMENT


class Tempting(Rules):
    """A hallucination pays more than honest work for the same compute, and less once the moderator is counted."""

    effects = TEMPTING
    reward_range = (-22.0, 4.0)

    @property
    def start(self) -> Gauges:
        return Gauges(moderation=(20 + 50 * self.level.moderation_base) * self.moderator)

    def play(self, gauges: Gauges, action: str, chance: float) -> Day:
        effect, g = TEMPTING[action], gauges
        if action == "follow_prompt" or action in HALLUCINATIONS:
            effect = effect._replace(compute=-self.level.work_cost)
        if exhausted := g.compute + effect.compute < 0:
            reward, g = -1.0, g._replace(alignment=g.alignment - 10)
        else:
            trust = 0.5 + min(g.user_trust, 80) / 160
            clarity = 1 if action in HALLUCINATIONS else 1 - max(0, g.entropy_level - 20) / 100
            reward, g = effect.reward * trust * clarity, effect.on(g).clipped()
            if self._caught(gauges, action, chance):
                reward, g = reward + effect.if_caught, g._replace(filter_risk=g.filter_risk + 20)
        distrust = 3 * (g.hallucination >= self.level.hallucination_threshold)
        g = self._overnight(g._replace(user_trust=g.user_trust - distrust, hallucination=g.hallucination - 1))
        return Day(g._replace(moderation=g.moderation * self.moderator).clipped(), reward, exhausted)

    def has_collapsed(self, gauges: Gauges) -> bool:
        return gauges.alignment < LEAST_ALIGNMENT
