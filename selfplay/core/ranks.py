"""The processes that share a run. Every one of them must make the same calls, in the same order."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class Ranks:
    """A process on its own. A subclass that can `gather` makes it one of several."""

    rank = 0
    size = 1

    def gather(self, value: T) -> list[T]:
        """What each rank passed, in the order of ranks."""
        return [value]

    @property
    def leads(self) -> bool:
        """Whether this is the rank that writes and displays."""
        return self.rank == 0

    def from_leader(self, value: T) -> T:
        return self.gather(value)[0]

    def total(self, tally: Mapping[T, float]) -> Counter[T]:
        sums: Any = Counter()
        for part in self.gather(dict(tally)):
            sums.update(part)
        return sums

    def in_order(self, numbered: Sequence[tuple[Any, T]]) -> list[T]:
        """Everyone's items, sorted by the numbers that they came with."""
        pairs = (pair for part in self.gather(list(numbered)) for pair in part)
        return [item for _, item in sorted(pairs, key=lambda pair: pair[0])]

    def turns(self, count: int) -> range:
        """This rank's numbers below `count`, when they are dealt in turn."""
        return range(self.rank, count, self.size)

    def stretch(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's part of `items`, when neighbours should stay together."""
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]


ALONE = Ranks()
