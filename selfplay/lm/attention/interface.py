"""Registers tree attention with the `AttentionInterface` and `AttentionMaskInterface` of `transformers`.

A model builds a mask for each kind of layer, and passes it to those layers' attention. Our mask holds the tree batch
and that kind's window or chunk size, so no model family needs to be known by name.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

from selfplay.lm.attention.cpu import CpuPlan
from selfplay.lm.attention.plans import TREE_ATTENTION, Kernel, KVStore, Plan, Softmax, UnsupportedModel
from selfplay.lm.attention.varlen import kernel_for, make_plan
from selfplay.lm.tree import Segment


class TreeBatch:
    """The segments of the tree in one forward pass, and the attention plans that its layers share."""

    def __init__(self, segments: Sequence[Segment], positions: torch.Tensor, kernel: Kernel, store: KVStore) -> None:
        self.segments, self.positions, self.kernel, self.store = segments, positions, kernel, store
        self.depth = max(len(segment.path) for segment in segments)
        self.calls: Counter[Any] = Counter()
        """How often each module has attended."""
        self._layers: dict[tuple[Any, int], int] = {}
        self._plans: dict[tuple[Kernel, int | None, int | None], Plan] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _RUNNING.set(self)
        try:
            yield
        finally:
            _RUNNING.reset(token)

    def layer(self, module: Any) -> int:
        """Number the calls of attention, since a model may loop over its layers or attend twice in one."""
        if _RUNNING.get(None) is self:  # otherwise gradient checkpointing is repeating the call
            self.calls[module] += 1
        return self._layers.setdefault((module, self.calls[module]), len(self._layers))

    def plan(self, kernel: Kernel, window: int | None, chunk_size: int | None, like: torch.Tensor) -> Plan:
        if (kernel, window, chunk_size) not in self._plans:
            segments = list(_split_at_chunks(chunk_size, self.segments)) if chunk_size else self.segments
            self._plans[kernel, window, chunk_size] = make_plan(segments, kernel, like.device, like.dtype, window)
        return self._plans[kernel, window, chunk_size]


_RUNNING: ContextVar[TreeBatch] = ContextVar("tree_batch")


def _split_at_chunks(chunk_size: int, segments: Sequence[Segment]) -> Iterator[Segment]:
    """Split the segments for chunked attention, where a path restarts at every multiple of `chunk_size`."""
    for length, path in segments:
        first = len(path) - length
        for start in range(first - first % chunk_size, len(path), chunk_size):
            stop = min(start + chunk_size, len(path))
            yield Segment(stop - max(start, first), path[start:stop])


@dataclass(frozen=True, eq=False)
class TreeMask:
    batch: TreeBatch
    window: int | None = None
    chunk_size: int | None = None

    def __getitem__(self, _: object) -> "TreeMask":
        """A model may cut its masks to the tokens whose logits are wanted, which here is all of them."""
        return self

    def attend(
        self, module: Any, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, softmax: Softmax
    ) -> torch.Tensor:
        """All tensors are shaped (tokens, heads, head_dim)."""
        batch = self.batch
        plan = batch.plan(kernel_for(batch.kernel, keys, values, softmax), self.window, self.chunk_size, queries)
        layer = batch.layer(module)
        attend = partial(plan, layer=layer) if isinstance(plan, CpuPlan) else plan
        return attend(queries, *batch.store(layer, keys, values), softmax)


def _tree_mask(
    mask_function: Callable[..., Any], local_size: int | None = None, use_vmap: bool = False, **_: Any
) -> TreeMask | None:
    batch = _RUNNING.get()

    def sees(query: int, key: int) -> bool:
        return bool(mask_function(*torch.tensor([0, 0, query, key], device=batch.positions.device)))

    if use_vmap:  # it has overlays of the model's own; if a layer is given this mask, the probe says so
        return None
    if not local_size or batch.depth <= local_size:
        return TreeMask(batch)
    return (
        TreeMask(batch, window=local_size)
        if sees(local_size, local_size - 1)
        else TreeMask(batch, chunk_size=local_size)
    )


def _tree_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: object = None,
    scaling: float | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if not isinstance(attention_mask, TreeMask):
        raise UnsupportedModel("it builds its own attention masks")
    if options.get("position_bias") is not None:
        raise UnsupportedModel("its attention adds a position bias")
    queries, keys, values = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    if getattr(module, "attn_temperature_tuning", False) and not module.use_rope:
        queries = _retune_temperature(module, queries, attention_mask.batch.positions)
    softmax = Softmax(scaling or query.shape[-1] ** -0.5, options.get("softcap"), options.get("s_aux"))
    return attention_mask.attend(module, queries, keys, values, softmax)[None], None


def _retune_temperature(module: Any, queries: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Correct attention temperature tuning, which scaled each query by its index and not by its position."""
    indices = torch.arange(len(positions), device=positions.device)
    scale, floor = module.attn_scale, module.floor_scale
    wanted, given = (1 + scale * ((position + 1) / floor).floor().log1p() for position in (positions, indices))
    return queries * (wanted / given).to(queries.dtype)[:, None, None]


AttentionInterface.register(TREE_ATTENTION, _tree_attention)
AttentionMaskInterface.register(TREE_ATTENTION, _tree_mask)
