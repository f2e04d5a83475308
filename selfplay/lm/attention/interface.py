"""Plugs the prefix tree into stock models, through their interfaces for masks and for attention.

A model builds a mask for each kind of layer that it has, and hands it to those layers' attention. Our "mask" says how
far that kind can see, and carries the piece of the tree there. So no family needs to be known by name.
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
from selfplay.lm.attention.plans import TREE_ATTENTION, Kernel, NotATree, Plan, Store, Weighting
from selfplay.lm.attention.varlen import kernel_for, make_plan
from selfplay.lm.tree import Segment


class Piece:
    """What the layers of one forward pass share."""

    def __init__(self, segments: Sequence[Segment], positions: torch.Tensor, kernel: Kernel, store: Store) -> None:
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

    def plan(self, kernel: Kernel, window: int | None, span: int | None, like: torch.Tensor) -> Plan:
        if (kernel, window, span) not in self._plans:
            segments = list(_cut_at(span, self.segments)) if span else self.segments
            self._plans[kernel, window, span] = make_plan(segments, kernel, like.device, like.dtype, window)
        return self._plans[kernel, window, span]


_RUNNING: ContextVar[Piece] = ContextVar("piece")


def _cut_at(span: int, segments: Sequence[Segment]) -> Iterator[Segment]:
    """In chunked attention, a path begins anew at every multiple of `span`."""
    for length, path in segments:
        first = len(path) - length
        for start in range(first - first % span, len(path), span):
            stop = min(start + span, len(path))
            yield Segment(stop - max(start, first), path[start:stop])


@dataclass(frozen=True, eq=False)
class _Mask:
    piece: Piece
    window: int | None = None
    span: int | None = None

    def __getitem__(self, _: object) -> "_Mask":
        """A model may cut its masks to the tokens whose logits are wanted, which here is all of them."""
        return self


def _tree_mask(
    mask_function: Callable[..., Any], local_size: int | None = None, use_vmap: bool = False, **_: Any
) -> _Mask | None:
    piece = _RUNNING.get()

    def sees(query: int, key: int) -> bool:
        return bool(mask_function(*torch.tensor([0, 0, query, key], device=piece.positions.device)))

    if use_vmap:  # it has overlays of the model's own; if a layer is given this mask, the probe says so
        return None
    if not local_size or piece.depth <= local_size:
        return _Mask(piece)
    return _Mask(piece, window=local_size) if sees(local_size, local_size - 1) else _Mask(piece, span=local_size)


def _tree_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: object = None,
    scaling: float | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if not isinstance(attention_mask, _Mask):
        raise NotATree("it builds its own attention masks")
    if options.get("position_bias") is not None:
        raise NotATree("its attention adds a position bias")
    piece = attention_mask.piece
    queries, keys, values = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    if getattr(module, "attn_temperature_tuning", False) and not module.use_rope:
        queries = _tuned_by_position(module, queries, piece.positions)
    weighting = Weighting(scaling or query.shape[-1] ** -0.5, options.get("softcap"), options.get("s_aux"))
    kernel = kernel_for(piece.kernel, keys, values, weighting)
    plan = piece.plan(kernel, attention_mask.window, attention_mask.span, query)
    layer = piece.layer(module)
    attend = partial(plan, layer=layer) if isinstance(plan, CpuPlan) else plan
    return attend(queries, *piece.store(layer, keys, values), weighting)[None], None


def _tuned_by_position(module: Any, queries: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Such a layer has scaled each query by its place in the row, which in a tree is not its position."""
    places = torch.arange(len(positions), device=positions.device)
    wanted, given = (
        1 + module.attn_scale * ((at + 1) / module.floor_scale).floor().log1p() for at in (positions, places)
    )
    return queries * (wanted / given).to(queries.dtype)[:, None, None]


AttentionInterface.register(TREE_ATTENTION, _tree_attention)
AttentionMaskInterface.register(TREE_ATTENTION, _tree_mask)
