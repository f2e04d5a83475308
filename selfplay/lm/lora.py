"""Runs any adapter on the one frozen base, without copying it in."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from selfplay.core.errors import SelfplayError
from selfplay.lm.adapters import Adapter, Factors
from selfplay.lm.linear import Product

_SIBLINGS = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))


class LoraLinear(nn.Module):
    """A frozen linear layer plus whichever low-rank factors are active. It computes what PEFT's layer does."""

    bundle: "_Bundle"

    def __init__(self, layer: Any) -> None:
        super().__init__()
        transposed = isinstance(layer, Conv1D)
        self.weight = nn.Parameter(layer.weight.data.T.contiguous(), False) if transposed else layer.weight
        self.bias = layer.bias
        self.out_features: int = self.weight.shape[0]
        self.in_features: int = self.weight.shape[1]

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.bundle.outputs(self, inputs)


class QuantisedLinear(nn.Module):
    """A 4-bit layer plus the active factors. Its own kernel does the product, so it is bundled with nothing."""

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


class _Bundle:
    """Layers that read the same input, as one product: the first to be called computes for them all."""

    def __init__(self, members: dict[str, LoraLinear], pack: bool) -> None:
        self._members = members
        self._layers = list(members.values())
        self._widths = [layer.out_features for layer in self._layers]
        self._product = Product(_stacked(self._layers) if len(members) > 1 else self._layers[0], pack)
        self._inputs: torch.Tensor | None = None
        self._waiting: dict[LoraLinear, torch.Tensor] = {}
        for layer in self._layers:
            layer.bundle = self

    def activate(self, adapter: Adapter) -> None:
        self._product.factors = None
        if not adapter.factors.keys().isdisjoint(self._members):
            like = self._layers[0].weight
            pairs = [
                adapter.factors.get(name) or (like.new_zeros(0, layer.in_features), like.new_zeros(width, 0))
                for (name, layer), width in zip(self._members.items(), self._widths, strict=True)
            ]
            downs, ups = [a.to(like.dtype) for a, _ in pairs], [b.to(like.dtype).T for _, b in pairs]
            self._product.factors = torch.cat(downs), torch.block_diag(*ups) * (adapter.alpha / adapter.rank)

    def outputs(self, layer: LoraLinear, inputs: torch.Tensor) -> torch.Tensor:
        if len(self._layers) == 1:
            return self._multiply(inputs)
        if inputs is not self._inputs or layer not in self._waiting:
            parts = self._multiply(inputs).unsafe_split_with_sizes(self._widths, -1)
            self._inputs, self._waiting = inputs, dict(zip(self._layers, parts, strict=True))
        outputs = self._waiting.pop(layer)
        if not self._waiting:
            self._inputs = None
        return outputs

    def _multiply(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1])
        return self._product(rows).view(*inputs.shape[:-1], sum(self._widths))


def _stacked(layers: Sequence[LoraLinear]) -> nn.Module:
    """One layer that holds the weights of all, which keep theirs as views of it."""
    whole = nn.Module()
    whole.weight, whole.bias = torch.cat([layer.weight.data for layer in layers]), None  # type: ignore[assignment]
    if layers[0].bias is not None:
        whole.bias = torch.cat([layer.bias.data for layer in layers])
    for layer, part in zip(layers, whole.weight.split([layer.out_features for layer in layers]), strict=True):
        layer.weight.data = part
    return whole


class LoraLayers:
    """Every linear layer of a model's body. Head and embeddings are left alone.

    With `sharded`, each layer reads only its own weight and keeps no copy, so that ZeRO-3 can spread them over ranks.
    """

    def __init__(self, model: Any, pack: bool, sharded: bool = False) -> None:
        head = model.get_output_embeddings()
        self._active: Adapter | None = None
        self.layers: dict[str, LoraLinear | QuantisedLinear] = {}
        for name, module in list(model.named_modules()):
            if type(module) in (nn.Linear, Conv1D) and module is not head:
                self.layers[name] = LoraLinear(module)
            elif type(module).__name__ == "Linear4bit":
                self.layers[name] = QuantisedLinear(name, module)
            if name in self.layers:
                model.set_submodule(name, self.layers[name])
        bundles: dict[object, dict[str, LoraLinear]] = {}
        for name, layer in self.layers.items():
            if isinstance(layer, QuantisedLinear):
                continue
            parent, _, own = name.rpartition(".")
            siblings = next((names for names in _SIBLINGS if own in names and not sharded), own)
            bundles.setdefault((parent, siblings, layer.in_features, layer.bias is None), {})[name] = layer
        self._bundles: list[_Bundle | QuantisedLinear] = [_Bundle(members, pack) for members in bundles.values()]
        self._bundles += [layer for layer in self.layers.values() if isinstance(layer, QuantisedLinear)]

    def activate(self, adapter: Adapter) -> None:
        if adapter is not self._active:
            self._active = adapter
            for bundle in self._bundles:
                bundle.activate(adapter)

    def new_adapter(self, rank: int, alpha: float, seed: int) -> Adapter:
        """An adapter that changes nothing yet, initialised as PEFT does."""
        generator = torch.Generator().manual_seed(seed)
        factors: dict[str, Factors] = {}
        for name, layer in self.layers.items():
            bound = 1 / math.sqrt(layer.in_features)
            a = torch.empty(rank, layer.in_features).uniform_(-bound, bound, generator=generator)
            factors[name] = (a, torch.zeros(layer.out_features, rank))
        return self.fit(Adapter(factors, alpha))

    def fit(self, adapter: Adapter, source: object = "the adapter") -> Adapter:
        """`adapter` on the model's device and in its order of layers, if it was made for this model."""
        for name, (a, b) in adapter.factors.items():
            layer = self.layers.get(name)
            if layer is None or (b.shape[0], a.shape[1]) != (layer.out_features, layer.in_features):
                raise SelfplayError(f"{source} was made for another model: its layer {name} does not fit")
        ordered = {name: adapter.factors[name] for name in self.layers if name in adapter.factors}
        return Adapter(ordered, adapter.alpha).to(next(iter(self.layers.values())).weight.device)
