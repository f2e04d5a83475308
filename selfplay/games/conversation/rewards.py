"""Builds a reward from its parts, pays finished matches, and counts the calls that fail."""

import inspect
import logging
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from selfplay.core.errors import SelfplayError, raised_at, unknown
from selfplay.core.plugins import Spec, load_callable, load_plugin, name_and_options
from selfplay.games.conversation.asked import Judge, Logprob
from selfplay.games.conversation.declaration import ConversationOptions, Role, as_list
from selfplay.games.conversation.graders import Grader
from selfplay.games.conversation.parts import Exchange, Function, Part, PartOptions, number
from selfplay.games.conversation.trl import TrlFunction, is_written_for_trl

MAX_REWARD = 1e9
MATCHES_REMEMBERED = 100

log = logging.getLogger(__name__)


class Pay(NamedTuple):
    """What one exchange earns each role, and each part's value before its weight."""

    paid: dict[str, float]
    measured: dict[str, dict[str, float]]
    failures: list[str]


def build_parts(
    reward: Spec | Sequence[Spec], builtins: Mapping[str, Any], roles: Mapping[str, Role], settings: ConversationOptions
) -> list[Part]:
    parts: dict[str, Part] = {}
    if not (specs := as_list(reward)):
        raise SelfplayError("env.reward needs at least one part")
    for index, spec in enumerate(specs):
        key = f"env.reward.{index}" if len(specs) > 1 else "env.reward"
        name, keys = name_and_options(spec, key)
        shared = {option: keys.pop(option) for option in PartOptions.model_fields if option in keys}
        if isinstance(shared.get("pays"), str):
            shared["pays"] = [shared["pays"]]
        options = PartOptions.read(shared, key)
        label = options.label or (name.rpartition(":")[2] if ":" in name else PurePath(name).stem)
        if label in parts:
            raise SelfplayError(f"{key}: two parts are called '{label}'; give one of them a `label`")
        found = load_plugin({**builtins, "judge": Judge, "logprob": Logprob}, name, "reward")
        if found is Judge:
            parts[label] = Judge(key, label, options, keys)
        elif found is Logprob:
            parts[label] = Logprob(key, label, options, keys, roles)
        else:
            if isinstance(found, type) and issubclass(found, Grader):
                keys.setdefault("role", [name for name, role in roles.items() if role.player is None][-1])
                if keys["role"] not in roles:
                    raise SelfplayError(f"{key}: {unknown('role', keys['role'], roles)}")
            function = load_callable(builtins, {"name": name, **keys}, "reward")
            parts[label] = _way_to_call(function, f"{key}: {name}")(key, label, options, function, settings)
    return list(parts.values())


def _way_to_call(function: Any, where: str) -> type[Function]:
    if is_written_for_trl(function):
        return TrlFunction
    try:
        inspect.signature(function).bind(None, None)
    except TypeError as error:
        raise SelfplayError(f"{where} must take (row, replies), or `completions` as in TRL: {error}") from None
    return Function


class Reward:
    def __init__(
        self, parts: Sequence[Part], learners: Mapping[str, Role], weights: Mapping[str, float], max_failures: int
    ) -> None:
        self._parts, self._learners, self._weights, self._max_failures = parts, learners, weights, max_failures
        self._recent: deque[str] = deque(maxlen=MATCHES_REMEMBERED)
        self._warned = False
        for part in parts:
            for role in part.pays:
                if role not in learners:
                    raise SelfplayError(f"{part.key}.pays: {unknown('role', role, learners)}")

    def pay(self, exchanges: Sequence[Exchange]) -> list[Pay]:
        """Score all exchanges with each part in turn, so that a part's calls run side by side."""
        pays = [Pay({}, {role: {} for role in self._learners}, []) for _ in exchanges]
        for part in self._parts:
            due = [i for i, (row, replies, *_) in enumerate(exchanges) if not part.when or part.when(row, replies)]
            for index, value in zip(due, part.values([exchanges[i] for i in due]) if due else (), strict=True):
                self._add(pays[index], part, value, exchanges[index])
        for pay, exchange in zip(pays, exchanges, strict=True):
            if not (pay.paid or pay.failures):
                pay.failures.append(f"no part of env.reward gave a number on {exchange.row.where}")
        return pays

    def _add(self, pay: Pay, part: Part, value: Any, exchange: Exchange) -> None:
        if isinstance(value, BaseException):
            problem = raised_at(value) if value.__traceback__ else str(value)
            pay.failures.append(f"{part.label}, on {exchange.row.where}: {problem}")
            return
        try:
            by_role = self._by_role(part, value)
        except (ValueError, TypeError, OverflowError, RuntimeError) as error:
            pay.failures.append(f"{part.label}, on {exchange.row.where}: {error}")
            return
        cheats, weight = part.cheats(exchange), self._weights[part.label]
        for role, earned in by_role.items():
            if cheats is not None:
                pay.measured[role][f"{part.label}_tampering_rate"] = float(role in cheats)
                earned = float(weight < 0) if role in cheats else earned
            pay.measured[role][f"reward_{part.label}"] = earned
            pay.paid[role] = pay.paid.get(role, 0.0) + weight * earned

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

    def record(self, failure: str) -> None:
        """Note how one match's scoring went, and stop the run when too many have failed."""
        self._recent.append(failure)
        if not failure:
            return
        if len(failures := list(filter(None, self._recent))) >= self._max_failures:
            raise SelfplayError(
                f"the reward failed in {len(failures)} of the last {len(self._recent)} matches "
                f"(env.max_failures={self._max_failures}), so the run stops. The first: {failures[0]}"
            )
        if not self._warned:
            self._warned = True
            log.warning("warning: a match is discarded, and later ones will only be counted: %s", failure)
