"""Caches the costly activations of sampling, so that the first update need not repeat its forward pass.

The layers still run and build their graph. But each op (a matrix product or an attention call) computes only the
uncached tokens, and copies the rest.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch

Reserve = Callable[[tuple[int, ...], torch.Tensor], torch.Tensor]


class Reuse:
    """How one forward pass treats activations. This base class computes all and records none."""

    tokens = 0
    is_uncached: np.ndarray | None = None
    """Which tokens must be computed. None is all of them."""

    def covers(self, op: object) -> bool:
        return True

    def uncached(self, rows: torch.Tensor) -> torch.Tensor:
        return rows

    def record(self, op: object, computed: torch.Tensor) -> torch.Tensor:
        """Record an op's outputs for the uncached rows, and return them."""
        return computed

    def merge(self, op: object, computed: torch.Tensor) -> torch.Tensor:
        """Merge an op's outputs for the uncached rows with its cached ones."""
        return computed

    def complete(self, op: object, computed: torch.Tensor) -> torch.Tensor:
        return self.merge(op, self.record(op, computed))

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _RUNNING.set(self)
        try:
            yield
        finally:
            _RUNNING.reset(token)


NO_REUSE = Reuse()
_RUNNING: ContextVar[Reuse] = ContextVar("reuse", default=NO_REUSE)


def reuse_for(op: object, leading: tuple[int, ...]) -> Reuse:
    """Return the current pass's `Reuse`, if the op's input has a row for each token, unlike a routed expert's."""
    reuse = _RUNNING.get()
    return reuse if leading == (1, reuse.tokens) and reuse.covers(op) else NO_REUSE


class OpSurvey(Reuse):
    """Finds the ops that can be cached: those that a forward pass calls exactly once."""

    def __init__(self, tokens: int) -> None:
        self.tokens = tokens
        self._seen: list[tuple[object, torch.Tensor]] = []

    def record(self, op: object, computed: torch.Tensor) -> torch.Tensor:
        self._seen.append((op, computed[0].clone()))
        return computed

    @property
    def ops(self) -> dict[object, torch.Tensor]:
        """Map each op to one token's activation."""
        calls = Counter(op for op, _ in self._seen)
        return {op: row for op, row in self._seen if calls[op] == 1}


class _Recording(Reuse):
    def __init__(self, pools: dict[object, torch.Tensor], tokens: int, rows: range) -> None:
        self.tokens, self._pools, self._rows = tokens, pools, rows
        self.written = 0

    def covers(self, op: object) -> bool:
        return op in self._pools

    def record(self, op: object, computed: torch.Tensor) -> torch.Tensor:
        start, count = self._rows.start, len(self._rows)
        self._pools[op].narrow(0, start, count).copy_(computed if count == self.tokens else computed[:count])
        self.written += 1
        return computed


class _Replay(Reuse):
    def __init__(self, pools: dict[object, torch.Tensor], rows: np.ndarray, device: torch.device) -> None:
        self.tokens, self._pools, self.is_uncached = len(rows), pools, rows < 0
        self._uncached = torch.from_numpy(np.flatnonzero(rows < 0)).to(device)
        self._rows = torch.from_numpy(rows.clip(min=0)).to(device)

    def covers(self, op: object) -> bool:
        return op in self._pools

    def uncached(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.index_select(0, self._uncached)

    def merge(self, op: object, computed: torch.Tensor) -> torch.Tensor:
        cached = self._pools[op].index_select(0, self._rows)
        return cached.index_put_((self._uncached,), computed.to(cached.dtype))  # `index_copy_` is six times as slow


class Activations:
    """Caches the activations of the first tokens that are computed, until the budget is used up."""

    def __init__(self, ops: dict[object, torch.Tensor], megabytes: float, slots: int, reserve: Reserve) -> None:
        token_bytes = sum(row.nbytes for row in ops.values())
        self.capacity = min(int(megabytes * 2**20 / token_bytes), slots) if ops else 0
        self._ops, self._reserve = ops, reserve
        self._pools: dict[object, torch.Tensor] = {}
        self._row_of_slot = np.full(slots if self.capacity else 0, -1, dtype=np.int32)
        self.used = 0

    def clear(self) -> None:
        if self.used:
            self._row_of_slot[:] = -1
        self.used = 0

    @contextmanager
    def recording(self, slots: np.ndarray, wanted: bool) -> Iterator[None]:
        """Wrap a pass that writes the KV cache's `slots`, and record its activations if they are `wanted`."""
        if self.used:
            self._row_of_slot[slots] = -1
        rows = range(self.used, min(self.used + len(slots), self.capacity))
        if not (wanted and rows):
            yield
            return
        if not self._pools:
            self._pools = self._reserve_pools()
        recording = _Recording(self._pools, len(slots), rows)
        with recording.running():
            yield
        if recording.written == len(self._pools):  # else the model took another way through its layers this time
            self._row_of_slot[slots[: len(rows)]], self.used = rows, rows.stop

    def _reserve_pools(self) -> dict[object, torch.Tensor]:
        """A token's activations lie together, so that the written part is one block, which huge pages can hold."""
        ops = dict(sorted(self._ops.items(), key=lambda item: -item[1].itemsize))  # keeps each type aligned
        rows = list(ops.values())
        sizes = [row.nbytes for row in rows]
        width = sum(sizes) + -sum(sizes) % rows[0].itemsize
        block = self._reserve((self.capacity, width), rows[0].new_empty(0, dtype=torch.uint8))
        parts = block[:, : sum(sizes)].split(sizes, dim=1)
        return {
            op: part.view(row.dtype).unflatten(1, row.shape) for (op, row), part in zip(ops.items(), parts, strict=True)
        }

    def replay(self, slots: np.ndarray) -> Reuse:
        """Prepare a pass over the tokens in `slots`, where -1 is one that is not cached."""
        if not self.used or (rows := np.where(slots < 0, -1, self._row_of_slot[slots])).max() < 0:
            return NO_REUSE
        return _Replay(self._pools, rows, next(iter(self._pools.values())).device)
