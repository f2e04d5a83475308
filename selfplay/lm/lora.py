"""Runs any adapter on the one frozen base, without copying it in."""

import math
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from selfplay.core.errors import SelfplayError
from selfplay.lm.adapters import Adapter, Factors

FEW_ROWS = 128


def linear(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """`rows @ weight.T + bias`.

    For the few rows of a decode step, a CPU's BLAS shares the work badly between threads. Giving each
    thread its own slice of the weight, as a batched product, is a third faster.
    """
    threads = torch.get_num_threads()
    if torch.is_grad_enabled() or not rows.is_cpu or len(rows) > FEW_ROWS or threads == 1 or len(weight) % threads:
        return nn.functional.linear(rows, weight, bias)
    parts = torch.bmm(rows.expand(threads, -1, -1), weight.view(threads, -1, rows.shape[1]).mT)
    outputs = parts.transpose(0, 1).reshape(len(rows), -1)
    return outputs if bias is None else outputs + bias


class LoraLinear(nn.Module):
    """A frozen linear layer plus whichever low-rank factors are active.

    It computes what PEFT's layer does, with the scaling and the sum folded into one matrix product.
    """

    def __init__(self, layer: Any) -> None:
        super().__init__()
        transposed = isinstance(layer, Conv1D)
        self.weight = nn.Parameter(layer.weight.data.T.contiguous(), False) if transposed else layer.weight
        self.bias = layer.bias
        self.out_features, self.in_features = self.weight.shape
        self.active: list[Any] = [None, 1.0]  # factors and scale, in a list so that torch does not register them

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.reshape(-1, self.in_features)
        outputs = linear(rows, self.weight, self.bias)
        factors, scale = self.active
        if factors:
            a, b = factors
            outputs = outputs.addmm_(rows @ a.to(rows.dtype).T, b.to(rows.dtype).T, alpha=scale)
        return outputs.view(*inputs.shape[:-1], self.out_features)


class LoraLayers:
    """Every linear layer of a model's body. Head and embeddings are left alone."""

    def __init__(self, model: Any) -> None:
        head = model.get_output_embeddings()
        self.layers: dict[str, LoraLinear] = {}
        for name, module in list(model.named_modules()):
            if type(module) in (nn.Linear, Conv1D) and module is not head:
                self.layers[name] = LoraLinear(module)
                model.set_submodule(name, self.layers[name])

    def activate(self, adapter: Adapter) -> None:
        scale = adapter.alpha / adapter.rank
        for name, layer in self.layers.items():
            layer.active[:] = adapter.factors.get(name), scale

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
