"""Applies top-k and top-p, and samples tokens by inverting the CDF at given uniform numbers."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import TypeVar

import torch

from selfplay.config.sections import SamplingConfig
from selfplay.lm.head import BANNED

Logprobs = TypeVar("Logprobs", list[float], torch.Tensor)


def truncated(distribution: Logprobs, settings: SamplingConfig) -> Logprobs:
    """Keep the `top_k` likeliest tokens, then the fewest of them that hold `top_p` of their mass, and renormalise."""
    if not settings.truncates:
        return distribution
    if isinstance(distribution, list):
        return truncated(torch.tensor(distribution, dtype=torch.float64), settings).tolist()
    width = distribution.shape[-1]
    ranked, tokens = distribution.topk(min(settings.top_k or width, width))
    if settings.top_p < 1:
        mass = ranked.softmax(-1)
        ranked = ranked.masked_fill(mass.cumsum(-1) - mass >= settings.top_p, BANNED)
    return torch.full_like(distribution, BANNED).scatter(-1, tokens, ranked).log_softmax(-1)


def sample_listed(logprobs: list[float], uniforms: Sequence[float] | None, count: int) -> list[int]:
    """Sample a column for each of `uniforms`. Without them, return the argmax `count` times."""
    if uniforms is None or not math.isfinite(logprobs[0]):
        return [max(range(len(logprobs)), key=logprobs.__getitem__)] * count
    bounds = list(accumulate(map(math.exp, logprobs)))
    return [bisect_right(bounds, point * bounds[-1]) for point in uniforms]


def sample_batch(logprobs: torch.Tensor, uniforms: Sequence[list[float]] | None) -> torch.Tensor:
    """Sample on the device, and return token ids and log-probabilities, shaped (rows, 2, samples).

    Rows with fewer uniforms than others are padded. Without uniforms, each row gives its argmax.
    """
    logprobs = logprobs.cpu() if logprobs.is_mps else logprobs  # which has no float64
    if uniforms is None:
        tokens = logprobs.argmax(1, keepdim=True)
    else:
        most = max(map(len, uniforms))
        mass = logprobs.exp().cumsum(1, dtype=torch.float64)
        points = mass.new_tensor([row + row[-1:] * (most - len(row)) for row in uniforms]) * mass[:, -1:]
        tokens = torch.searchsorted(mass, points, right=True).clamp(max=logprobs.shape[1] - 1)
    return torch.stack([tokens.double(), logprobs.gather(1, tokens).double()], dim=1)
