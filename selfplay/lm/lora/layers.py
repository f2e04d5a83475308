"""Replaces the base model's linear layers with ones that apply any adapter, without merging or copying it."""

import math
import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from selfplay.lm.kernels.activations import reuse_for
from selfplay.lm.kernels.linear import Product
from selfplay.lm.lora.adapters import NO_ADAPTER, Adapter, Factors
from selfplay.lm.lora.targets import is_in_tower, peft_adapts, plain_name, text_layers
from selfplay.support.errors import SelfplayError, unknown

_SHARED_INPUT = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))


class LoraLinear(nn.Module):
    """A frozen linear layer plus whichever low-rank factors are active. It computes what PEFT's layer does."""

    merged: "_MergedLinear"

    def __init__(self, layer: Any) -> None:
        super().__init__()
        transposed = isinstance(layer, Conv1D)
        self.weight = nn.Parameter(layer.weight.data.T.contiguous(), False) if transposed else layer.weight
        self.bias = layer.bias
        self.out_features: int = self.weight.shape[0]
        self.in_features: int = self.weight.shape[1]

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.merged.outputs(self, inputs)


class QuantisedLinear(nn.Module):
    """A 4-bit layer plus the active LoRA factors. It has its own kernel, so it is never merged with others."""

    def __init__(self, name: str, layer: Any) -> None:
        super().__init__()
        self.base, self._name = layer, name
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self._factors: Factors | None = None

    @property
    def weight(self) -> torch.Tensor:
        return self.base.weight

    def activate(self, adapter: Adapter) -> None:
        pair = adapter.factors.get(self._name)
        self._factors = (pair[0], pair[1] * (adapter.alpha / adapter.rank)) if pair else None

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._factors is None:
            return self.base(inputs)
        down, up = (factor.to(inputs.dtype) for factor in self._factors)
        return self.base(inputs) + inputs @ down.T @ up.T


class _MergedLinear:
    """Runs layers that share an input (QKV, gate and up) as one product. The first one called computes all."""

    def __init__(self, members: dict[str, LoraLinear], pack: bool) -> None:
        self._members = members
        self._layers = list(members.values())
        self._widths = [layer.out_features for layer in self._layers]
        self.product = Product(_concatenated(self._layers) if len(members) > 1 else self._layers[0], pack)
        self._dtype = self._layers[0].weight.dtype
        self._inputs: torch.Tensor | None = None
        self._pending: dict[LoraLinear, torch.Tensor] = {}
        for layer in self._layers:
            layer.merged = self

    def use_bfloat16(self) -> None:
        self.product.use_bfloat16()
        for layer, part in zip(self._layers, self.product.layer.weight.data.split(self._widths), strict=True):
            layer.weight.data = part

    def activate(self, adapter: Adapter) -> None:
        if adapter.factors.keys().isdisjoint(self._members):
            self.product.factors = None
            return
        like = next(iter(adapter.factors.values()))[0]
        pairs = [
            adapter.factors.get(name) or (like.new_zeros(0, layer.in_features), like.new_zeros(width, 0))
            for (name, layer), width in zip(self._members.items(), self._widths, strict=True)
        ]
        down, up = torch.cat([a for a, _ in pairs]), torch.block_diag(*(b.T for _, b in pairs))
        self.product.factors = down.to(self._dtype), (up * (adapter.alpha / adapter.rank)).to(self._dtype)

    def outputs(self, layer: LoraLinear, inputs: torch.Tensor) -> torch.Tensor:
        if len(self._layers) == 1:
            return self._multiply(inputs)
        if inputs is not self._inputs or layer not in self._pending:
            parts = self._multiply(inputs).unsafe_split_with_sizes(self._widths, -1)
            self._inputs, self._pending = inputs, dict(zip(self._layers, parts, strict=True))
        outputs = self._pending.pop(layer)
        if not self._pending:
            self._inputs = None
        return outputs

    def _multiply(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1]).to(self._dtype)  # a model may have cast them like the weight
        leading = inputs.shape[:-1]
        return self.product(rows, reuse_for(self.product, leading)).view(*leading, sum(self._widths))


def _concatenated(layers: Sequence[LoraLinear]) -> nn.Module:
    """Concatenate the layers' weights into one module, and make theirs views of it."""
    whole = nn.Module()
    whole.weight, whole.bias = torch.cat([layer.weight.data for layer in layers]), None  # type: ignore[assignment]
    if layers[0].bias is not None:
        whole.bias = torch.cat([layer.bias.data for layer in layers])
    for layer, part in zip(layers, whole.weight.split([layer.out_features for layer in layers]), strict=True):
        layer.weight.data = part
    return whole


