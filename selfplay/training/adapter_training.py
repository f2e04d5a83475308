"""Builds the LoRA policies, and holds what they share: base models, their samplers and the training engines."""

import logging
import os
from collections.abc import Collection, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from selfplay.cluster.ranks import Ranks
from selfplay.config.sections import ModelConfig
from selfplay.core.seeds import derive
from selfplay.learn.demonstrations import bot_teacher, chat_teacher
from selfplay.learn.engine import Engine, Trainable
from selfplay.learn.learner import Learner
from selfplay.learn.policies.adapter import AdapterPolicy, AdapterWeights
from selfplay.learn.warm_start import WarmStart
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.model import LanguageModel
from selfplay.lm.sampling.sampler import LocalSampler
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
        bases = {name: policy.model for name, policy in experiment.policies.items() if not policy.small_model}
        spread = self._shard_layers if stays_sharded else None
        # All weights load before any sampler is made, since a GPU's caches are sized from what is left.
        models = {roster.model(base, self._zero_stage == 3, spread) for base in bases.values()}
        for model in models:
            model.cache_share = 1 / len(models)
        self.samplers = {name: roster.sampler(base) for name, base in bases.items()}
        """Each policy's sampler, which those with the same base share."""
        self.sampler = next(iter(self.samplers.values()))
        self.model = self.sampler.predictor.model
        """These two are the first policy's, and so every policy's wherever a run must have one base."""
        self._initial = [
            self._initial_adapters([name for name in bases if bases[name] == base], base)
            for base in dict.fromkeys(bases.values())
        ]
        self.policies: dict[str, AdapterPolicy] = {}
        self._learning: dict[str, Adapter] = {}

    def _shard_layers(self, model: LanguageModel) -> None:
        os.environ.setdefault("DS_ACCELERATOR", model.device.type)
        from selfplay.learn.zero import ShardedLayers

        self._sharded = ShardedLayers(model, self._ranks, resident=True)

    def start(self) -> None:
        """Build an engine for each base and shape of adapter. Every rank must have loaded its models by now."""
        for adapters in self._initial:
            first, layout = next(iter(adapters.items()))
            predictor = self.samplers[first].predictor
            engine = Engine(predictor.model, predictor.cache, self._ranks, self._zero_stage, layout, self._sharded)
            self.policies |= {name: self._policy(name, adapter, engine) for name, adapter in adapters.items()}

    @property
    def _by_sampler(self) -> dict[LocalSampler, list[str]]:
        samplers = self.samplers
        return {sampler: [name for name in samplers if samplers[name] is sampler] for sampler in samplers.values()}

    def begin_step(self, learners: Collection[str]) -> None:
        self._learning = {name: policy.adapter for name, policy in self.policies.items() if name in learners}
        for sampler, names in self._by_sampler.items():
            sampler.predictor.begin_step([self._learning[name] for name in names if name in self._learning])

    def end_step(self) -> None:
        while self._learning:
            name, before = self._learning.popitem()
            self.samplers[name].predictor.recurring.end_step(before.version, self.policies[name].adapter.version)

    def memo_json(self) -> list[Any] | dict[str, list[Any]]:
        """Serialise the memo of the one base, or those of several, each under its first policy's name."""
        memos = {names[0]: sampler.predictor.memo_json() for sampler, names in self._by_sampler.items()}
        return memos if len(memos) > 1 else memos.popitem()[1]

    def load_memo(self, stored: list[Any] | dict[str, list[Any]]) -> None:
        memos = stored if isinstance(stored, dict) else {next(iter(self.samplers)): stored}
        for sampler, names in self._by_sampler.items():
            sampler.predictor.load_memo(memos.get(names[0], []))

    @property
    def versions(self) -> Collection[str]:
        return {
            adapter.version
            for policy in self.policies.values()
            for adapter in (policy.adapter, policy.weights.reference)
        }

    def _initial_adapters(self, names: Sequence[str], base: ModelConfig) -> dict[str, Adapter]:
        """Create one engine's initial adapters in one shape: the config's, widened to fit any loaded one."""
        config, lora = self._experiment.config, self.samplers[names[0]].predictor.model.lora
        paths = {name: self._experiment.policies[name].first_adapter for name in names}
        starts = {name: lora.fit(Adapter.load(path), path) for name, path in paths.items() if path}
        rank = max([base.lora_rank, *(start.rank for start in starts.values())])
        extra_layers = {layer for start in starts.values() for layer in start.factors} - set(lora.targets)
        if refused := sorted(extra_layers - set(lora.trainable)):
            raise SelfplayError(f"warm_start.start_from adapts {refused[0]}, on which PEFT would not load the result")
        if (extra_layers or rank > base.lora_rank) and self._ranks.leads:
            log.warning(
                "To hold warm_start.start_from, adapters have rank %d on %d layers",
                rank,
                len(lora.targets) + len(extra_layers),
            )
        alpha = base.lora_alpha * (rank / base.lora_rank)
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
        weights = AdapterWeights(engine, self.samplers[name], trainable, adapter)
        return AdapterPolicy(
            weights=weights,
            sampler=self.samplers[name],
            sampling=settings.sampling,
            evaluation_sampling=settings.evaluation_sampling,
            learner=Learner(name, settings.algorithm, weights, settings.sampling.max_tokens),
            warm_start=WarmStart(teacher, settings.warm_start, derive(seed, "warm_start", name), trainable, engine),
        )
