"""A prefix tree of token ids, flattened and cut into chunks. Imports no torch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from selfplay.core.episode import Ids


def common_length(first: Ids, second: Ids) -> int:
    low, high = 0, min(len(first), len(second))
    while low < high:  # comparing slices runs at C speed
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


class PrefixTree:
    """Each distinct prefix of `rows` is one node. Nodes are numbered depth first."""

    def __init__(self, rows: Sequence[Ids]) -> None:
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self.parents: list[int] = []
        self.paths: dict[Ids, np.ndarray] = {}
        """The node of each token of each row."""
        previous: Ids = ()
        path = np.zeros(0, dtype=np.int64)
        for row in sorted(set(rows)):
            shared, first = common_length(previous, row), len(self.tokens)
            path = np.concatenate([path[:shared], np.arange(first, first + len(row) - shared)])
            self.tokens += row[shared:]
            self.depths += range(shared, len(row))
            if shared < len(row):
                self.parents += [-1, *path[:-1].tolist()][shared:]
            self.paths[row], previous = path, row

    def __len__(self) -> int:
        return len(self.tokens)

    def ancestors(self, node: int) -> list[int]:
        """List the nodes from the root down to the parent."""
        path = []
        while (node := self.parents[node]) >= 0:
            path.append(node)
        return path[::-1]

    def chunks(self, budget: int, cached: bool = False) -> list[range]:
        """Split the nodes into ranges of at most `budget`.

        The ancestors of a cut are computed twice, so each cut is at the shallowest node in the second half of its
        range. If every node is `cached`, cuts are free, and the chunks are as few and as even as possible.
        """
        if cached:
            count = -(-len(self) // budget)
            return [range(len(self) * i // count, len(self) * (i + 1) // count) for i in range(count)]
        chunks, start = [], 0
        while len(self) - start > budget:
            cut = min(range(start + budget, start + budget // 2, -1), key=self.depths.__getitem__)
            chunks.append(range(start, cut))
            start = cut
        return [*chunks, range(start, len(self))] if len(self) else []


class Segment(NamedTuple):
    """Consecutive tokens of a tree batch, each the child of the one before."""

    length: int
    path: np.ndarray
    """The KV slots of the last token's path, from the root down to itself."""


def segments_of(depths: Sequence[int]) -> list[Segment]:
    """Split consecutive nodes into segments. Their KV slots follow those of the first node's ancestors."""
    ancestors = depths[0]
    starts = [0, *(i for i in range(1, len(depths)) if depths[i] != depths[i - 1] + 1)]
    segments, path = [], np.arange(ancestors)
    for start, stop in zip(starts, [*starts[1:], len(depths)], strict=True):
        path = np.concatenate([path[: depths[start]], np.arange(ancestors + start, ancestors + stop)])
        segments.append(Segment(stop - start, path))
    return segments
