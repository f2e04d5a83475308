"""Loads a model, picks device, dtype and attention, and the path that it takes."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    BitsAndBytesConfig,
    GenerationConfig,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
from transformers.utils import cached_file, is_flash_attn_2_available
from transformers.utils import logging as transformers_logging

from selfplay.config.sections import TINY, ModelConfig
from selfplay.lm.attention.plans import Kernel
from selfplay.lm.chat import ChatEncoder
from selfplay.lm.hub import explained
from selfplay.lm.lora.naming import has_fuller_class, layer_names
from selfplay.lm.model import LanguageModel
from selfplay.lm.probes import choose_path
from selfplay.lm.tiny import tiny_model, tiny_tokenizer
from selfplay.support.errors import SelfplayError
from selfplay.support.extras import require

log = logging.getLogger(__name__)


def load_model(
    config: ModelConfig, sharded: bool = False, spread: Callable[[LanguageModel], None] | None = None
) -> LanguageModel:
    """`spread` shares the layers out among ranks before they reach the device, which then never holds them all."""
    device = device_named(config.device)
    dtype = _dtype(config.dtype, device)
    kernels = _kernels(config.attention, device, dtype)
    if config.four_bit and sharded:
        raise SelfplayError("distributed=zero3 cannot spread the layers of model.four_bit=true; use zero2")
    if device.type == "cuda":  # cuDNN plans each new shape anew, for up to half a second
        torch.backends.cuda.enable_cudnn_sdp(False)
    network, tokenizer = pretrained_model(config, dtype, device)
    model = LanguageModel(network if spread else network.to(device), tokenizer, config, None, sharded, device)
    if config.name != TINY:
        model.layer_names = layer_names(pretrained_config(config))
    if spread:
        spread(model)
        network.to(device)
    choose_path(model, sharded, kernels)
    log.debug(model.summary)
    if config.gradient_checkpointing:
        # transformers 5.17 has only the older name.
        enable = getattr(network, "activation_checkpointing_enable", network.gradient_checkpointing_enable)
        enable({"use_reentrant": False})
    return model


def pretrained_model(
    config: ModelConfig, dtype: torch.dtype, device: torch.device, whole: bool = False
) -> tuple[Any, Any]:
    """The network as transformers builds it, and its tokenizer. `whole` keeps a tower that text has no use for."""
    if config.name != TINY:
        return _from_pretrained(config, dtype, device, whole)
    if not config.four_bit:
        return tiny_model().to(dtype), tiny_tokenizer()
    with TemporaryDirectory() as folder:  # weights are only quantised on their way from a folder
        tiny_model().save_pretrained(folder)
        tiny_tokenizer().save_pretrained(folder)
        return _from_pretrained(config.model_copy(update={"name": folder}), dtype, device)


def device_named(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = torch.device(next(kind for kind, there in available.items() if there) if name == "auto" else name)
    if not available[device.type] or (device.index or 0) >= max(torch.cuda.device_count(), 1):
        raise SelfplayError(f"model.device={name}: this machine, or this build of torch, has no such device")
    return torch.device("cuda", torch.cuda.current_device()) if device == torch.device("cuda") else device


def _dtype(name: str, device: torch.device) -> torch.dtype:
    if name == "auto":
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        name = "bfloat16" if native else "float32"
    return getattr(torch, name)


def _kernels(name: Any, device: torch.device, dtype: torch.dtype) -> list[Kernel]:
    """List the kernels to try, the fastest first."""
    ampere = (
        device.type == "cuda" and dtype == torch.bfloat16 and torch.cuda.is_bf16_supported(including_emulation=False)
    )
    usable: dict[Kernel, bool] = {"flash": ampere and is_flash_attn_2_available(), "native": ampere, "varlen": True}
    if not usable.get(name, True):
        more = " and flash-attn (pip install --no-build-isolation '.[flash-attn]')" * (name == "flash")
        raise SelfplayError(
            f"model.attention={name} needs a CUDA device, bfloat16{more}; model.attention=auto runs without them"
        )
    if name == "auto":
        return [kernel for kernel in usable if usable[kernel]] if device.type == "cuda" else ["tiled"]
    return [] if name in ("rows", "plain") else [name]


def _from_pretrained(
    config: ModelConfig, dtype: torch.dtype, device: torch.device, whole: bool = False
) -> tuple[Any, Any]:
    transformers_logging.disable_progress_bar()
    source, placing = {"revision": config.revision, "trust_remote_code": False}, {}
    if config.four_bit:
        require("bitsandbytes", "bitsandbytes")
        nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype)
        placing = {"quantization_config": nf4, "device_map": {"": device}}
    with explained(config.name):
        architecture = pretrained_config(config)
        auto = _auto_class(config.name, architecture)
        if whole and has_fuller_class(architecture):
            auto = AutoModelForImageTextToText
        # With any dropout, training would not see the probabilities that were sampled from.
        text = architecture.get_text_config()
        for key, value in text.to_dict().items():
            if ("dropout" in key or key.endswith(("pdrop", "layerdrop"))) and isinstance(value, float):
                setattr(text, key, 0.0)
        tokenizer = pretrained_tokenizer(config)
        ChatEncoder(tokenizer, config)  # a template is refused before the weights are read
        return auto.from_pretrained(config.name, config=architecture, dtype=dtype, **source, **placing), tokenizer


def _auto_class(name: str, architecture: Any) -> Any:
    """A model that is published only with a vision tower is loaded whole, so that its layers keep their names."""
    if not getattr(architecture, "is_encoder_decoder", False):
        if type(architecture) in MODEL_FOR_CAUSAL_LM_MAPPING:
            return AutoModelForCausalLM
        if type(architecture) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            return AutoModelForImageTextToText
    raise SelfplayError(f"'{name}' is a {architecture.model_type} model, not a causal language model")


def pretrained_tokenizer(config: ModelConfig) -> Any:
    if config.name == TINY:
        return tiny_tokenizer()
    with explained(config.name):
        tokenizer = AutoTokenizer.from_pretrained(config.name, revision=config.revision, trust_remote_code=False)
        # Beside a vision tower, the template may be the processor's.
        if not tokenizer.chat_template and (file := pretrained_file(config, "chat_template.json")):
            tokenizer.chat_template = json.loads(file.read_bytes())["chat_template"]
        return tokenizer


def pretrained_generation_config(config: ModelConfig) -> GenerationConfig:
    """What `generate` would use, read without the weights."""
    with explained(config.name):
        if pretrained_file(config, "generation_config.json"):
            return GenerationConfig.from_pretrained(config.name, revision=config.revision)
        return GenerationConfig.from_model_config(pretrained_config(config))


def pretrained_config(config: ModelConfig) -> Any:
    if config.name == TINY:
        return tiny_model().config
    with explained(config.name):
        return AutoConfig.from_pretrained(config.name, revision=config.revision, trust_remote_code=False)


def pretrained_file(config: ModelConfig, name: str) -> Path | None:
    """One of the model's files, if it has it."""
    lenient = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
    file = None if config.name == TINY else cached_file(config.name, name, revision=config.revision, **lenient)
    return Path(file) if file else None
