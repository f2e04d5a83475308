"""Products in the processor's own bfloat16, for a model whose residual stream, norms and logits stay in float32."""

from functools import cache

import torch

_USUAL_ROWS = 64  # oneDNN picks the packed layout by this hint


@cache
def cpu_has_bfloat16() -> bool:
    cpu = torch.cpu.get_capabilities()
    return bool(cpu.get("avx512_bf16") or cpu.get("amx_bf16")) and torch.backends.mkldnn.is_available()


def packed(weight: torch.Tensor) -> torch.Tensor:
    """Return a copy in oneDNN's layout, which doubles the speed of a product with few rows."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)


def multiply_packed(
    rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, addend: torch.Tensor | None
) -> torch.Tensor:
    """Return `rows @ weight.T + bias + addend`, rounded once. Added after rounding, a small addend would be lost."""
    if not rows.shape[0]:
        return rows.new_zeros(0, weight.shape[0])
    if addend is None:
        return torch.ops.mkldnn._linear_pointwise.default._op(rows, weight, bias, "none", [], "")
    return torch.ops.mkldnn._linear_pointwise.binary._op(rows, addend, weight, bias, "add")
