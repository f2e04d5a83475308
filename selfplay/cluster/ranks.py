"""Ranks are the processes that share a run. Every one of them must make the same calls, in the same order."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from selfplay.support.errors import Outage

T = TypeVar("T")


class WorkRequest(NamedTuple):
    """A rank passes this to `gather` when it needs all others for a piece of work. The highest kind goes first."""

    kind: int


class Ranks:
    """This is a process on its own. A subclass that can `gather` makes it one of several."""

    rank = 0
    size = 1
    on_work_request: Callable[[int], None] | None = None
    """A rank calls this for each summons that is not its own, in whichever `gather` it waits, and then waits on."""

    def gather(self, value: T) -> list[T]:
        """Return what each rank passed, in the order of ranks."""
        return [value]

    def share_outage(self, outage: Outage) -> None:
        """Make the other ranks raise it too, from their next `gather`. Every rank that catches one calls this."""

    @property
    def leads(self) -> bool:
        """The leader is the one rank that writes and displays."""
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
        """Return this rank's numbers below `count`, when they are dealt in turn."""
        return range(self.rank, count, self.size)

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        """Return this rank's contiguous part of `items`, so that neighbours stay together."""
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]


ALONE = Ranks()
