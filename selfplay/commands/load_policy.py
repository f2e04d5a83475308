"""`selfplay.load_policy` loads a trained policy for use from Python."""

from collections.abc import Mapping
from functools import cached_property
from itertools import count
from typing import Any

from selfplay.commands.compose.composition import compose_config
from selfplay.commands.compose.habits import as_overrides
from selfplay.commands.compose.inheriting import training_run
from selfplay.commands.compose.overrides import typed_keys
from selfplay.config.commands import PlayConfig
from selfplay.config.sections import ModelConfig, SamplingConfig
from selfplay.core.decision import Decision, Messages
from selfplay.core.episode import Player
from selfplay.core.forms import Choice, Text
from selfplay.core.game import Game
from selfplay.core.seeds import derive
from selfplay.players.measured import PRECISION_KEYS
from selfplay.players.roster import Roster
from selfplay.players.sources import ModelSource, run_source
from selfplay.support.errors import SelfplayError


class LoadedPolicy:
    """Call it with a decision, a list of chat messages or one user message, and it returns its reply."""

    def __init__(self, spec: str, policy: str | None, greedy: bool, settings: Mapping[str, Any]) -> None:
        run, snapshot = training_run(spec)
        self.name = policy or run.only_policy()
        self._spec, self._settings, self._calls = spec, settings, count()
        words = as_overrides((), {key: value for key, value in settings.items() if key in ("model", "seed")})
        named = compose_config("play", words)
        self._seed = named["seed"]
        source = run_source(run, snapshot, [self.name], ModelConfig.read(named["model"], "model"))
        if isinstance(source, ModelSource):
            precision = {key: named["model"][key] for key in PRECISION_KEYS if f"model.{key}" in typed_keys(words)}
            source = source._replace(model=source.model.model_copy(update=precision))
            sampling = SamplingConfig.read({**source.sampling, **settings.get("sampling", {})}, "sampling")
            self._player = _model_player(self.name, source, sampling, greedy)
        else:
            self._player = Roster(self.game).lineup({self.name: source}, SamplingConfig(), greedy)[self.name]

    @cached_property
    def game(self) -> Game:
        """This is the run's game. If that has code of a user's, `load_policy` must be given it, as in `env={...}`."""
        words = as_overrides((), {"from_run": self._spec, **self._settings})
        return PlayConfig.read(compose_config("play", words)).make_game()

    def __call__(self, asked: Decision | Messages | str, options: tuple[str, ...] = ()) -> str:
        """The reply to a chat is free text, or else one of `options`."""
        if not isinstance(asked, Decision):
            messages = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
            asked = Decision(0, self.name, Choice(options) if options else Text(), messages, list)
        (reply,) = self._player.answer([asked], [derive("loaded", self._seed, next(self._calls))])
        if reply.failure:
            raise SelfplayError(f"{self.name} could not reply: {reply.failure}")
        return reply.text


def _model_player(name: str, source: ModelSource, sampling: SamplingConfig, greedy: bool) -> Player:
    """A language model needs no game, so it can chat without the game's data and code."""
    from selfplay.lm.loading import load_model
    from selfplay.lm.lora.adapters import Adapter
    from selfplay.lm.player import ModelPlayer
    from selfplay.lm.sampling.predictor import Predictor
    from selfplay.lm.sampling.sampler import LocalSampler

    source.check_base()
    model, folder = load_model(source.model), source.adapters[name]
    adapter = model.lora.fit(Adapter.load(folder), folder)
    return ModelPlayer(name, model.chat, LocalSampler(Predictor(model)), adapter, sampling, greedy)
