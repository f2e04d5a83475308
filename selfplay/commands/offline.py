"""For a job without internet, `prepare` caches its models and data before and `sync` sends its metrics after."""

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
from selfplay.training.hooks import hooks_of


def prepare(command: str, jobs: Iterable[Mapping[str, Any]]) -> None:
    """Check each job's config, which caches its rows. Then cache its hooks' data, and every model that it loads."""
    from selfplay.lm.hub import fetch, on_hub

    jobs = [{**job, "sampler": {"name": "local"}} for job in jobs]  # its servers may only exist inside the job
    if command == "train":
        experiments = [Experiment.read(job) for job in jobs]
        models = [model for experiment in experiments for model in experiment.models]
        for experiment in {repr(each.config.evaluation.hooks): each for each in experiments}.values():
            for hook in hooks_of(experiment):  # a hook fetches its data as it loads
                say(f"the hook {hook.setting}: loaded")
    else:
        models = [model for job in jobs for model in _evaluated_models(job)]
    for model in {(model.name, model.revision): model for model in models}.values():
        say(f"{model.name}: " + (f"cached in {fetch(model)}" if on_hub(model) else "needs no download"))


def _evaluated_models(values: Mapping[str, Any]) -> list[ModelConfig]:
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
