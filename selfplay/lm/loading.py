"""Loads a model, picks device, dtype and attention, and checks that the tree reproduces it."""

import logging
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING
from transformers.utils import is_flash_attn_2_available
from transformers.utils import logging as transformers_logging

from selfplay.config import TINY, ModelConfig
from selfplay.core.errors import SelfplayError
from selfplay.core.extras import require
from selfplay.lm.attention import Kernel, KeysValues, NotATree
from selfplay.lm.hub import explained
from selfplay.lm.model import LanguageModel
from selfplay.lm.tiny import tiny_model, tiny_tokenizer
from selfplay.lm.tree import PrefixTree, segments_of

log = logging.getLogger(__name__)


def load_model(config: ModelConfig, sharded: bool = False) -> LanguageModel:
    device = _device(config.device)
    dtype = _dtype(config.dtype, device)
    kernel = _kernel(config.attention, device, dtype)
    if config.four_bit and sharded:
        raise SelfplayError("distributed=zero3 cannot spread the layers of model.four_bit=true; use zero2")
    network, tokenizer = stock_model(config, dtype, device)
    model = LanguageModel(network.to(device), tokenizer, config, kernel, sharded)
    if kernel and (reason := _why_tree_differs(model)):
        log.warning("%s runs on the slow plain path, without prefix sharing: %s", config.name, reason)
        model.kernel = None
    if config.gradient_checkpointing:
        network.activation_checkpointing_enable({"use_reentrant": False})
    return model


def stock_model(config: ModelConfig, dtype: torch.dtype, device: torch.device) -> tuple[Any, Any]:
    """The network as transformers builds it, and its tokenizer."""
    if config.name != TINY:
        return _from_pretrained(config, dtype, device)
    if not config.four_bit:
        return tiny_model().to(dtype), tiny_tokenizer()
    with TemporaryDirectory() as folder:  # weights are only quantised on their way from a folder
        tiny_model().save_pretrained(folder)
        tiny_tokenizer().save_pretrained(folder)
        return _from_pretrained(config.model_copy(update={"name": folder}), dtype, device)


def _device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = torch.device(next(kind for kind, there in available.items() if there) if name == "auto" else name)
    if not available[device.type] or (device.index or 0) >= max(torch.cuda.device_count(), 1):
        raise SelfplayError(f"model.device={name}: this machine, or this build of torch, has no such device")
    return device


def _dtype(name: str, device: torch.device) -> torch.dtype:
    if name == "auto":
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        name = "bfloat16" if native else "float32"
    return getattr(torch, name)


def _kernel(name: Any, device: torch.device, dtype: torch.dtype) -> Kernel | None:
    flash_runs = device.type == "cuda" and dtype == torch.bfloat16 and is_flash_attn_2_available()
    if name == "flash" and not flash_runs:
        raise SelfplayError(
            "model.attention=flash needs a CUDA device, bfloat16 and flash-attn "
            "(pip install --no-build-isolation '.[flash-attn]'); model.attention=auto runs without them"
        )
    if name == "auto":
        return "flash" if flash_runs else "varlen" if device.type == "cuda" else "tiled"
    return None if name == "plain" else name


def _from_pretrained(config: ModelConfig, dtype: torch.dtype, device: torch.device) -> tuple[Any, Any]:
    transformers_logging.disable_progress_bar()
    source, placing = {"revision": config.revision, "trust_remote_code": False}, {}
    if config.four_bit:
        require("bitsandbytes", "bitsandbytes")
        nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype)
        placing = {"quantization_config": nf4, "device_map": {"": device}}
    with explained(config.name):
        architecture = AutoConfig.from_pretrained(config.name, **source)
        if type(architecture) not in MODEL_FOR_CAUSAL_LM_MAPPING or getattr(architecture, "is_encoder_decoder", False):
            raise SelfplayError(f"'{config.name}' is a {architecture.model_type} model, not a causal language model")
        # With any dropout, training would not see the probabilities that were sampled from.
        text = architecture.get_text_config()
        for key, value in text.to_dict().items():
            if ("dropout" in key or key.endswith(("pdrop", "layerdrop"))) and isinstance(value, float):
                setattr(text, key, 0.0)
        tokenizer = AutoTokenizer.from_pretrained(config.name, **source)
        return AutoModelForCausalLM.from_pretrained(
            config.name, config=architecture, dtype=dtype, **source, **placing
        ), tokenizer


@torch.no_grad()
def _why_tree_differs(model: LanguageModel) -> str | None:
    """Compare the tree with the plain path on the second of two branches."""
    layer_types = set(getattr(model.network.config.get_text_config(), "layer_types", None) or ()) - {"full_attention"}
    if layer_types:  # a window or a chunk is wider than any short probe
        return f"it has {', '.join(sorted(layer_types))} layers"
    rows = sorted(model.chat.text(f"The tree {rest}") for rest in ("has one branch here.", "grows 2 more, over there"))
    tree, positions = PrefixTree(rows), range(len(rows[1]))
    layers: list[int] = []

    def store(layer: int, keys: torch.Tensor, values: torch.Tensor) -> KeysValues:
        layers.append(layer)
        return keys, values

    try:
        hidden = model.hidden(tree.tokens, segments_of(tree.depths), store)
        ours = model.logits_from(hidden)(tree.paths[rows[1]].tolist(), None).float()
    except NotATree as error:
        return str(error)
    except (TypeError, ValueError, KeyError, AttributeError, RuntimeError) as error:
        return f"it does not use the attention interface as expected ({error!r:.120})"
    if not layers or len(set(layers)) < len(layers):
        return "its layers do not each call the attention interface once"
    stock = model.plain_logits(rows[1], positions)(positions, None).float()
    tolerance = 1e-4 if model.network.dtype == torch.float32 and not model.config.four_bit else 0.05
    gap = float((ours - stock).norm() / stock.norm())
    return None if gap <= tolerance else f"its logits differ by {gap:.2%} on a probe"
