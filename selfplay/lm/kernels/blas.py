"""Sends a dense matrix product on a CPU to MKL or oneDNN, whichever suits the processor.

On AMD processors with AVX-512, MKL runs at half the rate of oneDNN. The choice follows the processor and is never
timed, so that a run which is continued rounds as it did before.
"""

import os
from functools import cache

import torch
from torch.nn.functional import linear

LEAST_MULTIPLICATIONS = 500_000  # for fewer, calling oneDNN costs more than it saves
_KEPT_KERNELS = 192


def limit_kernel_caches() -> None:
    """oneDNN and torch's wrapper of it each keep a kernel for 1,024 shapes, which takes over a gigabyte.

    They read this at their first product. A user's own setting stands.
    """
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, str(_KEPT_KERNELS))


@cache
def prefers_onednn() -> bool:
    cpu = torch.cpu.get_capabilities()
    return bool(cpu.get("avx512_f")) and "AMD" in cpu.get("cpu_name", "") and torch.backends.mkldnn.is_available()


def multiply(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """Return `rows @ weight.T + bias`, for use where autograd is off. The weight may be a transposed view."""
    large = rows.numel() * len(weight) >= LEAST_MULTIPLICATIONS
    if rows.device.type == "cpu" and rows.dtype == torch.float32 and large and prefers_onednn():
        return torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")
    return linear(rows, weight, bias)
