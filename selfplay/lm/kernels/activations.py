"""The costly activations of sampling, kept so that the first update need not repeat its forward pass.

The stock layers still run, and build their graph. But each product and each attention, a *site*, computes only the
tokens that are not kept, and copies the rest.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch

Reserve = Callable[[tuple[int, ...], torch.Tensor], torch.Tensor]


class Reuse:
    """What one forward pass does with its activations. This base computes them all, and keeps none."""

    tokens = 0
    is_fresh: np.ndarray | None = None
    """Which tokens must be computed. None is all of them."""

    def covers(self, site: object) -> bool:
        return True

    def fresh(self, rows: torch.Tensor) -> torch.Tensor:
        """Select the rows of the tokens that must be computed."""
        return rows

    def keep(self, site: object, computed: torch.Tensor) -> torch.Tensor:
        """Note what a site made of the fresh rows, and return it."""
        return computed

    def whole(self, site: object, computed: torch.Tensor) -> torch.Tensor:
        """Join what a site made of the fresh rows with what is kept of the others."""
        return computed

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _RUNNING.set(self)
        try:
            yield
        finally:
            _RUNNING.reset(token)


NO_REUSE = Reuse()
_RUNNING: ContextVar[Reuse] = ContextVar("reuse", default=NO_REUSE)


def reuse_at(site: object, leading: tuple[int, ...]) -> Reuse:
    """Return the running pass, if the site's input has a row for each of its tokens, as a routed expert's has not."""
    reuse = _RUNNING.get()
    return reuse if leading == (1, reuse.tokens) and reuse.covers(site) else NO_REUSE


class Survey(Reuse):
    """This pass finds the sites that can be kept, which are those that it reaches exactly once."""

    def __init__(self, tokens: int) -> None:
        self.tokens = tokens
        self._seen: list[tuple[object, torch.Tensor]] = []

    def keep(self, site: object, computed: torch.Tensor) -> torch.Tensor:
        self._seen.append((site, computed[0].clone()))
        return computed

    @property
    def sites(self) -> dict[object, torch.Tensor]:
        """Each site comes with one token's activation."""
        calls = Counter(site for site, _ in self._seen)
        return {site: row for site, row in self._seen if calls[site] == 1}


class _Recording(Reuse):
    def __init__(self, pools: dict[object, torch.Tensor], tokens: int, rows: range) -> None:
        self.tokens, self._pools, self._rows = tokens, pools, rows
        self.written = 0

    def covers(self, site: object) -> bool:
        return site in self._pools

    def keep(self, site: object, computed: torch.Tensor) -> torch.Tensor:
        rows = self._rows
        self._pools[site][rows.start : rows.stop] = computed if len(rows) == self.tokens else computed[: len(rows)]
        self.written += 1
        return computed


class _Replay(Reuse):
    def __init__(self, pools: dict[object, torch.Tensor], rows: np.ndarray, device: torch.device) -> None:
        self.tokens, self._pools, self.is_fresh = len(rows), pools, rows < 0
        self._fresh = torch.from_numpy(np.flatnonzero(rows < 0)).to(device)
        self._rows = torch.from_numpy(rows.clip(min=0)).to(device)

    def covers(self, site: object) -> bool:
        return site in self._pools

    def fresh(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.index_select(0, self._fresh)

    def whole(self, site: object, computed: torch.Tensor) -> torch.Tensor:
        # On a CPU, `index_copy_` takes six times as long.
        return self._pools[site].index_select(0, self._rows).index_put_((self._fresh,), computed)


class Activations:
    """The first tokens that are computed get a row each, for as long as the budget lasts."""

    def __init__(self, sites: dict[object, torch.Tensor], megabytes: float, slots: int, reserve: Reserve) -> None:
        token_bytes = sum(row.nbytes for row in sites.values())
        self.capacity = min(int(megabytes * 2**20 / token_bytes), slots) if sites else 0
        self._sites, self._reserve = sites, reserve
        self._pools: dict[object, torch.Tensor] = {}
        self._row_of_slot = np.full(slots if self.capacity else 0, -1, dtype=np.int32)
        self.used = 0

    def clear(self) -> None:
        if self.used:
            self._row_of_slot[:] = -1
        self.used = 0

    @contextmanager
    def recording(self, slots: np.ndarray, wanted: bool) -> Iterator[None]:
        """Run a pass that writes the cache's `slots`, and keep its activations if they are `wanted`."""
        if self.used:
            self._row_of_slot[slots] = -1
        rows = range(self.used, min(self.used + len(slots) * wanted, self.capacity))
        if not rows:
            yield
            return
        if not self._pools:
            self._pools = {site: self._reserve((self.capacity, *row.shape), row) for site, row in self._sites.items()}
        recording = _Recording(self._pools, len(slots), rows)
        with recording.running():
            yield
        if recording.written == len(self._pools):  # else the model took another way through its layers this time
            self._row_of_slot[slots[: len(rows)]], self.used = rows, rows.stop

    def replay(self, slots: np.ndarray) -> Reuse:
        """Prepare a pass over the tokens in `slots`, where -1 is one that is not cached."""
        if not self.used or (rows := np.where(slots < 0, -1, self._row_of_slot[slots])).max() < 0:
            return NO_REUSE
        return _Replay(self._pools, rows, next(iter(self._pools.values())).device)
