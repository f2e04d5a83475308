"""Attention over a piece of a prefix tree. `interface.py` plugs it into stock models.

A piece is a flat row of tokens. Each attends to its ancestors: some in the row, the rest already in a store.
No mask here spans a whole piece, let alone a batch.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from selfplay.lm.tree import Segment

TREE_ATTENTION = "selfplay_tree"
TILE_TOKENS = 128
GATHERED_KEYS = 65_536
_FLASH_WIDTH = 256  # the widest head that flash-attn takes

Kernel = Literal["tiled", "varlen", "flash"]
KeysValues = tuple[torch.Tensor, torch.Tensor]


class NotATree(Exception):
    """The model's attention does something that the tree does not reproduce."""


class Store(Protocol):
    def __call__(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> KeysValues:
        """Take a piece's keys and values, and return the ones that `Segment.path` indexes.

        All are shaped (tokens, heads, width).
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

    def __init__(
        self, segments: Sequence[Segment], device: torch.device, dtype: torch.dtype, window: int | None = None
    ) -> None:
        groups = _group_into_tiles(segments)
        self._tiles = [self._tile(_within(window, group), device, dtype, window) for group in groups]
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

    def __call__(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, weighting: Weighting
    ) -> torch.Tensor:
        # Query heads that share a key head become extra rows, so that its keys are read once and never repeated.
        tokens, heads, width = queries.shape
        sharing = heads // keys.shape[1]
        stacked = queries.reshape(tokens, -1, sharing, width).transpose(0, 1).reshape(1, -1, tokens * sharing, width)
        if sharing not in self._masks:
            self._masks[sharing] = [tile.mask.repeat_interleave(sharing, dim=0) for tile in self._tiles]
        parts = stacked.split([tile.size * sharing for tile in self._tiles], dim=2)
        outputs = []
        for tile, q, mask in zip(self._tiles, parts, self._masks[sharing], strict=True):
            k, v = (_take(tensor, tile.keys).transpose(0, 1)[None] for tensor in (keys, values))
            sinks = None if weighting.sinks is None else weighting.sinks.view(-1, sharing).repeat(1, tile.size)
            outputs.append(_weighted(q, k, v, mask, weighting._replace(sinks=sinks)))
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

    def __init__(
        self, segments: Sequence[Segment], device: torch.device, flash: bool, window: int | None = None
    ) -> None:
        groups: list[list[Segment]] = []
        room = 0
        for segment in _within(window, segments):
            if len(segment.path) > room:
                groups.append([])
                room = GATHERED_KEYS
            groups[-1].append(segment)
            room -= len(segment.path)
        self._sizes = [sum(segment.length for segment in group) for group in groups]
        self._calls = [self._gathering(group, device, flash, window) for group in groups]

    @staticmethod
    def _gathering(segments: Sequence[Segment], device: torch.device, flash: bool, window: int | None) -> Plan:
        index = torch.from_numpy(np.concatenate([segment.path for segment in segments])).to(device)
        lengths = [segment.length for segment in segments], [len(segment.path) for segment in segments]
        call = (_flash_varlen if flash else _sdpa_varlen)(*lengths, device, window)
        return lambda queries, keys, values, weighting: call(
            queries, _take(keys, index), _take(values, index), weighting
        )

    def __call__(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, weighting: Weighting
    ) -> torch.Tensor:
        calls = self._calls
        if torch.is_grad_enabled():
            calls = [partial(checkpoint, call, use_reentrant=False, preserve_rng_state=False) for call in calls]
        parts = queries.split(self._sizes)
        return torch.cat([call(part, keys, values, weighting) for call, part in zip(calls, parts, strict=True)])


def _within(window: int | None, segments: Sequence[Segment]) -> Sequence[Segment]:
    """Drop the ancestors that lie before the window of each segment's first token."""
    return [Segment(length, path[1 - length - window :]) for length, path in segments] if window else segments


def flash_takes(keys: torch.Tensor, values: torch.Tensor, weighting: Weighting) -> bool:
    return weighting.sinks is None and keys.shape[-1] == values.shape[-1] <= _FLASH_WIDTH


def _flash_varlen(
    query_lengths: Sequence[int], key_lengths: Sequence[int], device: torch.device, window: int | None
) -> Plan:
    from flash_attn import flash_attn_varlen_func

    starts = [
        torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device)
        for lengths in (query_lengths, key_lengths)
    ]
    longest = max(query_lengths), max(key_lengths)

    def call(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, weighting: Weighting) -> torch.Tensor:
        wanted = {"window_size": window and (window - 1, 0), "softcap": weighting.softcap}
        options = {name: value for name, value in wanted.items() if value}
        # flash-attn aligns its causal mask to the last key, which is where a segment's tokens are.
        return flash_attn_varlen_func(q, k, v, *starts, *longest, softmax_scale=weighting.scale, causal=True, **options)

    return call


