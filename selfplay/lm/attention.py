"""Attention over a piece of a prefix tree, plugged into stock models through their attention interface.

A piece is a flat row of tokens. Each attends to its ancestors: some in the row, the rest already in a store.
No mask here spans a whole piece, let alone a batch.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

from selfplay.lm.tree import Segment

TREE_ATTENTION = "selfplay_tree"
TILE_TOKENS = 128
GATHERED_KEYS = 65_536

Kernel = Literal["tiled", "varlen", "flash"]
KeysValues = tuple[torch.Tensor, torch.Tensor]


class NotATree(Exception):
    """The model's attention does something that the tree does not reproduce."""


class Store(Protocol):
    def __call__(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> KeysValues:
        """Take a piece's keys and values, and return the ones that `Segment.path` indexes.

        All are shaped (tokens, heads, width).
        """


class _Tile(NamedTuple):
    size: int
    keys: slice | torch.Tensor
    mask: torch.Tensor


def _group_into_tiles(segments: Sequence[Segment]) -> list[list[Segment]]:
    """Add a segment to the open tile while that costs less than a tile of its own."""
    tiles: list[list[Segment]] = []
    queries = keys = 0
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
                tiles.append([Segment(size, path)])
                queries, keys = size, len(path)
    return tiles


def _cost(queries: int, keys: int) -> int:
    """In query-key pairs: on a CPU a call costs about 3,000 of them, and fetching a key about 20."""
    return 3000 + keys * (queries + 20)


class TiledPlan:
    """Neighbouring tokens share most ancestors, so each tile of them reads the union once, under a small mask."""

    def __init__(self, segments: Sequence[Segment], device: torch.device, dtype: torch.dtype) -> None:
        self._tiles = [self._tile(group, device, dtype) for group in _group_into_tiles(segments)]
        self._masks: dict[int, list[torch.Tensor]] = {}

    @staticmethod
    def _tile(segments: Sequence[Segment], device: torch.device, dtype: torch.dtype) -> _Tile:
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
            row += length
        index = slice(int(keys[0]), int(keys[-1]) + 1) if in_place else torch.from_numpy(keys).to(device)
        return _Tile(size, index, torch.from_numpy(mask).to(device, dtype))

    def __call__(self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float) -> torch.Tensor:
        # Query heads that share a key head become extra rows, so that its keys are read once and never repeated.
        tokens, heads, width = queries.shape
        sharing = heads // keys.shape[1]
        stacked = queries.reshape(tokens, -1, sharing, width).transpose(0, 1).reshape(1, -1, tokens * sharing, width)
        if sharing not in self._masks:
            self._masks[sharing] = [tile.mask.repeat_interleave(sharing, dim=0) for tile in self._tiles]
        parts = stacked.split([tile.size * sharing for tile in self._tiles], dim=2)
        outputs = []
        for tile, own, mask in zip(self._tiles, parts, self._masks[sharing], strict=True):
            k, v = (_take(tensor, tile.keys).transpose(0, 1)[None] for tensor in (keys, values))
            outputs.append(scaled_dot_product_attention(own, k, v, mask, scale=scale))
        joined = outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=2)
        return joined[0].unflatten(1, (tokens, sharing)).transpose(0, 1).reshape(tokens, heads, -1)


class _Bucket(NamedTuple):
    queries: torch.Tensor
    keys: torch.Tensor
    mask: torch.Tensor
    real: torch.Tensor


class VarlenPlan:
    """Each segment attends to its gathered ancestors, causally, in one variable-length call.

    Gathering copies a path for each segment below it. So a call takes only so many keys, and the copies
    are made again in the backward pass instead of being kept for every layer.
    """

    def __init__(self, segments: Sequence[Segment], device: torch.device, flash: bool) -> None:
        groups: list[list[Segment]] = []
        room = 0
        for segment in segments:
            if len(segment.path) > room:
                groups.append([])
                room = GATHERED_KEYS
            groups[-1].append(segment)
            room -= len(segment.path)
        self._sizes = [sum(segment.length for segment in group) for group in groups]
        self._calls = [self._gathering(group, device, flash) for group in groups]

    @staticmethod
    def _gathering(segments: Sequence[Segment], device: torch.device, flash: bool) -> "Plan":
        index = torch.from_numpy(np.concatenate([segment.path for segment in segments])).to(device)
        lengths = [segment.length for segment in segments], [len(segment.path) for segment in segments]
        call = (_flash_varlen if flash else _sdpa_varlen)(*lengths, device)
        return lambda queries, keys, values, scale: call(queries, _take(keys, index), _take(values, index), scale)

    def __call__(self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float) -> torch.Tensor:
        calls = self._calls
        if torch.is_grad_enabled():
            calls = [partial(checkpoint, call, use_reentrant=False, preserve_rng_state=False) for call in calls]
        parts = queries.split(self._sizes)
        return torch.cat([call(own, keys, values, scale) for call, own in zip(calls, parts, strict=True)])


