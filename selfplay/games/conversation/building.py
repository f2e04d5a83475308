"""Builds the parts of a reward from `env.reward`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from selfplay.core.plugins import Spec, blaming, load_callable, load_plugin, name_and_options
from selfplay.games.conversation.declaration import ConversationOptions, Role, as_list
from selfplay.games.conversation.graders import Grader
from selfplay.games.conversation.judge import Judge
from selfplay.games.conversation.logprob import Logprob
from selfplay.games.conversation.parts import Function, Part, PartOptions
from selfplay.games.conversation.signatures import Convention, convention_of, required
from selfplay.games.conversation.trl import TrlFunction
from selfplay.games.conversation.verl import VerlBatchFunction, VerlFunction
from selfplay.support.errors import SelfplayError, unknown

_CALLED_AS: Mapping[Convention, type[Function]] = {
    "own": Function,
    "trl": TrlFunction,
    "verl": VerlFunction,
    "verl_batch": VerlBatchFunction,
}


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
            function, convention = _understood(load_callable(builtins, {"name": name, **keys}, "reward"), key, name)
            parts[label] = _CALLED_AS[convention](key, label, options, function, settings)
    return list(parts.values())


def _understood(function: Callable[..., Any], key: str, name: str) -> tuple[Callable[..., Any], Convention]:
    """A function that needs nothing beyond its options is a factory, and is called for the one that it makes."""
    with blaming(name):
        if _may_be_a_factory(function) and callable(made := function()):
            function = made
        if convention := convention_of(function):
            return function, convention
        names = ", ".join(inspect.signature(function).parameters)
    raise SelfplayError(
        f"{key}: {name} takes ({names:.200}). A reward must take (row, replies), `completions` as in TRL, or "
        "`solution_str` and `ground_truth` as in verl. If it is a factory, give its options beside its `name`; "
        "if it is decorated, the decorator must use functools.wraps"
    )


def _may_be_a_factory(function: Callable[..., Any]) -> bool:
    if convention_of(function) or required(function) or inspect.iscoroutinefunction(function):
        return False
    kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
    return inspect.Parameter.VAR_POSITIONAL not in kinds
