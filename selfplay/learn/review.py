"""Of the prompts that a warm start has seen before, each step computes only a share: mostly those not yet learnt.

Each is drawn with a known chance and weighted by its inverse, so the expected gradient is that of the whole batch.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import islice

import numpy as np

from selfplay.core.episode import Ids, Trace
from selfplay.core.seeds import derive, uniform

REMEMBERED = 4096
"""The probabilities of so many of the latest replies are kept."""
_LEAST_ERROR = 0.05  # a learnt prompt still has a chance, since it may have been forgotten since

Probabilities = Mapping[str, float]
"""These are what the policy gave each reply when it was last computed, by `key_of`."""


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
    probabilities = _chances(np.array(list(errors.values())), share)
    # One uniform number draws them all, so that their count hardly varies.
    drawn = np.diff(np.floor(probabilities.cumsum() + uniform(seed)), prepend=0) > 0
    factors = dict(zip(errors, (drawn / probabilities).tolist(), strict=True))
    return {trace: weight * factor for trace, weight in weights.items() if (factor := factors.get(trace.prompt, 1))}


def _error(weights: list[float], probabilities: list[float]) -> float:
    """Measure how far the policy is from the teacher on one prompt, which its gradient grows with."""
    total = sum(weights)
    gaps = (abs(weight / total - probability) for weight, probability in zip(weights, probabilities, strict=True))
    return total * (_LEAST_ERROR + sum(gaps) + max(0.0, 1 - sum(probabilities)))


def _chances(errors: np.ndarray, share: float) -> np.ndarray:
    """Return chances that are in proportion to the errors, but at most 1, and `share` on average."""
    probabilities, open_ = np.ones(len(errors)), np.ones(len(errors), dtype=bool)
    while open_.any():
        probabilities[open_] = errors[open_] / errors[open_].sum() * (share * len(errors) - np.count_nonzero(~open_))
        if not (certain := open_ & (probabilities >= 1)).any():
            break
        probabilities[certain], open_ = 1, open_ & ~certain
    return probabilities


def merge_probabilities(known: Probabilities, latest: Probabilities) -> dict[str, float]:
    merged = {key: value for key, value in known.items() if key not in latest} | dict(sorted(latest.items()))
    return dict(islice(merged.items(), max(0, len(merged) - REMEMBERED), None))
