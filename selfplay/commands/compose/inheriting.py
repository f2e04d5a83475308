"""`evaluate RUN`, `play RUN` and `branch RUN` take from the run whatever their command line does not name."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any

from selfplay.commands.compose.continuing import CommandLine, Values, own_model_names
from selfplay.commands.compose.overrides import PLUGIN_GROUPS, chooses_preset, key_of, keys_set_by, parse, typed_keys
from selfplay.config.nested import Key, copy_key, leaves, merged
from selfplay.config.operational import is_operational
from selfplay.config.sections import TEMPLATE_KEYS, ModelConfig
from selfplay.players.measured import PRECISION_KEYS, measured_with
from selfplay.runs.folder import RunFolder, names_a_run, run_and_snapshot
from selfplay.runs.places import as_first_meant, located_config, names_a_folder
from selfplay.runs.trust import in_hydra_syntax, refuse_unnamed
from selfplay.support.errors import SelfplayError

_NO_WARM_START = {"max_steps": 0, "data": None}


def inherited(line: CommandLine, values: Values) -> Values:
    """Return the composed `values`, completed from the run in `from_run`, or else from one that `players` seats."""
    if (spec := values.get("from_run")) is not None:
        settings = _from_run(line, values, str(spec))
    elif line.command == "train":
        settings = _under_the_starts_template(line, values)
    else:
        settings = values if line.has_own_configs else _in_the_players_game(line, values)
    if not any(map(names_a_folder, (spec, *(settings.get("players") or {}).values()))):
        return settings
    named = {".".join(key) for key in line.named_keys(values, {"experiment": line.experiment})}
    if line.command == "train":  # where `model` is the learner's, and `from_run` seats nobody
        return with_followed_keys(settings, {key for key in named if not key.startswith("model.")}, seats_run=False)
    return with_followed_keys(settings, named)


def with_followed_keys(settings: Values, named: Collection[str], seats_run: bool = True) -> Values:
    """Record which of the settings that a seated run would bring are `named` by the command, and so stand."""
    keys = [key for key in sorted(named) if key.startswith("sampling.") or key.removeprefix("model.") in PRECISION_KEYS]
    seated = {**(settings.get("players") or {}), "from_run": settings.get("from_run") if seats_run else None}
    earlier, followed = settings.get("players_follow") or {}, {}
    for player, spec in seated.items():
        is_new = f"players.{player}" in named and not any(key.startswith("players_follow") for key in named)
        player_keys = [*(() if is_new else earlier.get(player, ())), *keys]
        if player_keys and names_a_folder(spec):
            followed[player] = list(dict.fromkeys(player_keys))
    return settings | {"players_follow": followed}


def _under_the_starts_template(line: CommandLine, values: Values) -> Values:
    """A run goes on under the template of the adapter that it starts from, unless it is given another."""
    policies = values.get("policies") or {}
    starts = {
        name: section["warm_start"].get("start_from")
        for name, section in {"": values, **policies}.items()
        if isinstance(section.get("warm_start"), Mapping)
    }
    if not any(map(names_a_folder, starts.values())):
        return values
    model, typed = ModelConfig.read(values["model"], "model"), typed_keys(line.overrides)
    own = {name: policy["model"] for name, policy in policies.items() if isinstance(policy.get("model"), Mapping)}
    if "model.chat_template" not in typed:
        on_model = {name: spec for name, spec in starts.items() if name not in own}
        values = merged(values, {"model": _template_of(on_model, model)})
    for name, keys in own.items():
        if f"policies.{name}.model.chat_template" not in typed:
            base = model.with_departures(keys, f"policies.{name}.model")
            template = _template_of({name: starts.get(name, starts.get(""))}, base)
            values = merged(values, {"policies": {name: {"model": template}}})
    return values


def _template_of(starts: Mapping[str, Any], model: ModelConfig) -> Values:
    """Return the template of the first policy's start that has one, unless `model` has."""
    if model.chat_template or model.chat_template_kwargs:
        return {}
    for policy, spec in starts.items():
        base = measured_with(spec, policy, model) if names_a_folder(spec) else None
        if base and (base.chat_template or base.chat_template_kwargs):
            return base.model_dump(mode="json", include={*TEMPLATE_KEYS})
    return {}


def _from_run(line: CommandLine, values: Values, spec: str) -> Values:
    run, snapshot = training_run(spec)
    line = line.after(run)
    stored = located_config(run)
    stored["players"] = as_first_meant(run.path, stored["players"])
    for section, revision in run.revisions().items():
        reduce(getitem, section.split("."), stored)["revision"] = revision
    if line.command == "train":
        start = str(run.path.resolve()) + ("" if snapshot is None else f"@{snapshot}")
        settings = _as_branch(line, values, _with_named_keys(line, values, stored, stored), start)
    else:
        settings = merged(values, {"sampling": stored["sampling"] | stored["evaluation"]["sampling"]})
        settings |= {key: stored[key] for key in ("env", "players", "players_follow", "bots")}
        settings["model"] |= {
            key: value for key, value in stored["model"].items() if not is_operational(f"model.{key}")
        }
        settings = _with_named_keys(line, values, stored, settings)
    refuse_unnamed(run.path, settings, values)
    return settings


