"""Runs a Llama-style decoder layer on the prefix tree in a third of the calls that `transformers` makes.

A decode step is bound by its calls and not by their arithmetic, on a CPU and on a GPU.
"""

from functools import partial
from typing import Any

import torch
from torch import nn

from selfplay.lm.attention.interface import TreeMask
from selfplay.lm.attention.plans import Softmax
from selfplay.lm.kernels.activations import reuse_for
from selfplay.lm.kernels.fused import gated_mlp, mlp_products, rms_norm
from selfplay.lm.lora.layers import LoraLinear

# These are known by name, since a short probe would miss what a layer does only far into a context.
_FAMILIES = ("Llama", "Mistral", "Qwen2", "Qwen3", "Granite", "GraniteMoeHybrid")
_LAYER_TYPES = {f"{family}DecoderLayer" for family in _FAMILIES}


def fuse_layers(network: nn.Module) -> list[nn.Module]:
    """Override `forward` on the layers that can be fused, and return them. `del module.forward` undoes it."""
    layers = [module for module in network.modules() if type(module).__name__ in _LAYER_TYPES and _is_dense(module)]
    rotation = _Rotation()
    for layer in layers:
        layer.forward = _FusedLayer(layer, rotation)
    return layers


def _mlp_of(layer: Any) -> nn.Module:
    return layer.mlp if hasattr(layer, "mlp") else layer.shared_mlp


def _is_dense(layer: Any) -> bool:
    """In 16 bits, the probe's tolerance is too wide to tell one activation from another, so that is checked here."""
    attention = layer.self_attn
    if not isinstance(attention.q_proj, LoraLinear) or getattr(layer, "has_experts", False):
        return False
    is_merged = attention.q_proj.merged is attention.k_proj.merged is attention.v_proj.merged
    return is_merged and attention.config.hidden_act == "silu" and mlp_products(_mlp_of(layer)) is not None


def _norm_of(module: Any) -> partial[torch.Tensor]:
    return partial(rms_norm, module.weight, module.variance_epsilon)


class _Rotation:
    """Applies the rotary embedding. All layers of a pass share its table, which is prepared once."""

    def __init__(self) -> None:
        self._last: tuple[Any, ...] = (None,)

    def __call__(self, heads: torch.Tensor, embedding: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        if (last := self._last)[0] is not embedding:
            cos, sin = (table[0, :, None] for table in embedding)
            first, second = sin.chunk(2, dim=-1)
            self._last = last = embedding, cos, torch.cat([-first, second], dim=-1)
        return torch.addcmul(heads * last[1], heads.roll(heads.shape[-1] // 2, -1), last[2])


class _FusedLayer:
    def __init__(self, layer: Any, rotation: _Rotation) -> None:
        self._attention = attention = layer.self_attn
        self._stock, self._rotate, self._softmax = layer.forward, rotation, Softmax(attention.scaling)
        self._norms = _norm_of(layer.input_layernorm), _norm_of(layer.post_attention_layernorm)
        self._head_norms = [_norm_of(norm) for name, norm in attention.named_children() if name.endswith("_norm")]
        self._heads = [each.out_features // attention.head_dim for each in (attention.q_proj, attention.k_proj)]
        self._qkv, self._out = attention.q_proj.merged.product, attention.o_proj.merged.product
        products = mlp_products(_mlp_of(layer))
        assert products is not None
        self._mlp = partial(gated_mlp, *products)
        self._multiplier = getattr(layer, "residual_multiplier", 1)

    def __call__(self, hidden: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
        if not isinstance(mask := options.get("attention_mask"), TreeMask):
            return self._stock(hidden, *arguments, **options)
        rows, leading, counts = hidden.squeeze(0), hidden.shape[:2], self._heads
        heads = self._qkv(self._norms[0](rows), reuse_for(self._qkv, leading))
        both, values = heads.view(len(rows), sum(counts) + counts[1], -1).split_with_sizes([sum(counts), counts[1]], 1)
        if self._head_norms:
            parts = zip(self._head_norms, both.split_with_sizes(counts, 1), strict=True)
            both = torch.cat([norm(part) for norm, part in parts], dim=1)
        queries, keys = self._rotate(both, options["position_embeddings"]).split_with_sizes(counts, 1)
        attended = mask.attend(self._attention, queries, keys, values, self._softmax).flatten(1)
        rows = rows.add(self._out(attended, reuse_for(self._out, leading)), alpha=self._multiplier)
        return rows.add(self._mlp(self._norms[1](rows), leading), alpha=self._multiplier).unsqueeze(0)
