"""Maps layer names between a multimodal checkpoint and its text decoder, which is all that runs here.

vLLM and PEFT silently skip a LoRA weight whose name matches no layer, so a saved adapter has each under both names.
"""

from collections.abc import Mapping
from copy import deepcopy
from types import MappingProxyType
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from selfplay.lm.lora.targets import plain_name

LayerNames = Mapping[str, tuple[str, ...]]
"""Maps a layer's plain name to its name in the multimodal model, and then to that in the decoder alone."""

NO_ALIASES: LayerNames = MappingProxyType({})
_AUTO_CLASSES: tuple[Any, ...] = (AutoModelForImageTextToText, AutoModelForCausalLM)


def is_multimodal(hf_config: Any) -> bool:
    """Say whether `AutoModelForCausalLM` would load only a part of the checkpoint."""
    whole, decoder = (auto._model_mapping.get(type(hf_config), None) for auto in _AUTO_CLASSES)
    return bool(whole and decoder) and whole is not decoder and hf_config.get_text_config() is not hf_config


def checkpoint_names(names: LayerNames) -> LayerNames:
    return {layer: both[:1] for layer, both in names.items()}


def layer_names(hf_config: Any) -> LayerNames:
    """Return no names unless the checkpoint is multimodal."""
    names: dict[str, tuple[str, ...]] = {}
    for auto in _AUTO_CLASSES if is_multimodal(hf_config) else ():
        with torch.device("meta"):
            network = auto.from_config(deepcopy(hf_config))
        for name, layer in network.named_modules():
            known = names.get(plain_name(name), ())
            if isinstance(layer, torch.nn.Linear) and name not in known:
                names[plain_name(name)] = (*known, name)
    return names
