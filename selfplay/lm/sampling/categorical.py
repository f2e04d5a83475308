"""Applies top-k and top-p, and samples tokens by inverting the CDF at given uniform numbers."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import TypeVar

import torch
from torch.nn.functional import pad

from selfplay.config.sections import SamplingConfig
from selfplay.lm.head import BANNED

Logprobs = TypeVar("Logprobs", list[float], torch.Tensor)

_BLOCK = 128
_BELOW_ONE = 1 - 2.0**-50  # so that rounding never carries a point past the last allowed token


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
        padded = [row + row[-1:] * (most - len(row)) for row in uniforms]
        tokens = _quantiles(logprobs.softmax(1), logprobs.new_tensor(padded, dtype=torch.float64))
        tokens = tokens.clamp(max=logprobs.shape[1] - 1)
    return torch.stack([tokens.double(), logprobs.gather(1, tokens).double()], dim=1)


def _quantiles(probabilities: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """Find each point's block of tokens and then its token, since a running sum over a vocabulary is slow."""
    if spare := -probabilities.shape[1] % _BLOCK:
        probabilities = pad(probabilities, (0, spare))
    blocks = probabilities.unflatten(1, (-1, _BLOCK))
    block, within = _locate(blocks.sum(2), points)
    offset, _ = _locate(blocks.take_along_dim(block[..., None], 1), within[..., None])
    return block * _BLOCK + offset[..., 0]


def _locate(weights: torch.Tensor, points: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Lay the weights over [0, 1). Return the index of the one under each point, and how far into it that lies."""
    bounds = pad(weights.cumsum(-1, dtype=torch.float64), (1, 0))
    points = points.clamp(max=_BELOW_ONE) * bounds[..., -1:]
    after = torch.searchsorted(bounds, points, right=True).clamp(1, weights.shape[-1])  # in case of NaN
    start, end = bounds.gather(-1, after - 1), bounds.gather(-1, after)
    return after - 1, (points - start) / (end - start)
