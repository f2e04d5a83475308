"""Loads a pretrained model, its tokenizer and its configs, and picks device, dtype and attention kernel."""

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
from selfplay.core.tools import Utterance
from selfplay.lm.attention.plans import Kernel
from selfplay.lm.chat import ChatEncoder
from selfplay.lm.hub import loading_errors
from selfplay.lm.kernels.bfloat16 import cpu_has_bfloat16
from selfplay.lm.kernels.blas import limit_kernel_caches
from selfplay.lm.kernels.linear import MAX_PACKED_PARAMETERS, should_pack
from selfplay.lm.lora.naming import is_multimodal, layer_names
from selfplay.lm.model import LanguageModel
from selfplay.lm.probes import choose_path
from selfplay.lm.tiny import tiny_model, tiny_tokenizer
from selfplay.lm.tools.messages import PROBE_CALL
from selfplay.support.errors import SelfplayError
from selfplay.support.extras import require
from selfplay.support.spinning import spin_only_on_spare_cores

log = logging.getLogger(__name__)

_LEAST_MIXED_PARAMETERS = 20_000_000  # a smaller model spends its time in calls, and conversions add to them
_TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")


def load_model(
    config: ModelConfig, sharded: bool = False, spread: Callable[[LanguageModel], None] | None = None
) -> LanguageModel:
    """`spread` shards the layers over the ranks before they move to the device, which never holds them all."""
    device = device_named(config.device)
    dtype = _dtype(config.dtype, device)
    kernels = _kernels(config.attention, device, dtype)
    if config.four_bit and sharded:
        raise SelfplayError("distributed=zero3 cannot spread the layers of model.four_bit=true; use zero2")
    if device.type == "cuda":  # cuDNN plans each new shape anew, for up to half a second
        torch.backends.cuda.enable_cudnn_sdp(False)
    if device.type == "cpu":
        limit_kernel_caches()
        spin_only_on_spare_cores()
    network, tokenizer = pretrained_model(config, dtype, device)
    if mixed := device.type == "cpu" and not (sharded or config.four_bit) and _suits_mixed_precision(network, config):
        network.float()
    pack = device.type == "cpu" and not mixed and should_pack(network)
    model = LanguageModel(network if spread else network.to(device), tokenizer, config, device, sharded, pack)
    if config.name != TINY:
        model.layer_names = layer_names(pretrained_config(config))
    if spread:
        spread(model)
        network.to(device)
    choose_path(model, sharded, kernels)
    if mixed:  # after the probes, which are far stricter in float32
        model.use_bfloat16_products()
    log.debug(model.summary)
    if config.gradient_checkpointing:
        # transformers 5.17 has only the older name.
        enable = getattr(network, "activation_checkpointing_enable", network.gradient_checkpointing_enable)
        enable({"use_reentrant": False})
    return model


def check_calls_tools(config: ModelConfig) -> None:
    """Raise a SelfplayError if the model's calls can be neither written nor read. This loads no weights."""
    chat = ChatEncoder(pretrained_tokenizer(config), config)
    try:
        chat.utterance(Utterance(calls=(PROBE_CALL,)))
    except SelfplayError as error:
        files = (pretrained_file(config, name) for name in _TEMPLATE_FILES)
        source = "model.chat_template" if config.chat_template else next(filter(None, files), config.name)
        raise SelfplayError(f"{source}: {error}") from None


def pretrained_model(
    config: ModelConfig, dtype: torch.dtype, device: torch.device, whole: bool = False
) -> tuple[Any, Any]:
    """Load the `transformers` model and its tokenizer. `whole` also loads a vision tower."""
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
    device = torch.device(next(kind for kind, present in available.items() if present) if name == "auto" else name)
    if not available[device.type] or (device.index or 0) >= max(torch.cuda.device_count(), 1):
        raise SelfplayError(f"model.device={name}: this machine, or this build of torch, has no such device")
    return torch.device("cuda", torch.cuda.current_device()) if device == torch.device("cuda") else device


def _dtype(name: str, device: torch.device) -> torch.dtype:
    if name == "auto":
        return torch.bfloat16 if _has_bfloat16(device) else torch.float32
    return getattr(torch, name)


