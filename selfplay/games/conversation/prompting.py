"""What a trained policy needs of its run to be prompted as in training: templates and tools, but no rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from selfplay.core.options import Options
from selfplay.core.plugins import plugin_names
from selfplay.data.fields import fold
from selfplay.data.gym import GYM
from selfplay.data.prompting.columns import columns_among
from selfplay.data.prompting.prompts import task_fields
from selfplay.data.prompting.tasks import unshown_fields
from selfplay.data.row import Row
from selfplay.games.conversation.graders import GRADERS, Grader
from selfplay.games.conversation.parts import PartOptions
from selfplay.support.errors import SelfplayError

TOOL_KEYS = ("tools", "max_calls", "tool_seconds", "max_result_characters", "tool_threads")
PROMPT_KEYS = ("prompt_field", "roles", "turns", "repeats", "suites", "prompts", "reword", "reward", *TOOL_KEYS)
"""The keys of `env` that shape a prompt."""
_PART_KEYS = {"label", "weight", "when"}


class Prompting(Options):
    env: Mapping[str, Any] | None = None
    """None if the game makes its prompts from a match or with a user's code, and not from rows."""
    systems: Mapping[str, str] = {}
    """For each role, the system prompt that all its rows brought with them."""
    columns: tuple[str, ...] = ()
    """The columns of the run's rows."""


def learning_roles(env: Mapping[str, Any]) -> list[str]:
    """Name the roles that learn, if these are the options of a built-in conversation game."""
    if "turns" not in env or env.get("name") not in plugin_names("selfplay.games"):
        return []
    return [name for name, role in env["roles"].items() if not role.get("player")]


def prompt_settings(env: Mapping[str, Any], roles: Collection[str]) -> dict[str, Any]:
    """Reduce a conversation game's options to what shapes the prompts of `roles`."""
    kept = {key: env[key] for key in ("name", *PROMPT_KEYS) if key in env}
    if data := env.get("data"):  # only its kind matters
        kept["data"] = GYM if str(data).startswith(GYM) else "rows"
    if kept.get("reward") is not None:
        kept["reward"] = instructing_graders(kept["reward"], env.get("weights") or {})
    # Another role's system prompt may hold a secret, and its player an address.
    kept["prompts"] = {name: text for name, text in env.get("prompts", {}).items() if name in roles}
    kept["roles"] = {name: {"player": "base"} if role.get("player") else {} for name, role in env["roles"].items()}
    kept["roles"] |= {name: role for name, role in env["roles"].items() if name in roles}
    return kept if named_tools(kept) else {key: value for key, value in kept.items() if key not in TOOL_KEYS}


def named_tools(env: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part of a game's options that names tools, which are code."""
    roles = env["roles"] if isinstance(env.get("roles"), Mapping) else {}
    own = {
        name: {"tools": role["tools"]}
        for name, role in roles.items()
        if isinstance(role, Mapping) and role.get("tools")
    }
    return {key: value for key, value in {"tools": env.get("tools"), "roles": own}.items() if value}


def instructing_graders(reward: Any, weights: Mapping[str, float] = {}) -> list[dict[str, Any]]:
    """Keep the built-in graders that pay, and that tell the model how to mark its answer."""
    kept = []
    for spec in reward if isinstance(reward, list | tuple) else [reward]:
        part = spec if isinstance(spec, Mapping) else {"name": spec}
        grader = GRADERS.get(name, Grader) if isinstance(name := part.get("name"), str) else Grader
        if grader.instruction is not Grader.instruction:
            options = PartOptions.read({key: part[key] for key in part.keys() & _PART_KEYS}, "env.reward")
            if weights.get(label := options.label or str(name), options.weight) > 0:
                kept.append({"name": name, "label": label, "when": options.when})
    return kept


def shared_systems(episodes: Iterable[Mapping[str, Any]], roles: Collection[str]) -> dict[str, str]:
    """Find the system prompt that a role had in every logged match, if these are of several rows."""
    cases: dict[str, set[Any]] = {role: set() for role in roles}
    texts: dict[str, set[str]] = {role: set() for role in roles}
    for episode in episodes:
        for turn in episode["turns"]:
            if (role := turn["role"]) in roles:
                cases[role].add(episode.get("case"))
                texts[role].add(next((m["content"] for m in turn["messages"][:1] if m["role"] == "system"), ""))
        if all(len(seen) > 1 or "" in seen for seen in texts.values()):
            break
    return {role: text for role in roles for text in texts[role] if text and len(texts[role]) == 1 < len(cases[role])}


def shown_columns(columns: Sequence[str], named: Collection[str], prompt_field: str | None) -> list[str]:
    """Return the columns, apart from a task's prompt itself, that templates which read `named` have shown."""
    parts, shown = columns_among(tuple(columns)), {*map(fold, named)}
    if "system" in shown:
        shown.update(map(fold, parts.system))
    if "whole_task" in shown:
        shown.update(map(fold, [*unshown_fields(columns, ()), *parts.prefills]))
        with suppress(SelfplayError):
            filled = Row({name: "text" for name in columns if name not in parts.choices})
            shown.discard(fold(task_fields(filled, prompt_field)["prompt_field"]))
    return [name for name in columns if fold(name) in shown]
