"""Builds players, loading each base model once and only when someone needs it."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING

from selfplay.arena.seating import Lineup
from selfplay.config.commands import CommandConfig
from selfplay.config.sections import ModelConfig, RemoteConfig, SamplingConfig
from selfplay.core.decision import Decision
from selfplay.core.episode import Player, Reply
from selfplay.core.game import Game
from selfplay.players.bot import BotPlayer
from selfplay.players.lookup import LOOKUP_FILE, LookupPlayer, read_table
from selfplay.players.measured import PRECISION_KEYS
from selfplay.players.sources import NETWORK_FILE, SMALL_FILES, ModelSource, RemoteSource, SmallSource, Source
from selfplay.players.tabular import TabularPlayer, read_parameters
from selfplay.runs.folder import RunFolder
from selfplay.runs.usage import UsageMeter
from selfplay.support.errors import SelfplayError

if TYPE_CHECKING:
    from selfplay.lm.model import LanguageModel
    from selfplay.lm.sampling.sampler import LocalSampler
    from selfplay.players.endpoint import Endpoint

log = logging.getLogger(__name__)

_MAX_IN_FLIGHT = 1024


class _ByPolicy:
    """A run's policies in one seat, each answering when the seat is dealt one of its roles."""

    def __init__(self, name: str, game: Game, players: Mapping[str, Player]) -> None:
        self.name = name
        self._by_role = {role: players[policy] for role, policy in game.policies.items() if policy in players}

    def check(self, decision: Decision) -> None:
        if check := getattr(self._by_role[decision.role], "check", None):
            check(decision)

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        indices_by_player = defaultdict(list)
        for index, decision in enumerate(decisions):
            indices_by_player[self._by_role[decision.role]].append(index)
        replies: dict[int, Reply] = {}
        for player, indices in indices_by_player.items():
            answers = player.answer([decisions[index] for index in indices], [seeds[index] for index in indices])
            replies.update(zip(indices, answers, strict=True))
        return [replies[index] for index in range(len(decisions))]


