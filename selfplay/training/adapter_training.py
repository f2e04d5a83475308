"""What the policies on the language model share: the model, its sampler and the training engine."""

from collections.abc import Collection
from importlib.util import find_spec

from selfplay.core.errors import SelfplayError
from selfplay.core.ranks import Ranks
from selfplay.core.seeds import derive
from selfplay.learn.engine import Engine, Trainable
from selfplay.learn.learner import Learner
from selfplay.learn.policies.adapter import AdapterPolicy, AdapterWeights
from selfplay.learn.warm_start import WarmStart, bot_teacher, chat_teacher
from selfplay.lm.adapters import Adapter
from selfplay.players.bot import BotPlayer
from selfplay.players.roster import Roster
from selfplay.training.experiment import Experiment


class AdapterTraining:
    def __init__(self, experiment: Experiment, roster: Roster, ranks: Ranks) -> None:
        config = experiment.config
        self._experiment, self._ranks = experiment, ranks
        self._zero_stage = config.distributed.zero_stage if ranks.size > 1 else 0
        if self._zero_stage and not find_spec("deepspeed"):
            raise SelfplayError(f"distributed={config.distributed.name} needs DeepSpeed: pip install '.[deepspeed]'")
        self.sampler = roster.sampler(config.model, sharded=self._zero_stage == 3)
        self.model = self.sampler.predictor.model
        self._first = {n: self._first_adapter(n) for n, own in experiment.policies.items() if not own.small_model}
        self.policies: dict[str, AdapterPolicy] = {}

    def start(self) -> None:
        """Build the engine. Every rank must have loaded its models by now."""
        engine = Engine(self.model, self.sampler.predictor.cache, self._ranks, self._zero_stage)
        self.policies = {name: self._policy(name, adapter, engine) for name, adapter in self._first.items()}

    @property
    def versions(self) -> Collection[str]:
        return {adapter.version for own in self.policies.values() for adapter in (own.adapter, own.weights.reference)}

    def _first_adapter(self, name: str) -> Adapter:
        config, lora = self._experiment.config, self.model.lora
        new = lora.new_adapter(config.model.lora_rank, config.model.lora_alpha, derive(config.seed, "adapter", name))
        if not (path := self._experiment.policies[name].first_adapter):
            return new
        adapter = lora.fit(Adapter.load(path), path)
        if (adapter.rank, adapter.alpha, adapter.factors.keys()) != (new.rank, new.alpha, new.factors.keys()):
            raise SelfplayError(
                f"warm_start.start_from: {path} must adapt every linear layer, at model.lora_rank={new.rank} and "
                f"model.lora_alpha={new.alpha:g}; it has rank {adapter.rank} and alpha {adapter.alpha:g}"
            )
        return adapter

    def _policy(self, name: str, adapter: Adapter, engine: Engine) -> AdapterPolicy:
        experiment, trainable = self._experiment, Trainable(adapter)
        game, settings, seed = experiment.game, experiment.policies[name], experiment.config.seed
        roles = {role for role, policy in game.policies.items() if experiment.owners.get(policy) == name}
        bot = BotPlayer(game, settings.warm_start.bot or game.reference_bot)
        teacher = chat_teacher(settings.chats) if settings.chats else bot_teacher(game, name, roles, bot)
        weights = AdapterWeights(engine, self.sampler, trainable, adapter)
        return AdapterPolicy(
            weights=weights,
            sampler=self.sampler,
            sampling=settings.sampling,
            evaluation_sampling=settings.evaluation_sampling,
            learner=Learner(name, settings.algorithm, weights, settings.sampling.max_tokens),
            warm_start=WarmStart(teacher, settings.warm_start, derive(seed, "warm_start", name), trainable, engine),
        )
