"""Computes next-token distributions through the KV cache, and memoises those of choices."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from selfplay.core.episode import Allowed, Ids
from selfplay.lm.batched.cache import RowCache
from selfplay.lm.head import Position, masked_logits
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.model import LanguageModel
from selfplay.lm.sampling.kv_cache import PrefixCache

MEMO_TOKENS = 200_000

Block = list[list[float]] | torch.Tensor
"""A row of log-probabilities for each query: of its listed tokens in their order, or of the whole vocabulary."""


def to_host(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copy tensors of one dtype to the host at once, since each copy waits for the device."""
    if not tensors:
        return []
    parts = torch.cat([tensor.flatten() for tensor in tensors]).cpu().split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


class Query(NamedTuple):
    context: Ids
    allowed: Allowed
    temperature: float


class Recurring:
    """Predicts an adapter's next queries. One is expected once it has hit the memo in two steps in a row."""

    def __init__(self) -> None:
        self.last_step: dict[str, dict[Query, bool]] = {}
        """By version, the queries that recurred in the step which made it, and whether each is expected."""
        self._this_step: dict[str, dict[Query, bool]] = {}

    def begin_step(self, version: str) -> list[Query]:
        self._this_step[version] = {}
        return [query for query, expected in self.last_step.get(version, {}).items() if expected]

    def note(self, version: str, query: Query) -> None:
        if version in self._this_step:
            self._this_step[version][query] = query in self.last_step.get(version, ())

    def end_step(self, version: str, next_version: str) -> None:
        self.last_step[next_version] = self._this_step.pop(version, {})

    def forget(self, keep: Collection[str]) -> None:
        self.last_step = {version: queries for version, queries in self.last_step.items() if version in keep}


class Predictor:
    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        self.cache = PrefixCache(model) if model.kernel else None
        self.row_cache = RowCache(model) if model.cache_support else None
        self._memo: dict[tuple[str, Query], list[float]] = {}
        self._memo_tokens = 0
        self.recurring = Recurring()

    def begin_step(self, learners: Sequence[Adapter]) -> None:
        """Prepare for adapters that will be trained on what they sample next.

        Queries that recurred in an adapter's last steps are computed in one batch, instead of turn by turn.
        """
        if self.cache:
            self.cache.keep_activations(learners)
            for adapter in learners:
                expected = self.recurring.begin_step(adapter.version)
                missing = [query for query in expected if (adapter.version, query) not in self._memo]
                list(self.blocks(adapter, missing))  # fills the memo

    def blocks(self, adapter: Adapter, queries: Sequence[Query]) -> Iterator[tuple[list[int], Block]]:
        """Yield indices into `queries` with their block. Listed tokens come to the host together, at the end."""
        missing = []
        for index, query in enumerate(queries):
            if (known := self._memo.get((adapter.version, query))) is None:
                missing.append(index)
            else:
                self.recurring.note(adapter.version, query)
                yield [index], [known]
        listed = []
        for offsets, values in self._compute(adapter, [queries[index] for index in missing]):
            indices = [missing[offset] for offset in offsets]
            if isinstance(queries[indices[0]].allowed, tuple):
                listed.append((indices, values))
            else:
                yield indices, values
        for (indices, _), rows in zip(listed, to_host([values for _, values in listed]), strict=True):
            block = []
            for index, row in zip(indices, rows, strict=True):
                allowed = queries[index].allowed
                assert isinstance(allowed, tuple)
                block.append(row[: len(allowed)].tolist())
                self._remember(adapter.version, queries[index], block[-1])
            yield indices, block

    @torch.no_grad()
    def _compute(self, adapter: Adapter, queries: Sequence[Query]) -> Iterator[tuple[list[int], torch.Tensor]]:
        model = self.model
        if (cache := self.cache or self.row_cache) and queries:
            logits = model.logits_from(cache.hidden(adapter, [query.context for query in queries]))
            positions = [Position(row, allowed, temperature) for row, (_, allowed, temperature) in enumerate(queries)]
            for indices, values in masked_logits(logits, positions, model.masks):
                yield indices, values.log_softmax(-1)
            return
        for index, (context, allowed, temperature) in enumerate(queries):
            model.lora.activate(adapter)
            logits = model.plain_logits(context, [len(context) - 1])
            for _, values in masked_logits(logits, [Position(0, allowed, temperature)], model.masks):
                yield [index], values.log_softmax(-1)

    def _remember(self, version: str, query: Query, logprobs: list[float]) -> None:
        if self._memo_tokens + len(query.context) <= MEMO_TOKENS and (version, query) not in self._memo:
            self._memo[version, query] = logprobs
            self._memo_tokens += len(query.context)

    def forget(self, keep: Collection[str] = ()) -> None:
        """Drop all keys and values, and the memo of every adapter version but those in `keep`."""
        if cache := self.cache or self.row_cache:
            cache.clear()
        self._memo = {key: logprobs for key, logprobs in self._memo.items() if key[0] in keep}
        self.recurring.forget(keep)
        self._memo_tokens = sum(len(query.context) for _, query in self._memo)

    def memo_json(self) -> list[Any]:
        """Serialise the memo. Rounding depends on batching, so a resumed run needs it to stay bit-identical."""
        recurred = self.recurring.last_step.items()
        recurring = [
            [version, *query, expected] for version, queries in recurred for query, expected in queries.items()
        ]
        return [[version, *query, logprobs] for (version, query), logprobs in self._memo.items()] + recurring

    def load_memo(self, entries: list[Any]) -> None:
        self.forget()
        for version, context, allowed, temperature, value in entries:
            query = Query(tuple(context), tuple(allowed), temperature)
            if isinstance(value, bool):
                self.recurring.last_step.setdefault(version, {})[query] = value
            else:
                self._remember(version, query, value)