class Roster:
    def __init__(self, game: Game, config: CommandConfig | None = None, run_path: Path | None = None) -> None:
        """The endpoints' usage is recorded in `run_path`."""
        self._game, self._config, self._meter = game, config, UsageMeter(run_path)
        self.server_gap: float | None = None
        """The gap between vLLM's log-probabilities and the trainer's at start-up."""
        self._endpoints: dict[RemoteSource, Endpoint] = {}
        self._models: list[LanguageModel] = []
        self.samplers: dict[ModelConfig, LocalSampler] = {}
        self.versions: dict[str, list[str]] = {}
        """The versions of each saved player's adapters or files."""
        self._bot = cache(lambda name: BotPlayer(game, name))

    def model(
        self, config: ModelConfig, sharded: bool = False, spread: Callable[["LanguageModel"], None] | None = None
    ) -> "LanguageModel":
        # Imported here so that matches between bots start without torch.
        from selfplay.lm.loading import check_calls_tools, load_model

        for model in self._models:
            if model.serves(config):
                return model
        if self._game.uses_tools:
            check_calls_tools(config)
        self._models.append(load_model(config, sharded, spread))
        return self._models[-1]

    def revision(self, config: ModelConfig) -> str | None:
        """Return a model's commit, if it has been loaded from the hub."""
        return next((model.revision for model in self._models if model.serves(config)), None)

    def sampler(self, config: ModelConfig) -> "LocalSampler":
        from selfplay.lm.sampling.predictor import Predictor
        from selfplay.lm.sampling.sampler import LocalSampler

        model = self.model(config)
        if (config := model.config) not in self.samplers:
            predictor, command = Predictor(model), self._config
            if command and command.is_served(config):
                from selfplay.lm.sampling.vllm.check import check_agreement
                from selfplay.lm.sampling.vllm.sampler import VllmSampler

                self.samplers[config] = served = VllmSampler(predictor, command.sampler)
                self.server_gap = check_agreement(served)
            else:
                self.samplers[config] = LocalSampler(predictor)
        return self.samplers[config]

    def close(self) -> None:
        for sampler in self.samplers.values():
            sampler.close()

    def lineup(
        self, sources: Mapping[str, Source], settings: SamplingConfig, greedy: bool = False, as_measured: bool = True
    ) -> Lineup:
        """Build the players. A policy from a run uses that run's sampling, unless `as_measured` is off (a teacher)."""
        lineup = {}
        for key, source in sources.items():
            sampling = settings
            if isinstance(source, ModelSource) and as_measured:
                source, sampling = self._as_measured(key, source, settings)
            lineup[key] = self._player(key, source, sampling, greedy)
        return lineup

    def _as_measured(
        self, key: str, source: ModelSource, settings: SamplingConfig
    ) -> tuple[ModelSource, SamplingConfig]:
        """Apply the run's settings, except the keys in `players_follow`. Seats not in `players` are `from_run`'s."""
        overridden: Sequence[str] = ()
        if (config := self._config) and source.adapters:
            overridden = (config.players_follow or {}).get(key if key in config.assigned_players else "from_run", ())
            precision = {name: getattr(config.model, name) for name in PRECISION_KEYS if f"model.{name}" in overridden}
            if precision.get("four_bit", source.model.four_bit) != source.model.four_bit:
                log.warning("players.%s was measured with model.four_bit=%s, but not here", key, source.model.four_bit)
            source = source._replace(model=source.model.model_copy(update=precision))
        from_run = {name: value for name, value in source.sampling.items() if f"sampling.{name}" not in overridden}
        return source, SamplingConfig.read(settings.model_dump() | from_run, "sampling")

    def _player(self, key: str, source: Source, settings: SamplingConfig, greedy: bool) -> Player:
        if isinstance(source, str):
            return self._bot(source)
        game = self._game
        budget = game.judges.get(game.policies.get(key, key))
        if isinstance(source, SmallSource):
            return self._small_player(key, source, greedy or budget is not None)
        if budget is not None:
            settings, greedy = SamplingConfig(max_tokens=budget), True
        elif key in game.officials:
            greedy = False  # they act in evaluation as they do in training
        if isinstance(source, RemoteSource):
            from selfplay.players.remote import RemotePlayer

            game_counts = budget is not None and hasattr(game.options, "max_failures")
            return RemotePlayer(self._endpoint(source), settings, greedy, counts_failures=not game_counts)
        return self._model_player(key, source, settings, greedy)

    def _endpoint(self, source: RemoteSource) -> "Endpoint":
        from selfplay.players.endpoint import Endpoint, refuse_shared_key

        if source not in self._endpoints:
            config = self._config
            continued = bool(config and config.run_dir and RunFolder(config.run_dir.expanduser()).has_begun)
            settings = config.remote if config else RemoteConfig()
            refuse_shared_key([*self._endpoints, source], settings)
            self._endpoints[source] = Endpoint(source, settings, continued, self._meter)
        return self._endpoints[source]

    def _small_player(self, key: str, source: SmallSource, greedy: bool) -> Player:
        name = f"saved policy as {key}"
        players = {policy: self._saved(name, policy, folder, greedy) for policy, folder in source.folders.items()}
        files = [folder / file for folder in source.folders.values() for file in SMALL_FILES]
        self.versions[key] = [blake2b(file.read_bytes(), digest_size=8).hexdigest() for file in files if file.exists()]
        return self._in_one_seat(name, players)

    def _saved(self, name: str, policy: str, folder: Path, greedy: bool) -> Player:
        game = self._game
        if (folder / LOOKUP_FILE).exists():
            return LookupPlayer(name, read_table(folder), greedy)
        if (folder / NETWORK_FILE).exists():
            from selfplay.players.network import Network, NetworkPlayer

            network = Network.of(game)
            return NetworkPlayer(name, game, network.options, network.layers(network.read(folder)), greedy)
        if policy not in game.tabular:
            raise SelfplayError(f"{folder} is a tabular policy, and {game.name} has none for {policy}")
        return TabularPlayer(name, game.tabular[policy], read_parameters(game.tabular[policy], folder), greedy)

    def _in_one_seat(self, name: str, players: Mapping[str, Player]) -> Player:
        return next(iter(players.values())) if len(players) == 1 else _ByPolicy(name, self._game, players)

    def _model_player(self, key: str, source: ModelSource, settings: SamplingConfig, greedy: bool) -> Player:
        from selfplay.lm.hub import on_hub
        from selfplay.lm.lora.adapters import NO_ADAPTER, Adapter
        from selfplay.lm.player import ModelPlayer

        if source.trained_on not in (None, self._game.setting) and not greedy:
            log.warning("players.%s was trained on '%s' and now plays '%s'", key, source.trained_on, self._game.setting)
        for setting, value in source.sampling.items():
            if value != getattr(settings, setting, value) and not greedy:
                log.warning("players.%s was measured with sampling.%s=%s in its run, but not here", key, setting, value)
        source.check_base()
        sampler = self.sampler(source.model)
        model = sampler.predictor.model
        name = f"{source.model.name if on_hub(source.model) else Path(model.name_or_path).name} as {key}"
        adapters = {policy: model.lora.fit(Adapter.load(path), path) for policy, path in source.adapters.items()}
        self.versions[key] = [adapter.version for adapter in adapters.values()] or [NO_ADAPTER.version]
        players = {
            policy: ModelPlayer(name, model.chat, sampler, adapter, settings, greedy)
            for policy, adapter in (adapters or {key: NO_ADAPTER}).items()
        }
        return self._in_one_seat(name, players)

    def matches_that_fit(self, settings: SamplingConfig) -> int:
        """Return how many matches can be in flight without their contexts evicting each other."""
        most = _MAX_IN_FLIGHT
        for sampler in self.samplers.values():
            if kv_cache := sampler.predictor.cache:  # none with vLLM or batched rows
                from selfplay.players.footprint import tokens_per_match

                most = min(most, kv_cache.capacity // tokens_per_match(self._game, sampler.predictor.model, settings))
        return max(1, most)
