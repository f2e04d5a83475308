"""Attention for a CPU: tiles that call its flash kernel directly, and a sparse product for decode steps.

Both give each query's log-sum-exp beside its output, which is all that the backward pass needs of the forward one.
"""

import math
import warnings
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch.nn.functional import embedding_bag, pad

from selfplay.lm.attention.plans import TiledPlan, Weighting, stacked, take, tiling_cost, unstacked, within_window
from selfplay.lm.kernels.activations import Reuse, reuse_at
from selfplay.lm.tree import Segment

_SPARSE_COST = 4  # of a query-key pair, against one in a tile
_FEWEST_ROWS = 64  # for a thread of the backward pass

Attended = tuple[torch.Tensor, torch.Tensor]
"""The outputs, shaped (tokens, heads, width), and the log-sum-exps, shaped (tokens, heads)."""


class CpuPlan:
    def __init__(self, segments: Sequence[Segment], dtype: torch.dtype, window: int | None = None) -> None:
        self._segments, self._dtype, self._window = segments, dtype, window
        self._sparse = _sparse_plan(within_window(window, segments)) if dtype == torch.float32 else None

    @cached_property
    def tiled(self) -> TiledPlan:
        return TiledPlan(self._segments, torch.device("cpu"), self._dtype, self._window)

    def __call__(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, weighting: Weighting, layer: int = -1
    ) -> torch.Tensor:
        if weighting.softcap or weighting.sinks is not None or keys.shape != values.shape:
            return self.tiled(queries, keys, values, weighting)
        reuse = reuse_at((layer, "outputs"), (1, queries.shape[0]))
        if torch.is_grad_enabled():
            return _Attention.apply(queries, keys, values, self, weighting.scale, reuse, layer)
        return self.attend(queries, keys, values, weighting.scale, reuse, layer)[0]

    def attend(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float, reuse: Reuse, layer: int
    ) -> Attended:
        if self._sparse and keys.is_contiguous() and values.is_contiguous():
            attended = self._sparse(queries, keys, values, scale)
        else:
            attended = _by_tiles(self.tiled, queries, keys, values, scale, reuse.is_fresh)
        outputs, sums = (
            reuse.whole(site, reuse.keep(site, reuse.fresh(part)))
            for site, part in zip(((layer, "outputs"), (layer, "sums")), attended, strict=True)
        )
        return outputs, sums


def _by_tiles(
    plan: TiledPlan,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    scale: float,
    wanted: np.ndarray | None,
) -> Attended:
    """Leave out the tiles that hold no wanted token."""
    shared, sharing = keys.shape[1], queries.shape[1] // keys.shape[1]
    outputs, sums = queries.new_empty(queries.shape), queries.new_empty(queries.shape[:2], dtype=torch.float32)
    for rows, index, mask in plan.tiles(sharing):
        if wanted is None or wanted[rows].any():
            k, v = (take(tensor, index).to(queries.dtype).transpose(0, 1)[None] for tensor in (keys, values))
            attended = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default(
                stacked(queries[rows], shared), k, v, attn_mask=mask, scale=scale
            )
            for whole, part in zip((outputs, sums), attended, strict=True):
                whole[rows].unflatten(1, (shared, sharing)).copy_(part[0].unflatten(1, (-1, sharing)).transpose(0, 1))
    return outputs, sums


