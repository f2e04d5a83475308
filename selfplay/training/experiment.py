"""A training config, checked whole before any model loads."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from selfplay.arena.seating import policy_of, sides
from selfplay.config import (
    MLP,
    SMALL_MODELS,
    TABULAR,
    LeagueConfig,
    ModelConfig,
    PolicyOverrides,
    SamplingConfig,
    TrainConfig,
    WarmStartConfig,
)
from selfplay.core.errors import SelfplayError, unknown
from selfplay.core.game import Game
from selfplay.data.chats import Chats, read_chats
from selfplay.league.curriculum import Curriculum
from selfplay.league.schedule import Phase, Schedule, make_schedule
from selfplay.learn.algorithm import Algorithm, make_algorithm
from selfplay.players.sources import Source, adapter_to_start_from, models_of, read_sources


class PolicySettings(NamedTuple):
    algorithm: Algorithm
    sampling: SamplingConfig
    evaluation_sampling: SamplingConfig
    warm_start: WarmStartConfig
    league: LeagueConfig
    first_adapter: Path | None
    small_model: str | None
    """None for an adapter on the language model."""
    chats: Chats | None


@dataclass(frozen=True)
class Experiment:
    config: TrainConfig
    game: Game
    schedule: Schedule
    owners: Mapping[str, str]
    """Which of `policies` plays each of the game's policies that is not frozen."""
    policies: Mapping[str, PolicySettings]
    """The policies that learn."""
    frozen: Mapping[str, Source]
    """Policies, roles and seats that `players` gives to someone else."""

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> "Experiment":
        config = TrainConfig.read(values)
        game = config.make_game()
        schedule = make_schedule(config.schedule.model_dump())
        make_algorithm(config.algorithm.model_dump())
        frozen = read_sources(game, {**game.officials, **config.assigned_players}, config.model)
        free = [policy_of(game, side) for side in sides(game) if not {side, policy_of(game, side)} & frozen.keys()]
        if not free:
            raise SelfplayError("`players` assigns every policy, so none is left to train")
        owners = schedule.owners(list(dict.fromkeys(free)))
        for name in config.policies:
            if name not in (*owners.values(), *frozen):
                raise SelfplayError(f"policies: {unknown('policy', name, set(owners.values()))}")
        policies = {name: _settings(config, game, schedule, name, policy) for policy, name in owners.items()}
        experiment = cls(config, game, schedule, owners, policies, frozen)
        for phase in experiment.phases:
            for name in phase.learners:
                _check_sizes(policies[name].algorithm, name, experiment.groups(phase), experiment.group_size(phase))
        experiment.new_curriculum()
        return experiment

    @property
    def phases(self) -> list[Phase]:
        return self.schedule.round(list(self.policies))

    def groups(self, phase: Phase) -> int:
        return phase.groups or self.schedule.groups

    def group_size(self, phase: Phase) -> int:
        return phase.group_size or self.schedule.group_size

    @property
    def side_owners(self) -> dict[str, str]:
        """The learning policy of each side that has one."""
        own = {side: policy_of(self.game, side) for side in sides(self.game) if side not in self.frozen}
        return {side: self.owners[policy] for side, policy in own.items() if policy in self.owners}

    def new_curriculum(self) -> Curriculum:
        return Curriculum(self.game, self.config.curriculum, list(self.policies))

    @property
    def matches_in_an_evaluation(self) -> int:
        settings = self.config.evaluation
        contests = 1 if settings.against == "rivals" else len(self.owners)
        return contests * ((1 + settings.both_ways) * settings.games + settings.validation_games)

    @property
    def rounds_between_evaluations(self) -> int:
        settings = self.config.evaluation
        if settings.budget is None:
            return 1
        trained = sum(phase.steps * self.groups(phase) * self.group_size(phase) for phase in self.phases)
        return max(1, math.ceil(self.matches_in_an_evaluation / (settings.budget * trained)))

    @property
    def models(self) -> list[ModelConfig]:
        """All that the run loads."""
        trained = any(settings.small_model is None for settings in self.policies.values())
        return [self.config.model] * trained + models_of(self.frozen)

    def resolved(self) -> dict[str, Any]:
        """Every setting, defaults included, as plain data."""
        return self.config.model_dump(mode="json") | {
            "env": {
                "name": self.config.env.name,
                **self.game.options.model_dump(mode="json"),
                **self.game.ablation.model_dump(mode="json"),
            },
            "algorithm": make_algorithm(self.config.algorithm.model_dump()).model_dump(mode="json"),
            "schedule": self.schedule.model_dump(mode="json"),
        }


