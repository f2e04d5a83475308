"""Finds the layers that LoRA can adapt, and normalises their names."""

import re
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from peft import LoraConfig
from peft.tuners.tuners_utils import _check_lora_target_modules_mamba
from torch import nn
from transformers.pytorch_utils import Conv1D

from selfplay.support.errors import SelfplayError

# What the class that a model was loaded as, compiling, sharding and checkpointing add to a layer's name.
_WRAPPERS = re.compile(
    r"base_model|model|language_model|text_model|transformer|backbone|module|_orig_mod|_\w+_wrapped_module"
)
_TOWER = re.compile(r"vision|visual|audio|multi_?modal|connector")


def plain_name(name: str) -> str:
    return ".".join(part for part in name.split(".") if not _WRAPPERS.fullmatch(part))


def is_in_tower(name: str) -> bool:
    return bool(_TOWER.search(plain_name(name).partition(".")[0]))


@torch.no_grad()
def text_layers(model: Any) -> dict[str, Any]:
    """Find the linear layers that text passes through, except the LM head, by running a few tokens.

    That leaves out towers for images and sound, and layers of which the model reads only the weight.
    """
    head = model.get_output_embeddings()
    linear = {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear | Conv1D)}
    called: set[str] = set()

    def record_call(name: str, layer: Any, inputs: tuple[torch.Tensor, ...], outputs: Any) -> None:
        if layer is not head and (
            type(layer).__name__ in ("Linear", "Conv1D", "Linear4bit") or _only_multiplies(layer, inputs, outputs)
        ):
            called.add(_kind(name))

    with ExitStack() as hooks:
        for name, layer in linear.items():
            hooks.enter_context(layer.register_forward_hook(partial(record_call, name)))
        try:
            model(input_ids=torch.arange(3, 7, device=model.device)[None], use_cache=False)
        except (TypeError, ValueError, AttributeError, IndexError) as error:
            raise SelfplayError(f"the model does not run on text alone: {error!r:.200}") from None
    return {name: layer for name, layer in linear.items() if _kind(name) in called}


def _kind(name: str) -> str:
    """Drop layer and expert numbers from a name, since a few tokens reach only some experts."""
    return re.sub(r"\.\d+\.", ".", name)


def _only_multiplies(layer: Any, inputs: tuple[torch.Tensor, ...], outputs: Any) -> bool:
    """Whether a subclass of `nn.Linear` acts as a plain one, unlike a router or a quantised layer."""
    if len(inputs) != 1 or not isinstance(outputs, torch.Tensor) or layer.weight.dtype != inputs[0].dtype:
        return False
    if layer.weight.shape != (outputs.shape[-1], inputs[0].shape[-1]) or outputs.shape[:-1] != inputs[0].shape[:-1]:
        return False
    expected = nn.functional.linear(inputs[0], layer.weight, layer.bias).float()
    return bool((outputs - expected).norm() <= 0.01 * expected.norm())


def peft_adapts(model: Any, name: str) -> bool:
    """PEFT refuses some of Mamba's layers, which its fused kernels would bypass."""
    try:
        _check_lora_target_modules_mamba(_ANY_LORA, model, name.rpartition(".")[2])
    except ValueError:
        return False
    return True


_ANY_LORA = LoraConfig()
