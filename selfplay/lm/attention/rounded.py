"""Tiles of attention as plain products in bfloat16, which on a CPU take a third of the time of torch's kernel."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from selfplay.lm.attention.cpu import CpuPlan
from selfplay.lm.attention.plans import TiledPlan, add_at, take
from selfplay.lm.kernels.activations import Reuse


class RoundedPlan(CpuPlan):
    """For float32 queries, keys and values in a model whose products are in bfloat16."""

    @cached_property
    def rounded(self) -> TiledPlan:
        return TiledPlan(self._segments, torch.device("cpu"), torch.bfloat16, self._window)

    def differentiable(self, *arguments: Any) -> torch.Tensor:
        return _RoundedAttention.apply(self, *arguments)

    def outputs(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float, reuse: Reuse, layer: int
    ) -> torch.Tensor:
        if self._sparse and keys.is_contiguous() and values.is_contiguous():
            outputs = self._sparse.attend(queries, keys, values, scale)[0]
        else:
            outputs = _attend(self.rounded, queries, keys, values, scale, reuse.is_uncached)
        return reuse.complete((layer, "outputs"), reuse.uncached(outputs)).float()


class _RoundedAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, plan: RoundedPlan, queries: Any, keys: Any, values: Any, scale: float, reuse: Reuse, layer: int
    ) -> torch.Tensor:
        ctx.plan, ctx.scale = plan.rounded, scale
        ctx.save_for_backward(queries.bfloat16(), keys, values)
        return plan.outputs(queries, keys, values, scale, reuse, layer)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        queries, keys, values = ctx.saved_tensors
        return None, *_gradients(ctx.plan, grad, queries, keys, values, ctx.scale), None, None, None


class _Tile(NamedTuple):
    rows: slice
    columns: slice | torch.Tensor
    queries: torch.Tensor
    """This and all that follow are shaped (KV heads, rows or keys, ...), with rows as in `fold_heads`."""
    keys: torch.Tensor
    values: torch.Tensor
    weights: torch.Tensor


def _by_head(tensor: torch.Tensor, kv_heads: int) -> torch.Tensor:
    grouped = tensor.unflatten(1, (kv_heads, -1)).transpose(0, 1)
    return grouped.to(torch.bfloat16, memory_format=torch.contiguous_format, copy=True).flatten(1, 2)


def _fill(tokens: torch.Tensor, by_head: torch.Tensor) -> None:
    kv_heads, _, width = by_head.shape
    tokens.unflatten(1, (kv_heads, -1)).copy_(by_head.view(kv_heads, tokens.shape[0], -1, width).transpose(0, 1))


def _rounded(keys: torch.Tensor, values: torch.Tensor) -> list[torch.Tensor]:
    # What all keys share changes no softmax, but can make the scores so large that rounding spoils them.
    return [_by_head(tensor, keys.shape[1]) for tensor in (keys - keys.mean(0), values)]


def _tiles(
    plan: TiledPlan,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    scale: float,
    needed: np.ndarray | None = None,
) -> Iterator[_Tile]:
    kv_heads = keys.shape[1]
    # The keys of a training chunk are all read, most of them by several tiles. Those of the sampler's cache are not.
    shared = _rounded(keys, values) if plan.distinct_keys == keys.shape[0] else None
    for rows, index, mask in plan.tiles(queries.shape[1] // kv_heads):
        if needed is None or needed[rows].any():
            k, v = [take(t, index, 1) for t in shared] if shared else _rounded(take(keys, index), take(values, index))
            q = _by_head(queries[rows], kv_heads)
            yield _Tile(rows, index, q, k, v, torch.baddbmm(mask, q, k.mT, alpha=scale).softmax(-1))


def _attend(
    plan: TiledPlan,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    scale: float,
    needed: np.ndarray | None,
) -> torch.Tensor:
    """Attend tile by tile, skipping tiles that hold no `needed` token."""
    outputs = queries.new_empty(queries.shape, dtype=torch.bfloat16)
    for tile in _tiles(plan, queries, keys, values, scale, needed) if needed is None or needed.any() else ():
        _fill(outputs[tile.rows], torch.bmm(tile.weights, tile.values))
    return outputs


def _gradients(
    plan: TiledPlan, grad: torch.Tensor, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float
) -> tuple[torch.Tensor, ...]:
    """Return the gradients of queries, keys and values. Those of all tiles are summed in float32."""
    grad_queries, totals = grad.new_empty(grad.shape), (keys.new_zeros(keys.shape), values.new_zeros(values.shape))
    for rows, index, q, k, v, weights in _tiles(plan, queries, keys, values, scale):
        g = _by_head(grad[rows], keys.shape[1])
        grad_scores = torch._softmax_backward_data(torch.bmm(g, v.mT), weights, -1, weights.dtype)
        _fill(grad_queries[rows], torch.bmm(grad_scores, k))
        for total, part in zip(totals, (torch.bmm(grad_scores.mT, q), torch.bmm(weights.mT, g)), strict=True):
            add_at(total, index, part.transpose(0, 1).to(total.dtype, memory_format=torch.contiguous_format))
    return grad_queries.mul_(scale), totals[0].mul_(scale), totals[1]