def _suits_mixed_precision(network: Any, config: ModelConfig) -> bool:
    """Whether to multiply in the CPU's bfloat16. The packed weights are a second copy, so not for a large model."""
    size = network.num_parameters()
    if config.dtype == "float32" or not cpu_has_bfloat16() or size > MAX_PACKED_PARAMETERS:
        return False
    # Unasked, no weight is rounded: that would take most of a merged adapter's update away.
    is_exact = (torch.equal(weight, weight.bfloat16().float()) for weight in network.parameters())
    return config.dtype == "bfloat16" or (size >= _LEAST_MIXED_PARAMETERS and all(is_exact))


def _has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def _kernels(name: Any, device: torch.device, dtype: torch.dtype) -> list[Kernel]:
    """List the kernels to try, the fastest first."""
    ampere = dtype == torch.bfloat16 and _has_bfloat16(device)
    usable: dict[Kernel, bool] = {"flash": ampere and is_flash_attn_2_available(), "native": ampere, "varlen": True}
    if not usable.get(name, True):
        more = " and flash-attn (pip install --no-build-isolation '.[flash-attn]')" if name == "flash" else ""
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
    source, quantization = {"revision": config.revision, "trust_remote_code": False}, {}
    if config.four_bit:
        require("bitsandbytes", "bitsandbytes")
        nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype)
        quantization = {"quantization_config": nf4, "device_map": {"": device}}
    with loading_errors(config.name):
        hf_config = pretrained_config(config)
        auto = _auto_class(config.name, hf_config)
        if whole and is_multimodal(hf_config):
            auto = AutoModelForImageTextToText
        # With any dropout, training would not see the probabilities that were sampled from.
        text = hf_config.get_text_config()
        for key, value in text.to_dict().items():
            if ("dropout" in key or key.endswith(("pdrop", "layerdrop"))) and isinstance(value, float):
                setattr(text, key, 0.0)
        tokenizer = pretrained_tokenizer(config)
        ChatEncoder(tokenizer, config)  # a template is refused before the weights are read
        network = auto.from_pretrained(config.name, config=hf_config, dtype=dtype, **source, **quantization)
    for layer in network.modules():
        # At its first use, a 4-bit layer would repack its weights for a bfloat16 kernel that has no backward pass.
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False
    return network, tokenizer


def _auto_class(name: str, hf_config: Any) -> Any:
    """Pick the Auto class. A model without a text-only class is loaded with its vision tower."""
    if not getattr(hf_config, "is_encoder_decoder", False):
        if type(hf_config) in MODEL_FOR_CAUSAL_LM_MAPPING:
            return AutoModelForCausalLM
        if type(hf_config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            return AutoModelForImageTextToText
    raise SelfplayError(f"'{name}' is a {hf_config.model_type} model, not a causal language model")


def pretrained_tokenizer(config: ModelConfig) -> Any:
    if config.name == TINY:
        return tiny_tokenizer()
    with loading_errors(config.name):
        tokenizer = AutoTokenizer.from_pretrained(config.name, revision=config.revision, trust_remote_code=False)
        # Beside a vision tower, the template may be the processor's.
        if not tokenizer.chat_template and (file := pretrained_file(config, "chat_template.json")):
            tokenizer.chat_template = json.loads(file.read_bytes())["chat_template"]
        return tokenizer


def pretrained_generation_config(config: ModelConfig) -> GenerationConfig:
    """Load the config that `generate` would use, without the weights."""
    with loading_errors(config.name):
        if pretrained_file(config, "generation_config.json"):
            return GenerationConfig.from_pretrained(config.name, revision=config.revision)
        return GenerationConfig.from_model_config(pretrained_config(config))


def pretrained_config(config: ModelConfig) -> Any:
    if config.name == TINY:
        return tiny_model().config
    with loading_errors(config.name):
        return AutoConfig.from_pretrained(config.name, revision=config.revision, trust_remote_code=False)


def pretrained_file(config: ModelConfig, name: str) -> Path | None:
    lenient = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
    file = None if config.name == TINY else cached_file(config.name, name, revision=config.revision, **lenient)
    return Path(file) if file else None