def _sdpa_varlen(
    query_lengths: Sequence[int], key_lengths: Sequence[int], device: torch.device, window: int | None
) -> Plan:
    """The same call without flash-attn: segments of like length are padded into a batch."""
    query_ends, key_ends = list(accumulate(query_lengths)), list(accumulate(key_lengths))
    alike = defaultdict(list)
    for queries, keys, query_end, key_end in zip(query_lengths, key_lengths, query_ends, key_ends, strict=True):
        for done in range(0, queries, TILE_TOKENS):
            size = min(TILE_TOKENS, queries - done)
            seen = keys - queries + done + size
            end = key_end - keys + seen
            seen = min(seen, size + window - 1) if window else seen
            alike[size.bit_length(), seen.bit_length()].append((query_end - queries + done, size, end - seen, seen))
    buckets = []
    for members in alike.values():
        query_start, size, key_start, seen = torch.tensor(members, device=device).T[..., None]
        rows, columns = (torch.arange(int(lengths.max()), device=device) for lengths in (size, seen))
        real_rows = rows.minimum(size - 1)  # padding repeats the last real row or key
        behind = (seen - size + real_rows)[..., None] - columns
        visible = (behind >= 0) & (behind < window) if window else behind >= 0
        buckets.append(_Bucket(query_start + real_rows, key_start + columns.minimum(seen - 1), visible, rows < size))
    order = torch.cat([bucket.queries[bucket.real] for bucket in buckets]).argsort()

    def call(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, weighting: Weighting) -> torch.Tensor:
        parts = [_attend(q[b.queries], k[b.keys], v[b.keys], b.mask[:, None], weighting)[b.real] for b in buckets]
        return torch.cat(parts)[order]

    return call


def _take(tensor: torch.Tensor, index: slice | torch.Tensor) -> torch.Tensor:
    return tensor[index] if isinstance(index, slice) else tensor.index_select(0, index)


def _attend(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor, weighting: Weighting
) -> torch.Tensor:
    """SDPA on (batch, tokens, heads, width)."""
    # With a mask, grouped heads would send CUDA to its slowest kernel.
    k, v = (tensor.repeat_interleave(q.shape[2] // k.shape[2], dim=2) for tensor in (k, v))
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    sinks = None if weighting.sinks is None else weighting.sinks[:, None]
    return _weighted(q, k, v, mask, weighting._replace(sinks=sinks)).transpose(1, 2)


def _weighted(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor, weighting: Weighting
) -> torch.Tensor:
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


def make_plan(
    segments: Sequence[Segment], kernel: Kernel, device: torch.device, dtype: torch.dtype, window: int | None = None
) -> Plan:
    """With a `window`, a token attends to so many of the last tokens of its path, itself included."""
    if kernel == "tiled":
        return TiledPlan(segments, device, dtype, window)
    return VarlenPlan(segments, device, kernel == "flash", window)
