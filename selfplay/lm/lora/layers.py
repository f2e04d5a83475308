"""Runs any adapter on the one frozen base, without copying it in."""

import math
import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from selfplay.lm.kernels.activations import reuse_at
from selfplay.lm.kernels.linear import Product
from selfplay.lm.lora.adapters import Adapter, Factors
from selfplay.lm.lora.targets import is_in_tower, peft_adapts, plain_name, text_layers
from selfplay.support.errors import SelfplayError, unknown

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
        self.product = Product(_stacked(self._layers) if len(members) > 1 else self._layers[0], pack)
        self._inputs: torch.Tensor | None = None
        self._waiting: dict[LoraLinear, torch.Tensor] = {}
        for layer in self._layers:
            layer.bundle = self

    def activate(self, adapter: Adapter) -> None:
        self.product.factors = None
        if not adapter.factors.keys().isdisjoint(self._members):
            like = self._layers[0].weight
            pairs = [
                adapter.factors.get(name) or (like.new_zeros(0, layer.in_features), like.new_zeros(width, 0))
                for (name, layer), width in zip(self._members.items(), self._widths, strict=True)
            ]
            downs, ups = [a.to(like.dtype) for a, _ in pairs], [b.to(like.dtype).T for _, b in pairs]
            self.product.factors = torch.cat(downs), torch.block_diag(*ups) * (adapter.alpha / adapter.rank)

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
        leading = inputs.shape[:-1]
        return self.product(rows, reuse_at(self.product, leading)).view(*leading, sum(self._widths))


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
    """The linear layers that text passes through. Head and embeddings are left alone.

    With `sharded`, each layer reads only its own weight and keeps no copy, so that ZeRO-3 can spread them over ranks.
    """

    def __init__(self, model: Any, pack: bool, sharded: bool = False, targets: Sequence[str] | None = None) -> None:
        self._active: Adapter | None = None
        self.layers: dict[str, LoraLinear | QuantisedLinear] = {}
        for name, module in text_layers(model).items():
            self.layers[name] = (
                QuantisedLinear(name, module) if type(module).__name__ == "Linear4bit" else LoraLinear(module)
            )
            model.set_submodule(name, self.layers[name])
        self.trainable = [name for name in self.layers if peft_adapts(model, name)]
        """The layers on which PEFT would load what we train."""
        self.targets = _matching(self.trainable, targets) if targets else self.trainable
        if not self.targets:
            raise SelfplayError("the model has no linear layer that LoRA can adapt")
        self._linear = [
            name
            for name, module in model.named_modules()
            if name in self.layers or isinstance(module, nn.Linear | Conv1D)
        ]
        bundles: dict[object, dict[str, LoraLinear]] = {}
        for name, layer in self.layers.items():
            if isinstance(layer, QuantisedLinear):
                continue
            parent, _, leaf = name.rpartition(".")
            siblings = next((names for names in _SIBLINGS if leaf in names and not sharded), leaf)
            bundles.setdefault((parent, siblings, layer.in_features, layer.bias is None), {})[name] = layer
        self._bundles: list[_Bundle | QuantisedLinear] = [_Bundle(members, pack) for members in bundles.values()]
        self._bundles += [layer for layer in self.layers.values() if isinstance(layer, QuantisedLinear)]

    def activate(self, adapter: Adapter) -> None:
        if adapter is not self._active:
            self._active = adapter
            for bundle in self._bundles:
                bundle.activate(adapter)

    def new_adapter(self, rank: int, alpha: float, seed: int, also: Collection[str] = ()) -> Adapter:
        """An adapter on the targets, and `also` on those layers, that changes nothing yet. It is drawn as PEFT's is."""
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
        """`adapter` on the model's device, under its names and in its order, if it was made for this model."""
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
            if name in found or (b.shape[0], a.shape[1]) != (
                self.layers[name].out_features,
                self.layers[name].in_features,
            ):
                raise SelfplayError(f"{source} was made for another model: its layer {given} does not fit")
            found[name] = a, b
        if adapter.factors and not found:
            raise SelfplayError(f"{source} adapts no layer of this model's text decoder")
        ordered = {name: found[name] for name in self.layers if name in found}
        return Adapter(ordered, adapter.alpha).to(next(iter(self.layers.values())).weight.device)

    def restore(self, adapter: Adapter, source: object) -> Adapter:
        """A checkpoint's adapter, with any factors that do nothing to text, since its optimizer state covers them."""
        device = self.fit(adapter, source).tensors[0].device
        return Adapter(
            {name: adapter.factors[name] for name in self._linear if name in adapter.factors}, adapter.alpha
        ).to(device)


def _matching(names: Sequence[str], targets: Sequence[str]) -> list[str]:
    chosen: set[str] = set()
    for target in targets:
        if not (matches := [name for name in names if fnmatchcase(f".{name}", f"*.{target}")]):
            kinds = sorted({re.split(r"\.\d+\.", name)[-1] for name in names})
            raise SelfplayError(f"model.lora_targets: {unknown('layer', target, kinds)}")
        chosen.update(matches)
    return [name for name in names if name in chosen]
