"""Fuses RMS norms and gated MLPs, each into one autograd function that saves little for the backward pass.

On a CPU, the element-wise work between the products is bound by memory traffic. A block is replaced only if it is
seen to compute the same, so no family is known by name here.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from inspect import signature
from typing import Any

import torch
from torch import nn
from torch.nn.functional import silu

from selfplay.lm.kernels.activations import NO_REUSE, Reuse, reuse_for
from selfplay.lm.kernels.linear import Product
from selfplay.lm.lora.layers import LoraLinear

Forward = Callable[[torch.Tensor], torch.Tensor]

_PROBE_SCALES = (1e-4, 1.0, 1e3)  # a norm's epsilon shows at the first, and a clamp at the last


@torch.no_grad()
def fuse_blocks(network: nn.Module) -> list[nn.Module]:
    """Override `forward` on the modules that can be fused, and return them. `del module.forward` undoes it."""
    modules = [module for module in network.modules() if "forward" not in vars(module)]
    for module in modules:
        for width, forward in (*_as_norm(module), *_as_mlp(module)):
            if len(signature(module.forward).parameters) == 1 and _agree(module, forward, width):
                module.forward = forward
                break
    return [module for module in modules if "forward" in vars(module)]


def _agree(module: nn.Module, forward: Forward, width: int) -> bool:
    noise = torch.randn(1, len(_PROBE_SCALES), width, generator=torch.Generator().manual_seed(0))
    inputs = noise * torch.tensor(_PROBE_SCALES)[:, None]
    expected, actual = module(inputs), forward(inputs)
    if not isinstance(expected, torch.Tensor) or expected.shape != actual.shape:
        return False
    return bool(((actual - expected).norm(dim=-1) <= 1e-5 * expected.norm(dim=-1)).all())


def _as_norm(module: Any) -> Iterator[tuple[int, Forward]]:
    eps, weight = getattr(module, "variance_epsilon", getattr(module, "eps", None)), getattr(module, "weight", None)
    if type(module).__name__.endswith("RMSNorm") and eps and isinstance(weight, torch.Tensor) and weight.dim() == 1:
        for gain in (weight.data, 1 + weight.data):
            yield len(gain), partial(rms_norm, gain, eps)


def rms_norm(gain: torch.Tensor, eps: float, inputs: torch.Tensor) -> torch.Tensor:
    if not (inputs.is_cpu and inputs.dtype == torch.float32):
        return torch.rms_norm(inputs, gain.shape, gain, eps)
    if torch.is_grad_enabled():
        return _Norm.apply(inputs, gain, eps)
    return (inputs * gain).mul_(_inverse_rms(inputs, eps))


def _inverse_rms(inputs: torch.Tensor, eps: float) -> torch.Tensor:
    lengths = torch.linalg.vector_norm(inputs, 2, -1, True)
    return torch.addcmul(_constant(eps), lengths, lengths, value=1 / inputs.shape[-1]).rsqrt_()


@cache
def _constant(value: float) -> torch.Tensor:
    """An operation converts a Python number anew on every call, which costs as much as its work on a few rows."""
    return torch.tensor(value)


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, gain: torch.Tensor, eps: float) -> torch.Tensor:
        scale = _inverse_rms(inputs, eps)
        ctx.save_for_backward(inputs, gain, scale)
        return (inputs * gain).mul_(scale)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        inputs, gain, scale = ctx.saved_tensors
        grad = grad * gain
        along = torch.linalg.vecdot(grad, inputs)[..., None] * scale.square()
        return grad.addcmul_(inputs, along, value=-1 / inputs.shape[-1]).mul_(scale), None, None


def mlp_products(module: nn.Module) -> tuple[Product, Product] | None:
    """Return the product of the gate and up projections and that of the down projection, if shaped like these."""
    layers = [layer for layer in module.children() if isinstance(layer, LoraLinear)]
    if len(layers) < 2:
        return None
    (first, *others), down = {layer.merged for layer in layers[:-1]}, layers[-1]
    fits = not others and first.product.layer.weight.shape == (2 * down.in_features, down.out_features)
    return (first.product, down.merged.product) if fits else None


def _as_mlp(module: nn.Module) -> Iterator[tuple[int, Forward]]:
    if products := mlp_products(module):
        yield len(products[1].layer.weight), partial(_mlp, *products)


def _mlp(gate_and_up: Product, down: Product, inputs: torch.Tensor) -> torch.Tensor:
    outputs = gated_mlp(gate_and_up, down, inputs.reshape(-1, inputs.shape[-1]), inputs.shape[:-1])
    return outputs.view(inputs.shape).to(inputs.dtype)


def gated_mlp(gate_and_up: Product, down: Product, rows: torch.Tensor, leading: tuple[int, ...]) -> torch.Tensor:
    """`leading` is the shape that the rows were flattened from. The outputs may be in the products' type."""
    reuse = reuse_for(down, leading)
    if not torch.is_grad_enabled():
        return _mlp_pass(rows, gate_and_up, down, reuse)[1]
    factors = (*(gate_and_up.factors or (None, None)), *(down.factors or (None, None)))
    return _Mlp.apply(gate_and_up.kernel.operand(rows), gate_and_up, down, reuse, *factors)


def _mlp_pass(rows: torch.Tensor, first: Product, second: Product, reuse: Reuse) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the gate and up projections of the uncached rows, and the outputs of all rows."""
    gate_up = reuse.record(first, first.compute(reuse.uncached(rows)))
    gate, up = gate_up.chunk(2, dim=1)
    return gate_up, reuse.complete(second, second.compute(silu(gate).mul_(up)))


class _Mlp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: torch.Tensor, first: Product, second: Product, reuse: Reuse, *factors: Any
    ) -> torch.Tensor:
        gate_up, outputs = _mlp_pass(rows, first, second, reuse)
        ctx.parts = first, second, NO_REUSE if reuse.is_uncached is None else reuse
        ctx.save_for_backward(rows, gate_up, *factors)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (first, second, reuse), (rows, gate_up, *factors) = ctx.parts, ctx.saved_tensors
        gate_up = reuse.merge(first, gate_up)
        gate, up = gate_up.chunk(2, dim=1)
        activated, grad_gate_up = silu(gate), torch.empty_like(gate_up)
        grad_inner, *second_grads = second.gradients(grad, activated * up, *factors[2:])
        assert grad_inner is not None
        grad_gate, grad_up = grad_gate_up.chunk(2, dim=1)
        torch.mul(grad_inner, activated, out=grad_up)
        torch.ops.aten.silu_backward.grad_input(grad_inner.mul_(up), gate, grad_input=grad_gate)
        grad_rows, *first_grads = first.gradients(grad_gate_up, rows, *factors[:2])
        return grad_rows, None, None, None, *first_grads, *second_grads
