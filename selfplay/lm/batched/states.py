"""Wraps a `transformers` cache as a value, whose rows can be gathered into a new batch and extended."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import DynamicCache

from selfplay.core.episode import Ids
from selfplay.lm.model import LanguageModel

_KEYS_VALUES = ("keys", "values")
_NAMED_STATES = ("conv_states", "recurrent_states", "compressed_states", "compression_tails")


class _Cache(DynamicCache):
    def update_recurrent_state(self, recurrent_states: Any, layer_idx: int, state_idx: int = 0, **options: Any) -> Any:
        """Keep the old state, which `DynamicCache` would overwrite and the backward pass needs."""
        states = self.layers[layer_idx].recurrent_states
        if torch.is_grad_enabled() and states[state_idx] is not None:
            states[state_idx] = torch.empty_like(states[state_idx])
        return super().update_recurrent_state(recurrent_states, layer_idx, state_idx, **options)


@dataclass(frozen=True, eq=False)
class CachedBatch:
    """The model's cache after each of `contexts`. Keys and values are padded on the left."""

    contexts: Sequence[Ids]
    cache: Any

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._tensors())

    def _tensors(self) -> Iterator[torch.Tensor]:
        for layer in self.cache.layers:
            held = [getattr(layer, name, None) for name in _KEYS_VALUES]
            held += [state for name in _NAMED_STATES for state in getattr(layer, name, {}).values()]
            yield from (tensor for tensor in held if tensor is not None)


CacheRow = tuple[CachedBatch, int]
"""A batch, and the index of one row in it."""


def gather_rows(cached: Sequence[CacheRow]) -> CachedBatch:
    """Copy the rows into one batch."""
    contexts = [batch.contexts[row] for batch, row in cached]
    width = max(map(len, contexts))
    runs: list[tuple[CachedBatch, list[int]]] = []
    for batch, row in cached:
        if not runs or runs[-1][0] is not batch:
            runs.append((batch, []))
        runs[-1][1].append(row)
    device = next(cached[0][0]._tensors()).device
    indices = [torch.tensor(rows, device=device) for _, rows in runs]

    def rows_of(tensors: list[Any], padded_on_left: bool) -> torch.Tensor | None:
        if tensors[0] is None:
            return None
        if padded_on_left:
            tensors = [tensor[..., -width:, :] for tensor in tensors]
        parts = [tensor.index_select(0, rows) for tensor, rows in zip(tensors, indices, strict=True)]
        if len({part.shape[1:] for part in parts}) > 1:
            longest = max(part.shape[-2] for part in parts)
            for index, part in enumerate(parts):
                missing = longest - part.shape[-2]
                parts[index] = pad(part, (0, 0, missing, 0) if padded_on_left else (0, 0, 0, missing))
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    cache = copy(cached[0][0].cache)
    cache.layers = []
    for sources in zip(*(batch.cache.layers for batch, _ in runs), strict=True):
        cache.layers.append(layer := copy(sources[0]))
        for name, value in vars(sources[0]).items():
            if name in _KEYS_VALUES:
                value = rows_of([getattr(source, name) for source in sources], padded_on_left=True)
            elif name in _NAMED_STATES:
                value = {key: rows_of([getattr(source, name)[key] for source in sources], False) for key in value}
            elif name.startswith("cumulative_length"):
                value = value * 0 + width  # a number or a tensor
            setattr(layer, name, copy(value) if isinstance(value, dict) else value)
    return CachedBatch(contexts, cache)


def extend_rows(
    model: LanguageModel, cached: Sequence[CacheRow], contexts: Sequence[Ids]
) -> tuple[torch.Tensor, CachedBatch]:
    """Run each context on from its cached row, or from its start if there are none. Return the new hidden states.

    Shorter rows are padded on the right, so the returned cache is valid only if all gain equally many tokens.
    """
    done = [len(batch.contexts[row]) for batch, row in cached] or [0] * len(contexts)
    cache = gather_rows(cached).cache if cached else _Cache(config=model.network.config)
    # A single token takes a model's decoding step, which works in place and has no backward pass.
    min_tokens = 2 if torch.is_grad_enabled() else 1
    ids = pad_right([context[start:] for context, start in zip(contexts, done, strict=True)], model.device, min_tokens)
    starts, ends = torch.tensor([done, list(map(len, contexts))], device=model.device)[..., None]
    offsets = torch.arange(-max(done), ids.shape[1], device=model.device)
    inputs = {"position_ids": (starts + offsets[max(done) :]).minimum(ends - 1)}
    if min(done) < max(done) and any(getattr(layer, "keys", None) is not None for layer in cache.layers):
        inputs["attention_mask"] = (starts + offsets >= 0).long()
    return model.row_pass(ids, cache, **inputs), CachedBatch(contexts, cache)


def pad_right(rows: Sequence[Ids], device: torch.device, at_least: int = 1) -> torch.Tensor:
    """Pad without a mask, since no token attends to what follows it."""
    width = max(at_least, *map(len, rows))
    return torch.tensor([row + row[-1:] * (width - len(row)) for row in rows], device=device)
