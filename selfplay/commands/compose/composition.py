"""Composes overrides into a plain config with Hydra."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, ListConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from omegaconf.resolvers import oc

from selfplay.commands.compose import tuning
from selfplay.commands.compose.continuing import CommandLine, algorithm_names
from selfplay.commands.compose.habits import as_meant, with_one_length
from selfplay.commands.compose.inheriting import inherited, with_followed_keys
from selfplay.commands.compose.model_presets import ReadPreset, expand_model_presets
from selfplay.commands.compose.overrides import CONFIG_DIR as CONFIG_DIR
from selfplay.commands.compose.overrides import as_values, chosen_algorithm, expand, key_of, parse, typed_keys
from selfplay.config.commands import CommandConfig, TrainConfig
from selfplay.config.nested import Key
from selfplay.config.operational import as_model_key, is_operational
from selfplay.runs.folder import run_and_snapshot
from selfplay.runs.sweeps import job_folder
from selfplay.runs.trust import in_hydra_syntax
from selfplay.support.errors import SelfplayError, unknown
from selfplay.support.secrets import FromEnvironment, hidden, reads_a_secret, remember, secrets_among, with_references

_watchers: list[dict[str, str]] = []


def config_name(command: str) -> str:
    return "config" if command in ("train", "estimate", "doctor") else command


tuning.register()
OmegaConf.register_new_resolver("job_folder", lambda words: job_folder(hidden(words, even_public=True)), replace=True)


@contextmanager
def watched_environment() -> Iterator[dict[str, str]]:
    """Yield the variables that `${oc.env:NAME}` has read since they were last cleared, and hide their values."""

    def read(variable: str, *default: Any) -> str | None:
        if value := os.environ.get(variable):
            remember(variable, value)
            _watchers[-1][variable] = value
        return oc.env(variable, *default)

    _watchers.append({})
    OmegaConf.register_new_resolver("oc.env", read, replace=True)
    try:
        yield _watchers[-1]
    finally:
        _watchers.pop()
        if not _watchers:  # the caller may be a Hydra program itself
            OmegaConf.register_new_resolver("oc.env", oc.env, replace=True)


def compose_config(command: str, overrides: Sequence[str]) -> dict[str, Any]:
    """Return a command's settings, which for a stored run are its own wherever the overrides name no others."""
    overrides = expanded(overrides, command)
    config = _hydra_config(command, overrides)
    return settings_for(command, overrides, plain(completed(config, overrides)), tuning.set_keys(config))


def settings_for(
    command: str,
    overrides: Sequence[str],
    values: Mapping[str, Any],
    set_keys: Collection[Key],
    has_own_configs: bool = False,
) -> dict[str, Any]:
    """Complete `values`, which Hydra has composed from `overrides`, from the run that they name.

    `set_keys` are those that a file or an override has set, and no tuning or class.
    """
    command = "train" if command in ("estimate", "doctor") else command
    if command not in ("train", "crossplay"):
        values = _without_training_keys(values, overrides)
    if command in ("check", "serve"):
        return with_followed_keys(dict(values), typed_keys(overrides))
    if command not in ("train", "evaluate", "play"):
        return dict(values)
    has_own_configs |= any("hydra.searchpath" in word for word in overrides)
    named = set(algorithm_names(values).values())
    line = CommandLine(command, overrides, CONFIG_DIR, partial(_compose, command), has_own_configs, named, set_keys)
    settings = line.settings(values, inherited)
    if command != "train":  # a named key, such as env.data, may have brought more of the game's tuning with it
        return _without_training_keys(settings, overrides)
    return with_one_length(settings, {key_of(override) for override in parse(overrides)})


