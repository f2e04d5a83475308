"""One policy's reinforcement-learning update from a step's episodes."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean
from typing import Any

import torch

from selfplay.core.episode import Episode, Trace
from selfplay.core.seeds import derive
from selfplay.learn.algorithm import Algorithm
from selfplay.learn.credit import Credited, shuffle_rewards
from selfplay.learn.engine import Engine, Trainable
from selfplay.learn.losses import kl_estimate, ratio
from selfplay.lm.adapters import Adapter
from selfplay.lm.sampler import Sampler
from selfplay.lm.scoring import Scores, TokenBatch


class PolicyLoss:
    """Summed over drawn tokens and divided by the number of matches. It also tallies what is logged."""

    def __init__(
        self,
        algorithm: Algorithm,
        decisions: Sequence[Credited],
        matches: int,
        reference_logprobs: Sequence[Sequence[float]] | None,
        device: torch.device,
    ) -> None:
        self.batch = TokenBatch([decision.trace for decision in decisions], with_entropy=algorithm.entropy > 0)
        self.totals: Counter[str] = Counter()
        self._algorithm = algorithm
        self._matches = matches
        self._old = torch.from_numpy(self.batch.sampled_logprobs).to(device)
        self._advantages = torch.tensor([d.advantage for d in decisions], device=device)[self.batch.trace_of_token]
        self._reference = (
            None
            if reference_logprobs is None
            else torch.tensor([value for values in reference_logprobs for value in values], device=device)
        )

    def __call__(self, scores: Scores) -> torch.Tensor:
        tokens, logprobs, entropy = scores
        ratios = ratio(logprobs, self._old[tokens])
        losses, clipped = self._algorithm.token_loss(ratios, self._advantages[tokens])
        losses = losses - self._algorithm.entropy * entropy
        tallied = {"clip_share": clipped, "logprob_gap": (logprobs - self._old[tokens]).abs()}
        if self._reference is not None:
            tallied["kl"] = kl_estimate(logprobs, self._reference[tokens])
            # With the ratio, the gradient is that of the KL itself and not of its estimate at fixed draws.
            losses = losses + self._algorithm.kl * ratios * tallied["kl"]
        self.totals.update({name: float(values.detach().sum()) for name, values in tallied.items()}, tokens=len(tokens))
        return losses.sum() / self._matches


@dataclass
class Learner:
    name: str
    algorithm: Algorithm
    trainable: Trainable
    reference: Adapter
    """The policy after its warm start, from which the KL is measured."""

    def learn(
        self, episodes: Sequence[Episode], engine: Engine, sampler: Sampler, seed: int, measure_kl: bool = False
    ) -> dict[str, float]:
        """The KL costs a forward pass, so unless the loss needs it, it is logged only with `measure_kl`."""
        algorithm, ranks = self.algorithm, engine.ranks
        episodes = [episode for episode in episodes if episode.counts]
        if algorithm.shuffle_rewards:
            episodes = shuffle_rewards(episodes, derive(seed, "shuffle"))
        decisions, has_signal = algorithm.credit(episodes, self.name)
        tally = self._drawn([decision.trace for decision in decisions], sampler, measure_kl and not algorithm.kl)
        tally.update(groups=len(has_signal), groups_with_signal=sum(has_signal.values()))
        if not (algorithm.kl or algorithm.entropy):
            decisions = [decision for decision in decisions if decision.advantage]
        traces = list(dict.fromkeys(decision.trace for decision in decisions)) if algorithm.kl else []
        references = dict(zip(traces, sampler.score(self.reference, traces), strict=True))
        matches = ranks.total(Counter(episode.group for episode in episodes))
        trained = ranks.total(dict.fromkeys((decision.group for decision in decisions), 1))
        totals: Counter[str] = Counter()
        norms = []
        for groups in self._minibatches(sorted(matches), seed):
            if groups & trained.keys():
                chosen = [decision for decision in decisions if decision.group in groups]
                reference = [references[decision.trace] for decision in chosen] if algorithm.kl else None
                loss = PolicyLoss(algorithm, chosen, sum(matches[g] for g in groups), reference, engine.model.device)
                norms.append(engine.update(self.trainable, loss.batch, loss, algorithm))
                totals.update(loss.totals)
        tally, totals = ranks.total(tally), ranks.total(totals)
        tokens = totals.pop("tokens", 0)
        finite = [norm for norm in norms if math.isfinite(norm)]
        return {
            "no_signal_share": 1 - tally["groups_with_signal"] / max(tally["groups"], 1),
            **{name: tally[name] / tally["draws"] for name in ("entropy", "kl") if name in tally and tally["draws"]},
            "clip_share": 0.0,
            **{name: total / tokens for name, total in totals.items()},
            "grad_norm": fmean(finite or [0.0]),
            "skipped_updates": len(norms) - len(finite),
        }

    def _drawn(self, traces: Sequence[Trace], sampler: Sampler, with_kl: bool) -> Counter[str]:
        """Sums over the draws themselves, so that they are there even when nothing is trained."""
        own = torch.tensor([draw.logprob for trace in traces for draw in trace.draws], dtype=torch.float64)
        sums: Any = Counter({"draws": len(own), "entropy": -float(own.sum())})
        if with_kl:
            reference = torch.tensor([value for values in sampler.score(self.reference, traces) for value in values])
            sums["kl"] = float(kl_estimate(own, reference).sum())
        return sums

    def _minibatches(self, groups: list[int], seed: int) -> Iterator[set[int]]:
        """Whole groups stay together, because they share the most tokens."""
        count = self.algorithm.minibatches
        for epoch in range(self.algorithm.epochs):
            Random(derive(seed, "minibatches", epoch)).shuffle(groups)
            yield from (set(groups[start::count]) for start in range(count))
