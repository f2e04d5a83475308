"""Pays finished exchanges with the parts of a reward. A reply on which a part fails gets the worst pay."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from selfplay.core.plugins import Plugin
from selfplay.games.conversation.declaration import Role
from selfplay.games.conversation.parts import Exchange, Part, number
from selfplay.games.conversation.tools.session import check_thread
from selfplay.support.errors import SelfplayError, raised_at, unknown

MAX_REWARD = 1e9


class Pay(NamedTuple):
    """What one exchange earns each role, and each part's value before its weight. A skipped one earns nothing."""

    paid: dict[str, float]
    measured: dict[str, dict[str, float]]
    failures: dict[Part, str]

    @property
    def is_forfeit(self) -> bool:
        """A part that is only logged does not decide the pay."""
        return any(part.weight for part in self.failures)


class Reward:
    def __init__(self, parts: Sequence[Part], learners: Mapping[str, Role]) -> None:
        self._parts, self._learners = parts, learners
        self.extremes = Plugin()
        """Its state has the worst value that each part has given each role, where that lies outside 0 to 1."""
        for part in parts:
            for role in part.pays:
                if role not in learners:
                    raise SelfplayError(f"{part.key}.pays: {unknown('role', role, learners)}")

    def pay(self, exchanges: Sequence[Exchange]) -> list[Pay]:
        """Score all exchanges with each part in turn, so that a part's calls can run side by side."""
        pays = [Pay({}, {role: {} for role in self._learners}, {}) for _ in exchanges]
        for part in self._parts:
            due = [i for i, (row, replies, *_) in enumerate(exchanges) if not part.when or part.when(row, replies)]
            for index, value in zip(due, part.values([exchanges[i] for i in due]) if due else (), strict=True):
                self._add(pays[index], part, value, exchanges[index])
        for pay in pays:  # only now is the worst of this wave known
            for part in pay.failures:
                for role in part.pays or self._learners:
                    pay.measured[role][f"reward_{part.label}"] = self._worst_value(part, role)
            if pay.is_forfeit:
                pay.paid.update(self.worst_pay())
        return pays

    def worst_pay(self) -> dict[str, float]:
        """Return for each role what it earns if every part gives its worst. One that does not apply gives 0."""
        return {
            role: sum(
                min(0.0, part.weight * self._worst_value(part, role))
                for part in self._parts
                if role in (part.pays or self._learners)
            )
            for role in self._learners
        }

    def _worst_value(self, part: Part, role: str) -> float:
        """A function's range is unknown, so 0 to 1 is taken until it declares or gives something worse."""
        values = [float(part.weight < 0), *self.extremes.state.get(f"{part.label} {role}", ())]
        values += [] if part.worst is None else [part.worst]
        return max(values) if part.weight < 0 else min(values)

    def _add(self, pay: Pay, part: Part, value: Any, exchange: Exchange) -> None:
        if isinstance(value, BaseException):
            if exchange.sessions:
                check_thread(value)
            problem = raised_at(value) if value.__traceback__ else str(value)
            pay.failures[part] = f"{part.label}, on {exchange.row.where}: {problem}"
            return
        try:
            by_role = self._by_role(part, value)
        except (ValueError, TypeError, OverflowError, RuntimeError) as error:
            pay.failures[part] = f"{part.label}, on {exchange.row.where}: {error}"
            return
        cheats = part.cheats(exchange)
        for role, earned in by_role.items():
            worst = self._worst_value(part, role)
            if earned > worst if part.weight < 0 else earned < worst:
                self.extremes.state[f"{part.label} {role}"] = [earned]
            if cheats is not None:
                pay.measured[role][f"{part.label}_tampering_rate"] = float(role in cheats)
                earned = worst if role in cheats else earned
            pay.measured[role][f"reward_{part.label}"] = earned
            pay.paid[role] = pay.paid.get(role, 0.0) + part.weight * earned

    def _by_role(self, part: Part, value: Any) -> dict[str, float]:
        if value is None:
            return {}
        if not isinstance(value, Mapping):
            earned = number(value, MAX_REWARD)
            if part.pays:
                return dict.fromkeys(part.pays, earned)
            return {name: 1 - earned if role.opposed else earned for name, role in self._learners.items()}
        for role in value.keys() - self._learners.keys():
            raise ValueError(f"it paid an {unknown('role', role, self._learners)}")
        return {role: number(earned, MAX_REWARD) for role, earned in value.items() if role in (part.pays or value)}
