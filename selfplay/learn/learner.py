"""Computes one policy's advantages, and updates its weights over epochs and minibatches."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from statistics import fmean
from typing import Any, Protocol

import torch

from selfplay.cluster.ranks import Ranks
from selfplay.config.sections import OptimizerConfig, SamplingConfig
from selfplay.core.episode import Episode, Player, Student, Trace
from selfplay.core.game import Outcome
from selfplay.core.seeds import derive
from selfplay.learn.algorithm import Algorithm, Credit
from selfplay.learn.credit import Context, Play, plays_of, zero_variance_groups
from selfplay.learn.losses import kl_estimate
from selfplay.learn.objective import BatchSize, CreditedTrace, PolicyLoss, SamplerCorrection, token_weights
from selfplay.learn.samples import Samples, assign_credit


class Learnable(Protocol):
    """The weights that a learner updates: an adapter, a small network or a lookup table."""

    ranks: Ranks
    device: torch.device

    def values(self, traces: Sequence[Trace]) -> list[float]: ...

    def reference_logprobs(self, traces: Sequence[Trace]) -> list[list[float]]:
        """Return the log-probabilities under the KL term's reference policy."""

    def move_reference(self) -> None:
        """Make the current weights the reference policy."""

    def logprobs(self, traces: Sequence[Trace]) -> list[list[float]]:
        """Return the log-probabilities under the current weights, computed as in the update."""

    def correction(self, traces: Sequence[Trace], several_updates: bool) -> SamplerCorrection | None:
        """Return None if the sampler's log-probabilities are exactly the trainer's."""
        return None

    def update(self, loss: PolicyLoss, settings: OptimizerConfig) -> float:
        """Take one step on all ranks' losses, and return the gradient's norm."""


@dataclass
class Learner:
    name: str
    algorithm: Algorithm
    model: Learnable
    max_completion_length: int = SamplingConfig().max_tokens
    steps: int = 0
    baselines: dict[str, float] = field(default_factory=dict)
    student: Callable[[], Student] | None = None
    frozen: Mapping[str, Player] = field(default_factory=dict)

    def credit(self, episodes: Sequence[Episode], seed: int, outcomes: Sequence[Outcome] = ()) -> Samples:
        student = self.student() if self.student else None
        context = Context(self.model.ranks, self.baselines, self.model.values, student=student, frozen=self.frozen)
        context, find_plays = context._replace(outcomes=outcomes), partial(plays_of, policy=self.name)
        return assign_credit(self.algorithm.after(self.steps), episodes, find_plays, context, seed)

    def update(self, samples: Samples, seed: int, measure_kl: bool = False) -> dict[str, float]:
        """Update the weights and return the metrics. A KL that the loss does not need is logged with `measure_kl`."""
        algorithm, model, ranks = self.algorithm.after(self.steps), self.model, self.model.ranks
        plays, credit = samples.plays, samples.credit
        self.steps, self.baselines = self.steps + 1, samples.baselines
        self.algorithm.state.update(credit.state)
        decisions = _credited_traces(plays, credit)
        traces = list(dict.fromkeys(decision.trace for decision in decisions)) if algorithm.kl or measure_kl else []
        references = credit.references or dict(zip(traces, model.reference_logprobs(traces), strict=True))
        metrics = _rollout_metrics(plays, decisions, references, ranks) | dict(ranks.all_reduce(credit.counts))
        if algorithm.supervised:
            metrics["no_signal_share"] = 0.0
        if algorithm.mask_truncated:
            counts = ranks.all_reduce({"plays": len(plays), "masked": sum(not play.traces for play in plays)})
            metrics["masked_share"] = counts["masked"] / max(counts["plays"], 1)

        if not (algorithm.trains_every_decision or credit.value_targets):
            decisions = [decision for decision in decisions if decision.advantage]
        sizes = _sizes(plays, ranks)
        targets = _by_group(credit.targets, sorted(sizes), algorithm.minibatches)
        trained = ranks.all_reduce(dict.fromkeys((*(decision.group for decision in decisions), *targets), 1))
        several_updates = algorithm.epochs * algorithm.minibatches > 1
        correction = model.correction([decision.trace for decision in decisions], several_updates)
        norms, totals = [], []
        for groups in self._minibatches(sorted(sizes), seed):
            if groups & trained.keys():
                chosen = [decision for decision in decisions if decision.group in groups]
                size = BatchSize(*map(sum, zip(*(sizes[group] for group in groups), strict=True)))
                weights = token_weights(chosen, size, algorithm.normalisation, self.max_completion_length)
                chosen_targets = {trace: weight for group in sorted(groups) for trace, weight in targets.get(group, ())}
                terms = (credit.value_weight, correction, chosen_targets, self._current_logprobs(chosen))
                loss = PolicyLoss(algorithm, chosen, weights, references, model.device, *terms)
                norms.append(model.update(loss, algorithm))
                totals.append(ranks.all_reduce(loss.totals))
        if algorithm.moves_reference(self.steps):
            model.move_reference()
        return metrics | _update_metrics(totals, norms, algorithm.learning_rate)

    def to_json(self) -> dict[str, Any]:
        return {"steps": self.steps, "baselines": self.baselines}

    def load(self, state: Mapping[str, Any]) -> None:
        self.steps, self.baselines = state["steps"], state["baselines"]

    def _current_logprobs(self, decisions: Sequence[CreditedTrace]) -> dict[Trace, list[float]] | None:
        if not self.algorithm.sequence_level:
            return None
        traces = list(dict.fromkeys(decision.trace for decision in decisions))
        return dict(zip(traces, self.model.logprobs(traces), strict=True))

    def _minibatches(self, groups: list[int], seed: int) -> Iterator[set[int]]:
        """Yield each minibatch's groups. A group stays whole, because its matches share the most tokens."""
        count = self.algorithm.minibatches
        for epoch in range(self.algorithm.epochs):
            Random(derive(seed, "minibatches", epoch)).shuffle(groups)
            yield from (set(groups[start::count]) for start in range(count))


