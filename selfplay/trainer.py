"""The model, the policies, and one step of self-play: matches, credit, update."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

from selfplay.arena.arena import Match, play
from selfplay.arena.seating import deal_group, training_deals
from selfplay.core.episode import Episode, Player
from selfplay.core.errors import SelfplayError
from selfplay.core.ranks import ALONE, Ranks
from selfplay.core.seeds import derive
from selfplay.experiment import Experiment, PolicySettings
from selfplay.league.league import League, Opponent, Pairing, side_returns
from selfplay.league.schedule import Phase
from selfplay.learn.engine import Engine, Trainable
from selfplay.learn.learner import Learner
from selfplay.learn.policy import Policy
from selfplay.learn.warm_start import WarmStart
from selfplay.lm.adapters import Adapter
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
        self.snapshots = Snapshots(run, self.model) if run else None
        mixes = {name: settings.league for name, settings in experiment.policies.items()}
        self.league = League(game, experiment.side_owners, mixes)
        self.curriculum = experiment.new_curriculum()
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

    def _matches(self, pairings: Sequence[Pairing], seed: int) -> Iterator[Match]:
        experiment, game = self.experiment, self.experiment.game
        live = {name: policy.player() for name, policy in self.policies.items()}
        latest = {policy: live[name] for policy, name in experiment.owners.items()}
        owners, lessons = experiment.side_owners, self.curriculum.lessons(len(pairings))

        @cache  # one player for all its groups, so that their decisions are batched
        def player(name: str, opponent: Opponent) -> Player:
            if isinstance(opponent, int):
                assert self.snapshots is not None
                return replace(live[name], name=f"{name}@{opponent}", adapter=self.snapshots.adapter(name, opponent))
            return live[name] if opponent is None else BotPlayer(game, opponent)

        groups = self.ranks.turns(len(pairings))
        for group, deal in zip(groups, training_deals(game, seed, lessons, groups), strict=True):
            side, opponent = pairings[group]
            others = {
                other: player(name, opponent)
                for other, name in owners.items()
                if other != side and opponent is not None
            }
            lineup = {**latest, **others, **self.frozen}
            yield from deal_group(game, lineup, "train", seed, group, experiment.schedule.group_size, deal)

    def _take_note(self, pairings: Sequence[Pairing], episodes: Sequence[Episode]) -> None:
        """The league and the curriculum see every rank's matches, in the same order on each."""
        counted = [episode for episode in episodes if episode.counts]
        results = [(e.group, (e.group, side_returns(self.experiment.game, e))) for e in counted]
        self.league.record(pairings, self.ranks.in_order(results))
        measured = self.ranks.in_order([(episode.group, self.curriculum.measure(episode)) for episode in counted])
        self.curriculum.record([value for value in measured if value is not None])

    def step(self, phase: Phase, seed: int, measure_kl: bool = False) -> tuple[list[Episode], StepMetrics]:
        """The episodes are this rank's, and the metrics everyone's."""
        started, computed = time.perf_counter(), self.model.tokens_computed
        pairings = self.league.draw(phase.learners, self.experiment.groups(phase), seed)
        episodes = play(self._matches(pairings, seed), self.in_flight)
        self._take_note(pairings, episodes)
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
