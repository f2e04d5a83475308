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


class CreditedTrace(NamedTuple):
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


class SamplerCorrection(NamedTuple):
    """This corrects for tokens that were drawn from probabilities that are not quite the trainer's."""

    cap: float | None
    """This limits the importance weight. With None there is none, since the two differ only by rounding."""
    before: Mapping[Trace, Sequence[float]] | None
    """These are the trainer's log-probabilities when they were drawn, or None if it has not moved since."""


def weights_of(decisions: Iterable[CreditedTrace], size: Size, normalisation: str, reply_limit: int) -> list[float]:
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
    min(exp(old logprob - server's logprob), cap). A token of one of `targets` adds only -logprob, times the target's
    weight. `totals` tallies what is logged. `current` has the log-probabilities that sequence ratios are taken from.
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

        def by_token(of_decisions: Sequence[float], of_targets: Sequence[float] = ()) -> torch.Tensor:
            values = [*of_decisions, *(of_targets or [0.0] * len(targets))]
            return torch.tensor(values, device=device)[batch.trace_of_token]

        def by_draw(logprobs: Mapping[Trace, Sequence[float]]) -> torch.Tensor:
            return torch.tensor([value for trace in played for value in logprobs[trace]] + padding, device=device)

        self._sampled = torch.from_numpy(batch.sampled_logprobs).to(device)
        self._cap, self._old = correction and correction.cap, None if correction else self._sampled
        if correction and correction.before is not None:
            self._old = by_draw(correction.before)
        self._advantages = by_token([decision.advantage for decision in decisions])
        self._weights = by_token(weights)
        self._reference = by_draw(references) if algorithm.kl else None
        self._played = torch.from_numpy(batch.trace_of_token < len(played)).to(device)
        self._target_weights = by_token([0.0] * len(played), list(targets.values())) if targets else None
        self._value_targets = self._sequence_ratios = None
        if expected := [decision.value_target for decision in decisions if decision.value_target is not None]:
            self._value_targets = by_token(expected)
            self._opens_decision = torch.from_numpy(np.diff(batch.trace_of_token, prepend=-1) > 0).to(device)
        if current is not None:
            now = by_draw(current)
            moved = (now - (now if self._old is None else self._old)).tolist()
            means = np.bincount(batch.trace_of_token, moved) / np.bincount(batch.trace_of_token)
            self._sequence_ratios = ratio(by_token(means[: len(played)].tolist()), torch.zeros_like(now))

    def __call__(self, scores: Scores) -> torch.Tensor:
        tokens, logprobs, entropy, values = scores
        old, weights = logprobs.detach() if self._old is None else self._old[tokens], self._weights[tokens]
        ratios, played, of_sequence = ratio(logprobs, old), self._played[tokens], None
        if self._sequence_ratios is not None:  # a reply may span chunks, so each token carries its part of the gradient
            of_sequence = self._sequence_ratios[tokens] * ratio(logprobs, logprobs.detach())
        losses, clipped = self._algorithm.loss(Tokens(logprobs, old, ratios, self._advantages[tokens], of_sequence))
        losses = losses - self._algorithm.entropy * entropy
        tallied = {"tokens": played, "clip_share": clipped, "logprob_gap": (logprobs - self._sampled[tokens]).abs()}
        if self._cap:
            importance = ratio(old, self._sampled[tokens])
            weights, tallied["capped_share"] = weights * importance.clamp(max=self._cap), importance > self._cap
        if self._reference is not None:
            # With the ratio, the gradient is that of the KL itself and not of its estimate at fixed draws.
            losses = losses + self._algorithm.kl * ratios * kl_estimate(logprobs, self._reference[tokens])
        if self._value_targets is not None:
            errors = (values - self._value_targets[tokens]) * self._opens_decision[tokens]
            losses = losses + self._value_weight * errors.square() / 2
        losses = losses * weights
        if self._target_weights is not None:
            losses = losses + (taught := -self._target_weights[tokens] * logprobs)
        sums = [(part.detach() * played).sum().float() for part in tallied.values()]
        if self._target_weights is not None:
            tallied["target_loss"] = taught
            sums.append(taught.detach().sum())
        self.totals.update(dict(zip(tallied, torch.stack(sums).tolist(), strict=True)))
        return losses.sum()