class LoraLayers:
    """The decoder's linear layers, wrapped for LoRA. The LM head and embeddings are left alone.

    With `sharded`, no layers are merged or packed, so that ZeRO-3 can shard their weights.
    """

    def __init__(self, model: Any, pack: bool, sharded: bool = False, targets: Sequence[str] | None = None) -> None:
        self.active = NO_ADAPTER
        self.layers: dict[str, LoraLinear | QuantisedLinear] = {}
        for name, module in text_layers(model).items():
            is_4bit = type(module).__name__ == "Linear4bit"
            self.layers[name] = QuantisedLinear(name, module) if is_4bit else LoraLinear(module)
            model.set_submodule(name, self.layers[name])
        self.trainable = [name for name in self.layers if peft_adapts(model, name)]
        """The layers on which PEFT can load an adapter."""
        self.targets = _matching(self.trainable, targets) if targets else self.trainable
        if not self.targets:
            raise SelfplayError("the model has no linear layer that LoRA can adapt")
        self._linear = [
            name
            for name, module in model.named_modules()
            if name in self.layers or isinstance(module, nn.Linear | Conv1D)
        ]
        groups: dict[object, dict[str, LoraLinear]] = {}
        for name, layer in self.layers.items():
            if isinstance(layer, QuantisedLinear):
                continue
            parent, _, leaf = name.rpartition(".")
            siblings = next((names for names in _SHARED_INPUT if leaf in names and not sharded), leaf)
            groups.setdefault((parent, siblings, layer.in_features, layer.bias is None), {})[name] = layer
        self._merged = [_MergedLinear(members, pack) for members in groups.values()]
        self._quantised = [layer for layer in self.layers.values() if isinstance(layer, QuantisedLinear)]

    def activate(self, adapter: Adapter) -> None:
        if adapter is not self.active:
            self.active = adapter
            for layer in self._merged + self._quantised:
                layer.activate(adapter)

    def use_bfloat16(self) -> None:
        for merged in self._merged:
            merged.use_bfloat16()

    def new_adapter(self, rank: int, alpha: float, seed: int, also: Collection[str] = ()) -> Adapter:
        """Initialise an adapter as PEFT does (random A, zero B), on the targets and on the layers in `also`."""
        generator = torch.Generator().manual_seed(seed)
        factors: dict[str, Factors] = {}
        chosen = {*self.targets, *also}
        for name, layer in self.layers.items():
            if name not in chosen:
                continue
            bound = 1 / math.sqrt(layer.in_features)
            a = torch.empty(rank, layer.in_features).uniform_(-bound, bound, generator=generator)
            factors[name] = (a, torch.zeros(layer.out_features, rank))
        return self.fit(Adapter(factors, alpha))

    def fit(self, adapter: Adapter, source: object = "the adapter") -> Adapter:
        """Return `adapter` with this model's layer names, order and device, or raise if it is for another model."""
        names = {plain_name(name): name for name in self.layers}
        found: dict[str, Factors] = {}
        for given, (a, b) in adapter.factors.items():
            name = given if given in self.layers else names.get(plain_name(given))
            if name is None and (is_in_tower(given) or (given in self._linear and not b.any())):
                continue  # it does nothing to text
            if name is None:
                raise SelfplayError(
                    f"{source} adapts {given}, which is no linear layer of this model's decoder. It was made for "
                    "another model, or adapts the head or routed experts; merge such an adapter with PEFT"
                )
            layer = self.layers[name]
            if name in found or (b.shape[0], a.shape[1]) != (layer.out_features, layer.in_features):
                raise SelfplayError(f"{source} was made for another model: its layer {given} does not fit")
            found[name] = a, b
        if adapter.factors and not found:
            raise SelfplayError(f"{source} adapts no layer of this model's text decoder")
        ordered = {name: found[name] for name in self.layers if name in found}
        return Adapter(ordered, adapter.alpha).to(next(iter(self.layers.values())).weight.device)

    def restore(self, adapter: Adapter, source: object) -> Adapter:
        """Load a checkpoint's adapter, keeping any factors outside the decoder, since its optimizer state has them."""
        device = self.fit(adapter, source).tensors[0].device
        factors = {name: adapter.factors[name] for name in self._linear if name in adapter.factors}
        return Adapter(factors, adapter.alpha).to(device)


def _matching(names: Sequence[str], targets: Sequence[str]) -> list[str]:
    chosen: set[str] = set()
    for target in targets:
        if not (matches := [name for name in names if fnmatchcase(f".{name}", f"*.{target}")]):
            kinds = sorted({re.split(r"\.\d+\.", name)[-1] for name in names})
            raise SelfplayError(f"model.lora_targets: {unknown('layer', target, kinds)}")
        chosen.update(matches)
    return [name for name in names if name in chosen]
