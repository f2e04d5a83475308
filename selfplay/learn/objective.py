"""A minibatch's loss: the algorithm's per-token loss plus the entropy, KL, value and supervised terms."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from selfplay.core.episode import Trace
from selfplay.learn.algorithm import Algorithm, Tokens
from selfplay.learn.losses import kl_estimate, ratio
from selfplay.lm.scoring import Scores, TokenBatch


class CreditedTrace(NamedTuple):
    trace: Trace
    advantage: float
    value_target: float | None
    group: int
    play_tokens: int
    """The seat's sampled tokens over the whole match: the completion length by which GRPO normalises."""


class BatchSize(NamedTuple):
    """A minibatch's size over all ranks, including the decisions whose advantage is 0."""

    matches: int
    plays: int
    tokens: int


class SamplerCorrection(NamedTuple):
    """Corrects for a sampler whose log-probabilities are not exactly the trainer's."""

    cap: float | None
    """Truncates the importance weight. With None there is no weight, since the two differ only by rounding."""
    old_logprobs: Mapping[Trace, Sequence[float]] | None
    """The trainer's log-probabilities before the step's first update, or None if it has only one update."""


def token_weights(decisions: Iterable[CreditedTrace], size: BatchSize, normalisation: str, max_len: int) -> list[float]:
    """Return each decision's per-token weight, which normalises the loss."""
    if normalisation == "grpo":
        return [1 / (size.plays * decision.play_tokens) for decision in decisions]
    denominator = {"matches": size.matches, "dapo": size.tokens, "dr_grpo": size.plays * max_len}[normalisation]
    return [1 / denominator for _ in decisions]


class PolicyLoss:
    """The loss of a minibatch is a weighted sum over its sampled tokens.

    With the ratio r = exp(logprob - old logprob) and the advantage A, a token adds

        weight * ( -min(r * A, clip(r) * A)              the algorithm's `loss`
                   - entropy_coefficient * entropy
                   + kl_coefficient * r * KL estimate
                   + value_weight * (value - target)^2 / 2 )   at a decision's first token

    The weight comes from `token_weights`. If a server sampled the token, it is also multiplied by the importance ratio
    min(exp(old logprob - server's logprob), cap). A token of one of `targets` adds only -logprob, times the target's
    weight. `totals` sums the logged metrics. `current` has the log-probabilities that sequence ratios are taken from.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        decisions: Sequence[CreditedTrace],
        weights: Sequence[float],
        references: Mapping[Trace, Sequence[float]],
        device: torch.device,
        value_weight: float = 0.0,
        correction: SamplerCorrection | None = None,
        targets: Mapping[Trace, float] = {},
        current: Mapping[Trace, Sequence[float]] | None = None,
    ) -> None:
        played = [decision.trace for decision in decisions]
        self.batch = batch = TokenBatch([*played, *targets], with_entropy=algorithm.entropy > 0)
        self.totals: Counter[str] = Counter()
        self._algorithm, self._value_weight = algorithm, value_weight
        self.has_value_loss = algorithm.has_value_head or value_weight > 0  # the same on a rank without decisions
        padding = [0.0] * sum(len(trace.sampled) for trace in targets)

        def per_trace(decision_values: Sequence[float], target_values: Sequence[float] = ()) -> torch.Tensor:
            values = [*decision_values, *(target_values or [0.0] * len(targets))]
            return torch.tensor(values, device=device)[batch.trace_of_token]

        def per_token(logprobs: Mapping[Trace, Sequence[float]]) -> torch.Tensor:
            return torch.tensor([value for trace in played for value in logprobs[trace]] + padding, device=device)

        self._sampled = torch.from_numpy(batch.sampled_logprobs).to(device)
        self._cap = correction.cap if correction else None
        self._old = None if correction else self._sampled
        if correction and correction.old_logprobs is not None:
            self._old = per_token(correction.old_logprobs)
        self._advantages = per_trace([decision.advantage for decision in decisions])
        self._weights = per_trace(weights)
        self._reference = per_token(references) if algorithm.kl else None
        self._is_rollout = torch.from_numpy(batch.trace_of_token < len(played)).to(device)
        self._target_weights = per_trace([0.0] * len(played), list(targets.values())) if targets else None
        self._value_targets = self._sequence_ratios = None
        if value_targets := [decision.value_target for decision in decisions if decision.value_target is not None]:
            self._value_targets = per_trace(value_targets)
            self._is_first_token = torch.from_numpy(np.diff(batch.trace_of_token, prepend=-1) > 0).to(device)
        if current is not None:
            logprobs = per_token(current)
            log_ratios = (logprobs - (logprobs if self._old is None else self._old)).tolist()
            means = np.bincount(batch.trace_of_token, log_ratios) / np.bincount(batch.trace_of_token)
            self._sequence_ratios = ratio(per_trace(means[: len(played)].tolist()), torch.zeros_like(logprobs))

    def __call__(self, scores: Scores) -> torch.Tensor:
        tokens, logprobs, entropy, values = scores
        old = logprobs.detach() if self._old is None else self._old[tokens]
        ratios, sequence_ratios = ratio(logprobs, old), None
        weights, played = self._weights[tokens], self._is_rollout[tokens]
        if self._sequence_ratios is not None:  # a reply may span chunks, so each token carries its part of the gradient
            sequence_ratios = self._sequence_ratios[tokens] * ratio(logprobs, logprobs.detach())
        losses, clipped = self._algorithm.loss(Tokens(logprobs, old, ratios, self._advantages[tokens], sequence_ratios))
        losses = losses - self._algorithm.entropy * entropy
        logged = {"tokens": played, "clip_share": clipped, "logprob_gap": (logprobs - self._sampled[tokens]).abs()}
        if self._cap:
            importance = ratio(old, self._sampled[tokens])
            weights, logged["capped_share"] = weights * importance.clamp(max=self._cap), importance > self._cap
        if self._reference is not None:
            # With the ratio, the gradient is that of the KL itself and not of its estimate at fixed samples.
            losses = losses + self._algorithm.kl * ratios * kl_estimate(logprobs, self._reference[tokens])
        if self._value_targets is not None:
            errors = (values - self._value_targets[tokens]) * self._is_first_token[tokens]
            losses = losses + self._value_weight * errors.square() / 2
        losses = losses * weights
        sums = {name: (part.detach() * played).sum().float() for name, part in logged.items()}
        if self._target_weights is not None:
            target_losses = -self._target_weights[tokens] * logprobs
            losses, sums["target_loss"] = losses + target_losses, target_losses.detach().sum()
        self.totals.update(dict(zip(sums, torch.stack(list(sums.values())).tolist(), strict=True)))
        return losses.sum()