def _settings(config: TrainConfig, game: Game, schedule: Schedule, name: str, policy: str) -> PolicySettings:
    own, section = config.policies.get(name, PolicyOverrides()), f"policies.{name}"
    sampling = SamplingConfig.read({**config.sampling.model_dump(), **own.sampling}, f"{section}.sampling")
    warm_start = WarmStartConfig.read({**config.warm_start.model_dump(), **own.warm_start}, f"{section}.warm_start")
    league = LeagueConfig.read({**config.league.model_dump(), **own.league}, f"{section}.league")
    _check_bots(game, "warm_start.bot", [warm_start.bot] if warm_start.bot else [])
    _check_bots(game, "league.bot_names", league.bot_names)
    if warm_start.data and not warm_start.max_steps:
        raise SelfplayError(f"warm_start.data is given, but warm_start.max_steps is 0 for {name}")
    small_model = own.model or (config.model.name if config.model.name in SMALL_MODELS else None)
    if small_model == TABULAR and (name not in game.tabular or config.algorithm.name == "ppo"):
        reason = (
            "has no value head for algo=ppo" if name in game.tabular else f"is not offered for {game.name}'s {name}"
        )
        raise SelfplayError(f"model=tabular {reason}")
    if small_model and warm_start.data:
        raise SelfplayError(f"warm_start.data is for a language model, and {name} is {small_model}")
    if config.sampler.name == "vllm" and not small_model and not 0.01 <= sampling.temperature <= 2:
        raise SelfplayError(f"sampling.temperature={sampling.temperature:g} for {name}: vLLM takes 0.01 to 2")
    if small_model == MLP and type(game).features is Game.features:
        raise SelfplayError(f"model=mlp needs a game that gives its state as numbers, and {game.name} does not")
    return PolicySettings(
        make_algorithm(_own_algorithm(config.algorithm.model_dump(), own.algorithm), f"{section}.algorithm"),
        sampling,
        SamplingConfig.read({**sampling.model_dump(), **config.evaluation.sampling}, "evaluation.sampling"),
        warm_start,
        schedule.opponents(league),
        adapter_to_start_from(game, warm_start.start_from, policy, config.model) if warm_start.start_from else None,
        small_model,
        read_chats(warm_start.data) if warm_start.data else None,
    )


def _own_algorithm(common: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    if own.get("name", common["name"]) != common["name"]:  # another algorithm inherits only what all have
        common = {key: value for key, value in common.items() if key in Algorithm.model_fields}
    merged = {**common, **own}
    if isinstance(own.get("anneal"), Mapping):
        merged["anneal"] = {**common.get("anneal", {}), **own["anneal"]}
    return merged


def _check_bots(game: Game, key: str, names: Sequence[str]) -> None:
    for name in names:
        try:
            game.bot(name)
        except SelfplayError as error:
            raise SelfplayError(f"{key}: {error}") from None


def _check_sizes(algorithm: Algorithm, policy: str, groups: int, group_size: int) -> None:
    if algorithm.minibatches > groups:
        raise SelfplayError(
            f"algorithm.minibatches={algorithm.minibatches} for {policy} exceeds schedule.groups={groups}"
        )
    if group_size < algorithm.smallest_group:
        raise SelfplayError(
            f"schedule.group_size={group_size}: {algorithm.name} compares the matches of a group, so it needs "
            f"{algorithm.smallest_group} or more. algo=reinforce and algo=ppo need no groups."
        )
