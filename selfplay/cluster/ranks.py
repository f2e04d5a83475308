"""Collectives over the ranks of a run. Every rank must make the same calls, in the same order."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from selfplay.support.errors import Outage

T = TypeVar("T")


class WorkRequest(NamedTuple):
    """Passed to `gather` by a rank that needs all others to join a pass. The highest kind goes first."""

    kind: int


class Ranks:
    """A single process. A subclass that overrides `gather` is one rank of several."""

    rank = 0
    size = 1
    on_work_request: Callable[[int], None] | None = None
    """Called for each `WorkRequest` of another rank, inside whichever `gather` this rank waits in."""

    def gather(self, value: T) -> list[T]:
        """Return what each rank passed, in the order of ranks."""
        return [value]

    def share_outage(self, outage: Outage) -> None:
        """Make the other ranks raise it too, from their next `gather`. Every rank that catches one calls this."""

    @property
    def leads(self) -> bool:
        """Whether this is rank 0, which alone writes and displays."""
        return self.rank == 0

    def from_leader(self, value: T) -> T:
        return self.gather(value)[0]

    def all_reduce(self, tally: Mapping[T, float]) -> Counter[T]:
        """Return the sum of all ranks' tallies, key by key."""
        sums: Any = Counter()
        for part in self.gather(dict(tally)):
            sums.update(part)
        return sums

    def in_order(self, numbered: Sequence[tuple[Any, T]]) -> list[T]:
        """Return all ranks' items, sorted by the numbers that they came with."""
        pairs = (pair for part in self.gather(list(numbered)) for pair in part)
        return [item for _, item in sorted(pairs, key=lambda pair: pair[0])]

    def round_robin(self, count: int) -> range:
        """Return this rank's share of `range(count)`, by stride."""
        return range(self.rank, count, self.size)

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        """Return this rank's contiguous part of `items`, so that neighbours stay together."""
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]


ALONE = Ranks()
