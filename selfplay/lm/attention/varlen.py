"""Tree attention on a GPU, in few variable-length calls, and the choice of a plan for each kernel.

Every index is worked out on the host, so that no layer waits for the device.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from inspect import signature
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from selfplay.lm.attention import plans
from selfplay.lm.attention.cpu import CpuPlan
from selfplay.lm.attention.plans import TILE_TOKENS, Kernel, Plan, Softmax, TiledPlan, attend, take, within_window
from selfplay.lm.attention.rounded import RoundedPlan
from selfplay.lm.tree import Segment

_MAX_HEAD_DIM = 256  # of flash attention
_QUERY_SIZES = (1, 8, 32, TILE_TOKENS)
_MIN_KEYS = 128


def make_plan(
    segments: Sequence[Segment], kernel: Kernel, device: torch.device, dtype: torch.dtype, window: int | None = None
) -> Plan:
    """With a `window`, a token attends to the last `window` tokens of its path, itself included."""
    if kernel == "rounded":
        return RoundedPlan(segments, dtype, window)
    if kernel == "tiled":
        return CpuPlan(segments, dtype, window) if device.type == "cpu" else TiledPlan(segments, device, dtype, window)
    return VarlenPlan(segments, kernel, device, window)


def kernel_for(wanted: Kernel, keys: torch.Tensor, values: torch.Tensor, softmax: Softmax) -> Kernel:
    """Return `varlen` for a layer that flash attention, be it flash-attn's or torch's, cannot compute."""
    head_dim = keys.shape[-1]
    fits = softmax.sinks is None and head_dim == values.shape[-1] <= _MAX_HEAD_DIM
    supported = {"flash": fits, "native": fits and not softmax.softcap and head_dim % 8 == 0}
    return wanted if supported.get(wanted, True) else "varlen"


class VarlenPlan:
    """Gathers a copy of each segment's keys and values, and attends to those.

    To bound memory, a call takes at most `GATHERED_KEYS` keys, and the backward pass gathers them again.
    """

    def __init__(self, segments: Sequence[Segment], kernel: Kernel, device: torch.device, window: int | None) -> None:
        groups: list[list[Segment]] = []
        room = 0
        for segment in within_window(window, segments):
            if len(segment.path) > room:
                groups.append([])
                room = plans.GATHERED_KEYS
            groups[-1].append(segment)
            room -= len(segment.path)
        self._sizes = [sum(segment.length for segment in group) for group in groups]
        make = _padded if kernel == "varlen" else partial(_ragged, _torch_call if kernel == "native" else _flash_call)
        self._calls = [make(group, device, window) for group in groups]

    def __call__(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, softmax: Softmax
    ) -> torch.Tensor:
        calls = self._calls
        if torch.is_grad_enabled():
            calls = [partial(checkpoint, call, use_reentrant=False, preserve_rng_state=False) for call in calls]
        parts = queries.split(self._sizes)
        return torch.cat([call(part, keys, values, softmax) for call, part in zip(calls, parts, strict=True)])


def _ragged(
    call: Callable[..., torch.Tensor], segments: Sequence[Segment], device: torch.device, window: int | None
) -> Plan:
    """Plan one flash-attention call. Its causal mask aligns to the last key, where a segment's tokens are."""
    index = torch.from_numpy(np.concatenate([segment.path for segment in segments])).to(device)
    lengths = [segment.length for segment in segments], [len(segment.path) for segment in segments]
    starts = [torch.tensor([0, *accumulate(part)], dtype=torch.int32, device=device) for part in lengths]
    layout = (*starts, *map(max, lengths))

    def plan(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, softmax: Softmax) -> torch.Tensor:
        return call(q, take(k, index).to(q.dtype), take(v, index).to(q.dtype), layout, softmax, window)

    return plan


