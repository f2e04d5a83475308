"""Replaces the preset in `policies.NAME.model=PRESET` by its values, so that a run needs the file no longer."""

from collections.abc import Callable, Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf

from selfplay.commands.compose.overrides import as_values, parse
from selfplay.config.nested import merged
from selfplay.config.sections import SMALL_MODELS
from selfplay.support.errors import SelfplayError

ReadPreset = Callable[[str], dict[str, Any]]


def expand_model_presets(config: DictConfig, overrides: Sequence[str], read: ReadPreset) -> None:
    """A preset gives the keys in which it departs from the defaults. Keys typed beside it win, in any order."""
    policies = config.get("policies")
    for policy in map(str, policies) if isinstance(policies, DictConfig) else ():
        key = f"policies.{policy}.model"
        composed, typed = OmegaConf.select(config, key), _typed_models(overrides, policy)
        presets = [value for value in (*typed, composed) if isinstance(value, str)]
        if not presets or composed is None or presets[-1] in SMALL_MODELS:
            continue
        try:
            preset, defaults = read(presets[-1]), read("_defaults")
        except SelfplayError as error:
            raise SelfplayError(f"{key}: {str(error).replace('model.name=', f'+{key}.name=')}") from None
        model = {name: value for name, value in preset.items() if name not in defaults or value != defaults[name]}
        for keys in typed:
            model = merged(model, keys) if isinstance(keys, dict) else model
        OmegaConf.update(config, key, model, merge=False)


def _typed_models(overrides: Sequence[str], policy: str) -> list[Any]:
    """List what the overrides give a policy's model, since Hydra lets a key replace a preset's name and vice versa."""
    typed = []
    for override in parse(overrides):
        value: Any = {} if override.is_delete() else as_values([override.input_line or ""])
        for name in ("policies", policy, "model"):
            value = value.get(name) if isinstance(value, dict) else None
        typed.append(value)
    return typed
