"""The product of a frozen linear layer and its LoRA factors, and its gradients."""

from typing import Any

import torch

from selfplay.lm.kernels.activations import NO_REUSE, Reuse
from selfplay.lm.kernels.bfloat16 import multiply_packed, packed
from selfplay.lm.kernels.blas import multiply

MAX_PACKED_PARAMETERS = 2_000_000_000
MAX_PACKED_ROWS = 384  # beyond this the arithmetic dominates, and BLAS is as fast
_FEW_ROWS = 64  # up to here, LoRA's small products cost less in float32, since each call of oneDNN has a price
_HALF_STEP = 2.0**-25  # float16 holds a bfloat16 value exactly, or within this if it is below 0.00001


def should_pack(model: Any) -> bool:
    """Whether to keep FBGEMM's packed 16-bit copy of the weights, which halves the time of a CPU decode step.

    Products stay in float32. The copy adds half of the model's size, so large models go without.
    """
    return (
        (model.device.type, model.dtype) == ("cpu", torch.float32)
        and torch.backends.quantized.engine in ("x86", "fbgemm")
        and hasattr(torch.ops.quantized, "linear_prepack_fp16")
        and model.num_parameters() <= MAX_PACKED_PARAMETERS
    )


class Product:
    """Computes `rows @ (layer.weight.T + down.T @ up) + layer.bias` with the fastest kernel."""

    def __init__(self, layer: Any, pack: bool) -> None:
        self.layer = layer
        self.factors: tuple[torch.Tensor, torch.Tensor] | None = None
        """LoRA's down and up projections, each shaped (rank, features)."""
        weight = layer.weight.data
        # Only weights that came from a 16-bit checkpoint are packed; others would lose precision.
        lossless = pack and all((part.half() - part).abs().max() <= _HALF_STEP for part in weight.split(4096))
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight, layer.bias) if lossless else None
        self._rounded: torch.Tensor | None = None
        self._exact: tuple[torch.Tensor, torch.Tensor] | None = None
        if lossless:  # the operator itself, since its wrapper searches the arguments in Python on every call
            self._multiply = torch.ops.quantized.linear_dynamic_fp16.default._op

    def use_bfloat16(self) -> None:
        """Replace the layer's weight with a bfloat16 one. A call still gives the type of its rows."""
        self.layer.weight.data = self.layer.weight.data.bfloat16()
        self._rounded = packed(self.layer.weight.data)
        self._rounded_bias = None if self.layer.bias is None else self.layer.bias.data.bfloat16()

    def set_factors(self, factors: tuple[torch.Tensor, torch.Tensor] | None) -> None:
        dtype = self.layer.weight.dtype
        self.factors = factors and (factors[0].to(dtype), factors[1].to(dtype))
        if self._rounded is not None:
            self._exact = factors and (factors[0].detach().T.contiguous(), factors[1].detach())

    def __call__(self, rows: torch.Tensor, reuse: Reuse = NO_REUSE) -> torch.Tensor:
        if torch.is_grad_enabled():
            outputs = _Differentiable.apply(self.operand(rows), *(self.factors or (None, None)), self, reuse)
        else:
            outputs = reuse.complete(self, self.compute(reuse.uncached(rows)))
        return outputs if outputs.dtype == rows.dtype else outputs.to(rows.dtype)

    def operand(self, rows: torch.Tensor) -> torch.Tensor:
        return rows if self._rounded is None else rows.bfloat16()

    def compute(self, rows: torch.Tensor) -> torch.Tensor:
        """Return the outputs in the weight's type, or for a few rows in theirs."""
        if self._rounded is not None:
            if self._exact and rows.dtype == torch.float32 and rows.shape[0] <= _FEW_ROWS:
                outputs = multiply_packed(rows.bfloat16(), self._rounded, self._rounded_bias, None)
                return outputs.float().addmm_(rows.mm(self._exact[0]), self._exact[1])
            rows = rows.bfloat16()
            low_rank = rows.mm(self.factors[0].T).mm(self.factors[1]) if self.factors else None
            return multiply_packed(rows, self._rounded, self._rounded_bias, low_rank)
        if self._packed is None or not 0 < rows.shape[0] <= MAX_PACKED_ROWS:
            outputs = multiply(rows, self.layer.weight, self.layer.bias)
        else:
            outputs = self._multiply(rows, self._packed)
        if self.factors:
            outputs.addmm_(multiply(rows, self.factors[0]), self.factors[1])
        return outputs


class _Differentiable(torch.autograd.Function):
    """One autograd node for the base and LoRA products, which adds their gradients in place."""

    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, down: Any, up: Any, product: Product, reuse: Reuse) -> torch.Tensor:
        ctx.layer = product.layer
        ctx.save_for_backward(None if down is None else rows, down, up)
        return product(rows, reuse)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return *gradients(grad, ctx.layer.weight if ctx.needs_input_grad[0] else None, *ctx.saved_tensors), None, None


def gradients(
    grad: torch.Tensor, weight: torch.Tensor | None, rows: torch.Tensor, down: Any, up: Any
) -> tuple[torch.Tensor | None, ...]:
    """Return a product's gradients for its rows, unless `weight` is None, and for its factors if it has them."""
    grad_rows = None if weight is None else multiply(grad, weight.T)
    if down is None:
        return grad_rows, None, None
    grad_low = multiply(grad, up)
    if grad_rows is not None:
        grad_rows.addmm_(grad_low, down)
    return grad_rows, multiply(grad_low.T, rows.T), multiply(multiply(rows, down).T, grad.T)
