"""A training config, checked whole before any model loads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from selfplay.config import ModelConfig, PolicyOverrides, SamplingConfig, TrainConfig, WarmStartConfig
from selfplay.core.errors import SelfplayError, unknown
from selfplay.core.game import Game
from selfplay.league.schedule import Schedule, make_schedule
from selfplay.learn.algorithm import Algorithm, make_algorithm
from selfplay.players.sources import Source, models_of, read_sources


class PolicySettings(NamedTuple):
    algorithm: Algorithm
    sampling: SamplingConfig
    evaluation_sampling: SamplingConfig
    warm_start: WarmStartConfig


@dataclass(frozen=True)
class Experiment:
    config: TrainConfig
    game: Game
    schedule: Schedule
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
        for name in config.policies:
            if name not in game.policy_names:
                raise SelfplayError(f"policies: {unknown('policy', name, game.policy_names)}")
        frozen = read_sources(game, config.assigned_players, config.model)
        policies = {name: _settings(config, name) for name in game.policy_names if name not in frozen}
        if not policies:
            raise SelfplayError("`players` assigns every policy, so none is left to train")
        for name, settings in policies.items():
            if settings.warm_start.bot not in (None, *game.all_bots):
                raise SelfplayError(f"warm_start.bot: {unknown('bot', settings.warm_start.bot, game.all_bots)}")
            if (count := settings.algorithm.minibatches) > schedule.groups:
                raise SelfplayError(
                    f"algorithm.minibatches={count} for {name} exceeds schedule.groups={schedule.groups}"
                )
        return cls(config, game, schedule, policies, frozen)

    @property
    def models(self) -> list[ModelConfig]:
        """All that the run loads."""
        return [self.config.model, *models_of(self.frozen)]

    def resolved(self) -> dict[str, Any]:
        """Every setting, defaults included, as plain data."""
        return self.config.model_dump(mode="json") | {
            "env": {"name": self.config.env.name, **self.game.options.model_dump(mode="json")},
            "algorithm": make_algorithm(self.config.algorithm.model_dump()).model_dump(mode="json"),
            "schedule": self.schedule.model_dump(mode="json"),
        }


def _settings(config: TrainConfig, policy: str) -> PolicySettings:
    own, section = config.policies.get(policy, PolicyOverrides()), f"policies.{policy}"
    sampling = SamplingConfig.read({**config.sampling.model_dump(), **own.sampling}, f"{section}.sampling")
    return PolicySettings(
        make_algorithm({**config.algorithm.model_dump(), **own.algorithm}, f"{section}.algorithm"),
        sampling,
        SamplingConfig.read({**sampling.model_dump(), **config.evaluation.sampling}, "evaluation.sampling"),
        WarmStartConfig.read({**config.warm_start.model_dump(), **own.warm_start}, f"{section}.warm_start"),
    )
