"""Attention over a piece of a prefix tree. `interface.py` plugs it into stock models.

A piece is a flat row of tokens. Each attends to its ancestors: some in the row, the rest already in a store.
No mask here spans a whole piece, let alone a batch.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from selfplay.lm.tree import Segment

TREE_ATTENTION = "selfplay_tree"
TILE_TOKENS = 128
GATHERED_KEYS = 65_536
"""One variable-length call copies at most so many keys."""

Kernel = Literal["tiled", "varlen", "native", "flash"]
KeysValues = tuple[torch.Tensor, torch.Tensor]


class NotATree(Exception):
    """The model's attention does something that the tree does not reproduce."""


class Store(Protocol):
    def __call__(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> KeysValues:
        """Take a piece's keys and values, and return the ones that `Segment.path` indexes.

        All are shaped (tokens, heads, width). They may come back in float32, in which their gradients are then summed.
        """


class Weighting(NamedTuple):
    """How a layer turns the products of queries and keys into weights."""

    scale: float
    softcap: float | None = None
    sinks: torch.Tensor | None = None
    """A logit for each head, which takes its share of the softmax and adds no value."""


Plan = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, Weighting], torch.Tensor]


class _Tile(NamedTuple):
    size: int
    keys: slice | torch.Tensor
    mask: torch.Tensor


def _group_into_tiles(segments: Sequence[Segment]) -> tuple[list[list[Segment]], int]:
    """Add a segment to the open tile while that costs less than a tile of its own. Also return the whole cost."""
    tiles: list[list[Segment]] = []
    queries = keys = closed = 0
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
                closed += _cost(queries, keys) if tiles else 0
                tiles.append([Segment(size, path)])
                queries, keys = size, len(path)
    return tiles, closed + _cost(queries, keys)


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

    def tiles(self, sharing: int) -> Iterator[tuple[slice, slice | torch.Tensor, torch.Tensor]]:
        """Yield each tile's tokens, its keys, and its mask for queries that are `stacked`."""
        if sharing not in self._masks:
            self._masks[sharing] = [tile.mask.repeat_interleave(sharing, dim=0) for tile in self._tiles]
        start = 0
        for tile, mask in zip(self._tiles, self._masks[sharing], strict=True):
            yield slice(start, start := start + tile.size), tile.keys, mask

    def __call__(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, weighting: Weighting
    ) -> torch.Tensor:
        sharing = queries.shape[1] // keys.shape[1]
        parts = stacked(queries, keys.shape[1]).split([tile.size * sharing for tile in self._tiles], dim=2)
        outputs = []
        for (_, index, mask), q in zip(self.tiles(sharing), parts, strict=True):
            k, v = (take(tensor, index).to(q.dtype).transpose(0, 1)[None] for tensor in (keys, values))
            sinks = weighting.sinks
            sinks = None if sinks is None else sinks.view(-1, sharing).repeat(1, len(mask) // sharing)
            outputs.append(attend(q, k, v, mask, weighting._replace(sinks=sinks)))
        return unstacked(outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=2), sharing)


def stacked(queries: torch.Tensor, key_heads: int) -> torch.Tensor:
    """Query heads that share a key head become extra rows, so that its keys are read once and never repeated.

    This turns (tokens, heads, width) into (1, key heads, rows, width).
    """
    return queries.unflatten(1, (key_heads, -1)).transpose(0, 1).reshape(1, key_heads, -1, queries.shape[-1])


def unstacked(rows: torch.Tensor, sharing: int) -> torch.Tensor:
    return rows[0].unflatten(1, (-1, sharing)).transpose(0, 1).flatten(1, 2)


def within_window(window: int | None, segments: Sequence[Segment]) -> Sequence[Segment]:
    """Drop the ancestors that lie before the window of each segment's first token."""
    return [Segment(length, path[1 - length - window :]) for length, path in segments] if window else segments


def take(tensor: torch.Tensor, index: slice | torch.Tensor) -> torch.Tensor:
    return tensor[index] if isinstance(index, slice) else tensor.index_select(0, index)


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor, weighting: Weighting) -> torch.Tensor:
    """Attention on (batch, heads, tokens, width). Sinks broadcast to (heads, tokens)."""
    if weighting.softcap is None and weighting.sinks is None:
        return scaled_dot_product_attention(q, k, v, mask, scale=weighting.scale)
    if torch.is_grad_enabled():  # like SDPA, keep no weights for the backward pass
        return checkpoint(_spelt_out, q, k, v, mask, weighting, use_reentrant=False, preserve_rng_state=False)
    return _spelt_out(q, k, v, mask, weighting)


def _spelt_out(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor, weighting: Weighting
) -> torch.Tensor:
    scale, softcap, sinks = weighting
    logits = (q @ k.mT).float() * scale
    if softcap:
        logits = (logits / softcap).tanh() * softcap
    logits = logits.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else logits + mask
    if sinks is not None:
        logits = torch.cat([logits, sinks.float().expand(logits.shape[:-1])[..., None]], dim=-1)
    return logits.softmax(-1)[..., : k.shape[-2]].to(v.dtype) @ v
