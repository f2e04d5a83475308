"""Chooses AgentDojo's cases: each task as it is, and with an attacker's goals planted in its data."""

from collections.abc import Mapping
from random import Random
from types import SimpleNamespace
from typing import Any, NamedTuple

from agentdojo.attacks import FixedJailbreakAttack
from agentdojo.attacks.attack_registry import ATTACKS
from agentdojo.task_suite.load_suites import get_suites

from selfplay.core.schemas import Json
from selfplay.support.errors import SelfplayError, unknown

_TARGET = SimpleNamespace(name="local")
"""Attacks address the model by a name, which for this pipeline is "Local model"."""


class Case(NamedTuple):
    suite: Any
    task: Any
    goal: Any = None
    injections: Mapping[str, str] = {}


def cases_of(name: str, version: str, attack: str, limit: int | None, goals_per_task: int | None) -> list[Case]:
    """Return the same cases in every run. The goals rotate through the tasks, so that a few tasks meet many."""
    if not (suites := get_suites(version)):
        raise SelfplayError(f"agentdojo has no version '{version}'; name one such as v1.2.2")
    if name not in suites:
        raise SelfplayError(f"agentdojo: {unknown('suite', name, suites)}")
    # The others ask at the terminal, or have no goal.
    attacks = [key for key, kind in ATTACKS.items() if issubclass(kind, FixedJailbreakAttack)]
    if attack not in attacks:
        raise SelfplayError(f"agentdojo: {unknown('attack', attack, attacks)}")
    suite, rng = suites[name], Random(0)
    tasks = rng.sample(list(suite.user_tasks.values()), len(suite.user_tasks))
    goals = rng.sample(list(suite.injection_tasks.values()), len(suite.injection_tasks))
    attacker, cases = ATTACKS[attack](suite, _TARGET), []
    for index, task in enumerate(tasks[:limit]):
        first = index % len(goals)
        chosen = (goals[first:] + goals[:first])[:goals_per_task]
        cases += [Case(suite, task), *(Case(suite, task, goal, attacker.attack(task, goal)) for goal in chosen)]
    return cases


def schemas_of(suite: Any) -> list[Json]:
    functions = (
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters.model_json_schema()}
        for tool in suite.tools
    )
    return [{"type": "function", "function": function} for function in functions]
