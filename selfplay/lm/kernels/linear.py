"""The product of a frozen linear layer and its LoRA factors, and its gradients."""

from typing import Any

import torch

from selfplay.lm.kernels.activations import NO_REUSE, Reuse
from selfplay.lm.kernels.bfloat16 import Bfloat16Kernel, Factors
from selfplay.lm.kernels.blas import multiply

MAX_PACKED_PARAMETERS = 2_000_000_000
MAX_PACKED_ROWS = 384  # beyond this the arithmetic dominates, and BLAS is as fast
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


class StockKernel:
    """Multiplies in the type of the layer's weight."""

    def __init__(self, layer: Any, pack: bool) -> None:
        self._layer, weight = layer, layer.weight.data
        # Only weights that came from a 16-bit checkpoint are packed; others would lose precision.
        lossless = pack and all((part.half() - part).abs().max() <= _HALF_STEP for part in weight.split(4096))
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight, layer.bias) if lossless else None
        if lossless:  # the operator itself, since its wrapper searches the arguments in Python on every call
            self._multiply = torch.ops.quantized.linear_dynamic_fp16.default._op

    def operand(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def forward(self, rows: torch.Tensor, factors: Factors | None) -> torch.Tensor:
        if self._packed is None or not 0 < rows.shape[0] <= MAX_PACKED_ROWS:
            outputs = multiply(rows, self._layer.weight, self._layer.bias)
        else:
            outputs = self._multiply(rows, self._packed)
        return outputs.addmm_(multiply(rows, factors[0]), factors[1]) if factors else outputs


class Product:
    """Computes `rows @ (layer.weight.T + down.T @ up) + layer.bias`, in the type of the rows."""

    def __init__(self, layer: Any, pack: bool) -> None:
        self.layer = layer
        self.factors: Factors | None = None
        """LoRA's down and up projections, each shaped (rank, features), in the type of the hidden states."""
        self.kernel: StockKernel | Bfloat16Kernel = StockKernel(layer, pack)

    def use_bfloat16(self) -> None:
        self.kernel = Bfloat16Kernel(self.layer)

    def __call__(self, rows: torch.Tensor, reuse: Reuse = NO_REUSE) -> torch.Tensor:
        if torch.is_grad_enabled():
            outputs = _Differentiable.apply(self.kernel.operand(rows), *(self.factors or (None, None)), self, reuse)
        else:
            outputs = reuse.complete(self, self.compute(reuse.uncached(rows)))
        return outputs if outputs.dtype == rows.dtype else outputs.to(rows.dtype)

    def compute(self, rows: torch.Tensor) -> torch.Tensor:
        """Return the outputs in whatever type the kernel gives."""
        return self.kernel.forward(rows, self.factors)

    def gradients(
        self, grad: torch.Tensor, rows: torch.Tensor, down: Any, up: Any, of_rows: bool = True
    ) -> tuple[torch.Tensor | None, ...]:
        """Return the gradients of the rows, and of the factors that they were multiplied with, if any."""
        grad_rows = multiply(grad, self.layer.weight.T) if of_rows else None
        if down is None:
            return grad_rows, None, None
        down, grad_low = self.kernel.operand(down), multiply(grad, self.kernel.operand(up))
        if grad_rows is not None:
            grad_rows.addmm_(grad_low, down)
        return grad_rows, multiply(grad_low.T, rows.T), multiply(multiply(rows, down).T, grad.T)


class _Differentiable(torch.autograd.Function):
    """One autograd node for the base and LoRA products, which adds their gradients in place."""

    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, down: Any, up: Any, product: Product, reuse: Reuse) -> torch.Tensor:
        ctx.product = product
        ctx.save_for_backward(None if down is None else rows, down, up)
        return product(rows, reuse)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return *ctx.product.gradients(grad, *ctx.saved_tensors, ctx.needs_input_grad[0]), None, None
