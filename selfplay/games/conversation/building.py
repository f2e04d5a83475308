"""Builds the parts of a reward from `env.reward`."""

from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, iscoroutinefunction, signature
from pathlib import PurePath
from typing import Any

from selfplay.core.plugins import Spec, blaming, defined_at, load_callable, load_plugin, name_and_options
from selfplay.games.conversation.attempts import AttemptsFunction
from selfplay.games.conversation.declaration import ConversationOptions, Role
from selfplay.games.conversation.graders import Grader
from selfplay.games.conversation.judge import Judge
from selfplay.games.conversation.logprob import Logprob
from selfplay.games.conversation.parts import EXTRAS, Function, Part, PartOptions, required
from selfplay.games.conversation.tools.reward import EnvironmentReward
from selfplay.games.conversation.tools.toolbox import Factory
from selfplay.games.conversation.trl import TrlFunction
from selfplay.games.conversation.verl import VERL_REPLY_NAMES, VerlBatchFunction, VerlFunction
from selfplay.support.errors import SelfplayError, unknown

_TRL_KEYWORDS = {"prompts", "completions", "completion_ids", "environments"}


def build_parts(
    reward: Spec | Sequence[Spec],
    builtins: Mapping[str, Any],
    roles: Mapping[str, Role],
    settings: ConversationOptions,
    factories: Sequence[Factory] = (),
    environment_reward: type[EnvironmentReward] = EnvironmentReward,
) -> list[Part]:
    """The `get_reward` of each of the environments in `factories` comes after the parts that are named."""
    parts: dict[str, Part] = {}
    own = {each.type: environment_reward(each, settings) for each in factories if each.get_reward}
    specs = [reward] if isinstance(reward, str | Mapping) else reward
    if not specs and not own:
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
            function, part_type = _understood(load_callable(builtins, {"name": name, **keys}, "reward"), key, name)
            parts[label] = part_type(key, label, options, function, settings)
            if part_type in (Function, AttemptsFunction) and "environment" in required(function) and not factories:
                raise SelfplayError(
                    f"{key}: {name}{defined_at(function)} takes `environment`, so `tools` must name a class"
                )
    for part in own.values():
        if parts.setdefault(part.label, part) is not part:
            raise SelfplayError(f"{part.key}: its get_reward and another part are both called '{part.label}'")
    return list(parts.values())


def _understood(function: Callable[..., Any], key: str, name: str) -> tuple[Callable[..., Any], type[Function]]:
    """A function that needs nothing beyond its options is a factory, and is called for the one that it makes."""
    with blaming(name):
        if _may_be_a_factory(function) and callable(made := function()):
            function = made
        if part_type := _part_type(function):
            return function, part_type
        names = ", ".join(signature(function).parameters)
    raise SelfplayError(
        f"{key}: {name} takes ({names:.200}). A reward must take (row, replies), `completions` as in TRL, or "
        "`solution_str` and `ground_truth` as in verl. If it is a factory, give its options beside its `name`; "
        "if it is decorated, the decorator must use functools.wraps"
    )


def _may_be_a_factory(function: Callable[..., Any]) -> bool:
    if _part_type(function) or required(function) or iscoroutinefunction(function):
        return False
    kinds = [parameter.kind for parameter in signature(function).parameters.values()]
    return Parameter.VAR_POSITIONAL not in kinds


def _part_type(function: Callable[..., Any]) -> type[Function] | None:
    """Tell from its parameters which trainer a function was written for. Nothing is guessed from their order."""
    parameters = signature(function).parameters
    kinds = [parameter.kind for parameter in parameters.values()]
    if _TRL_KEYWORDS & parameters.keys() or kinds == [Parameter.VAR_KEYWORD]:
        return TrlFunction
    if "solution_strs" in parameters:
        return VerlBatchFunction
    if "solution_str" in parameters or ("ground_truth" in parameters and parameters.keys() & set(VERL_REPLY_NAMES)):
        return VerlFunction
    takes_extras = set(EXTRAS) & set(required(function)) and set(required(function)) <= {*EXTRAS, "row", "replies"}
    if not (takes_extras or _takes_row_and_replies(function)):
        return None
    # With a default, `attempts` is an option, such as a number of retries.
    return AttemptsFunction if "attempts" in required(function) else Function


def _takes_row_and_replies(function: Callable[..., Any]) -> bool:
    extras = dict.fromkeys(set(EXTRAS).intersection(required(function)))
    try:
        first, second = (name.strip("_") for name in list(signature(function).bind(None, None, **extras).arguments)[:2])
    except (TypeError, ValueError):
        return False
    return second == "replies" or (first in ("row", "") and second in ("said", ""))
