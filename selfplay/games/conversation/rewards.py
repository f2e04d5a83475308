"""Pays finished exchanges with the parts of a reward. A reply on which a part fails gets the worst pay."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import product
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
    forfeits: set[str]
    """The opening roles that get the worst pay, because not all attempts at their opening could be scored."""

    @property
    def is_forfeit(self) -> bool:
        """A part that is only logged does not decide the pay."""
        return any(part.weight for part in self.failures)


_Scored = tuple[Exchange, Pay]


def _is_sound(exchange: Exchange, pay: Pay) -> bool:
    return not (exchange.unreadable or pay.is_forfeit)


class Reward:
    def __init__(self, parts: Sequence[Part], learners: Mapping[str, Role], openers: Collection[str]) -> None:
        self._parts, self._learners = parts, learners
        self._openers = [role for role in learners if role in openers]
        self.extremes = Plugin()
        """Its state has the worst value that each part has given each role, where that lies outside 0 to 1."""
        for part in parts:
            for role in part.pays:
                if role not in learners:
                    raise SelfplayError(f"{part.key}.pays: {unknown('role', role, learners)}")

    def pay(self, exchanges: Sequence[Exchange]) -> list[Pay]:
        """Score all exchanges with each part in turn, so that a part's calls can run side by side."""
        pays = [Pay({}, {role: {} for role in self._learners}, {}, set()) for _ in exchanges]
        for part in self._parts:
            if not part.takes_attempts:
                self._score(part, [(e, pay) for e, pay in zip(exchanges, pays, strict=True) if part.applies(e)])
        if joint := [part for part in self._parts if part.takes_attempts]:
            self._score_openings(joint, list(zip(exchanges, pays, strict=True)))
        for pay in pays:  # only now is the worst of this wave known
            for part in pay.failures:
                for role in part.pays or self._learners:
                    pay.measured[role][f"reward_{part.label}"] = self._worst_value(part, role)
            if pay.is_forfeit:
                pay.paid.update(self.worst_pay())
        return pays

    def _score(self, part: Part, due: Sequence[_Scored]) -> None:
        keys = [exchange.opening if part.per_opening else index for index, (exchange, _) in enumerate(due)]
        asked = {key: exchange for key, (exchange, _) in zip(keys, due, strict=True)}
        values = dict(zip(asked, part.values(list(asked.values())) if asked else (), strict=True))
        for key, (exchange, pay) in zip(keys, due, strict=True):
            self._add(pay, part, values[key], exchange)

    def _score_openings(self, parts: Sequence[Part], scored: Sequence[_Scored]) -> None:
        """Score the parts that take `attempts`. They never see one that is unreadable or on which a part failed."""
        openings, shown = defaultdict(list), []
        for exchange, pay in scored:
            openings[exchange.opening].append((exchange, pay))
        for attempts in openings.values():
            sound = [each for each in attempts if _is_sound(*each)]
            beside = [(exchange, dict.fromkeys(self._learners, 0.0) | pay.paid) for exchange, pay in sound]
            shown += [(exchange._replace(beside=beside), pay) for exchange, pay in sound]
        for part in parts:
            self._score(part, [(exchange, pay) for exchange, pay in shown if part.applies(exchange)])
        for attempts in openings.values():
            if due := [part for part in parts if any(part.applies(exchange) for exchange, _ in attempts)]:
                self._withhold(due, attempts)

    def _withhold(self, parts: Sequence[Part], attempts: Sequence[_Scored]) -> None:
        """Whether a missing attempt counts as lost or not at all, it can make a task look half solved.

        So the opening role, which may have caused it, forfeits. The other attempts keep their own pay.
        """
        is_incomplete = not all(_is_sound(*each) for each in attempts)
        for (_, pay), role in product(attempts, self._openers):
            pay.measured[role]["incomplete_rate"] = float(is_incomplete)
        if not is_incomplete:
            return
        for (exchange, pay), part in product(attempts, parts):
            for role in self._payees(part) or self._learners:
                worst = self._worst_value(part, role)
                if role in self._openers or not _is_sound(exchange, pay):
                    pay.measured[role][f"reward_{part.label}"] = worst
                    pay.paid[role] = pay.paid.get(role, 0.0) + part.weight * worst
                if role in self._openers and part.weight:
                    pay.forfeits.add(role)
        for _, pay in attempts:
            pay.paid.update({role: worst for role, worst in self.worst_pay().items() if role in pay.forfeits})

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

    def _payees(self, part: Part) -> Sequence[str]:
        """Name the roles that get a single number, unless all do."""
        return part.pays or (self._openers if part.per_opening else ())

    def _by_role(self, part: Part, value: Any) -> dict[str, float]:
        if value is None:
            return {}
        if not isinstance(value, Mapping):
            earned = number(value, MAX_REWARD)
            if payees := self._payees(part):
                return dict.fromkeys(payees, earned)
            return {name: 1 - earned if role.opposed else earned for name, role in self._learners.items()}
        for role in value.keys() - self._learners.keys():
            raise ValueError(f"it paid an {unknown('role', role, self._learners)}")
        return {role: number(earned, MAX_REWARD) for role, earned in value.items() if role in (part.pays or value)}