def training_run(spec: str) -> tuple[RunFolder, str | None]:
    path, snapshot = run_and_snapshot(spec)
    if not names_a_run(spec):
        raise SelfplayError(f"{path} is no run folder. `selfplay runs` lists those that are here")
    if (command := RunFolder(path).info()["command"]) != "train":
        raise SelfplayError(f"{path} holds the results of `{command}`, and no trained policy")
    return RunFolder(path), snapshot


def _as_branch(line: CommandLine, values: Values, settings: Values, start: str) -> Values:
    """Only a key that is typed can ask for another warm start; a preset cannot."""
    settings = merged(settings, {"warm_start": _NO_WARM_START | {"start_from": start}, "logger": {"name": None}})
    for policy in settings["policies"].values():
        policy.pop("warm_start", None)
    settings["policies"] = {
        name: own for name, own in settings["policies"].items() if any(value is not None for _, value in leaves(own))
    }
    typed = [key for override in parse(line.overrides) if not chooses_preset(override) for key in keys_set_by(override)]
    for key in typed:
        if "warm_start" in key or key == ("logger", "name"):
            copy_key(key, values, settings)
    return settings


def _in_the_players_game(line: CommandLine, values: Values) -> Values:
    """The first run that is seated gives its game's options, unless another game is asked for."""
    specs = (spec for spec in (values.get("players") or {}).values() if isinstance(spec, str) and names_a_run(spec))
    if (spec := next(specs, None)) is None:
        return values
    run, _ = training_run(spec)
    stored = located_config(run)
    names_game = any(key_of(override) in ("env", "env.name") for override in parse(line.overrides))
    if names_game and stored["env"].get("name") != values["env"].get("name"):
        return values
    seated = {key: spec for key, spec in values["players"].items() if spec is not None}
    settings = _with_named_keys(
        line.after(run), values, stored, deepcopy(values) | {"env": stored["env"], "players": seated}
    )
    try:
        refuse_unnamed(run.path, settings, values)
    except SelfplayError:
        if names_game:  # the command is whole without the run's code, and a notice will say that the game differs
            return values
        raise
    return settings


def _with_named_keys(line: CommandLine, values: Values, stored: Values, settings: Values) -> Values:
    settings = deepcopy(settings)
    if line.command != "train":
        stored = {"env": stored["env"]}
    named = line.named_keys(values, stored)
    like = deepcopy(stored)
    for key in named:
        copy_key(key, values, like)
    groups = [group for group in PLUGIN_GROUPS if group in stored]
    # What the named keys change in the presets follows them: a view's step sizes, or another algorithm's rates.
    with suppress(SelfplayError):  # a preset may be incomplete without the run's own values
        has_own = line.command == "train" and (own_model_names(stored) or own_model_names(like))
        old, new = (_naming_models(config) if has_own else [] for config in (stored, like))
        before = replace(line, overrides=old).from_presets(stored, stored.get("experiment"))
        after = replace(line, overrides=[*new, *line.overrides]).from_presets(
            like, line.experiment or stored.get("experiment")
        )
        for key in _changed(before, after):
            stays = key[0] != "env" and line.was_typed(key)  # another reward does replace the typed one
            if not (stays or _is_same_plugin(key, after, settings)):
                copy_key(key, after, settings)
        for group in groups:
            if like[group]["name"] != stored[group]["name"]:
                settings[group] = after[group]
    for key in named:
        copy_key(key, values, settings)
    return settings


def _naming_models(config: Values) -> list[str]:
    """Return overrides that name the run's model and its policies' own, on which their tunings depend."""
    names = {"model.name": config["model"]["name"], **own_model_names(config)}
    return [f"++{key}={in_hydra_syntax(name)}" for key, name in names.items()]


def _is_same_plugin(key: Key, named: Any, stored: Any) -> bool:
    """To name a run's reward again, or one of its options, leaves its other options as they are."""
    for name in key:
        named, stored = (section.get(name) if isinstance(section, dict) else None for section in (named, stored))
    return isinstance(named, dict) and isinstance(stored, dict) and named.get("name") in (None, stored.get("name"))


def _changed(before: Values, after: Values) -> list[Key]:
    old, new = dict(leaves(before)), dict(leaves(after))
    return [key for key in old | new if key not in old or key not in new or old[key] != new[key]]
