"""Runs any adapter on the one frozen base, without copying it in."""

import math
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from selfplay.core.errors import SelfplayError
from selfplay.lm.adapters import Adapter, Factors
from selfplay.lm.linear import FrozenProduct
from selfplay.lm.tape import Multiply


class LoraLinear(nn.Module):
    """A frozen linear layer plus whichever low-rank factors are active.

    It computes what PEFT's layer does, with the scaling and the sum folded into one matrix product.
    """

    def __init__(self, layer: Any, pack: bool, owner: "LoraLayers") -> None:
        super().__init__()
        transposed = isinstance(layer, Conv1D)
        self.weight = nn.Parameter(layer.weight.data.T.contiguous(), False) if transposed else layer.weight
        self.bias = layer.bias
        self.out_features: int = self.weight.shape[0]
        self.in_features: int = self.weight.shape[1]
        self._owner = owner
        self._product = FrozenProduct(self, pack)
        self.active: list[Any] = []  # A and B transposed, and the scale; in a list, torch does not register them

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.reshape(-1, self.in_features)
        # A layer that gets flattened rows, as an expert does, may not get one for each token.
        multiply = self._owner.multiply if inputs.dim() == 3 else None
        outputs = multiply(self._product, rows) if multiply else self._product(rows)
        if self.active:
            a, b, scale = self.active
            outputs = outputs.addmm_(rows.mm(a), b, alpha=scale)
        return outputs.view(*inputs.shape[:-1], self.out_features)


class LoraLayers:
    """Every linear layer of a model's body. Head and embeddings are left alone."""

    def __init__(self, model: Any, pack: bool) -> None:
        head = model.get_output_embeddings()
        self.multiply: Multiply | None = None
        self._active: Adapter | None = None
        self.layers: dict[str, LoraLinear] = {}
        for name, module in list(model.named_modules()):
            if type(module) in (nn.Linear, Conv1D) and module is not head:
                self.layers[name] = LoraLinear(module, pack, self)
                model.set_submodule(name, self.layers[name])

    def activate(self, adapter: Adapter) -> None:
        if adapter is self._active:
            return
        self._active = adapter
        scale = adapter.alpha / adapter.rank
        for name, layer in self.layers.items():
            factors = adapter.factors.get(name)
            layer.active[:] = (*(factor.to(layer.weight.dtype).T for factor in factors), scale) if factors else ()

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
