"""The states that batched rows leave behind while sampling, under one memory budget."""

from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Sequence

import torch

from selfplay.core.episode import Ids
from selfplay.lm.batched.rows import Walk, batches, longest_rows, whole_rows
from selfplay.lm.batched.states import States, continued, joined
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.model import LanguageModel

_COPIES = 4  # of a row's state: after its prompt, before and after a step, and one for the turn before


class RowCache:
    def __init__(self, model: LanguageModel) -> None:
        assert model.cache_support is not None
        self._model, self._has_states = model, model.cache_support.steps
        self._budget = model.cache_mb * 2**20
        self._row_bytes, self._token_bytes = self._measure() if self._has_states else (1, 0)
        self.clear()

    def clear(self) -> None:
        self._held: OrderedDict[States, tuple[str, int]] = OrderedDict()
        """The adapter's version and the bytes of each batch, least recently used first."""
        self._steps: set[States] = set()
        """The batches that end within a reply, whose rows are dropped as they are continued."""

    def rows_that_fit(self, tokens: int) -> int:
        """How many replies can be written at once without evicting each other."""
        return max(1, int(self._budget / _COPIES / (self._row_bytes + tokens * self._token_bytes)))

    @torch.no_grad()
    def hidden(self, adapter: Adapter, contexts: Sequence[Ids]) -> torch.Tensor:
        """The last hidden state of each context, which goes on from the longest one that is held."""
        self._model.lora.activate(adapter)
        rows, most = longest_rows(contexts), self.rows_that_fit(max(map(len, contexts)))
        if self._has_states:
            group_of = {row: place // most for place, row in enumerate(rows)}
        else:
            group_of = {row: n for n, batch in enumerate(batches(rows, self._model.chunk_tokens)) for row in batch}
        groups = defaultdict(list)
        for index, context in enumerate(contexts):
            groups[group_of[rows[bisect_left(rows, context)]]].append(index)
        parts = [self._reach(adapter.version, [contexts[index] for index in group]) for group in groups.values()]
        order = [index for group in groups.values() for index in group]
        return torch.cat(parts)[sorted(range(len(order)), key=order.__getitem__)]

    def _reach(self, version: str, contexts: Sequence[Ids]) -> torch.Tensor:
        if not self._has_states:
            return whole_rows(self._model, contexts)
        usable = [states for states, (made_by, _) in self._held.items() if made_by == version]
        known = {context: (states, row) for states in usable for row, context in enumerate(states.contexts)}
        walk = Walk(self._model, contexts, known)
        hidden, made = walk.run(len(contexts))
        used = set(walk.parents.values())
        for states in usable:
            if not used.isdisjoint(states.contexts):
                self._held.move_to_end(states)
                if states in self._steps:
                    self._drop(states)
                    if ended := [(states, row) for row, context in enumerate(states.contexts) if context not in used]:
                        self._hold(version, joined(ended), is_step=True)
        for states in made:
            self._hold(version, states, len(states.contexts[0]) == len(walk.parents[states.contexts[0]]) + 1)
        excess = sum(size for _, size in self._held.values()) - self._budget
        while excess > 0 and (oldest := next(iter(self._held))) is not made[-1]:
            excess -= self._drop(oldest)
        return hidden

    def _hold(self, version: str, states: States, is_step: bool) -> None:
        self._held[states] = version, states.nbytes
        if is_step:
            self._steps.add(states)

    def _drop(self, states: States) -> int:
        self._steps.discard(states)
        return self._held.pop(states)[1]

    @torch.no_grad()
    def _measure(self) -> tuple[int, int]:
        """The bytes of a row's state, and what each token adds to them, seen by running one token and then two."""
        one, two = (continued(self._model, [], [(1,) * length])[1].nbytes for length in (1, 2))
        return one, two - one
