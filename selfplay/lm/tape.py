"""Spares an update the matrix products that sampling has just made.

A step's first update runs the same adapter over the same tokens as sampling did. So each linear layer's outputs
are kept by cache slot, as far as a budget allows, and training's forward pass reads them back.
"""

import mmap
from contextlib import suppress

import numpy as np
import torch

from selfplay.lm.linear import Multiply, Product


def reserve(shape: tuple[int, ...], like: torch.Tensor) -> torch.Tensor:
    """A large buffer. On a CPU it lies outside the heap, where only the part that is written takes memory."""
    if not like.is_cpu:
        return like.new_empty(shape)
    pages = mmap.mmap(-1, int(np.prod(shape)) * like.itemsize, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # where there are huge pages, they spare most page faults
        pages.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)


class Tape:
    """Holds the outputs for cache slots below `capacity`."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self._capacity = capacity
        self._device = device
        self._outputs: dict[Product, torch.Tensor] = {}

    def recording(self, slots: np.ndarray) -> Multiply | None:
        """For a piece whose tokens go into `slots`, which rise."""
        if not (count := int(np.count_nonzero(slots < self._capacity))):
            return None
        kept = torch.from_numpy(slots[:count]).to(self._device)

        def multiply(product: Product, rows: torch.Tensor) -> torch.Tensor:
            outputs = product.compute(rows)
            if product not in self._outputs:
                self._outputs[product] = reserve((self._capacity, outputs.shape[1]), outputs)
            self._outputs[product].index_copy_(0, kept, outputs if count == len(slots) else outputs[:count])
            return outputs

        return multiply

    def replaying(self, slots: np.ndarray) -> Multiply | None:
        """For a piece whose tokens are cached in `slots`, with -1 for those that are not."""
        on_tape = (slots >= 0) & (slots < self._capacity)
        if not on_tape.any():
            return None
        index, missing = (torch.from_numpy(a).to(self._device) for a in (slots * on_tape, np.flatnonzero(~on_tape)))

        def multiply(product: Product, rows: torch.Tensor) -> torch.Tensor:
            outputs = self._outputs[product].index_select(0, index)
            return outputs.index_copy_(0, missing, product.compute(rows[missing])) if len(missing) else outputs

        return multiply
