"""Each command's whole config, made of the sections."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from selfplay.config.sections import (
    SMALL_MODELS,
    Count,
    CurriculumConfig,
    DistributedConfig,
    EvaluationConfig,
    Games,
    LeagueConfig,
    LoggerConfig,
    ModelConfig,
    NonNegative,
    ObjectiveConfig,
    RemoteConfig,
    RowsConfig,
    SamplerConfig,
    SamplingConfig,
    Threads,
    WarmStartConfig,
    one_or_several,
)
from selfplay.core.game import Game
from selfplay.core.options import Options
from selfplay.core.plugins import Spec, name_and_options
from selfplay.games import make_game


def with_name(section: Any) -> Any:
    """Turn a section's `_target_` into its `name`."""
    if not (isinstance(section, Mapping) and "_target_" in section):
        return section
    name, options = name_and_options(section)
    return {"name": name, **options}


class _Named(Options):
    """A section whose other keys are checked by the game, algorithm or schedule that it names."""

    model_config = ConfigDict(extra="allow")

    name: str

    _target_is_the_name = model_validator(mode="before")(with_name)


class CommandConfig(Options):
    env: _Named
    model: ModelConfig
    players: Mapping[str, str | None] = {}
    players_follow: Mapping[str, tuple[str, ...]] | None = None
    """A seated run or adapter plays as it was measured, but for these keys. None is a run's from before this key."""
    bots: Mapping[str, Spec] = {}
    seed: int = 0
    run_dir: Path | None = None
    distributed: DistributedConfig = DistributedConfig()
    sampling: SamplingConfig = SamplingConfig()
    remote: RemoteConfig = RemoteConfig()
    sampler: SamplerConfig = SamplerConfig()
    threads: Threads | None = None
    matches_in_flight: Count | None = None
    logged_episodes: int = Field(default=2, ge=0)
    keep_completions_mb: NonNegative = 1000
    from_run: str | None = None
    verbose: bool = False
    quiet: bool = False

    def make_game(self) -> Game:
        game = make_game(**self.env.model_dump())
        for name, spec in self.bots.items():
            game.add_bot(name, spec)
        return game

    @property
    def assigned_players(self) -> dict[str, str]:
        return {key: spec for key, spec in self.players.items() if spec is not None}

    def is_served(self, model: ModelConfig) -> bool:
        """The vLLM servers hold `model`. Any other samples in this process."""
        return self.sampler.name == "vllm" and (model.name, model.four_bit) == (self.model.name, self.model.four_bit)

    def keeps_completions(self, game: Game) -> bool:
        return game.keeps_completions and self.keep_completions_mb > 0

    def players_of(self, game: Game) -> dict[str, str]:
        """For every policy: the assigned player, an official's own, or the reference bot."""
        return {**dict.fromkeys(game.policy_names, game.reference_bot), **game.officials, **self.assigned_players}


class CheatsConfig(Options):
    matches: int = Field(default=200, ge=0, le=100_000)
    search: int = Field(default=40, ge=0)
    strict: bool = False


class CheckConfig(CommandConfig):
    matches: Count = 20
    show: bool = False
    cheats: CheatsConfig = CheatsConfig()


class PlayConfig(CommandConfig):
    seat: str | None = None
    deal: int | None = None


class ServeConfig(CommandConfig):
    seat: str | None = None
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    max_clients: Count = 64
    max_message_bytes: int = Field(default=65_536, ge=1024)


class EvaluateConfig(CommandConfig):
    games: Games = 1000
    both_ways: bool = True
    hooks: tuple[Spec, ...] = ()


class CrossplayConfig(Options):
    runs: Annotated[tuple[Path, ...], BeforeValidator(one_or_several)] = Field(min_length=1)
    games: Games = 200
    budget: int = Field(default=20_000, ge=0)
    sampled: bool = False
    seed: int = 0
    folder: Path | None = None
    env: Mapping[str, Any] = {}
    players: Mapping[str, str] = {}
    bots: Mapping[str, Spec] = {}
    """These three depart from the runs' own. Code and addresses must be named here to be used."""
    device: str = "auto"
    threads: Threads | None = None


class PolicyOverrides(Options):
    model: str | Mapping[str, Any] | None = None
    """One of `SMALL_MODELS`, or the keys in which the policy's base model departs from `model`."""
    league: Mapping[str, Any] = {}
    algorithm: Mapping[str, Any] = {}
    sampling: Mapping[str, Any] = {}
    warm_start: Mapping[str, Any] = {}

    @field_validator("model", mode="before")
    @classmethod
    def _read_model(cls, model: Any) -> Any:
        if model is None or model in SMALL_MODELS:
            return model
        if not isinstance(model, Mapping) or "name" not in model:
            raise ValueError("give it a preset, as in `model=`, or a `name`: a hub id or a local folder")
        if "device" in model:
            raise ValueError("all models of a run share model.device")
        read = ModelConfig.model_validate(model)
        return read.name if read.name in SMALL_MODELS else read.model_dump(mode="json", include=set(model))


class TrainConfig(CommandConfig):
    algorithm: _Named
    schedule: _Named
    rounds: int = Field(default=5, ge=0)
    epochs: Annotated[float, Field(gt=0, le=10_000, strict=True)] | None = None
    """If this is given, it decides `rounds`."""
    rows: RowsConfig = RowsConfig()
    warm_start: WarmStartConfig = WarmStartConfig()
    league: LeagueConfig = LeagueConfig()
    curriculum: CurriculumConfig = CurriculumConfig()
    policies: Mapping[str, PolicyOverrides] = {}
    evaluation: EvaluationConfig = EvaluationConfig()
    exploiting: str | None = None
    """In a run of `selfplay exploit`, the key of `players` that is attacked."""
    logger: LoggerConfig = LoggerConfig()
    checkpoint_seconds: NonNegative = 300
    keep_checkpoints: Count = 2
    keep_snapshots: Count = 100
    keep_episode_rounds: Count = 100
    objective: ObjectiveConfig = ObjectiveConfig()
    experiment: str | None = None
    """The preset that the run began from: "none" if there was none, and None if that was not recorded."""

    @property
    def own_bases(self) -> dict[str, ModelConfig]:
        """The base model of each policy that names one."""
        models = {name: policy.model for name, policy in self.policies.items()}
        return {name: self.model.with_departures(keys) for name, keys in models.items() if isinstance(keys, Mapping)}
