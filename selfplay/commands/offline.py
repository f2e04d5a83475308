"""Before and after a job on nodes without internet: cache its models, and send its metrics to W&B."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from selfplay.config import EvaluateConfig, ModelConfig
from selfplay.core.errors import SelfplayError
from selfplay.players.sources import models_of, read_sources
from selfplay.runs.comparison import find_runs
from selfplay.runs.tracking import replay
from selfplay.training.experiment import Experiment


def prepare(command: str, jobs: Iterable[Mapping[str, Any]]) -> None:
    """Check each job's config, then cache every model that any of them loads."""
    from selfplay.lm.hub import fetch, on_hub

    models = {(model.name, model.revision): model for job in jobs for model in _models(command, job)}
    for model in models.values():
        print(f"{model.name}: " + (f"cached in {fetch(model)}" if on_hub(model) else "needs no download"))


def _models(command: str, values: Mapping[str, Any]) -> list[ModelConfig]:
    values = {**values, "sampler": {"name": "local"}}  # its servers may only exist inside the job
    if command == "train":
        return Experiment.read(values).models
    config = EvaluateConfig.read(values)
    game = config.make_game()
    return models_of(read_sources(game, config.players_of(game), config.model))


def sync(path: Path) -> None:
    """Make one W&B run of a run folder, or of each training run in a sweep's folder."""
    runs = [run for run in find_runs(path) if run.info()["command"] == "train" and run.metrics]
    if not runs:
        raise SelfplayError(f"{path} holds no training run with metrics, itself or in a folder of its own")
    for run in runs:
        print(f"{run.path}: {replay(run)}")
