"""Next-token distributions, memoised for choices and otherwise read from the prefix cache."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from selfplay.core.episode import Allowed, Ids
from selfplay.lm.adapters import Adapter
from selfplay.lm.cache import PrefixCache
from selfplay.lm.head import Site, log_distributions
from selfplay.lm.model import LanguageModel
from selfplay.lm.row_cache import RowCache

MEMO_TOKENS = 200_000

Distribution = list[float] | torch.Tensor
"""Log-probabilities: of the listed tokens in their order, or of the whole vocabulary."""


class Query(NamedTuple):
    context: Ids
    allowed: Allowed
    temperature: float


class Predictor:
    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        self.cache = PrefixCache(model) if model.kernel else None
        self.row_cache = RowCache(model) if model.rows else None
        self._memo: dict[tuple[str, Query], list[float]] = {}
        self._memo_tokens = 0

    def predict(self, adapter: Adapter, queries: Sequence[Query]) -> Iterator[tuple[int, Distribution]]:
        """Yield each query's index with its distribution, holding only a few whole vocabularies at a time."""
        missing = []
        for index, query in enumerate(queries):
            if (known := self._memo.get((adapter.version, query))) is None:
                missing.append(index)
            else:
                yield index, known
        for places, values in self._compute(adapter, [queries[index] for index in missing]):
            for place, row in zip(places, values, strict=True):
                query = queries[missing[place]]
                if not isinstance(query.allowed, tuple):
                    yield missing[place], row
                else:
                    listed = row[: len(query.allowed)].tolist()
                    self._remember(adapter.version, query, listed)
                    yield missing[place], listed

    @torch.no_grad()
    def _compute(self, adapter: Adapter, queries: Sequence[Query]) -> Iterator[tuple[list[int], torch.Tensor]]:
        model = self.model
        if (cache := self.cache or self.row_cache) and queries:
            logits = model.logits_from(cache.hidden(adapter, [query.context for query in queries]))
            sites = [Site(row, allowed, temperature) for row, (_, allowed, temperature) in enumerate(queries)]
            yield from log_distributions(logits, sites, model.masks)
            return
        for index, (context, allowed, temperature) in enumerate(queries):
            model.lora.activate(adapter)
            logits = model.plain_logits(context, [len(context) - 1])
            for _, values in log_distributions(logits, [Site(0, allowed, temperature)], model.masks):
                yield [index], values

    def _remember(self, version: str, query: Query, logprobs: list[float]) -> None:
        if self._memo_tokens + len(query.context) <= MEMO_TOKENS and (version, query) not in self._memo:
            self._memo[version, query] = logprobs
            self._memo_tokens += len(query.context)

    def forget(self, keep: Collection[str] = ()) -> None:
        """Drop all keys and values, and the memo of every adapter version but those in `keep`."""
        if cache := self.cache or self.row_cache:
            cache.clear()
        self._memo = {key: logprobs for key, logprobs in self._memo.items() if key[0] in keep}
        self._memo_tokens = sum(len(query.context) for _, query in self._memo)

    def memo_json(self) -> list[Any]:
        """Rounding depends on batching, so a resumed run equals an unbroken one only if it gets the memo too."""
        return [[version, *query, logprobs] for (version, query), logprobs in self._memo.items()]

    def load_memo(self, entries: list[Any]) -> None:
        self.forget()
        for version, context, allowed, temperature, logprobs in entries:
            self._remember(version, Query(tuple(context), tuple(allowed), temperature), logprobs)
