"""The objective weighs each decision of a minibatch, and sums the terms of each drawn token."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from selfplay.core.episode import Trace
from selfplay.learn.algorithm import Algorithm, Tokens
from selfplay.learn.losses import kl_estimate, ratio
from selfplay.lm.scoring import Scores, TokenBatch


class Credited(NamedTuple):
    trace: Trace
    advantage: float
    value_target: float | None
    group: int
    play_tokens: int
    """Its seat drew so many tokens in the whole match."""


class Size(NamedTuple):
    """This counts a minibatch on all ranks together, including the decisions that have no advantage."""

    matches: int
    plays: int
    tokens: int


class Correction(NamedTuple):
    """This corrects for tokens that were drawn from probabilities that are not quite the trainer's."""

    cap: float | None
    """This limits the importance weight. With None there is none, since the two differ only by rounding."""
    before: Mapping[Trace, Sequence[float]] | None
    """These are the trainer's log-probabilities when they were drawn, or None if it has not moved since."""


def weights_of(decisions: Iterable[Credited], size: Size, normalisation: str, reply_limit: int) -> list[float]:
    """Return what each token of each decision counts for in the loss."""
    if normalisation == "grpo":
        return [1 / (size.plays * decision.play_tokens) for decision in decisions]
    denominator = {"matches": size.matches, "dapo": size.tokens, "dr_grpo": size.plays * reply_limit}[normalisation]
    return [1 / denominator for _ in decisions]


class PolicyLoss:
    """The loss of a minibatch is a weighted sum over its drawn tokens.

    With the ratio r = exp(logprob - old logprob) and the advantage A, a token adds

        weight * ( -min(r * A, clip(r) * A)              the algorithm's `loss`
                   - entropy_coefficient * entropy
                   + kl_coefficient * r * KL estimate
                   + value_weight * (value - target)^2 / 2 )   at a decision's first token

    The weight comes from `weights_of`. If a server drew the token, it is also multiplied by the importance ratio
    min(exp(old logprob - server's logprob), cap). `totals` tallies what is logged.
    """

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
        losses, clipped = self._algorithm.loss(Tokens(logprobs, old, ratios, self._advantages[tokens]))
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
        self.totals.update({name: float(part.detach().sum()) for name, part in tallied.items()}, tokens=len(tokens))
        return (losses * weights).sum()
