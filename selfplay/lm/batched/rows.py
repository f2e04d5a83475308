"""Schedules contexts as padded batches of rows. A context that is a prefix of another shares its row.

A long shared prefix is run once, and the rows that fork from it continue from its cache.
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

import torch

from selfplay.core.episode import Ids
from selfplay.lm.batched.states import CachedBatch, CacheRow, extend_rows, pad_right
from selfplay.lm.model import LanguageModel
from selfplay.lm.tree import common_length

_PASSES_PER_CHUNK = 24  # a shared prefix gets its own pass if it is this fraction of `chunk_tokens`
_MAX_DECODE_STEPS = 8
_BRANCH_TOKENS = 16  # a branch's copy of the state takes about the memory of this many tokens' activations

Positions = Sequence[Sequence[int]]
"""For each context, the positions whose hidden states are wanted."""


def extends(row: Ids, prefix: Ids) -> bool:
    return row[: len(prefix)] == prefix


def longest_rows(contexts: Iterable[Ids]) -> list[Ids]:
    """Return the contexts that are no prefix of another, sorted."""
    return [row for row, following in pairwise([*sorted(set(contexts)), ()]) if not extends(following, row)]


def longest_prefix(ordered: Sequence[Ids], row: Ids) -> Ids:
    """Return the longest of `ordered` that is a prefix of `row`, or `()`."""
    while index := bisect_right(ordered, row):
        if extends(row, ordered[index - 1]):
            return ordered[index - 1]
        row = row[: common_length(row, ordered[index - 1])]
    return ()


def batches(rows: Sequence[Ids], budget: int) -> Iterator[list[Ids]]:
    """Batch rows of similar length, with at most `budget` tokens including padding. A longer row is alone."""
    return _by_length({row: len(row) for row in rows}, budget, len(rows), exactly=False)


def _by_length(lengths: Mapping[Ids, int], budget: int, max_rows: int, exactly: bool) -> Iterator[list[Ids]]:
    batch: list[Ids] = []
    for row in sorted(lengths, key=lengths.__getitem__, reverse=True):
        width = lengths[batch[0]] if batch else 0
        too_short = width - lengths[row] > (0 if exactly else max(width // 4, 8))
        if too_short or len(batch) == max_rows or width * (len(batch) + 1) > budget:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch


def branching_chunks(rows: Sequence[Ids], budget: int) -> Iterator[list[Ids]]:
    """Group neighbouring rows that add at most `budget` tokens to the longest of them."""
    chunk: list[Ids] = []
    tokens = longest = 0
    for row in rows:
        shared = common_length(chunk[-1], row) if chunk else 0
        added = max(len(row) - (shared if shared >= _min_shared_prefix(budget) else 0), _BRANCH_TOKENS)
        if chunk and tokens + added - max(longest, len(row)) > budget:
            yield chunk
            chunk, tokens, longest, added = [], 0, 0, len(row)
        chunk.append(row)
        tokens, longest = tokens + added, max(longest, len(row))
    if chunk:
        yield chunk


def _min_shared_prefix(budget: int) -> int:
    return max(budget // _PASSES_PER_CHUNK, 2)


def run_uncached(model: LanguageModel, contexts: Sequence[Ids], positions: Positions | None = None) -> torch.Tensor:
    """Return the hidden states at `positions`, or else at each context's end, from one pass without a cache."""
    rows = longest_rows(contexts)
    hidden = model.row_pass(pad_right(rows, model.device))
    reads = list(_reads(rows, contexts, positions))
    return hidden[[row for row, _ in reads], [position for _, position in reads]]


def _reads(rows: Sequence[Ids], contexts: Sequence[Ids], positions: Positions | None) -> Iterator[tuple[int, int]]:
    for index, context in enumerate(contexts):
        row = bisect_left(rows, context)
        yield from ((row, position) for position in (positions[index] if positions else [len(context) - 1]))


