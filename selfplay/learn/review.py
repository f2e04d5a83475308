"""Importance sampling of the prompts that a warm start has seen before, in favour of those not yet learnt.

Each is weighted by the inverse of its inclusion probability, so the expected gradient is that of the whole batch.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from selfplay.core.episode import Ids, Trace
from selfplay.core.seeds import derive, uniform

REMEMBERED = 4096
"""How many of the latest completions keep their probability."""
_MIN_ERROR = 0.05  # a learnt prompt can still be sampled, since it may have been forgotten

Probabilities = Mapping[str, float]
"""The policy's probability of each completion when it was last computed, by `key_of`."""


def key_of(trace: Trace) -> str:
    return f"{derive(*trace.prompt, -1, *trace.reply):x}"


def sample_for_review(
    weights: Mapping[Trace, float], known: Probabilities, share: float, seed: int
) -> dict[Trace, float]:
    """Return the replies to compute, with their new weights. A prompt with a reply that is new is always among them."""
    replies: dict[Ids, list[Trace]] = defaultdict(list)
    for trace in weights:
        replies[trace.prompt].append(trace)
    errors = {}
    for prompt, traces in sorted(replies.items()):
        if all(key in known for key in map(key_of, traces)):
            errors[prompt] = _error([weights[trace] for trace in traces], [known[key_of(trace)] for trace in traces])
    probabilities = _inclusion_probabilities(np.array(list(errors.values())), share)
    # Systematic sampling, so that the count hardly varies.
    drawn = np.diff(np.floor(probabilities.cumsum() + uniform(seed)), prepend=0) > 0
    factors = dict(zip(errors, (drawn / probabilities).tolist(), strict=True))
    scaled = ((trace, weight, factors.get(trace.prompt, 1)) for trace, weight in weights.items())
    return {trace: weight * factor for trace, weight, factor in scaled if factor}


def _error(weights: list[float], probabilities: list[float]) -> float:
    """Measure how far the policy is from the teacher on one prompt, which its gradient grows with."""
    total = sum(weights)
    gaps = (abs(weight / total - probability) for weight, probability in zip(weights, probabilities, strict=True))
    return total * (_MIN_ERROR + sum(gaps) + max(0.0, 1 - sum(probabilities)))


def _inclusion_probabilities(errors: np.ndarray, share: float) -> np.ndarray:
    """Return probabilities that are proportional to the errors, at most 1, and `share` on average."""
    probabilities, uncapped = np.ones(len(errors)), np.ones(len(errors), dtype=bool)
    while uncapped.any():
        remaining = share * len(errors) - np.count_nonzero(~uncapped)
        probabilities[uncapped] = errors[uncapped] / errors[uncapped].sum() * remaining
        certain = uncapped & (probabilities >= 1)
        if not certain.any():
            break
        probabilities[certain], uncapped = 1, uncapped & ~certain
    return probabilities


def merge_probabilities(known: Probabilities, latest: Probabilities) -> dict[str, float]:
    merged = {key: value for key, value in known.items() if key not in latest} | dict(sorted(latest.items()))
    return dict(list(merged.items())[-REMEMBERED:])
