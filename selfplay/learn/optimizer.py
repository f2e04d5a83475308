"""Adam under accelerate, on one scratch parameter into which each policy is swapped.

An optimizer over several adapters would move the idle ones. Each rank first adds up its own chunks, so the ranks
exchange one gradient for an update however unequal their work is, and it stays float32 whatever the base model is.
"""

import os
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch import nn

from selfplay.cluster.ranks import Ranks
from selfplay.config.sections import OptimizerConfig
from selfplay.support.errors import SelfplayError

Moments = dict[str, torch.Tensor]


class _Scratch(nn.Module):
    def __init__(self, like: torch.Tensor) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros_like(like))

    def forward(self, gradient: torch.Tensor) -> torch.Tensor:
        """Return a loss that has this gradient."""
        return self.weights.dot(gradient)


class Optimizer:
    """Runs on one process or under DDP, where every rank holds the whole state."""

    def __init__(self, like: torch.Tensor, ranks: Ranks) -> None:
        self._ranks = ranks
        # The config decides, not the launcher's flags or an earlier trainer in this process.
        AcceleratorState._reset_state(reset_partial_state=True)
        if ranks.size > 1:
            for name in ("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_FSDP", "ACCELERATE_USE_CPU"):
                os.environ.pop(name, None)
        self._accelerator = Accelerator(mixed_precision="no", device_placement=False, **self._options(like))
        if self._accelerator.num_processes != ranks.size:
            raise SelfplayError(f"accelerate sees {self._accelerator.num_processes} of the {ranks.size} processes")
        scratch = _Scratch(like)
        self._weights = scratch.weights
        self._adam = torch.optim.Adam([self._weights])
        self._module, self._optimizer = self._accelerator.prepare(scratch, self._adam)

    def _options(self, like: torch.Tensor) -> dict[str, Any]:
        return {"cpu": like.is_cpu if self._ranks.size > 1 else not torch.cuda.is_available()}

    def step(
        self, weights: torch.Tensor, gradient: torch.Tensor, moments: Moments, settings: OptimizerConfig
    ) -> tuple[float, torch.Tensor, Moments]:
        """Step along the sum of the ranks' gradients. Return its norm and the new weights and moments."""
        self._adam.param_groups[0].update(lr=settings.learning_rate, betas=settings.betas, eps=settings.eps)
        moments = {name: tensor.clone() for name, tensor in moments.items()}  # the caller may refuse the step
        loss = self._module(gradient * self._ranks.size)  # the engines average
        return *self._apply(loss, weights, moments, settings.max_grad_norm), moments

    def _apply(
        self, loss: torch.Tensor, weights: torch.Tensor, moments: Moments, max_norm: float
    ) -> tuple[float, torch.Tensor]:
        self._accelerator.backward(loss)
        norm = self._accelerator.clip_grad_norm_([self._weights], max_norm)
        self._weights.data.copy_(weights)
        self._adam.state[self._weights] = moments
        self._optimizer.step()
        self._optimizer.zero_grad()
        return float(norm), self._weights.detach().clone()

    def whole(self, moments: Moments) -> Moments:
        """Return the moments as a checkpoint holds them, the same under every engine. All ranks must call this."""
        return moments

    def shard(self, moments: Moments) -> Moments:
        """Return this rank's shard of `whole` moments. The step count stays on the CPU."""
        return {name: t.to(self._weights.device, copy=True) if t.dim() else t.clone() for name, t in moments.items()}
