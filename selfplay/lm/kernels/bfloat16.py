"""Products in the processor's own bfloat16, for a model whose residual stream, norms and logits stay in float32."""

from functools import cache
from typing import Any

import torch

Factors = tuple[torch.Tensor, torch.Tensor]

_USUAL_ROWS = 64  # oneDNN picks the packed layout by this hint
_FEW_ROWS = 64  # up to here, LoRA's small products cost less in float32, since each call of oneDNN has a price


@cache
def cpu_has_bfloat16() -> bool:
    cpu = torch.cpu.get_capabilities()
    return bool(cpu.get("avx512_bf16") or cpu.get("amx_bf16")) and torch.backends.mkldnn.is_available()


class Bfloat16Kernel:
    """Replaces the layer's weight with a bfloat16 one, and multiplies by a packed copy of that."""

    def __init__(self, layer: Any) -> None:
        layer.weight.data = layer.weight.data.bfloat16()
        self._bias = None if layer.bias is None else layer.bias.data.bfloat16()
        self._packed = packed(layer.weight.data)

    def operand(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.bfloat16()

    def forward(self, rows: torch.Tensor, factors: Factors | None) -> torch.Tensor:
        """The outputs are in bfloat16, or in float32 for a few rows of that type."""
        if factors and rows.dtype == torch.float32 and rows.shape[0] <= _FEW_ROWS:
            outputs = _multiply_packed(rows.bfloat16(), self._packed, self._bias, None)
            return outputs.float().addmm_(rows.mm(factors[0].T), factors[1])
        rows = rows.bfloat16()
        low_rank = rows.mm(factors[0].bfloat16().T).mm(factors[1].bfloat16()) if factors else None
        return _multiply_packed(rows, self._packed, self._bias, low_rank)


def packed(weight: torch.Tensor) -> torch.Tensor:
    """Return a copy in oneDNN's layout, which doubles the speed of a product with few rows."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)


def _multiply_packed(
    rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, addend: torch.Tensor | None
) -> torch.Tensor:
    """Return `rows @ weight.T + bias + addend`, rounded once. Added after rounding, a small addend would be lost."""
    if not rows.shape[0]:
        return rows.new_zeros(0, weight.shape[0])
    if addend is None:
        return torch.ops.mkldnn._linear_pointwise.default._op(rows, weight, bias, "none", [], "")
    return torch.ops.mkldnn._linear_pointwise.binary._op(rows, addend, weight, bias, "add")