Plan = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, float], torch.Tensor]


def _flash_varlen(query_lengths: Sequence[int], key_lengths: Sequence[int], device: torch.device) -> Plan:
    from flash_attn import flash_attn_varlen_func

    starts = [
        torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device)
        for lengths in (query_lengths, key_lengths)
    ]
    longest = max(query_lengths), max(key_lengths)
    # flash-attn aligns its causal mask to the last key, which is where a segment's own tokens are.
    return lambda q, k, v, scale: flash_attn_varlen_func(q, k, v, *starts, *longest, softmax_scale=scale, causal=True)


def _sdpa_varlen(query_lengths: Sequence[int], key_lengths: Sequence[int], device: torch.device) -> Plan:
    """The same call without flash-attn: segments of like length are padded into a batch."""
    query_ends, key_ends = list(accumulate(query_lengths)), list(accumulate(key_lengths))
    alike = defaultdict(list)
    for queries, keys, query_end, key_end in zip(query_lengths, key_lengths, query_ends, key_ends, strict=True):
        for done in range(0, queries, TILE_TOKENS):
            size = min(TILE_TOKENS, queries - done)
            seen = keys - queries + done + size
            alike[size.bit_length(), seen.bit_length()].append((query_end - queries + done, size, key_end - keys, seen))
    buckets = []
    for members in alike.values():
        query_start, size, key_start, seen = torch.tensor(members, device=device).T[..., None]
        rows, columns = (torch.arange(int(lengths.max()), device=device) for lengths in (size, seen))
        own_row = rows.minimum(size - 1)  # padding repeats the last real row or key
        visible = columns <= (seen - size + own_row)[..., None]
        buckets.append(_Bucket(query_start + own_row, key_start + columns.minimum(seen - 1), visible, rows < size))
    order = torch.cat([bucket.queries[bucket.real] for bucket in buckets]).argsort()

    def call(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float) -> torch.Tensor:
        parts = [_attend(q[b.queries], k[b.keys], v[b.keys], b.mask[:, None], scale)[b.real] for b in buckets]
        return torch.cat(parts)[order]

    return call


def _take(tensor: torch.Tensor, index: slice | torch.Tensor) -> torch.Tensor:
    return tensor[index] if isinstance(index, slice) else tensor.index_select(0, index)


def _attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor, scale: float) -> torch.Tensor:
    """SDPA on (batch, tokens, heads, width)."""
    # With a mask, grouped heads would send CUDA to its slowest kernel.
    k, v = (tensor.repeat_interleave(q.shape[2] // k.shape[2], dim=2) for tensor in (k, v))
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    return scaled_dot_product_attention(q, k, v, mask, scale=scale).transpose(1, 2)


def make_plan(segments: Sequence[Segment], kernel: Kernel, device: torch.device, dtype: torch.dtype) -> Plan:
    if kernel == "tiled":
        return TiledPlan(segments, device, dtype)
    return VarlenPlan(segments, device, flash=kernel == "flash")


def _tree_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    tree: tuple[Plan, Store] | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    for feature in ("sliding_window", "softcap", "s_aux", "position_bias"):
        if options.get(feature) is not None:
            raise NotATree(f"its attention uses {feature}")
    if tree is None:
        raise NotATree("its layers do not pass arguments on to attention")
    plan, store = tree
    queries, keys, values = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    return plan(queries, *store(module.layer_idx, keys, values), scaling or query.shape[-1] ** -0.5)[None], None


AttentionInterface.register(TREE_ATTENTION, _tree_attention)
