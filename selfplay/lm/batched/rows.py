"""Batched rows, for models that the tree cannot serve. A context that extends another is one row with it.

Where rows part after a long common stretch, that is run once, and each goes on from its state in the stock cache.
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

import torch

from selfplay.core.episode import Ids
from selfplay.lm.batched.states import Place, States, continued, padded
from selfplay.lm.model import LanguageModel
from selfplay.lm.tree import common_length

_PASSES_A_CHUNK = 24  # a pass of its own is worth a stretch of this share of `chunk_tokens`
_MOST_STEPS = 8
_BRANCH_TOKENS = 16  # a branch's copy of the state takes about the memory of so many tokens' activations

Positions = Sequence[Sequence[int]]
"""Each context has a list of the places in it that are read."""


def extends(row: Ids, prefix: Ids) -> bool:
    return row[: len(prefix)] == prefix


def longest_rows(contexts: Iterable[Ids]) -> list[Ids]:
    """The contexts that no other extends, in order."""
    return [row for row, following in pairwise([*sorted(set(contexts)), ()]) if not extends(following, row)]


def longest_prefix(ordered: Sequence[Ids], row: Ids) -> Ids:
    """The longest of `ordered` that `row` extends, or nothing."""
    while place := bisect_right(ordered, row):
        if extends(row, ordered[place - 1]):
            return ordered[place - 1]
        row = row[: common_length(row, ordered[place - 1])]
    return ()


def batches(rows: Sequence[Ids], budget: int) -> Iterator[list[Ids]]:
    """Rows of like length, at most `budget` tokens at a time with their padding. A longer row is alone."""
    return _alike({row: len(row) for row in rows}, budget, len(rows), exactly=False)


def _alike(lengths: Mapping[Ids, int], budget: int, most: int, exactly: bool) -> Iterator[list[Ids]]:
    batch: list[Ids] = []
    for row in sorted(lengths, key=lengths.__getitem__, reverse=True):
        width = lengths[batch[0]] if batch else 0
        too_short = width - lengths[row] > (0 if exactly else max(width // 4, 8))
        if too_short or len(batch) == most or width * (len(batch) + 1) > budget:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch


def branching_chunks(rows: Sequence[Ids], budget: int) -> Iterator[list[Ids]]:
    """Neighbouring rows that add at most `budget` tokens to the longest of them."""
    chunk: list[Ids] = []
    tokens = longest = 0
    for row in rows:
        shared = common_length(chunk[-1], row) if chunk else 0
        added = max(len(row) - (shared if shared >= _worth_a_pass(budget) else 0), _BRANCH_TOKENS)
        if chunk and tokens + added - max(longest, len(row)) > budget:
            yield chunk
            chunk, tokens, longest, added = [], 0, 0, len(row)
        chunk.append(row)
        tokens, longest = tokens + added, max(longest, len(row))
    if chunk:
        yield chunk


def _worth_a_pass(budget: int) -> int:
    return max(budget // _PASSES_A_CHUNK, 2)


def whole_rows(model: LanguageModel, contexts: Sequence[Ids], positions: Positions | None = None) -> torch.Tensor:
    """Return the hidden states at `positions`, or else at each context's end, from one pass without a cache."""
    rows = longest_rows(contexts)
    hidden = model.row_pass(padded(rows, model.device))
    reads = list(_reads(rows, contexts, positions))
    return hidden[[row for row, _ in reads], [position for _, position in reads]]


def _reads(rows: Sequence[Ids], contexts: Sequence[Ids], positions: Positions | None) -> Iterator[tuple[int, int]]:
    for index, context in enumerate(contexts):
        row = bisect_left(rows, context)
        yield from ((row, position) for position in (positions[index] if positions else [len(context) - 1]))


class Walk:
    """Reaches some contexts from the states that are known, and leaves more of them behind."""

    def __init__(self, model: LanguageModel, contexts: Sequence[Ids], known: Mapping[Ids, Place] | None = None) -> None:
        """With no `known`, as in training, no state is kept at the end of a row, and so rows may be padded."""
        self._model, self._contexts, self._keeps = model, contexts, known is not None
        self._places = dict(known or {})
        ordered = sorted(self._places)
        for context in set(contexts):  # a state that lies past a context would skip it
            place = bisect_left(ordered, context)
            while place < len(ordered) and extends(ordered[place], context):
                del ordered[place]
        self._rows = longest_rows(contexts)
        assert model.cache_support is not None
        self.parents = self._by_forks(ordered) if model.cache_support.forks else self._by_steps(ordered)
        """Where each pass ends, and where it begins."""

    def _by_forks(self, ordered: list[Ids]) -> dict[Ids, Ids]:
        """A pass also ends where a row parts from another, or from an earlier one as a chat does at each turn."""
        worth, candidates = _worth_a_pass(self._model.chunk_tokens), set()
        for index, row in enumerate(self._rows):
            if len(row) > (enough := len(longest_prefix(ordered, row)) + worth):
                place = bisect_left(ordered, row)
                neighbours = [*self._rows[index + 1 : index + 2], *ordered[max(place - 1, 0) : place + 1]]
                candidates |= {row[:shared] for other in neighbours if (shared := common_length(row, other)) >= enough}
        forks = []
        for fork in sorted(candidates):
            if len(fork) - len(longest_prefix(ordered, fork)) >= worth:
                insort(ordered, fork)
                forks.append(fork)
        return {end: longest_prefix(ordered, end[:-1]) for end in (*forks, *self._rows)}

    def _by_steps(self, ordered: list[Ids]) -> dict[Ids, Ids]:
        """A model that goes on only token by token does so to a row that is near, and starts the others afresh."""
        parents: dict[Ids, Ids] = dict.fromkeys(self._rows, ())
        for row in self._rows:
            if (done := len(longest_prefix(ordered, row))) and len(row) - done <= _MOST_STEPS:
                parents |= {row[: length + 1]: row[:length] for length in range(done, len(row))}
        return parents

    def run(self, most_rows: int, positions: Positions | None = None) -> tuple[torch.Tensor, list[States]]:
        """Return the hidden states at `positions`, or else at each context's end, and the new states."""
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
        found, made = [], []
        for batch in self._batches(most_rows):
            hidden, states = continued(
                self._model, [self._places[p] for end in batch if (p := self.parents[end])], batch
            )
            self._places |= {end: (states, row) for row, end in enumerate(batch)}
            reads = [(index, row, column) for row, end in enumerate(batch) for index, column in wanted[end]]
            order += [index for index, _, _ in reads]
            found.append(hidden[[row for _, row, _ in reads], [column for _, _, column in reads]])
            made.append(states)
        return torch.cat(found)[sorted(range(len(order)), key=order.__getitem__)], made

    def _batches(self, most_rows: int) -> Iterator[list[Ids]]:
        """Forks go first, each after the one above it, and then all rows together."""
        waiting = self.parents.keys() - set(self._rows)
        while waiting:
            ready = sorted(end for end in waiting if self.parents[end] not in waiting)
            yield from self._grouped(ready, most_rows, exactly=True)
            waiting -= set(ready)
        yield from self._grouped(self._rows, most_rows, exactly=self._keeps)

    def _grouped(self, ends: Sequence[Ids], most_rows: int, exactly: bool) -> Iterator[list[Ids]]:
        for fresh in (True, False):
            lengths = {end: len(end) - len(self.parents[end]) for end in ends if fresh != bool(self.parents[end])}
            yield from _alike(lengths, self._model.chunk_tokens, most_rows, exactly)
