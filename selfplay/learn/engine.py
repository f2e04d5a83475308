"""One accelerate engine trains one scratch adapter, into which each policy is swapped.

An optimizer over several adapters would move the idle ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from accelerate import Accelerator
from torch import nn

from selfplay.config import OptimizerConfig
from selfplay.core.errors import SelfplayError
from selfplay.lm.adapters import Adapter
from selfplay.lm.cache import PrefixCache
from selfplay.lm.model import LanguageModel
from selfplay.lm.scoring import Chunk, Recall, Scores, TokenBatch, chunks_of

Loss = Callable[[Scores], torch.Tensor]
"""The part of a batch's loss that belongs to the scored tokens."""


@dataclass
class Trainable:
    """An adapter with its optimizer state."""

    adapter: Adapter
    moments: dict[str, torch.Tensor] = field(default_factory=dict)


class _Scratch(nn.Module):
    """The model and a whole adapter as one flat parameter, so that training is this module's `forward`."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.model = model
        self.network = model.network
        self._layout = model.lora.new_adapter(model.config.lora_rank, model.config.lora_alpha, seed=0)
        self.weights = nn.Parameter(self.flatten(self._layout))

    @staticmethod
    def flatten(adapter: Adapter) -> torch.Tensor:
        return torch.cat([tensor.flatten() for tensor in adapter.tensors])

    def unflatten(self, weights: torch.Tensor) -> Adapter:
        like = self._layout.tensors
        parts = weights.split([tensor.numel() for tensor in like])
        views = (part.view_as(tensor) for part, tensor in zip(parts, like, strict=True))
        return Adapter({name: (next(views), next(views)) for name in self._layout.factors}, self._layout.alpha)

    def activate(self) -> None:
        self.model.lora.activate(self.unflatten(self.weights))

    def forward(self, chunk: Chunk) -> tuple[Scores, torch.Tensor | float]:
        self.activate()
        return chunk()


class Engine:
    def __init__(self, model: LanguageModel, cache: PrefixCache | None = None) -> None:
        self.model = model
        self._cache = cache
        self._accelerator = Accelerator(cpu=not torch.cuda.is_available(), mixed_precision="no", device_placement=False)
        if self._accelerator.num_processes > 1:
            raise SelfplayError("training runs in one process; start it without a distributed launcher")
        self._scratch = _Scratch(model)
        self._adam = torch.optim.Adam([self._scratch.weights])
        self._module, self._optimizer = self._accelerator.prepare(self._scratch, self._adam)

    def gradient(self, adapter: Adapter, batch: TokenBatch, loss: Loss) -> torch.Tensor:
        """Swap `adapter` in and return the gradient of the batch's loss, flat."""
        weights = self._scratch.weights
        weights.data.copy_(self._scratch.flatten(adapter))
        weights.grad = torch.zeros_like(weights)
        self._scratch.activate()
        # Stock gradient checkpointing only acts in training mode; all dropout was zeroed at load.
        self._module.train(self.model.config.gradient_checkpointing)
        try:
            for chunk in chunks_of(self.model, batch, Recall(self._cache, adapter) if self._cache else None):
                scores, carried = self._module(chunk)
                self._accelerator.backward(loss(scores) + carried)
        finally:
            self._module.eval()
        return weights.grad

    def update(self, trainable: Trainable, batch: TokenBatch, loss: Loss, settings: OptimizerConfig) -> float:
        """Take one optimizer step, and return the gradient's norm. No step is taken if that is 0 or not finite."""
        weights = self._scratch.weights
        self.gradient(trainable.adapter, batch, loss)
        norm = self._accelerator.clip_grad_norm_([weights], settings.max_grad_norm)
        if norm > 0 and norm.isfinite():  # Adam's momentum would move the weights even on a zero gradient
            options: dict[str, Any] = {"lr": settings.learning_rate, "betas": settings.betas, "eps": settings.eps}
            self._adam.param_groups[0].update(options)
            self._adam.state[weights] = trainable.moments
            self._optimizer.step()
            trainable.adapter = self._scratch.unflatten(weights.detach().clone())
        return float(norm)
