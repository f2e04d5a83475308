"""A checkpoint with a vision tower may run here as its text decoder alone, whose layers have other names.

vLLM and PEFT pass over a factor whose name is no layer's, so a saved adapter has each under both names.
"""

from collections.abc import Mapping
from copy import deepcopy
from types import MappingProxyType
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from selfplay.lm.lora.targets import plain_name

LayerNames = Mapping[str, tuple[str, ...]]
"""By its plain name, a layer's name in the checkpoint's own class, and then that in the decoder alone."""

ONE_CLASS: LayerNames = MappingProxyType({})
_AUTO_CLASSES: tuple[Any, ...] = (AutoModelForImageTextToText, AutoModelForCausalLM)


def has_fuller_class(architecture: Any) -> bool:
    """Say whether `AutoModelForCausalLM` would load only a part of the checkpoint."""
    whole, decoder = (auto._model_mapping.get(type(architecture), None) for auto in _AUTO_CLASSES)
    return bool(whole and decoder) and whole is not decoder and architecture.get_text_config() is not architecture


def of_own_class(names: LayerNames) -> LayerNames:
    return {layer: both[:1] for layer, both in names.items()}


def layer_names(architecture: Any) -> LayerNames:
    """The result is empty for a checkpoint that has only one class."""
    names: dict[str, tuple[str, ...]] = {}
    for auto in _AUTO_CLASSES if has_fuller_class(architecture) else ():
        with torch.device("meta"):
            network = auto.from_config(deepcopy(architecture))
        for name, layer in network.named_modules():
            known = names.get(plain_name(name), ())
            if isinstance(layer, torch.nn.Linear) and name not in known:
                names[plain_name(name)] = (*known, name)
    return names
