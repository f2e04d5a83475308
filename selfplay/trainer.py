"""The model, the policies, and one step of self-play: matches, credit, update."""

import time
from collections.abc import Iterable, Sequence
from statistics import fmean

from selfplay.arena.arena import Match, play
from selfplay.core.episode import Episode
from selfplay.core.seeds import derive
from selfplay.experiment import Experiment, PolicySettings
from selfplay.league.schedule import Phase
from selfplay.learn.engine import Engine, Trainable
from selfplay.learn.learner import Learner
from selfplay.learn.policy import Policy
from selfplay.learn.warm_start import WarmStart
from selfplay.players.bot import BotPlayer
from selfplay.players.roster import Roster

StepMetrics = dict[str, dict[str, float]]
"""For each policy that learnt."""


class Trainer:
    def __init__(self, experiment: Experiment) -> None:
        config, game = experiment.config, experiment.game
        self.experiment = experiment
        self._roster = Roster(game)
        self.sampler = self._roster.sampler(config.model)
        self.model = self.sampler.predictor.model
        self.engine = Engine(self.model, self.sampler.predictor.cache)
        self.policies = {name: self._new_policy(name, settings) for name, settings in experiment.policies.items()}
        self._frozen = self._roster.lineup(experiment.frozen, config.sampling)
        self.frozen_versions = self._roster.versions
        self._bot = BotPlayer(game, game.reference_bot)
        self.in_flight = config.matches_in_flight or min(
            self._roster.matches_that_fit(policy.sampling) for policy in self.policies.values()
        )

    def _new_policy(self, name: str, settings: PolicySettings) -> Policy:
        config, game = self.experiment.config, self.experiment.game
        seed = derive(config.seed, "adapter", name)
        adapter = self.model.lora.new_adapter(config.model.lora_rank, config.model.lora_alpha, seed)
        teacher = BotPlayer(game, settings.warm_start.bot or game.reference_bot)
        return Policy(
            self.model,
            self.sampler,
            settings.sampling,
            settings.evaluation_sampling,
            Learner(name, settings.algorithm, Trainable(adapter), reference=adapter),
            WarmStart(game, name, settings.warm_start, teacher, config.seed),
        )

    def matches(self, phase: Phase, seed: int) -> Iterable[Match]:
        latest = {name: policy.player() for name, policy in self.policies.items()} | dict(self._frozen)
        return self.experiment.schedule.matches(self.experiment.game, phase, latest, self._bot, seed)

    def step(self, phase: Phase, seed: int, measure_kl: bool = False) -> tuple[list[Episode], StepMetrics]:
        started, computed = time.perf_counter(), self.model.tokens_computed
        episodes = play(self.matches(phase, seed), self.in_flight)
        sampled, computed_sampling = time.perf_counter(), self.model.tokens_computed - computed
        metrics = {
            name: self._outcomes(episodes, name)
            | self.policies[name].learner.learn(episodes, self.engine, self.sampler, seed, measure_kl)
            for name in phase.learners
        }
        self.release_caches()
        seconds = time.perf_counter() - started
        traces = [reply.trace for episode in episodes for _, reply in episode.turns if reply.trace]
        played = sum(len(trace.prompt) + len(trace.reply) for trace in traces)
        cost = {
            "tokens_played": played,
            "tokens_saved": played - computed_sampling,
            "tokens_computed": self.model.tokens_computed - computed,
            "tokens_per_second": (self.model.tokens_computed - computed) / seconds,
            "sampling_seconds": sampled - started,
            "seconds": seconds,
        }
        return episodes, {name: own | cost for name, own in metrics.items()}

    def release_caches(self) -> None:
        """Only the memoised choices of adapters that are still in play outlive a step."""
        learners = [policy.learner for policy in self.policies.values()]
        current = {adapter.version for own in learners for adapter in (own.trainable.adapter, own.reference)}
        current.update(*self.frozen_versions.values())
        for sampler in self._roster.samplers.values():
            sampler.predictor.forget(current if sampler is self.sampler else ())

    def _outcomes(self, episodes: Sequence[Episode], policy: str) -> dict[str, float]:
        counted = [episode for episode in episodes if episode.counts]
        seats = [(episode, seat) for episode in counted for seat in episode.seats_of(policy)]
        replies = [reply for e in counted for decision, reply in e.turns if e.players[decision.seat] == policy]
        outcomes: dict[str, float] = {"matches": len(counted), "discarded": len(episodes) - len(counted)}
        if not replies:
            return outcomes
        return outcomes | {
            "selfplay_share": fmean(self.policies.keys() >= set(episode.players) for episode in counted),
            "reward": fmean(episode.returns[seat] for episode, seat in seats),
            "unreadable_share": sum(episode.unreadable[seat] for episode, seat in seats) / len(replies),
            "cut_share": sum(bool(reply.trace and reply.trace.cut) for reply in replies) / len(replies),
        }
