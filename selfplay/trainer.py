"""The model, the policies, and one step of self-play: matches, credit, update."""

import time
from collections.abc import Sequence
from importlib.util import find_spec

from selfplay.core.episode import Episode
from selfplay.core.errors import SelfplayError
from selfplay.core.ranks import ALONE, Ranks
from selfplay.core.seeds import derive
from selfplay.experiment import Experiment, PolicySettings
from selfplay.league.schedule import Phase
from selfplay.learn.engine import Engine, Trainable
from selfplay.learn.learner import Learner
from selfplay.learn.policy import Policy
from selfplay.learn.warm_start import WarmStart
from selfplay.lm.adapters import Adapter
from selfplay.matchmaker import Matchmaker
from selfplay.players.bot import BotPlayer
from selfplay.players.roster import Roster
from selfplay.players.snapshots import Snapshots
from selfplay.runs.folder import RunFolder

StepMetrics = dict[str, dict[str, float]]
"""For each policy that learnt."""


class Trainer:
    def __init__(self, experiment: Experiment, ranks: Ranks = ALONE, run: RunFolder | None = None) -> None:
        """`run` is where the league finds its snapshots."""
        config, game = experiment.config, experiment.game
        self.experiment, self.ranks = experiment, ranks
        zero_stage = config.distributed.zero_stage if ranks.size > 1 else 0
        if zero_stage and not find_spec("deepspeed"):
            raise SelfplayError(f"distributed={config.distributed.name} needs DeepSpeed: pip install '.[deepspeed]'")
        self._roster = Roster(game)
        self.sampler = self._roster.sampler(config.model, sharded=zero_stage == 3)
        self.model = self.sampler.predictor.model
        self.policies = {name: self._new_policy(name, settings) for name, settings in experiment.policies.items()}
        self.frozen = self._roster.lineup(experiment.frozen, config.sampling)
        self.frozen_versions = self._roster.versions
        ranks.gather(None)  # a rank that could not load says so here, not by a time-out in the engine
        self.engine = Engine(self.model, self.sampler.predictor.cache, ranks, zero_stage)
        self.matchmaker = Matchmaker(experiment, self.frozen, Snapshots(run, self.model) if run else None, ranks)
        self.in_flight = config.matches_in_flight or min(
            self._roster.matches_that_fit(policy.sampling) for policy in self.policies.values()
        )

    def _new_policy(self, name: str, settings: PolicySettings) -> Policy:
        config, game = self.experiment.config, self.experiment.game
        seed = derive(config.seed, "adapter", name)
        adapter = self.model.lora.new_adapter(config.model.lora_rank, config.model.lora_alpha, seed)
        if path := settings.first_adapter:
            new, adapter = adapter, self.model.lora.fit(Adapter.load(path), path)
            if (adapter.rank, adapter.alpha, adapter.factors.keys()) != (new.rank, new.alpha, new.factors.keys()):
                raise SelfplayError(
                    f"warm_start.start_from: {path} must adapt every linear layer, at model.lora_rank={new.rank} and "
                    f"model.lora_alpha={new.alpha:g}; it has rank {adapter.rank} and alpha {adapter.alpha:g}"
                )
        roles = {role for role, policy in game.policies.items() if self.experiment.owners.get(policy) == name}
        teacher = BotPlayer(game, settings.warm_start.bot or game.reference_bot)
        return Policy(
            self.model,
            self.sampler,
            settings.sampling,
            settings.evaluation_sampling,
            Learner(name, settings.algorithm, Trainable(adapter), adapter, settings.sampling.max_tokens),
            WarmStart(game, name, roles, settings.warm_start, teacher, config.seed),
        )

    def step(self, phase: Phase, seed: int, measure_kl: bool = False) -> tuple[list[Episode], StepMetrics]:
        """The episodes are this rank's, and the metrics everyone's."""
        started, computed = time.perf_counter(), self.model.tokens_computed
        live = {name: policy.player() for name, policy in self.policies.items()}
        episodes = self.matchmaker.play_step(phase, live, seed, self.in_flight)
        sampled, computed_sampling = time.perf_counter(), self.model.tokens_computed - computed
        metrics = {
            name: self._outcomes(episodes, name)
            | self.policies[name].learner.learn(episodes, self.engine, self.sampler, seed, measure_kl)
            for name in phase.learners
        }
        self.release_caches()
        traces = [reply.trace for episode in episodes for _, reply in episode.turns if reply.trace]
        played = sum(len(trace.prompt) + len(trace.reply) for trace in traces)
        own_tokens = {
            "tokens_played": played,
            "tokens_saved": played - computed_sampling,
            "tokens_computed": self.model.tokens_computed - computed,
        }
        tokens, seconds = self.ranks.total(own_tokens), time.perf_counter() - started
        cost = {
            **tokens,
            "tokens_per_second": tokens["tokens_computed"] / seconds,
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
        episodes = [episode for episode in episodes if policy in episode.players]
        counted = [episode for episode in episodes if episode.counts]
        seats = [(episode, seat) for episode in counted for seat in episode.seats_of(policy)]
        replies = [reply for e in counted for decision, reply in e.turns if e.players[decision.seat] == policy]
        sums = {
            "matches": len(counted),
            "discarded": len(episodes) - len(counted),
            "seats": len(seats),
            "replies": len(replies),
            "selfplay": sum(self.policies.keys() >= set(episode.players) for episode in counted),
            "reward": sum(episode.returns[seat] for episode, seat in seats),
            "unreadable": sum(episode.unreadable[seat] for episode, seat in seats),
            "cut": sum(bool(reply.trace and reply.trace.cut) for reply in replies),
        }
        total = self.ranks.total(sums)
        outcomes: dict[str, float] = {"matches": total["matches"], "discarded": total["discarded"]}
        if not total["replies"]:
            return outcomes
        return outcomes | {
            "selfplay_share": total["selfplay"] / total["matches"],
            "reward": total["reward"] / total["seats"],
            "unreadable_share": total["unreadable"] / total["replies"],
            "cut_share": total["cut"] / total["replies"],
        }
