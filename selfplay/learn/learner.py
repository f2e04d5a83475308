"""A learner credits one policy's decisions, and updates its weights by gradient descent."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from statistics import fmean
from typing import Protocol

import torch

from selfplay.cluster.ranks import Ranks
from selfplay.config.sections import OptimizerConfig, SamplingConfig
from selfplay.core.episode import Episode, Player, Student, Trace
from selfplay.core.game import Outcome
from selfplay.core.seeds import derive
from selfplay.learn.algorithm import Algorithm, Credit
from selfplay.learn.credit import Context, Play, plays_of, uneventful_groups
from selfplay.learn.losses import kl_estimate
from selfplay.learn.objective import CreditedTrace, PolicyLoss, SamplerCorrection, Size, weights_of
from selfplay.learn.samples import Samples, assign_credit


class Learnable(Protocol):
    """These are the weights that a learner moves."""

    @property
    def ranks(self) -> Ranks: ...

    @property
    def device(self) -> torch.device: ...

    def values(self, traces: Sequence[Trace]) -> list[float]: ...

    def reference_logprobs(self, traces: Sequence[Trace]) -> list[list[float]]:
        """Score the traces under the policy from which the KL is measured."""

    def move_reference(self) -> None:
        """Measure the KL from the present weights from now on."""

    def logprobs(self, traces: Sequence[Trace]) -> list[list[float]]:
        """Score the traces under the present weights, as the update does."""

    def correction(self, traces: Sequence[Trace], will_move: bool) -> SamplerCorrection | None:
        """Return None if the traces were drawn from these very weights."""

    def update(self, loss: PolicyLoss, settings: OptimizerConfig) -> float:
        """Take one step on all ranks' losses, and return the gradient's norm."""


@dataclass
class Learner:
    name: str
    algorithm: Algorithm
    model: Learnable
    reply_limit: int = SamplingConfig().max_tokens
    steps: int = 0
    baselines: dict[str, float] = field(default_factory=dict)
    student: Callable[[], Student] | None = None
    frozen: Mapping[str, Player] = field(default_factory=dict)

    def credit(self, episodes: Sequence[Episode], seed: int, outcomes: Sequence[Outcome] = ()) -> Samples:
        student = self.student() if self.student else None
        context = Context(
            self.model.ranks, self.baselines, self.model.values, student=student, frozen=self.frozen, outcomes=outcomes
        )
        find_plays = partial(plays_of, policy=self.name)
        return assign_credit(self.algorithm.after(self.steps), episodes, find_plays, context, seed)

    def update(self, samples: Samples, seed: int, measure_kl: bool = False) -> dict[str, float]:
        """The KL costs a forward pass, so unless the loss needs it, it is logged only with `measure_kl`."""
        algorithm, model, ranks = self.algorithm.after(self.steps), self.model, self.model.ranks
        plays, credit = samples.plays, samples.credit
        self.steps, self.baselines = self.steps + 1, samples.baselines
        self.algorithm.state.update(credit.state)
        decisions = _credited(plays, credit)
        traces = list(dict.fromkeys(decision.trace for decision in decisions)) if algorithm.kl or measure_kl else []
        references = credit.references or dict(zip(traces, model.reference_logprobs(traces), strict=True))
        metrics = _described(plays, decisions, references, ranks) | dict(ranks.all_reduce(credit.counts))
        metrics |= {"no_signal_share": 0.0} if algorithm.supervised else {}

        if not (algorithm.trains_every_decision or credit.value_targets):
            decisions = [decision for decision in decisions if decision.advantage]
        sizes = _sizes(plays, ranks)
        targets = _by_group(credit.targets, sorted(sizes), algorithm.minibatches)
        trained = ranks.all_reduce(dict.fromkeys((*(decision.group for decision in decisions), *targets), 1))
        correction = model.correction(
            [decision.trace for decision in decisions], algorithm.epochs * algorithm.minibatches > 1
        )
        norms, totals = [], []
        for groups in self._minibatches(sorted(sizes), seed):
            if groups & trained.keys():
                chosen = [decision for decision in decisions if decision.group in groups]
                size = Size(*map(sum, zip(*(sizes[group] for group in groups), strict=True)))
                weights = weights_of(chosen, size, algorithm.normalisation, self.reply_limit)
                taught = {trace: weight for group in sorted(groups) for trace, weight in targets.get(group, ())}
                terms = (credit.value_weight, correction, taught, self._current(chosen))
                loss = PolicyLoss(algorithm, chosen, weights, references, model.device, *terms)
                norms.append(model.update(loss, algorithm))
                totals.append(ranks.all_reduce(loss.totals))
        if algorithm.moves_reference(self.steps):
            model.move_reference()
        metrics |= {"target_loss": totals[0]["target_loss"]} if totals and "target_loss" in totals[0] else {}
        # Later updates see a policy that has moved, so only the first says whether sampling agrees.
        if totals and totals[0]["tokens"]:
            metrics |= {
                key: totals[0][key] / totals[0]["tokens"] for key in ("logprob_gap", "capped_share") if key in totals[0]
            }
        finite = [norm for norm in norms if math.isfinite(norm)]
        return metrics | {
            "clip_share": sum(t["clip_share"] for t in totals) / max(sum(t["tokens"] for t in totals), 1),
            "learning_rate": algorithm.learning_rate,
            "grad_norm": fmean(finite or [0.0]),
            "skipped_updates": len(norms) - len(finite),
        }

    def _current(self, decisions: Sequence[CreditedTrace]) -> dict[Trace, list[float]] | None:
        if not self.algorithm.sequence_level:
            return None
        traces = list(dict.fromkeys(decision.trace for decision in decisions))
        return dict(zip(traces, self.model.logprobs(traces), strict=True))

    def _minibatches(self, groups: list[int], seed: int) -> Iterator[set[int]]:
        """Whole groups stay together, because they share the most tokens."""
        count = self.algorithm.minibatches
        for epoch in range(self.algorithm.epochs):
            Random(derive(seed, "minibatches", epoch)).shuffle(groups)
            yield from (set(groups[start::count]) for start in range(count))


def _drawn_tokens(play: Play) -> int:
    return sum(len(trace.sampled) for trace in play.traces)


def _credited(plays: Sequence[Play], credit: Credit) -> list[CreditedTrace]:
    decisions = []
    for index, play in enumerate(plays):
        tokens, targets = _drawn_tokens(play), credit.value_targets[index] if credit.value_targets else None
        decisions += [
            CreditedTrace(trace, advantage, targets[step] if targets else None, play.group, tokens)
            for step, (trace, advantage) in enumerate(zip(play.traces, credit.advantages[index], strict=True))
        ]
    return decisions


def _by_group(
    targets: Mapping[Trace, float], groups: Sequence[int], scale: int
) -> dict[int, list[tuple[Trace, float]]]:
    """Spread the targets over the groups, and so over the minibatches. Those of one prompt stay together."""
    spread = defaultdict(list)
    for trace, weight in targets.items():
        if trace.sampled and weight and groups:
            spread[groups[hash(trace.prompt) % len(groups)]].append((trace, weight * scale))
    return dict(spread)


def _sizes(plays: Sequence[Play], ranks: Ranks) -> dict[int, Size]:
    """Count the matches, plays and drawn tokens of each group, on all ranks."""
    groups = defaultdict(list)
    for play in plays:
        groups[play.group].append(play)
    sizes = {
        group: Size(len({play.match for play in members}), len(members), sum(map(_drawn_tokens, members)))
        for group, members in groups.items()
    }
    return {group: size for part in ranks.gather(sizes) for group, size in part.items()}


def _described(
    plays: Sequence[Play], decisions: Sequence[CreditedTrace], references: Mapping[Trace, Sequence[float]], ranks: Ranks
) -> dict[str, float]:
    """Take metrics from the draws themselves, so that these figures are there even when nothing is trained."""
    counts = Counter(decision.trace for decision in decisions)
    logprobs = torch.tensor([draw.logprob for trace in counts for draw in trace.sampled], dtype=torch.float64)
    times = torch.tensor([count for trace, count in counts.items() for _ in trace.sampled], dtype=torch.float64)
    sums = {
        "groups": len({play.group for play in plays}),
        "groups_with_signal": len(
            {decision.group for decision in decisions if decision.advantage} - uneventful_groups(plays)
        ),
        "draws": float(times.sum()),
        "entropy": -float(logprobs @ times),
    }
    if references:
        reference = torch.tensor([value for trace in counts for value in references[trace]])
        sums["kl"] = float(kl_estimate(logprobs, reference) @ times)
    if errors := [abs(decision.advantage) for decision in decisions if decision.value_target is not None]:
        sums |= {"value_errors": sum(errors), "values": len(errors)}
    total = ranks.all_reduce(sums)
    metrics = {"no_signal_share": 1 - total["groups_with_signal"] / max(total["groups"], 1)}
    metrics |= {name: total[name] / total["draws"] for name in ("entropy", "kl") if name in total and total["draws"]}
    return metrics | ({"value_error": total["value_errors"] / total["values"]} if total["values"] else {})
