"""The loss of one minibatch: what each decision weighs, and the terms of each drawn token."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from selfplay.core.episode import Trace
from selfplay.learn.algorithm import Algorithm
from selfplay.learn.losses import kl_estimate, ratio
from selfplay.lm.scoring import Scores, TokenBatch


class Credited(NamedTuple):
    trace: Trace
    advantage: float
    value_target: float | None
    group: int
    play_tokens: int
    """The tokens that its seat drew in the whole match."""


class Size(NamedTuple):
    """A minibatch on all ranks together, with the decisions that have no advantage."""

    matches: int
    plays: int
    tokens: int


class Correction(NamedTuple):
    """For tokens that a server drew, from probabilities that are not quite the trainer's."""

    cap: float
    before: Mapping[Trace, Sequence[float]] | None
    """The trainer's log-probabilities when they were drawn. None if it has not moved since."""


def weights_of(decisions: Iterable[Credited], size: Size, normalisation: str, reply_limit: int) -> list[float]:
    """What each token of each decision counts for in the loss."""
    if normalisation == "grpo":
        return [1 / (size.plays * decision.play_tokens) for decision in decisions]
    denominator = {"matches": size.matches, "dapo": size.tokens, "dr_grpo": size.plays * reply_limit}[normalisation]
    return [1 / denominator for _ in decisions]


class PolicyLoss:
    """It also tallies what is logged."""

    def __init__(
        self,
        algorithm: Algorithm,
        decisions: Sequence[Credited],
        weights: Sequence[float],
        references: Mapping[Trace, Sequence[float]],
        device: torch.device,
        value_weight: float = 0.0,
        correction: Correction | None = None,
    ) -> None:
        self.batch = batch = TokenBatch([decision.trace for decision in decisions], with_entropy=algorithm.entropy > 0)
        self.totals: Counter[str] = Counter()
        self._algorithm, self._value_weight = algorithm, value_weight

        def by_token(values: Sequence[float]) -> torch.Tensor:
            return torch.tensor(values, device=device)[batch.trace_of_token]

        self._sampled = torch.from_numpy(batch.sampled_logprobs).to(device)
        self._cap, self._old = correction and correction.cap, None if correction else self._sampled
        if correction and correction.before is not None:
            self._old = torch.tensor([value for d in decisions for value in correction.before[d.trace]], device=device)
        self._advantages = by_token([decision.advantage for decision in decisions])
        self._weights = by_token(weights)
        self._reference = self._targets = None
        if algorithm.kl:
            self._reference = torch.tensor([value for d in decisions for value in references[d.trace]], device=device)
        if targets := [decision.value_target for decision in decisions if decision.value_target is not None]:
            self._targets = by_token(targets)
            self._opens_decision = torch.from_numpy(np.diff(batch.trace_of_token, prepend=-1) > 0).to(device)

    def __call__(self, scores: Scores) -> torch.Tensor:
        tokens, logprobs, entropy, values = scores
        old, weights = logprobs.detach() if self._old is None else self._old[tokens], self._weights[tokens]
        ratios = ratio(logprobs, old)
        losses, clipped = self._algorithm.token_loss(ratios, self._advantages[tokens])
        losses = losses - self._algorithm.entropy * entropy
        tallied = {"clip_share": clipped, "logprob_gap": (logprobs - self._sampled[tokens]).abs()}
        if self._cap:
            importance = ratio(old, self._sampled[tokens])
            weights, tallied["capped_share"] = weights * importance.clamp(max=self._cap), importance > self._cap
        if self._reference is not None:
            # With the ratio, the gradient is that of the KL itself and not of its estimate at fixed draws.
            losses = losses + self._algorithm.kl * ratios * kl_estimate(logprobs, self._reference[tokens])
        if self._targets is not None:
            errors = (values - self._targets[tokens]) * self._opens_decision[tokens]
            losses = losses + self._value_weight * errors.square() / 2
        self.totals.update({name: float(own.detach().sum()) for name, own in tallied.items()}, tokens=len(tokens))
        return (losses * weights).sum()
