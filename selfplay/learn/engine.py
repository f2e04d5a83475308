"""Turns a batch and a loss into one update of an adapter, on one rank or several."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch

from selfplay.cluster.ranks import ALONE, Ranks
from selfplay.config.sections import OptimizerConfig
from selfplay.core.episode import Trace
from selfplay.learn.optimizer import Moments, Optimizer
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.model import LanguageModel
from selfplay.lm.sampling.kv_cache import PrefixCache
from selfplay.lm.scoring import Scores, TokenBatch, chunks_of, logprobs_of
from selfplay.support.errors import SelfplayError

if TYPE_CHECKING:
    from selfplay.learn.zero import ShardedLayers

MAX_SKIPPED_IN_A_ROW = 5

Loss = Callable[[Scores], torch.Tensor]
"""Returns the part of a batch's loss that belongs to the scored tokens."""


@dataclass
class Trainable:
    """An adapter with this rank's part of its optimizer state."""

    adapter: Adapter
    moments: Moments = field(default_factory=dict)
    value_head: torch.Tensor | None = None
    """A bias and weights, or None until an update has had a value loss."""
    skipped_in_a_row: int = 0


class Engine:
    def __init__(
        self,
        model: LanguageModel,
        cache: PrefixCache | None = None,
        ranks: Ranks = ALONE,
        zero_stage: int = 0,
        layout: Adapter | None = None,
        sharded: "ShardedLayers | None" = None,
    ) -> None:
        """Prepare to update adapters shaped like `layout`, by default a new one.

        `sharded` is given if the model's layers were sharded while it loaded.
        """
        self.model, self.ranks, self.device = model, ranks, model.device
        self._cache = cache
        self.zero_head = torch.zeros(1 + model.width, device=model.device)
        self._zero_stage, self._size, self._sharded = zero_stage, 0, sharded
        os.environ.setdefault("DS_ACCELERATOR", model.device.type)  # accelerate imports DeepSpeed if it is there
        self.reshape(layout or model.lora.new_adapter(model.config.lora_rank, model.config.lora_alpha, seed=0))
        if zero_stage == 3 and not sharded:
            from selfplay.learn.zero import ShardedLayers

            self._sharded = ShardedLayers(model, ranks)

    def reshape(self, layout: Adapter) -> None:
        """Update adapters of this shape from now on. All ranks must call this."""
        parameters = torch.cat([layout.flat(), self.zero_head])
        if len(parameters) == self._size:
            return
        self._size = len(parameters)
        if self._zero_stage:
            from selfplay.learn.zero import ZeroOptimizer

            self.optimizer: Optimizer = ZeroOptimizer(parameters, self.ranks, self._zero_stage)
        else:
            self.optimizer = Optimizer(parameters, self.ranks)

    @torch.no_grad()
    def values(self, trainable: Trainable, traces: Sequence[Trace]) -> list[float]:
        """Return the value head's prediction at each trace's first sampled token."""
        head = self.zero_head if trainable.value_head is None else trainable.value_head
        batch = TokenBatch([trace._replace(sampled=trace.sampled[:1]) for trace in traces])
        values = torch.zeros(len(traces), device=self.model.device)
        self.model.lora.activate(trainable.adapter)
        for chunk in chunks_of(self.model, batch, self._cache, head):
            scores, _ = chunk()
            values[scores.tokens] = scores.values
        return values.tolist()

    def logprobs(self, adapter: Adapter, traces: Sequence[Trace]) -> list[list[float]]:
        return logprobs_of(self.model, adapter, traces, self._cache)

    def gradient(
        self, adapter: Adapter, batch: TokenBatch, loss: Loss, value_head: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Accumulate this rank's gradient over the batch's chunks. It is flat, with the value head's part last."""
        model, weights = self.model, adapter.flat().requires_grad_()
        head = (self.zero_head if value_head is None else value_head).clone().requires_grad_()
        weights.grad, head.grad = torch.zeros_like(weights), torch.zeros_like(head)

        def dummy_pass() -> None:
            if torch.is_grad_enabled():
                model.lora.activate(adapter.with_weights(weights.detach().requires_grad_()))
            if (logits := model.plain_logits((0,), [0])([0], None)).requires_grad:
                logits.sum().backward()

        model.lora.activate(adapter)  # to find cached ancestors, and to compute the others
        model.checkpoint_layers(True)
        try:
            with self._sharded.partitioned(dummy_pass) if self._sharded else nullcontext():
                for chunk in chunks_of(model, batch, self._cache, None if value_head is None else head):
                    model.lora.activate(adapter.with_weights(weights))
                    scores, carried = chunk()
                    (loss(scores) + carried).backward()
                    del scores, carried  # the spent graph's nodes would fragment the heap under the next chunk
        finally:
            model.checkpoint_layers(False)
        return torch.cat([weights.grad, head.grad])

    def update(self, trainable: Trainable, batch: TokenBatch, loss: Loss, settings: OptimizerConfig) -> float:
        """Take one step on all ranks' batches, and return the gradient's norm.

        No step is taken if that is not finite, or if it is 0, where Adam's momentum would still move the weights.
        """
        adapter, head = trainable.adapter, trainable.value_head
        gradient = self.gradient(adapter, batch, loss, head)
        self.ranks.gather(None)  # a rank that has failed says so here, not by a time-out in the engine
        weights = torch.cat([adapter.flat(), self.zero_head if head is None else head])
        norm, weights, moments = self.optimizer.step(weights, gradient, trainable.moments, settings)
        trainable.skipped_in_a_row = 0 if math.isfinite(norm) else trainable.skipped_in_a_row + 1
        if trainable.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
            raise SelfplayError(
                f"the gradient was not finite in {MAX_SKIPPED_IN_A_ROW} updates in a row. None was applied, so the "
                "last checkpoint is good. Check the game's rewards, lower the learning rate or use float32."
            )
        if 0 < norm < math.inf:
            size = len(weights) - len(self.zero_head)
            trainable.adapter, trainable.moments = adapter.with_weights(weights[:size]), moments
            trainable.value_head = None if head is None else weights[size:]
        return norm