class _Attention(torch.autograd.Function):
    """Each tile's keys and values are gathered again in the backward pass, instead of being kept for every layer."""

    @staticmethod
    def forward(
        ctx: Any, queries: Any, keys: Any, values: Any, plan: CpuPlan, scale: float, reuse: Reuse, layer: int
    ) -> torch.Tensor:
        outputs, sums = plan.attend(queries, keys, values, scale, reuse, layer)
        ctx.plan, ctx.scale = plan.tiled, scale
        ctx.save_for_backward(queries, keys, values, outputs, sums)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        queries, keys, values, outputs, sums = ctx.saved_tensors
        shared, sharing, threads = keys.shape[1], queries.shape[1] // keys.shape[1], torch.get_num_threads()
        grad_queries, *grads = queries.new_empty(queries.shape), torch.zeros_like(keys), torch.zeros_like(values)
        for rows, index, mask in ctx.plan.tiles(sharing):
            # The kernel gives each thread whole key heads, so the rows are cut into batches until these come out even.
            batches = max(1, min(threads // math.gcd(threads, shared), len(mask) // _FEWEST_ROWS))
            g, q, o, s = (
                _batched(stacked(t[rows], shared), batches) for t in (grad, queries, outputs, sums[..., None])
            )
            k, v = (take(t, index).to(q.dtype).transpose(0, 1).expand(batches, -1, -1, -1) for t in (keys, values))
            grad_q, *parts = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default(
                g, q, k, v, o, s[..., 0], 0.0, False, attn_mask=_batched(mask[None, None], batches), scale=ctx.scale
            )
            grad_queries[rows] = unstacked(grad_q.transpose(0, 1).flatten(1, 2)[None, :, : len(mask)], sharing)
            for whole, part in zip(grads, parts, strict=True):
                summed = part.transpose(1, 2).sum(0, dtype=whole.dtype)
                if isinstance(index, slice):
                    whole[index].add_(summed)
                else:
                    whole.index_add_(0, index, summed)
        return grad_queries, *grads, None, None, None, None


def _batched(tensor: torch.Tensor, batches: int) -> torch.Tensor:
    """Cut (1, heads, rows, width) along its rows. The padding has no gradient, and so adds none."""
    if spare := -tensor.shape[2] % batches:
        tensor = pad(tensor, (0, 0, 0, spare))
    return tensor[0].unflatten(1, (batches, -1)).transpose(0, 1)


def _sparse_plan(segments: Sequence[Segment]) -> "_SparsePlan | None":
    if any(segment.length > 1 for segment in segments):
        return None
    paths = [segment.path for segment in segments]
    return _SparsePlan(paths) if _SPARSE_COST * len(paths) * max(map(len, paths)) < tiling_cost(segments) else None


@cache
def _pass_the_beta_notice() -> None:
    """Torch warns at a process's first sparse matrix, which is nothing that a user could act on."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        torch.sparse_csr_tensor(torch.tensor([0, 1]), torch.tensor([0]), torch.ones(1), (1, 1), check_invariants=False)


class _SparsePlan:
    """In a decode step each token has a path of its own, strewn over the cache. This reads them where they lie."""

    def __init__(self, paths: Sequence[np.ndarray]) -> None:
        places = np.arange(max(map(len, paths)))
        self._slots = np.stack([path.take(places, mode="clip") for path in paths])[:, None]
        self._padding = np.stack([np.where(places < len(path), 0, -np.inf) for path in paths])[:, None]
        self._patterns: dict[tuple[int, ...], torch.Tensor] = {}

    def _pattern(self, heads: int, slots: int, shared: int) -> torch.Tensor:
        """Return a sparse matrix with a row for each head of each token, and its keys' masks as the entries."""
        if (heads, slots, shared) not in self._patterns:
            columns = torch.from_numpy(self._slots * shared + np.arange(heads)[:, None] // (heads // shared))
            masks = torch.from_numpy(self._padding).float().expand(columns.shape).flatten()
            starts = torch.arange(0, columns.numel() + 1, columns.shape[2])
            _pass_the_beta_notice()
            self._patterns[heads, slots, shared] = torch.sparse_csr_tensor(
                starts, columns.flatten(), masks, (len(starts) - 1, slots * shared), check_invariants=False
            )
        return self._patterns[heads, slots, shared]

    def __call__(self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float) -> Attended:
        tokens, heads, width = queries.shape
        pattern = self._pattern(heads, keys.shape[0], keys.shape[1])
        products = torch.sparse.sampled_addmm(pattern, queries.reshape(-1, width), keys.view(-1, width).T, alpha=scale)
        logits = products.values().view(tokens, heads, -1)
        weights = logits.softmax(-1)
        outputs = embedding_bag(
            pattern.col_indices(),
            values.view(-1, width),
            pattern.crow_indices(),
            mode="sum",
            per_sample_weights=weights.view(-1),
            include_last_offset=True,
        )
        return outputs.view(queries.shape), logits.amax(-1).sub_(weights.amax(-1).log_())