def _without_training_keys(values: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """A game's file may also say how it is trained. Such a key on the command line stays, and so is refused."""
    named = {override.key_or_group.partition(".")[0] for override in parse(overrides)}
    unused = TrainConfig.model_fields.keys() - CommandConfig.model_fields.keys() - named
    return {key: value for key, value in values.items() if key not in unused}


def expanded(overrides: Sequence[str], command: str = "") -> list[str]:
    with explained():
        return expand(as_meant(overrides, has_run_dir=command in ("train", "evaluate")))


def _compose(command: str, overrides: Sequence[str]) -> dict[str, Any]:
    """Compose from the built-in presets alone. A user's own preset of a policy's model gives nothing here."""

    def read(name: str) -> dict[str, Any]:
        with suppress(SelfplayError):
            return _model_preset([f"file://{CONFIG_DIR}"], name)
        return {}

    return plain(_completed(_hydra_config(command, overrides), overrides, read))


def _model_preset(search_path: Sequence[str], name: str) -> dict[str, Any]:
    first, *others = search_path
    words = [f"+model={in_hydra_syntax(name)}", f"hydra.searchpath={in_hydra_syntax(others)}"]
    preset: Any = OmegaConf.to_container(_hydra_config(None, words, first.removeprefix("file://")).model)
    return preset


def _hydra_config(command: str | None, overrides: Sequence[str], folder: str | None = None) -> DictConfig:
    outer = GlobalHydra.instance().hydra  # the caller may be a Hydra program itself
    GlobalHydra.instance().clear()
    try:
        with explained(), initialize_config_dir(folder or str(CONFIG_DIR), version_base="1.3"):
            return compose(command and config_name(command), list(overrides))
    finally:
        GlobalHydra.instance().hydra = outer


def resolved_values(overrides: Sequence[str]) -> dict[str, Any]:
    """Read overrides for a command that composes no config."""
    with explained():
        return plain(OmegaConf.create(as_values(overrides)))


def compose_sweep(command: str, overrides: Sequence[str]) -> list[dict[str, Any]]:
    """Return the config of each job that `-m` would start."""
    with explained():
        axes = [
            [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
            if override.is_sweep_override()
            else [override.input_line or ""]
            for override in parse(as_meant(overrides))
        ]
    return [compose_config(command, job) for job in product(*axes)]


def keys_left_out_of_folder_names(overrides: Sequence[str]) -> list[str]:
    """A sweep that is repeated with more rounds, smaller chunks or a new key must find its folders again."""
    with explained():
        unswept = [(each.key_or_group, each.input_line) for each in parse(overrides) if not each.is_sweep_override()]
    return [
        key
        for key, word in unswept
        if (is_operational(key) and key != "experiment")
        or as_model_key(key) == "model.revision"
        or reads_a_secret(word or "")
    ]


def completed(config: DictConfig, overrides: Sequence[str], search_path: Sequence[str] = ()) -> DictConfig:
    """Apply the policies' model presets and the game's tuning. `search_path` is Hydra's, where flags have set it."""
    with explained():
        added = as_values([word for word in overrides if "hydra.searchpath=" in word]).get("hydra", {})
    folders = dict.fromkeys([*search_path, f"file://{CONFIG_DIR}", *added.get("searchpath", ())])
    return _completed(config, overrides, partial(_model_preset, list(folders)))


def _completed(config: DictConfig, overrides: Sequence[str], read_preset: ReadPreset) -> DictConfig:
    """The algorithm that the command line names wins, however a file names another."""
    with explained():
        if isinstance(config.get("experiment"), DictConfig):
            raise SelfplayError("an experiment's file must begin with the line `# @package _global_`")
        if "algorithm" in config and (name := chosen_algorithm(overrides)):
            with open_dict(config):
                config.algorithm.pop("_target_", None)
                config.algorithm.name = name
        expand_model_presets(config, overrides, read_preset)
        return tuning.with_tuning(config, typed_keys(overrides))


def plain(config: DictConfig) -> dict[str, Any]:
    """Resolve a config. A string that holds a secret from the environment is marked as such."""
    with explained(), watched_environment() as variables:
        values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        if variables:
            values = _marked(config, "", {}, "")
    assert isinstance(values, dict)
    return {str(key): value for key, value in values.items()}


def _marked(value: Any, key: str, variables: Mapping[str, str], formula: str) -> Any:
    """`value` is what `formula` gave, for which it read `variables`. Resolving each key alone shows which those are."""
    if isinstance(value, str):
        if not (secrets := secrets_among(variables, key, value)):
            return value
        held = {variable: secret for variable, secret in secrets.items() if secret in value}
        return FromEnvironment(value, with_references(value, held) if held else formula)
    if not isinstance(value, DictConfig | ListConfig | dict | list):
        return value
    formulas: Any = OmegaConf.to_container(value) if OmegaConf.is_config(value) else value
    parts = {}
    for name in formulas if isinstance(formulas, dict) else range(len(formulas)):
        with watched_environment() as read:
            part = value[name]
        inner = f"{key}.{name}".lstrip(".") if isinstance(formulas, dict) else key
        parts[name] = _marked(part, inner, {**variables, **read}, formula if variables else str(formulas[name]))
    return parts if isinstance(formulas, dict) else list(parts.values())


def explain(error: BaseException) -> str:
    """Give Hydra's complaint, with the valid choices and without its search path."""
    if isinstance(error, MissingConfigException) and re.match("model/.*/", missing := error.missing_cfg_file or ""):
        return f"model= takes a preset. For a model on the hub or in a folder, write model.name={missing[6:]}"
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return unknown(group, name, error.options)
    if isinstance(error, OverrideParseException):
        return (
            f"cannot read the override {error.override:.300}\n"
            "It must be key=value. Quote a value that holds = or other marks, as in \"players.evil='DIR/seed=0'\"."
        )
    if words := _refused_override(str(error)):
        return words
    cause = error.__cause__
    if (
        isinstance(cause, OmegaConfBaseException)
        and cause.key is not None
        and isinstance(cause.parent_node, DictConfig)
    ):
        section = str(cause.full_key).removesuffix(str(cause.key))
        keys = [f"{section}{key!s}" for key in cause.parent_node]
        if cause.key not in cause.parent_node:
            return (
                f"{unknown('key', cause.full_key, keys)}\nTo add a key that the YAML does not list, prefix it with +."
            )
    lines = str(error).partition("Config search path")[0].strip().splitlines()
    return "\n".join([*lines[:6], *([str(cause).partition("\n")[0]] if cause else [])])


def _refused_override(complaint: str) -> str | None:
    """Hydra advises a plus sign for every key that it lacks, also where that cannot help."""
    if not (found := re.match(r"Could not override '([\w.]+)'\..*?use \+\1=([^\n]*)", complaint, re.DOTALL)):
        return None
    key, value = found[1], found[2].strip("'\"")
    training_only = {"algo", "experiment", *TrainConfig.model_fields} - CommandConfig.model_fields.keys()
    if key in training_only:
        return f"`{key}` is a setting of `selfplay train`, and not of this command. Leave it out"
    is_path = ":" not in value and ("/" in value or "@" in value)
    if key.startswith("players.") and is_path and not (path := run_and_snapshot(value)[0]).exists():
        return f"{key}={value}: there is no run or adapter at {path}. `selfplay runs` lists the runs that are here"
    return None


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise SelfplayError(explain(error)) from None