def _flash_call(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, layout: tuple, softmax: Softmax, window: int | None
) -> torch.Tensor:
    from flash_attn import flash_attn_varlen_func

    options: dict[str, object] = {"window_size": (window - 1, 0)} if window else {}
    if softmax.softcap:
        options["softcap"] = softmax.softcap
    return flash_attn_varlen_func(q, k, v, *layout, softmax_scale=softmax.scale, causal=True, **options)


def _torch_call(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, layout: tuple, softmax: Softmax, window: int | None
) -> torch.Tensor:
    from torch.nn.attention.varlen import varlen_attn

    call: Callable[..., torch.Tensor] = varlen_attn  # type: ignore[assignment]
    if _supports_gqa(call):
        call = partial(call, enable_gqa=True)
    else:  # before torch 2.13
        k, v = (tensor.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for tensor in (k, v))
    return call(q.contiguous(), k, v, *layout, scale=softmax.scale, window_size=(window - 1 if window else -1, 0))


@cache
def _supports_gqa(call: Callable[..., torch.Tensor]) -> bool:
    return "enable_gqa" in signature(call).parameters


class _Bucket(NamedTuple):
    queries: torch.Tensor
    """Shaped (batch, queries). Padding repeats the last real query, key or member."""
    keys: torch.Tensor
    mask: torch.Tensor


def _padded(segments: Sequence[Segment], device: torch.device, window: int | None) -> Plan:
    """Plan SDPA calls, without flash attention: segments are bucketed by length and padded to rounded sizes."""
    by_shape: dict[tuple[int, int], list[tuple[int, int, np.ndarray]]] = defaultdict(list)
    tokens = 0
    for length, whole_path in segments:
        for done in range(0, length, TILE_TOKENS):
            size = min(TILE_TOKENS, length - done)
            path = whole_path[: len(whole_path) - length + done + size]
            path = path[1 - size - window :] if window else path
            rows = next(rows for rows in _QUERY_SIZES if rows >= size)
            by_shape[rows, max(_MIN_KEYS, _power_of_two(len(path)))].append((tokens + done, size, path))
        tokens += length
    buckets, order, outputs = [], np.zeros(tokens, dtype=np.int64), 0
    for (rows, columns), members in by_shape.items():
        for index, (start, size, _) in enumerate(members):
            order[start : start + size] = outputs + index * rows + np.arange(size)
        members += members[-1:] * (_power_of_two(len(members)) - len(members))
        outputs += len(members) * rows
        keys = np.stack([path.take(np.arange(columns), mode="clip") for _, _, path in members])
        spans = torch.tensor([(start, size, len(path)) for start, size, path in members], device=device)
        starts, sizes, path_lengths = spans.T[..., None]
        real_rows = torch.arange(rows, device=device).minimum(sizes - 1)
        distance = (path_lengths - sizes + real_rows)[..., None] - torch.arange(columns, device=device)
        visible = (distance >= 0) & (distance < window) if window else distance >= 0
        buckets.append(_Bucket(starts + real_rows, torch.from_numpy(keys).to(device), visible[:, None]))
    unpadded = torch.from_numpy(order).to(device)

    def plan(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, softmax: Softmax) -> torch.Tensor:
        return take(torch.cat([_attend(q, k, v, bucket, softmax) for bucket in buckets]), unpadded)

    return plan


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bucket: _Bucket, softmax: Softmax) -> torch.Tensor:
    """Return the outputs of all the bucket's rows, shaped (batch * queries, heads, width)."""

    def gathered(tensor: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return take(tensor, index.flatten()).to(q.dtype).unflatten(0, index.shape).transpose(1, 2)

    # With a mask, grouped heads would send CUDA to its slowest kernel.
    k, v = (gathered(tensor, bucket.keys).repeat_interleave(q.shape[1] // k.shape[1], dim=1) for tensor in (k, v))
    sinks = None if softmax.sinks is None else softmax.sinks[:, None]
    outputs = attend(gathered(q, bucket.queries), k, v, bucket.mask, softmax._replace(sinks=sinks))
    return outputs.transpose(1, 2).flatten(0, 1)
