"""Fills in what no experiment, config file or override has set: from the game's tuning, and the algorithm's class.

A key whose value is `${tuned:DEFAULT}` is unset. The `tuning` section holds a game's values for such keys, and
`tuning.when` holds more of them, under conditions that are written as overrides.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import MISSING, DictConfig, Node, OmegaConf

from selfplay.commands.compose.overrides import CUSTOM
from selfplay.config.nested import defaults_of, merged
from selfplay.core.plugins import name_and_options
from selfplay.learn.algorithm import Algorithm, algorithm_type
from selfplay.learn.algorithms import BUILT_IN
from selfplay.support.errors import SelfplayError

Values = dict[str, Any]

_UNSET = "${tuned:"


def register() -> None:
    """Give Hydra the `tuned` resolver, and the built-in algorithms as the groups `algorithm` and `algo`."""
    OmegaConf.register_new_resolver("tuned", _resolve, replace=True)
    kinds: Values = {**BUILT_IN, CUSTOM: Algorithm}
    for name, kind in kinds.items():
        keys = _all_unset(dict.fromkeys(kind.model_fields) | defaults_of(kind))
        node = OmegaConf.create(keys | {"name": MISSING if name == CUSTOM else name})
        for group in ("algorithm", "algo"):
            ConfigStore.instance().store(name, node, group=group, package="algorithm", provider="selfplay")


def with_tuning(config: DictConfig) -> DictConfig:
    """Return the config with the tuning and the algorithms' defaults applied, and without its `tuning` section."""
    values: Any = OmegaConf.to_container(config)
    tuning = values.pop("tuning", None) or {}
    kind = _algorithm_type(config.get("algorithm")) or Algorithm
    blocks = [block for base in reversed(kind.__mro__) for block in _blocks(tuning, config, base)]
    tuned: Values = reduce(merged, blocks, {})
    tuned.pop("algorithm", None)
    result = _filled(values, tuned)
    if isinstance(values.get("algorithm"), dict):
        given = _without_unset(values["algorithm"])
        result["algorithm"] = merged(_algorithm_defaults(kind, tuning, config), given)
        for name, policy in (result.get("policies") or {}).items():
            if isinstance(policy, dict) and isinstance(policy.get("algorithm"), dict):
                policy["algorithm"] = _policy_algorithm(name, kind, tuning, config, result["algorithm"])
    filled = OmegaConf.create(result)
    OmegaConf.copy_cache(config, filled)
    return filled


def _policy_algorithm(
    policy: str, common_kind: type[Algorithm], tuning: Values, config: DictConfig, common: Values
) -> Values:
    """Return the keys in which a policy's algorithm departs from `common`, so that a stored run has them all."""
    section = OmegaConf.select(config, f"policies.{policy}.algorithm")
    kind = _algorithm_type(section) or common_kind
    inherited = common.keys() if kind is common_kind else Algorithm.model_fields.keys()
    given = _without_unset(OmegaConf.to_container(config.algorithm))
    values = merged(
        _algorithm_defaults(kind, tuning, config, policy), {k: v for k, v in given.items() if k in inherited}
    )
    departures = {key: value for key, value in values.items() if key not in inherited or value != common.get(key)}
    explicit: Any = OmegaConf.to_container(section) if section else {}
    return merged(departures, explicit)


def _algorithm_defaults(kind: type[Algorithm], tuning: Values, config: DictConfig, policy: str = "") -> Values:
    """Go from the base class down to `kind`: what a class declares, and then the tuning that names that class.

    A game's general tuning counts as the base class's, so it never replaces what an algorithm declares for itself.
    """
    values: Values = {}
    for base in reversed(kind.__mro__):
        if issubclass(base, Algorithm):
            declared = base.model_fields if base is Algorithm else vars(base).get("__annotations__", ())
            values |= {key: value for key, value in defaults_of(base).items() if key in declared}
            tuned: Values = reduce(merged, _blocks(tuning, config, base), {})
            for section in (tuned, tuned.get("policies", {}).get(policy, {})):
                values = merged(values, section.get("algorithm", {}))
    return values


def _blocks(tuning: Values, config: DictConfig, kind: type) -> Iterator[Values]:
    """Yield the parts of the tuning that hold for `config` and name this class. `Algorithm` gets the general ones."""
    if kind is Algorithm:
        yield {key: value for key, value in tuning.items() if key != "when"}
    for condition, block in tuning.get("when", {}).items():
        allowed = {key: options.split(",") for key, _, options in (word.partition("=") for word in condition.split())}
        kinds = [BUILT_IN.get(name) for name in allowed.pop("algorithm", ())] or [Algorithm]
        if kind in kinds and all(
            OmegaConf.select(config, key) in map(yaml.safe_load, options) for key, options in allowed.items()
        ):
            yield block


def _algorithm_type(section: Any) -> type[Algorithm] | None:
    """Load the class that a section names. Validation reports a name that cannot be loaded."""
    if isinstance(section, DictConfig):
        with suppress(SelfplayError):
            name, _ = name_and_options({key: section[key] for key in ("name", "_target_") if key in section})
            return algorithm_type(name)
    return None


def _filled(values: Values, tuned: Mapping[str, Any]) -> Values:
    result = dict(values)
    for key, value in tuned.items():
        if isinstance(value, Mapping) and isinstance(values.get(key), dict):
            result[key] = _filled(values[key], value)
        elif key not in values or _is_unset(values[key]):
            result[key] = value
    return result


def _is_unset(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_UNSET)


def _all_unset(values: Values) -> Values:
    return {key: _all_unset(value) if isinstance(value, dict) else _UNSET + "}" for key, value in values.items()}


def _without_unset(values: Any) -> Any:
    if not isinstance(values, dict):
        return values
    return {key: _without_unset(value) for key, value in values.items() if not _is_unset(value)}


def _resolve(default: Any = None, *, _node_: Node, _root_: DictConfig) -> Any:
    """Hydra's own settings may refer to a key before `with_tuning` has run, as `hydra.sweep.subdir` can."""
    if OmegaConf.select(_root_, "hydra.runtime.cwd") is None:  # Hydra is still merging, or the tuning is applied
        return default
    config = with_tuning(OmegaConf.masked_copy(_root_, [str(key) for key in _root_ if key != "hydra"]))
    return OmegaConf.select(config, _node_._get_full_key(None))
