"""The policies, and one step of self-play: matches, credit, update."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from selfplay.config import MLP
from selfplay.core.episode import NOBODY, Episode
from selfplay.core.ranks import ALONE, Ranks
from selfplay.core.seeds import derive
from selfplay.league.schedule import Phase
from selfplay.learn.policies.base import Policy
from selfplay.learn.policies.tabular import TabularPolicy
from selfplay.players.roster import Roster
from selfplay.runs.folder import RunFolder
from selfplay.training.experiment import Experiment
from selfplay.training.matchmaker import Matchmaker

if TYPE_CHECKING:
    from selfplay.training.adapter_training import AdapterTraining

StepMetrics = dict[str, dict[str, float]]
"""For each policy that learnt."""


class Trainer:
    def __init__(
        self, experiment: Experiment, ranks: Ranks = ALONE, run: RunFolder | None = None, roster: Roster | None = None
    ) -> None:
        """`run` is where the league finds its snapshots."""
        config = experiment.config
        self.experiment, self.ranks = experiment, ranks
        self._roster = roster or Roster(experiment.game, config)
        self.adapters: AdapterTraining | None = None
        if not all(settings.small_model for settings in experiment.policies.values()):
            from selfplay.training import adapter_training  # which brings in transformers

            self.adapters = adapter_training.AdapterTraining(experiment, self._roster, ranks)
        self.frozen = self._roster.lineup(experiment.frozen, config.sampling)
        self.frozen_versions = self._roster.versions
        ranks.gather(None)  # a rank that could not load says so here, not by a time-out in the engine
        if self.adapters:
            self.adapters.start()
        self.policies = {name: self._policy(name) for name in experiment.policies}
        self.matchmaker = Matchmaker(experiment, self.policies, self.frozen, run, ranks)
        self.in_flight = config.matches_in_flight or min(
            self._roster.matches_that_fit(settings.sampling) for settings in experiment.policies.values()
        )

    def _policy(self, name: str) -> Policy:
        if self.adapters and name in self.adapters.policies:
            return self.adapters.policies[name]
        game, settings = self.experiment.game, self.experiment.policies[name]
        if settings.small_model == MLP:
            from selfplay.learn.policies.network import NetworkPolicy

            seed = derive(self.experiment.config.seed, "network", name)
            return NetworkPolicy(name, game, settings.algorithm, self.ranks, seed, settings.first_adapter)
        return TabularPolicy(name, game.tabular[name], settings.algorithm, self.ranks, settings.first_adapter)

    @property
    def tokens_computed(self) -> int:
        return sum(sampler.predictor.model.tokens_computed for sampler in self._roster.samplers.values())

    def step(self, phase: Phase, seed: int, measure_kl: bool = False) -> tuple[list[Episode], StepMetrics]:
        """The episodes are this rank's, and the metrics everyone's."""
        started, computed = time.perf_counter(), self.tokens_computed
        episodes = self.matchmaker.play_step(phase, seed, self.in_flight)
        sampled, computed_sampling = time.perf_counter(), self.tokens_computed - computed
        metrics = {
            name: self._outcomes(episodes, name) | self.policies[name].learn(episodes, seed, measure_kl)
            for name in phase.learners
        }
        self.release_caches()
        traces = [
            reply.trace for episode in episodes for _, reply in episode.turns if reply.trace and reply.trace.version
        ]
        played = sum(len(trace.prompt) + len(trace.reply) for trace in traces)
        own_tokens = {
            "matches_played": len(episodes),
            "tokens_played": played,
            "tokens_saved": played - computed_sampling,
            "tokens_computed": self.tokens_computed - computed,
        }
        tokens, seconds = self.ranks.all_reduce(own_tokens), time.perf_counter() - started
        cost = {
            **tokens,
            "tokens_per_second": tokens["tokens_computed"] / seconds,
            "sampling_seconds": sampled - started,
            "seconds": seconds,
        }
        return episodes, {name: own | cost for name, own in metrics.items()}

    def release_caches(self) -> None:
        """Only the memoised choices of adapters that are still in play outlive a step."""
        current = set(self.adapters.versions if self.adapters else ()).union(*self.frozen_versions.values())
        for sampler in self._roster.samplers.values():
            sampler.forget(current if self.adapters and sampler is self.adapters.sampler else ())

    def _outcomes(self, episodes: Sequence[Episode], policy: str) -> dict[str, float]:
        episodes = [episode for episode in episodes if policy in episode.players]
        counted = [episode for episode in episodes if episode.counts]
        seats = [(episode, seat) for episode in counted for seat in episode.seats_of(policy)]
        replies = [reply for e in counted for decision, reply in e.turns if e.players[decision.seat] == policy]
        sums = {
            "matches": len(counted),
            "discarded": len(episodes) - len(counted),
            "seats": len(seats),
            "replies": len(replies),
            "selfplay": sum({*self.policies, NOBODY} >= set(episode.players) for episode in counted),
            "reward": sum(episode.returns[seat] for episode, seat in seats),
            "unreadable": sum(episode.unreadable[seat] for episode, seat in seats),
            "cut": sum(bool(reply.trace and reply.trace.cut) for reply in replies),
        }
        measured: Counter[tuple[str, str]] = Counter()
        for episode, seat in seats:
            for metric, value in episode.metrics[seat].items():
                measured.update({("sum", metric): value, ("count", metric): 1})
        total, measured = self.ranks.all_reduce(sums), self.ranks.all_reduce(measured)
        outcomes: dict[str, float] = {"matches": total["matches"], "discarded": total["discarded"]}
        if not total["replies"]:
            return outcomes
        return outcomes | {
            "decisions": total["replies"],
            "selfplay_share": total["selfplay"] / total["matches"],
            "reward": total["reward"] / total["seats"],
            "unreadable_share": total["unreadable"] / total["replies"],
            "cut_share": total["cut"] / total["replies"],
            **{f"game/{name}": measured["sum", name] / n for (kind, name), n in measured.items() if kind == "count"},
        }
