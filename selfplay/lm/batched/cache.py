"""Keeps the caches of batched rows between sampling steps, under one memory budget."""

from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Sequence

import torch

from selfplay.core.episode import Ids
from selfplay.lm.batched.rows import RowSchedule, batches, longest_rows, run_uncached
from selfplay.lm.batched.states import CachedBatch, extend_rows, gather_rows
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.model import LanguageModel

_COPIES = 4  # of a row's state: after its prompt, before and after a step, and one for the turn before


class RowCache:
    def __init__(self, model: LanguageModel) -> None:
        assert model.cache_support is not None
        self._model, self._can_decode = model, model.cache_support.decode
        self._budget = model.cache_mb * 2**20
        self._row_bytes, self._token_bytes = self._measure() if self._can_decode else (1, 0)
        self.clear()

    def clear(self) -> None:
        self._held: OrderedDict[CachedBatch, tuple[str, int]] = OrderedDict()
        """The adapter's version and the bytes of each batch, least recently used first."""
        self._decoding: set[CachedBatch] = set()
        """The batches that end within a reply, whose rows are dropped as they are continued."""

    def rows_that_fit(self, tokens: int) -> int:
        """Return how many completions can be sampled at once without evicting each other."""
        return max(1, int(self._budget / _COPIES / (self._row_bytes + tokens * self._token_bytes)))

    @torch.no_grad()
    def hidden(self, adapter: Adapter, contexts: Sequence[Ids]) -> torch.Tensor:
        """Return the last hidden state of each context, computed from its longest cached prefix."""
        self._model.lora.activate(adapter)
        rows, max_rows = longest_rows(contexts), self.rows_that_fit(max(map(len, contexts)))
        if self._can_decode:
            group_of = {row: index // max_rows for index, row in enumerate(rows)}
        else:
            numbered = enumerate(batches(rows, self._model.chunk_tokens))
            group_of = {row: index for index, batch in numbered for row in batch}
        groups = defaultdict(list)
        for index, context in enumerate(contexts):
            groups[group_of[rows[bisect_left(rows, context)]]].append(index)
        parts = [self._forward(adapter.version, [contexts[index] for index in group]) for group in groups.values()]
        order = [index for group in groups.values() for index in group]
        return torch.cat(parts)[sorted(range(len(order)), key=order.__getitem__)]

    def _forward(self, version: str, contexts: Sequence[Ids]) -> torch.Tensor:
        if not self._can_decode:
            return run_uncached(self._model, contexts)
        usable = [batch for batch, (batch_version, _) in self._held.items() if batch_version == version]
        known = {context: (batch, row) for batch in usable for row, context in enumerate(batch.contexts)}
        schedule = RowSchedule(self._model, contexts, known)
        hidden, created = schedule.run(len(contexts))
        used = set(schedule.parents.values())
        for batch in usable:
            if not used.isdisjoint(batch.contexts):
                self._held.move_to_end(batch)
                if batch in self._decoding:
                    self._drop(batch)
                    ended = [(batch, row) for row, context in enumerate(batch.contexts) if context not in used]
                    if ended:
                        self._hold(version, gather_rows(ended), is_decoding=True)
        for batch in created:
            self._hold(version, batch, len(batch.contexts[0]) == len(schedule.parents[batch.contexts[0]]) + 1)
        excess = sum(size for _, size in self._held.values()) - self._budget
        while excess > 0 and (oldest := next(iter(self._held))) is not created[-1]:
            excess -= self._drop(oldest)
        return hidden

    def _hold(self, version: str, batch: CachedBatch, is_decoding: bool) -> None:
        self._held[batch] = version, batch.nbytes
        if is_decoding:
            self._decoding.add(batch)

    def _drop(self, batch: CachedBatch) -> int:
        self._decoding.discard(batch)
        return self._held.pop(batch)[1]

    @torch.no_grad()
    def _measure(self) -> tuple[int, int]:
        """Return the bytes of a row's cache, and the bytes that each token adds, by running one token and then two."""
        one, two = (extend_rows(self._model, [], [(1,) * length])[1].nbytes for length in (1, 2))
        return one, two - one
