"""The learning rate's warm-up and decay, and the geometric fall of the entropy bonus and the KL weight."""

import math
from collections.abc import Callable
from functools import cache

from selfplay.config.sections import AnnealConfig
from selfplay.support.errors import SelfplayError


def shares_after(anneal: AnnealConfig, steps: int) -> dict[str, float]:
    """Return the share of itself that each annealed setting has after so many steps."""
    progress = min(steps / anneal.steps, 1.0) if anneal.steps else 0.0
    return {"learning_rate": _rate(anneal, steps), "entropy": anneal.entropy**progress, "kl": anneal.kl**progress}


def _rate(anneal: AnnealConfig, steps: int) -> float:
    warmup = int(anneal.warmup_steps) if anneal.warmup_steps >= 1 else math.ceil(anneal.warmup_steps * anneal.steps)
    if steps < warmup:
        return steps / warmup
    if anneal.shape == "geometric":
        progress = min((steps - warmup) / max(anneal.steps - warmup, 1), 1.0) if anneal.steps else 0.0
        return anneal.learning_rate**progress
    left = _scheduler(anneal.shape, warmup, anneal.steps)(steps) if steps < anneal.steps else 0.0
    return _floor(anneal) + (1 - _floor(anneal)) * left


def _floor(anneal: AnnealConfig) -> float:
    """A linear or cosine decay whose end is left at 1 ends at 0, as in transformers."""
    return 0.0 if anneal.learning_rate == 1 else anneal.learning_rate


@cache
def _scheduler(shape: str, warmup: int, horizon: int) -> Callable[[int], float]:
    """Take only the curve from transformers, since all policies share one optimizer and each has its own count."""
    import torch
    from transformers import get_scheduler

    return get_scheduler(shape, torch.optim.SGD([torch.zeros(1)]), warmup, horizon).lr_lambdas[0]


def with_horizon(anneal: AnnealConfig, planned_steps: int, policy: str) -> AnnealConfig:
    """Make the policy's steps in this run the horizon of a decay, or of a warm-up's share, that was given none."""
    decays = anneal.shape != "geometric"
    if decays and not _floor(anneal) and 0 < anneal.steps < planned_steps:
        raise SelfplayError(
            f"algorithm.anneal.steps={anneal.steps}: the learning rate is 0 from then on, but {policy} would take "
            f"{planned_steps} steps. Shorten the run, or start one with more anneal.steps or an anneal.learning_rate"
        )
    if not anneal.steps and (decays or 0 < anneal.warmup_steps < 1):
        return anneal.model_copy(update={"steps": planned_steps})
    return anneal
