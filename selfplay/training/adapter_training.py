"""Builds the LoRA policies, and holds what they share: the base model, its sampler and the training engine."""

import logging
import os
from collections.abc import Collection
from importlib.util import find_spec
from typing import TYPE_CHECKING

from selfplay.cluster.ranks import Ranks
from selfplay.core.seeds import derive
from selfplay.learn.demonstrations import bot_teacher, chat_teacher
from selfplay.learn.engine import Engine, Trainable
from selfplay.learn.learner import Learner
from selfplay.learn.policies.adapter import AdapterPolicy, AdapterWeights
from selfplay.learn.warm_start import WarmStart
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.model import LanguageModel
from selfplay.players.bot import BotPlayer
from selfplay.players.roster import Roster
from selfplay.support.errors import SelfplayError
from selfplay.training.experiment import Experiment

if TYPE_CHECKING:
    from selfplay.learn.zero import ShardedLayers

log = logging.getLogger(__name__)


class AdapterTraining:
    def __init__(self, experiment: Experiment, roster: Roster, ranks: Ranks) -> None:
        config = experiment.config
        self._experiment, self._ranks = experiment, ranks
        self._zero_stage = config.distributed.zero_stage if ranks.size > 1 else 0
        if self._zero_stage and not find_spec("deepspeed"):
            raise SelfplayError(f"distributed={config.distributed.name} needs DeepSpeed: pip install '.[deepspeed]'")
        self._sharded: ShardedLayers | None = None
        stays_sharded = self._zero_stage == 3 and config.sampler.name == "vllm"
        self.sampler = roster.sampler(
            config.model, self._zero_stage == 3, self._shard_layers if stays_sharded else None
        )
        self.model = self.sampler.predictor.model
        self._initial = self._initial_adapters()
        self.policies: dict[str, AdapterPolicy] = {}
        self._learning: dict[str, Adapter] = {}

    def _shard_layers(self, model: LanguageModel) -> None:
        os.environ.setdefault("DS_ACCELERATOR", model.device.type)
        from selfplay.learn.zero import ShardedLayers

        self._sharded = ShardedLayers(model, self._ranks, resident=True)

    def start(self) -> None:
        """Build the engine. Every rank must have loaded its models by now."""
        layout = next(iter(self._initial.values()), None)
        engine = Engine(self.model, self.sampler.predictor.cache, self._ranks, self._zero_stage, layout, self._sharded)
        self.policies = {name: self._policy(name, adapter, engine) for name, adapter in self._initial.items()}

    def begin_step(self, learners: Collection[str]) -> None:
        self._learning = {name: policy.adapter for name, policy in self.policies.items() if name in learners}
        self.sampler.predictor.begin_step(list(self._learning.values()))

    def end_step(self) -> None:
        while self._learning:
            name, before = self._learning.popitem()
            self.sampler.predictor.recurring.end_step(before.version, self.policies[name].adapter.version)

    @property
    def versions(self) -> Collection[str]:
        return {
            adapter.version
            for policy in self.policies.values()
            for adapter in (policy.adapter, policy.weights.reference)
        }

    def _initial_adapters(self) -> dict[str, Adapter]:
        """Create the initial adapters in one shape for the one engine: the config's, widened to fit any loaded one."""
        config, lora = self._experiment.config, self.model.lora
        paths = {
            name: policy.first_adapter for name, policy in self._experiment.policies.items() if not policy.small_model
        }
        starts = {name: lora.fit(Adapter.load(path), path) for name, path in paths.items() if path}
        rank = max([config.model.lora_rank, *(start.rank for start in starts.values())])
        extra_layers = {layer for start in starts.values() for layer in start.factors} - set(lora.targets)
        if refused := sorted(extra_layers - set(lora.trainable)):
            raise SelfplayError(f"warm_start.start_from adapts {refused[0]}, on which PEFT would not load the result")
        if (extra_layers or rank > config.model.lora_rank) and self._ranks.leads:
            log.warning(
                "To hold warm_start.start_from, adapters have rank %d on %d layers",
                rank,
                len(lora.targets) + len(extra_layers),
            )
        alpha = config.model.lora_alpha * (rank / config.model.lora_rank)
        new = {
            name: lora.new_adapter(rank, alpha, derive(config.seed, "adapter", name), extra_layers) for name in paths
        }
        return new | {name: start.within(new[name]) for name, start in starts.items()}

    def _policy(self, name: str, adapter: Adapter, engine: Engine) -> AdapterPolicy:
        experiment, trainable = self._experiment, Trainable(adapter)
        game, settings, seed = experiment.game, experiment.policies[name], experiment.config.seed
        roles = {role for role, policy in game.policies.items() if experiment.owners.get(policy) == name}
        bot = BotPlayer(game, settings.warm_start.bot or game.reference_bot)
        teacher = chat_teacher(settings.chats, game, roles) if settings.chats else bot_teacher(game, name, roles, bot)
        weights = AdapterWeights(engine, self.sampler, trainable, adapter)
        return AdapterPolicy(
            weights=weights,
            sampler=self.sampler,
            sampling=settings.sampling,
            evaluation_sampling=settings.evaluation_sampling,
            learner=Learner(name, settings.algorithm, weights, settings.sampling.max_tokens),
            warm_start=WarmStart(teacher, settings.warm_start, derive(seed, "warm_start", name), trainable, engine),
        )