def _update_metrics(totals: Sequence[Mapping[str, float]], norms: Sequence[float], lr: float) -> dict[str, float]:
    """Summarise a step's updates. Only the first is on-policy, so only it can be compared with the sampler."""
    first = totals[0] if totals else {}
    metrics = {"target_loss": first["target_loss"]} if "target_loss" in first else {}
    if first.get("tokens"):
        metrics |= {key: first[key] / first["tokens"] for key in ("logprob_gap", "capped_share") if key in first}
    finite = [norm for norm in norms if math.isfinite(norm)]
    return metrics | {
        "clip_share": sum(total["clip_share"] for total in totals) / max(sum(total["tokens"] for total in totals), 1),
        "learning_rate": lr,
        "grad_norm": fmean(finite or [0.0]),
        "skipped_updates": len(norms) - len(finite),
    }


def _sampled_tokens(play: Play) -> int:
    return sum(len(trace.sampled) for trace in play.traces)


def _credited_traces(plays: Sequence[Play], credit: Credit) -> list[CreditedTrace]:
    decisions = []
    for index, play in enumerate(plays):
        tokens, targets = _sampled_tokens(play), credit.value_targets[index] if credit.value_targets else None
        decisions += [
            CreditedTrace(trace, advantage, targets[step] if targets else None, play.group, tokens)
            for step, (trace, advantage) in enumerate(zip(play.traces, credit.advantages[index], strict=True))
        ]
    return decisions


def _by_group(
    targets: Mapping[Trace, float], groups: Sequence[int], scale: int
) -> dict[int, list[tuple[Trace, float]]]:
    """Spread the targets over the groups, and so over the minibatches. Those of one prompt stay together."""
    by_group = defaultdict(list)
    for trace, weight in targets.items():
        if trace.sampled and weight and groups:
            by_group[groups[hash(trace.prompt) % len(groups)]].append((trace, weight * scale))
    return dict(by_group)


def _sizes(plays: Sequence[Play], ranks: Ranks) -> dict[int, BatchSize]:
    """Count the matches, plays and sampled tokens of each group, on all ranks."""
    groups = defaultdict(list)
    for play in plays:
        groups[play.group].append(play)
    sizes = {
        group: BatchSize(len({play.match for play in members}), len(members), sum(map(_sampled_tokens, members)))
        for group, members in groups.items()
    }
    return {group: size for part in ranks.gather(sizes) for group, size in part.items()}


def _rollout_metrics(
    plays: Sequence[Play], decisions: Sequence[CreditedTrace], references: Mapping[Trace, Sequence[float]], ranks: Ranks
) -> dict[str, float]:
    """Compute metrics from the sampled tokens, so that they are logged even in a step without an update."""
    counts = Counter(decision.trace for decision in decisions)
    logprobs = torch.tensor([token.logprob for trace in counts for token in trace.sampled], dtype=torch.float64)
    repeats = torch.tensor([count for trace, count in counts.items() for _ in trace.sampled], dtype=torch.float64)
    with_signal = {decision.group for decision in decisions if decision.advantage} - zero_variance_groups(plays)
    sums = {
        "groups": len({play.group for play in plays}),
        "groups_with_signal": len(with_signal),
        "tokens": float(repeats.sum()),
        "entropy": -float(logprobs @ repeats),
    }
    if references:
        reference = torch.tensor([value for trace in counts for value in references[trace]])
        sums["kl"] = float(kl_estimate(logprobs, reference) @ repeats)
    if errors := [abs(decision.advantage) for decision in decisions if decision.value_target is not None]:
        sums |= {"value_errors": sum(errors), "values": len(errors)}
    total = ranks.all_reduce(sums)
    metrics = {"no_signal_share": 1 - total["groups_with_signal"] / max(total["groups"], 1)}
    metrics |= {name: total[name] / total["tokens"] for name in ("entropy", "kl") if name in total and total["tokens"]}
    if total["values"]:
        metrics["value_error"] = total["value_errors"] / total["values"]
    return metrics
