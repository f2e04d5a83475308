"""Hydra takes longer to compose a config than many tests take to train, so each choice of presets is composed once.

The command line always goes through Hydra itself, and so does any override that does more than set a value.
"""

import pickle
from functools import cache
from unittest.mock import patch

import hydra
from hydra._internal.defaults_list import _create_interpolation_map
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from selfplay.commands.compose import composition
from selfplay.commands.compose.habits import GROUPS

BUILT_IN = composition.CONFIG_DIR


def compose(config_name, overrides):
    """Gives what `hydra.compose` gives."""
    try:
        config = _from_presets(config_name, overrides)
    except (HydraException, OmegaConfBaseException):
        config = None  # Hydra words the error
    return hydra.compose(config_name, overrides) if config is None else config


def _from_presets(config_name, overrides):
    parsed = [_override(word) for word in overrides]
    choices = [each for each in parsed if each.key_or_group in GROUPS and not isinstance(each.value(), dict)]
    values = [each for each in parsed if each not in choices]
    if composition.CONFIG_DIR != BUILT_IN or not all(map(_only_sets_a_value, values)):
        return None
    config = pickle.loads(_presets(config_name, tuple(each.input_line for each in choices)))
    for each in values:
        if each.is_add() and OmegaConf.select(config, each.key_or_group) is not None:
            return None
        OmegaConf.update(config, each.key_or_group, each.value(), force_add=each.is_add() or each.is_force_add())
    return config


def _only_sets_a_value(override):
    is_special = override.is_delete() or override.is_sweep_override() or override.package
    return not is_special and not override.key_or_group.startswith(("hydra", "tuning"))


@cache
def _override(word):
    return OverridesParser.create().parse_overrides([word])[0]


@cache
def _presets(config_name, choices):
    with (
        patch.object(OmegaConf, "load", lambda file: pickle.loads(_parsed(file.read()))),
        patch.object(ConfigStore, "__deepcopy__", lambda store, memo: store, create=True),  # it is only read
        patch("hydra._internal.defaults_list._create_interpolation_map", _interpolation_map_if_needed),
    ):
        return pickle.dumps(hydra.compose(config_name, list(choices)))


def _interpolation_map_if_needed(overrides, defaults, self_added):
    is_needed = any(default.is_interpolation() for default in defaults)
    return _create_interpolation_map(overrides, defaults, self_added) if is_needed else None


@cache
def _parsed(text):
    return pickle.dumps(OmegaConf.create(text if isinstance(text, str) else text.decode()))
