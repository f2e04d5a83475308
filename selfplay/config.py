"""The typed settings of a run. Entry points compose them with Hydra and validate them here, once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from selfplay.core.game import Game
from selfplay.core.options import Options
from selfplay.games import make_game

Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Decay = Annotated[float, Field(ge=0, lt=1)]

TINY = "tiny"
"""The name of the small random model."""


class ModelConfig(Options):
    name: str = Field(min_length=1)
    revision: str | None = None
    lora_rank: Count = 8
    lora_alpha: Positive = 16
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    attention: Literal["auto", "tiled", "varlen", "flash", "plain"] = "auto"
    chunk_tokens: Count | None = None
    cache_mb: Positive = 2048
    reuse_mb: NonNegative = 1024
    gradient_checkpointing: bool = False


class SamplingConfig(Options):
    temperature: Positive = 1.0
    max_tokens: Count = 64
    reasoning_tokens: int = Field(default=0, ge=0)
    constrained: bool = True


class OptimizerConfig(Options):
    learning_rate: Positive = 3e-4
    betas: tuple[Decay, Decay] = (0.5, 0.99)
    eps: Positive = 1e-8
    max_grad_norm: Positive = 1.0


class AlgorithmConfig(OptimizerConfig):
    """What all algorithms share. Each algorithm's module adds its own keys."""

    name: str
    epochs: Count = 1
    minibatches: Count = 1
    kl: NonNegative = 0.0
    entropy: NonNegative = 0.0
    shuffle_rewards: bool = False


class WarmStartConfig(OptimizerConfig):
    max_steps: int = Field(default=0, ge=0)
    bot: str | None = None
    matches: Count = 4
    check_every: Count = 10
    check_matches: Count = 200
    patience: Count = 2
    tolerance: Share = 0.01


class ScheduleConfig(Options):
    """What all schedules share. Each schedule's module adds its own keys."""

    name: str
    steps: Count = 8
    groups: Count = 32
    group_size: Count = 8
    bot_share: Share = 0.0


class EvaluationConfig(Options):
    games: int = Field(default=1000, ge=0)
    validation_games: int = Field(default=250, ge=0)
    sampling: Mapping[str, Any] = {}
    """Where evaluation departs from each policy's own sampling."""


class LoggerConfig(Options):
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str = "selfplay"
    entity: str | None = None
    group: str | None = None


class DistributedConfig(Options):
    name: Literal["ddp", "zero1", "zero2", "zero3"] = "ddp"
    timeout_seconds: Positive = 1800

    @property
    def zero_stage(self) -> int:
        return 0 if self.name == "ddp" else int(self.name[-1])


class _Named(Options):
    """A section whose other keys are checked by the game, algorithm or schedule that it names."""

    model_config = ConfigDict(extra="allow")

    name: str


class CommandConfig(Options):
    env: _Named
    model: ModelConfig
    players: Mapping[str, str | None] = {}
    seed: int = 0
    run_dir: Path | None = None
    distributed: DistributedConfig = DistributedConfig()
    threads: Count | None = None
    matches_in_flight: Count | None = None
    logged_episodes: int = Field(default=2, ge=0)

    def make_game(self) -> Game:
        return make_game(**self.env.model_dump())

    @property
    def assigned_players(self) -> dict[str, str]:
        return {key: spec for key, spec in self.players.items() if spec is not None}


class EvaluateConfig(CommandConfig):
    games: Count = 1000
    sampling: SamplingConfig = SamplingConfig()


class PolicyOverrides(Options):
    algorithm: Mapping[str, Any] = {}
    sampling: Mapping[str, Any] = {}
    warm_start: Mapping[str, Any] = {}


class TrainConfig(CommandConfig):
    algorithm: _Named
    schedule: _Named
    rounds: int = Field(default=5, ge=0)
    sampling: SamplingConfig = SamplingConfig()
    warm_start: WarmStartConfig = WarmStartConfig()
    policies: Mapping[str, PolicyOverrides] = {}
    evaluation: EvaluationConfig = EvaluationConfig()
    logger: LoggerConfig = LoggerConfig()
    checkpoint_seconds: NonNegative = 300
    keep_checkpoints: Count = 2
    keep_snapshots: Count = 100
    keep_episode_rounds: Count = 100


OPERATIONAL_KEYS = (
    "rounds",
    "run_dir",
    "threads",
    "matches_in_flight",
    "logged_episodes",
    "logger",
    "checkpoint_seconds",
    "keep_checkpoints",
    "keep_snapshots",
    "keep_episode_rounds",
    "distributed",
    "model.device",
    "model.attention",
    "model.chunk_tokens",
    "model.cache_mb",
    "model.reuse_mb",
    "model.gradient_checkpointing",
)
"""These may change when a run is continued, because they do not change what the experiment is."""