class RowSchedule:
    """The forward passes that compute `contexts`, starting from the `known` caches."""

    def __init__(self, model: LanguageModel, contexts: Sequence[Ids], known: Mapping[Ids, CacheRow] | None) -> None:
        """If `known` is None, as in training, the rows' final caches are not used, so rows may be padded."""
        self._model, self._contexts, self._keeps_caches = model, contexts, known is not None
        self._cached = dict(known or {})
        ordered = sorted(self._cached)
        for context in set(contexts):  # a state that lies past a context would skip it
            index = bisect_left(ordered, context)
            while index < len(ordered) and extends(ordered[index], context):
                del ordered[index]
        self._rows = longest_rows(contexts)
        assert model.cache_support is not None
        self.parents = self._by_forks(ordered) if model.cache_support.prefill else self._by_decoding(ordered)
        """Maps the context at which each pass ends to the prefix from which it starts."""

    def _by_forks(self, ordered: list[Ids]) -> dict[Ids, Ids]:
        """End a pass where a row forks from another, or from a cached one as a chat does at each turn."""
        min_shared, candidates = _min_shared_prefix(self._model.chunk_tokens), set()
        for index, row in enumerate(self._rows):
            enough = len(longest_prefix(ordered, row)) + min_shared
            if len(row) > enough:
                split = bisect_left(ordered, row)
                neighbours = [*self._rows[index + 1 : index + 2], *ordered[max(split - 1, 0) : split + 1]]
                lengths = (common_length(row, other) for other in neighbours)
                candidates |= {row[:shared] for shared in lengths if shared >= enough}
        forks = []
        for fork in sorted(candidates):
            if len(fork) - len(longest_prefix(ordered, fork)) >= min_shared:
                insort(ordered, fork)
                forks.append(fork)
        return {end: longest_prefix(ordered, end[:-1]) for end in (*forks, *self._rows)}

    def _by_decoding(self, ordered: list[Ids]) -> dict[Ids, Ids]:
        """For a cache that takes one token at a time: decode up to a row if it is near, or else start afresh."""
        parents: dict[Ids, Ids] = dict.fromkeys(self._rows, ())
        for row in self._rows:
            if (done := len(longest_prefix(ordered, row))) and len(row) - done <= _MAX_DECODE_STEPS:
                parents |= {row[: length + 1]: row[:length] for length in range(done, len(row))}
        return parents

    def run(self, max_rows: int, positions: Positions | None = None) -> tuple[torch.Tensor, list[CachedBatch]]:
        """Return the hidden states at `positions`, or else at each context's end, and the new caches."""
        by_row = defaultdict(list)
        for index, (row, position) in enumerate(_reads(self._rows, self._contexts, positions)):
            by_row[row].append((index, position))
        wanted: dict[Ids, list[tuple[int, int]]] = defaultdict(list)
        for row, left in by_row.items():
            end = self._rows[row]
            while left:
                start = len(self.parents[end])
                wanted[end] += [(index, position - start) for index, position in left if position >= start]
                end, left = self.parents[end], [read for read in left if read[1] < start]
        order: list[int] = []
        found, created = [], []
        for batch in self._batches(max_rows):
            cached = [self._cached[self.parents[end]] for end in batch if self.parents[end]]
            hidden, states = extend_rows(self._model, cached, batch)
            self._cached |= {end: (states, row) for row, end in enumerate(batch)}
            reads = [(index, row, column) for row, end in enumerate(batch) for index, column in wanted[end]]
            order += [index for index, _, _ in reads]
            found.append(hidden[[row for _, row, _ in reads], [column for _, _, column in reads]])
            created.append(states)
        return torch.cat(found)[sorted(range(len(order)), key=order.__getitem__)], created

    def _batches(self, max_rows: int) -> Iterator[list[Ids]]:
        """Yield the forks, each after its parent, and then the rows."""
        waiting = self.parents.keys() - set(self._rows)
        while waiting:
            ready = sorted(end for end in waiting if self.parents[end] not in waiting)
            yield from self._grouped(ready, max_rows, exactly=True)
            waiting -= set(ready)
        yield from self._grouped(self._rows, max_rows, exactly=self._keeps_caches)

    def _grouped(self, ends: Sequence[Ids], max_rows: int, exactly: bool) -> Iterator[list[Ids]]:
        for fresh in (True, False):
            lengths = {end: len(end) - len(self.parents[end]) for end in ends if fresh != bool(self.parents[end])}
            yield from _by_length(lengths, self._model.chunk_tokens, max_rows, exactly)
