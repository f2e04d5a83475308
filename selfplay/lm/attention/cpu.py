"""Tree attention on a CPU: tiles that call torch's flash kernel, and a sparse product for decode steps.

Both return each query's log-sum-exp (`lse`) beside its output, for the backward pass.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad

from selfplay.lm.attention.plans import Softmax, TiledPlan, add_at, fold_heads, take, unfold_heads, within_window
from selfplay.lm.attention.sparse import sparse_plan
from selfplay.lm.kernels.activations import Reuse, reuse_for
from selfplay.lm.tree import Segment

_FEWEST_ROWS = 64  # for a thread of the backward pass

Outputs = tuple[torch.Tensor, torch.Tensor]
"""The outputs, shaped (tokens, heads, head_dim), and the log-sum-exps, shaped (tokens, heads)."""


class CpuPlan:
    def __init__(self, segments: Sequence[Segment], dtype: torch.dtype, window: int | None = None) -> None:
        self._segments, self._dtype, self._window = segments, dtype, window
        self._sparse = sparse_plan(within_window(window, segments)) if dtype == torch.float32 else None

    @cached_property
    def tiled(self) -> TiledPlan:
        return TiledPlan(self._segments, torch.device("cpu"), self._dtype, self._window)

    def __call__(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, softmax: Softmax, layer: int = -1
    ) -> torch.Tensor:
        if softmax.softcap or softmax.sinks is not None or keys.shape != values.shape:
            return self.tiled(queries, keys, values, softmax)
        reuse = reuse_for((layer, "outputs"), (1, queries.shape[0]))
        if torch.is_grad_enabled():
            return self.differentiable(queries, keys, values, softmax.scale, reuse, layer)
        return self.outputs(queries, keys, values, softmax.scale, reuse, layer)

    def differentiable(self, *arguments: Any) -> torch.Tensor:
        return _Attention.apply(self, *arguments)

    def outputs(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float, reuse: Reuse, layer: int
    ) -> torch.Tensor:
        return self.attend(queries, keys, values, scale, reuse, layer)[0]

    def attend(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float, reuse: Reuse, layer: int
    ) -> Outputs:
        if self._sparse and keys.is_contiguous() and values.is_contiguous():
            attended = self._sparse(queries, keys, values, scale)
        else:
            attended = _by_tiles(self.tiled, queries, keys, values, scale, reuse.is_uncached)
        outputs, lse = map(reuse.uncached, attended)
        return reuse.complete((layer, "outputs"), outputs), reuse.complete((layer, "lse"), lse)


def _by_tiles(
    plan: TiledPlan,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    scale: float,
    needed: np.ndarray | None,
) -> Outputs:
    """Attend tile by tile, skipping tiles that hold no `needed` token."""
    kv_heads, group_size = keys.shape[1], queries.shape[1] // keys.shape[1]
    outputs, lse = queries.new_empty(queries.shape), queries.new_empty(queries.shape[:2], dtype=torch.float32)
    for rows, index, mask in plan.tiles(group_size):
        if needed is None or needed[rows].any():
            k, v = (take(tensor, index).to(queries.dtype).transpose(0, 1)[None] for tensor in (keys, values))
            attended = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default(
                fold_heads(queries[rows], kv_heads), k, v, attn_mask=mask, scale=scale
            )
            for total, part in zip((outputs, lse), attended, strict=True):
                by_token = part[0].unflatten(1, (-1, group_size)).transpose(0, 1)
                total[rows].unflatten(1, (kv_heads, group_size)).copy_(by_token)
    return outputs, lse


class _Attention(torch.autograd.Function):
    """Gathers each tile's keys and values again in the backward pass, instead of saving them for every layer."""

    @staticmethod
    def forward(
        ctx: Any, plan: CpuPlan, queries: Any, keys: Any, values: Any, scale: float, reuse: Reuse, layer: int
    ) -> torch.Tensor:
        outputs, lse = plan.attend(queries, keys, values, scale, reuse, layer)
        ctx.plan, ctx.scale = plan.tiled, scale
        ctx.save_for_backward(queries, keys, values, outputs, lse)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        queries, keys, values, outputs, lse = ctx.saved_tensors
        kv_heads, group_size, threads = keys.shape[1], queries.shape[1] // keys.shape[1], torch.get_num_threads()
        grad_queries, *grads = queries.new_empty(queries.shape), torch.zeros_like(keys), torch.zeros_like(values)
        for rows, index, mask in ctx.plan.tiles(group_size):
            # The kernel gives each thread whole key heads, so the rows are cut into batches until these come out even.
            batches = max(1, min(threads // math.gcd(threads, kv_heads), len(mask) // _FEWEST_ROWS))
            g, q, o, s = (
                _split_rows(fold_heads(t[rows], kv_heads), batches) for t in (grad, queries, outputs, lse[..., None])
            )
            k, v = (take(t, index).to(q.dtype).transpose(0, 1).expand(batches, -1, -1, -1) for t in (keys, values))
            grad_q, *parts = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default(
                g, q, k, v, o, s[..., 0], 0.0, False, attn_mask=_split_rows(mask[None, None], batches), scale=ctx.scale
            )
            grad_queries[rows] = unfold_heads(grad_q.transpose(0, 1).flatten(1, 2)[None, :, : len(mask)], group_size)
            for total, part in zip(grads, parts, strict=True):
                add_at(total, index, part.transpose(1, 2).sum(0, dtype=total.dtype))
        return None, grad_queries, *grads, None, None, None


def _split_rows(tensor: torch.Tensor, batches: int) -> torch.Tensor:
    """Split (1, heads, rows, head_dim) into batches along its rows. The padding has no gradient."""
    if spare := -tensor.shape[2] % batches:
        tensor = pad(tensor, (0, 0, 0, spare))
    return tensor[0].unflatten(1, (batches, -1)).transpose(0, 1)
