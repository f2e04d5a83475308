"""Tiles of attention as plain products in bfloat16, which on a CPU take a third of the time of torch's kernel."""

from typing import Any

import numpy as np
import torch

from selfplay.lm.attention.plans import TiledPlan, add_at, take


def _by_head(tensor: torch.Tensor, kv_heads: int) -> torch.Tensor:
    """Turn (tokens, heads, head_dim) into (KV heads, rows, head_dim) in bfloat16, with rows as in `fold_heads`."""
    grouped = tensor.unflatten(1, (kv_heads, -1)).transpose(0, 1)
    return grouped.to(torch.bfloat16, memory_format=torch.contiguous_format, copy=True).flatten(1, 2)


def _by_token(rows: torch.Tensor, tokens: int) -> torch.Tensor:
    return rows.unflatten(1, (tokens, -1)).transpose(0, 1).flatten(1, 2)


def _operands(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> list[torch.Tensor]:
    # What all keys share changes no softmax, but can make the scores so large that rounding spoils them.
    return [_by_head(tensor, keys.shape[1]) for tensor in (queries, keys - keys.mean(0), values)]


def _weights(q: torch.Tensor, k: torch.Tensor, mask: torch.Tensor, scale: float) -> torch.Tensor:
    return torch.baddbmm(mask, q, k.mT, alpha=scale).softmax(-1)


def attend_rounded(
    plan: TiledPlan,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    scale: float,
    needed: np.ndarray | None,
) -> torch.Tensor:
    """Attend tile by tile, skipping tiles that hold no `needed` token."""
    outputs, group_size = queries.new_empty(queries.shape, dtype=torch.bfloat16), queries.shape[1] // keys.shape[1]
    for rows, index, mask in plan.tiles(group_size):
        if needed is None or needed[rows].any():
            q, k, v = _operands(queries[rows], take(keys, index), take(values, index))
            outputs[rows] = _by_token(torch.bmm(_weights(q, k, mask, scale), v), rows.stop - rows.start)
    return outputs


def rounded_gradients(
    plan: TiledPlan, grad: torch.Tensor, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float
) -> tuple[Any, ...]:
    """Return the gradients of queries, keys and values. Those of all tiles are summed in float32."""
    kv_heads, group_size = keys.shape[1], queries.shape[1] // keys.shape[1]
    grad_queries, grads = grad.new_empty(grad.shape), (torch.zeros_like(keys), torch.zeros_like(values))
    for rows, index, mask in plan.tiles(group_size):
        q, k, v = _operands(queries[rows], take(keys, index), take(values, index))
        g, weights = _by_head(grad[rows], kv_heads), _weights(q, k, mask, scale)
        grad_scores = torch._softmax_backward_data(torch.bmm(g, v.mT), weights, -1, weights.dtype)
        grad_queries[rows] = _by_token(torch.bmm(grad_scores, k), rows.stop - rows.start)
        for total, part in zip(grads, (torch.bmm(grad_scores.mT, q), torch.bmm(weights.mT, g)), strict=True):
            add_at(total, index, part.transpose(0, 1).float())
    return grad_queries.mul_(scale), grads[0].mul_(scale), grads[1]
