"""The product with a frozen weight, which is nearly all of a CPU step."""

from typing import Any

import torch

MAX_PACKED_PARAMETERS = 2_000_000_000
MAX_PACKED_ROWS = 256  # beyond this the arithmetic dominates, and BLAS is as fast
_HALF_STEP = 2.0**-25  # float16 holds a bfloat16 value exactly, or within this if it is below 0.00001


def packing_pays(model: Any) -> bool:
    """A decode step on a CPU is bound by reading the weights and rearranging them for each product.

    FBGEMM keeps a rearranged copy in 16 bits and still multiplies in float32, which halves that time.
    The copy is half the size of the model again, so large models go without.
    """
    return (
        (model.device.type, model.dtype) == ("cpu", torch.float32)
        and torch.backends.quantized.engine in ("x86", "fbgemm")
        and hasattr(torch.ops.quantized, "linear_prepack_fp16")
        and model.num_parameters() <= MAX_PACKED_PARAMETERS
    )


class FrozenProduct:
    """`rows @ layer.weight.T + layer.bias`, by whichever way is faster."""

    def __init__(self, layer: Any, pack: bool) -> None:
        self.layer = layer
        weight = layer.weight.data
        # Only weights that came from a 16-bit checkpoint are packed; others would lose precision.
        lossless = pack and all((part.half() - part).abs().max() <= _HALF_STEP for part in weight.split(4096))
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight, layer.bias) if lossless else None

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        if self._packed is None or rows.requires_grad or rows.shape[0] > MAX_PACKED_ROWS:
            return torch.nn.functional.linear(rows, self.layer.weight, self.layer.bias)
        return torch.ops.quantized.linear_dynamic_fp16.default(rows, self._packed)
