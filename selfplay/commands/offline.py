"""For a job on nodes without internet, `prepare` caches its models before and `sync` sends its metrics after."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from selfplay.config import EvaluateConfig, LoggerConfig, ModelConfig
from selfplay.core.errors import SelfplayError
from selfplay.core.settings import merged
from selfplay.core.terminal import say
from selfplay.players.sources import models_of, read_sources
from selfplay.results.verdict import verdict_of
from selfplay.runs.comparison import find_runs
from selfplay.runs.tracking import replay
from selfplay.runs.trust import refuse_unnamed
from selfplay.training.experiment import Experiment


def prepare(command: str, jobs: Iterable[Mapping[str, Any]]) -> None:
    """Check each job's config, then cache every model that any of them loads."""
    from selfplay.lm.hub import fetch, on_hub

    models = {(model.name, model.revision): model for job in jobs for model in _models(command, job)}
    for model in models.values():
        say(f"{model.name}: " + (f"cached in {fetch(model)}" if on_hub(model) else "needs no download"))


def _models(command: str, values: Mapping[str, Any]) -> list[ModelConfig]:
    values = {**values, "sampler": {"name": "local"}}  # its servers may only exist inside the job
    if command == "train":
        return Experiment.read(values).models
    config = EvaluateConfig.read(values)
    game = config.make_game()
    return models_of(read_sources(game, config.players_of(game), config.model))


def sync(path: Path, named: Mapping[str, Any] = {}) -> None:
    """Make one W&B run of a run folder, or of each training run in a sweep's folder. `named` may set `logger.*`."""
    if others := named.keys() - {"logger"}:
        raise SelfplayError(f"sync takes only logger.KEY=VALUE, not {min(others)}")
    runs = [run for run in find_runs(path) if run.info()["command"] == "train" and run.metrics]
    if not runs:
        raise SelfplayError(f"{path} holds no training run with metrics, itself or in a folder of its own")
    # Whether to go online is for the command and W&B's own settings to say.
    settings = [merged({"logger": run.config()["logger"] | {"mode": "auto"}}, named) for run in runs]
    for run, values in zip(runs, settings, strict=True):
        refuse_unnamed(run.path, values, named)
    for run, values in zip(runs, settings, strict=True):
        say(f"{run.path}: {replay(run, LoggerConfig.read(values['logger'], 'logger'), str(verdict_of(run)))}")
