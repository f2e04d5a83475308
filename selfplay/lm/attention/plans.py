"""The types that all tree attention shares, and the tiled kernel that runs on any device.

A tree batch is a flat row of tokens. Each attends to its ancestors: some in the row, the rest in a KV store. A plan
holds the indices and masks for one batch, which all layers reuse. No mask spans a whole batch.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from selfplay.lm.tree import Segment

TREE_ATTENTION = "selfplay_tree"
TILE_TOKENS = 128
GATHERED_KEYS = 65_536
"""The most keys that one variable-length call copies."""

Kernel = Literal["tiled", "rounded", "varlen", "native", "flash"]
KeysValues = tuple[torch.Tensor, torch.Tensor]


class UnsupportedModel(Exception):
    """The model does something that the path being tried does not reproduce."""


class KVStore(Protocol):
    def __call__(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> KeysValues:
        """Store a batch's keys and values, and return the tensors that `Segment.path` indexes.

        All are shaped (tokens, heads, head_dim). They may come back in float32, for summing gradients.
        """


class Softmax(NamedTuple):
    """How a layer turns attention scores into weights."""

    scale: float
    softcap: float | None = None
    sinks: torch.Tensor | None = None
    """A logit for each head, which takes its share of the softmax and adds no value."""


Plan = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, Softmax], torch.Tensor]


class _Tile(NamedTuple):
    size: int
    keys: slice | torch.Tensor
    mask: torch.Tensor


def _group_into_tiles(segments: Sequence[Segment]) -> tuple[list[list[Segment]], int]:
    """Add a segment to the open tile while that costs less than a tile of its own. Also return the whole cost."""
    tiles: list[list[Segment]] = []
    queries = keys = closed_cost = 0
    for length, whole_path in segments:
        for left in range(length, 0, -TILE_TOKENS):
            size = min(left, TILE_TOKENS)
            path = whole_path[: len(whole_path) - left + size]
            last = tiles[-1][-1].path[: len(path)] if tiles else path[:0]
            merged = queries + size, keys + len(path) - int(np.count_nonzero(last == path[: len(last)]))
            if tiles and merged[0] <= TILE_TOKENS and _cost(*merged) <= _cost(queries, keys) + _cost(size, len(path)):
                tiles[-1].append(Segment(size, path))
                queries, keys = merged
            else:
                closed_cost += _cost(queries, keys) if tiles else 0
                tiles.append([Segment(size, path)])
                queries, keys = size, len(path)
    return tiles, closed_cost + _cost(queries, keys)


def _cost(queries: int, keys: int) -> int:
    """In query-key pairs: on a CPU a call costs about 3,000 of them, and fetching a key about 20."""
    return 3000 + keys * (queries + 20)


def tiling_cost(segments: Sequence[Segment]) -> int:
    return _group_into_tiles(segments)[1]


class TiledPlan:
    """Neighbouring tokens share most ancestors, so each tile of them reads the union once, under a small mask."""

    def __init__(
        self, segments: Sequence[Segment], device: torch.device, dtype: torch.dtype, window: int | None = None
    ) -> None:
        groups, _ = _group_into_tiles(segments)
        self._tiles = [self._tile(within_window(window, group), device, dtype, window) for group in groups]
        self._masks: dict[int, list[torch.Tensor]] = {}
        self._segments = segments

    @cached_property
    def distinct_keys(self) -> int:
        return len(np.unique(np.concatenate([segment.path for segment in self._segments])))

    @staticmethod
    def _tile(segments: Sequence[Segment], device: torch.device, dtype: torch.dtype, window: int | None) -> _Tile:
        keys = np.unique(np.concatenate([segment.path for segment in segments]))
        # Reading a few keys too many is cheaper than copying the right ones, above all in a decode step.
        in_place = keys[-1] + 1 - keys[0] <= 1.25 * len(keys)
        if in_place:
            keys = np.arange(keys[0], keys[-1] + 1)
        size = sum(segment.length for segment in segments)
        mask = np.full((size, len(keys)), -np.inf, dtype=np.float32)
        row = 0
        for length, path in segments:
            columns = np.searchsorted(keys, path)
            mask[row : row + length, columns[:-length]] = 0
            mask[row : row + length, columns[-length:]] = np.triu(np.full((length, length), -np.inf), 1)
            if window and len(path) > window:
                too_old = np.tri(length, length - 1, len(path) - length - window, dtype=bool).nonzero()
                mask[row + too_old[0], columns[too_old[1]]] = -np.inf
            row += length
        index = slice(int(keys[0]), int(keys[-1]) + 1) if in_place else torch.from_numpy(keys).to(device)
        return _Tile(size, index, torch.from_numpy(mask).to(device, dtype))

    def tiles(self, group_size: int) -> Iterator[tuple[slice, slice | torch.Tensor, torch.Tensor]]:
        """Yield each tile's tokens, its keys, and its mask for queries from `fold_heads`."""
        if group_size not in self._masks:
            self._masks[group_size] = [tile.mask.repeat_interleave(group_size, dim=0) for tile in self._tiles]
        start = 0
        for tile, mask in zip(self._tiles, self._masks[group_size], strict=True):
            yield slice(start, start + tile.size), tile.keys, mask
            start += tile.size

    def __call__(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, softmax: Softmax
    ) -> torch.Tensor:
        group_size = queries.shape[1] // keys.shape[1]
        parts = fold_heads(queries, keys.shape[1]).split([tile.size * group_size for tile in self._tiles], dim=2)
        outputs = []
        for (_, index, mask), q in zip(self.tiles(group_size), parts, strict=True):
            k, v = (take(tensor, index).to(q.dtype).transpose(0, 1)[None] for tensor in (keys, values))
            sinks = softmax.sinks
            sinks = None if sinks is None else sinks.view(-1, group_size).repeat(1, len(mask) // group_size)
            outputs.append(attend(q, k, v, mask, softmax._replace(sinks=sinks)))
        return unfold_heads(outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=2), group_size)


