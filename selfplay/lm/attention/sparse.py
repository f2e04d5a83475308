"""Attention for a decode step on a CPU, which reads each token's scattered keys and values without gathering them."""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from selfplay.lm.attention.plans import tiling_cost
from selfplay.lm.tree import Segment

_SPARSE_COST = 4  # of a query-key pair, against one in a tile


def sparse_plan(segments: Sequence[Segment]) -> "SparsePlan | None":
    if any(segment.length > 1 for segment in segments):
        return None
    paths = [segment.path for segment in segments]
    return SparsePlan(paths) if _SPARSE_COST * len(paths) * max(map(len, paths)) < tiling_cost(segments) else None


@cache
def _silence_sparse_warning() -> None:
    """Trigger torch's once-only warning that sparse matrices are in beta, and hide it."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        torch.sparse_csr_tensor(torch.tensor([0, 1]), torch.tensor([0]), torch.ones(1), (1, 1), check_invariants=False)


class SparsePlan:
    def __init__(self, paths: Sequence[np.ndarray]) -> None:
        offsets = np.arange(max(map(len, paths)))
        self._slots = np.stack([path.take(offsets, mode="clip") for path in paths])[:, None]
        self._padding = np.stack([np.where(offsets < len(path), 0, -np.inf) for path in paths])[:, None]
        self._patterns: dict[tuple[int, ...], tuple[torch.Tensor, ...]] = {}

    def _pattern(self, heads: int, slots: int, kv_heads: int) -> tuple[torch.Tensor, ...]:
        """Return a sparse matrix with a row for each head of each token, and its keys' masks as the entries.

        Its columns and the starts of its rows follow.
        """
        if (heads, slots, kv_heads) not in self._patterns:
            columns = torch.from_numpy(self._slots * kv_heads + np.arange(heads)[:, None] // (heads // kv_heads))
            masks = torch.from_numpy(self._padding).float().expand(columns.shape).flatten()
            starts = torch.arange(0, columns.numel() + 1, columns.shape[2])
            _silence_sparse_warning()
            shape = len(starts) - 1, slots * kv_heads
            pattern = torch.sparse_csr_tensor(starts, columns.flatten(), masks, shape, check_invariants=False)
            self._patterns[heads, slots, kv_heads] = pattern, columns.flatten(), starts[:-1]
        return self._patterns[heads, slots, kv_heads]

    def __call__(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float
    ) -> tuple[Any, ...]:
        """Return the outputs and their log-sum-exps."""
        outputs, logits, weights = self.attend(queries, keys, values, scale)
        return outputs, logits.amax(-1).sub_(weights.amax(-1).log_())

    def attend(self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float) -> tuple[Any, ...]:
        """Return the outputs, the logits and their softmax."""
        tokens, heads, dim = queries.shape
        pattern, columns, starts = self._pattern(heads, *keys.shape[:2])
        products = torch.sparse.sampled_addmm(pattern, queries.reshape(-1, dim), keys.view(-1, dim).T, alpha=scale)
        logits = products.values().view(tokens, heads, -1)
        weights = logits.softmax(-1)
        outputs, *_ = torch.embedding_bag(values.view(-1, dim), columns, starts, False, 0, False, weights.view(-1))
        return outputs.view(queries.shape), logits, weights
