"""Turns a batch and a loss into one update of an adapter, on one rank or several."""

import math
import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch

from selfplay.config import OptimizerConfig
from selfplay.core.ranks import ALONE, Ranks
from selfplay.learn.optimizer import Moments, Optimizer
from selfplay.lm.adapters import Adapter
from selfplay.lm.cache import PrefixCache
from selfplay.lm.model import LanguageModel
from selfplay.lm.scoring import Recall, Scores, TokenBatch, chunks_of

Loss = Callable[[Scores], torch.Tensor]
"""The part of a batch's loss that belongs to the scored tokens."""


@dataclass
class Trainable:
    """An adapter with this rank's part of its optimizer state."""

    adapter: Adapter
    moments: Moments = field(default_factory=dict)


class Engine:
    def __init__(
        self, model: LanguageModel, cache: PrefixCache | None = None, ranks: Ranks = ALONE, zero_stage: int = 0
    ) -> None:
        self.model, self.ranks = model, ranks
        self._cache = cache
        like = model.lora.new_adapter(model.config.lora_rank, model.config.lora_alpha, seed=0).flat()
        self._sharded = None
        if zero_stage:
            os.environ.setdefault("DS_ACCELERATOR", model.device.type)
            from selfplay.learn.zero import ShardedLayers, ZeroOptimizer

            self.optimizer: Optimizer = ZeroOptimizer(like, ranks, zero_stage)
            self._sharded = ShardedLayers(model, ranks) if zero_stage == 3 else None
        else:
            self.optimizer = Optimizer(like, ranks)

    def gradient(self, adapter: Adapter, batch: TokenBatch, loss: Loss) -> torch.Tensor:
        """The gradient of this rank's batch, flat, added up over its chunks."""
        model, weights = self.model, adapter.flat().requires_grad_()
        weights.grad = torch.zeros_like(weights)

        def idle() -> None:
            if torch.is_grad_enabled():
                model.lora.activate(adapter.with_weights(weights.detach().requires_grad_()))
            if (logits := model.plain_logits((0,), [0])([0], None)).requires_grad:
                logits.sum().backward()

        model.lora.activate(adapter)  # for ancestors, which are computed between chunks
        # Stock gradient checkpointing only acts in training mode; all dropout was zeroed at load.
        model.network.train(model.config.gradient_checkpointing)
        try:
            with self._sharded.spread(idle) if self._sharded else nullcontext():
                for chunk in chunks_of(model, batch, Recall(self._cache, adapter) if self._cache else None):
                    model.lora.activate(adapter.with_weights(weights))
                    scores, carried = chunk()
                    (loss(scores) + carried).backward()
        finally:
            model.network.eval()
        return weights.grad

    def update(self, trainable: Trainable, batch: TokenBatch, loss: Loss, settings: OptimizerConfig) -> float:
        """Take one step on all ranks' batches, and return the gradient's norm.

        No step is taken if that is not finite, or if it is 0, where Adam's momentum would still move the weights.
        """
        gradient = self.gradient(trainable.adapter, batch, loss)
        self.ranks.gather(None)  # a rank that has failed says so here, not by a time-out in the engine
        norm, weights, moments = self.optimizer.step(trainable.adapter.flat(), gradient, trainable.moments, settings)
        if 0 < norm < math.inf:
            trainable.adapter, trainable.moments = trainable.adapter.with_weights(weights), moments
        return norm