def fold_heads(queries: torch.Tensor, kv_heads: int) -> torch.Tensor:
    """Fold the query heads that share a KV head into extra rows, so that keys are never repeated.

    This turns (tokens, heads, head_dim) into (1, KV heads, rows, head_dim).
    """
    return queries.unflatten(1, (kv_heads, -1)).transpose(0, 1).reshape(1, kv_heads, -1, queries.shape[-1])


def unfold_heads(rows: torch.Tensor, group_size: int) -> torch.Tensor:
    return rows[0].unflatten(1, (-1, group_size)).transpose(0, 1).flatten(1, 2)


def within_window(window: int | None, segments: Sequence[Segment]) -> Sequence[Segment]:
    """Drop the ancestors that lie before the window of each segment's first token."""
    return [Segment(length, path[1 - length - window :]) for length, path in segments] if window else segments


def take(tensor: torch.Tensor, index: slice | torch.Tensor, dim: int = 0) -> torch.Tensor:
    if isinstance(index, slice):
        return tensor.narrow(dim, index.start, index.stop - index.start)
    return tensor.index_select(dim, index)


def add_at(total: torch.Tensor, index: slice | torch.Tensor, part: torch.Tensor) -> None:
    if isinstance(index, slice):
        total[index].add_(part)
    else:
        total.index_add_(0, index, part)


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor, softmax: Softmax) -> torch.Tensor:
    """Attend on (batch, heads, tokens, head_dim). Sinks broadcast to (heads, tokens)."""
    if softmax.softcap is None and softmax.sinks is None:
        return scaled_dot_product_attention(q, k, v, mask, scale=softmax.scale)
    if torch.is_grad_enabled():  # like SDPA, keep no weights for the backward pass
        return checkpoint(_eager_attention, q, k, v, mask, softmax, use_reentrant=False, preserve_rng_state=False)
    return _eager_attention(q, k, v, mask, softmax)


def _eager_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor, softmax: Softmax
) -> torch.Tensor:
    scale, softcap, sinks = softmax
    logits = (q @ k.mT).float() * scale
    if softcap:
        logits = (logits / softcap).tanh() * softcap
    logits = logits.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else logits + mask
    if sinks is not None:
        logits = torch.cat([logits, sinks.float().expand(logits.shape[:-1])[..., None]], dim=-1)
    return logits.softmax(-1)[..., : k.shape[-2]].to(v.dtype) @ v
