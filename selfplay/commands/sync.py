"""`selfplay sync` sends a finished or offline run to W&B."""

from argparse import ArgumentParser
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from selfplay.commands.compose.composition import resolved_values
from selfplay.commands.compose.habits import user_path
from selfplay.config.nested import merged
from selfplay.config.sections import LoggerConfig
from selfplay.results.comparison.runs import find_runs
from selfplay.results.verdict import verdict_of
from selfplay.results.wandb_logging.tracking import replay
from selfplay.runs.trust import refuse_unnamed
from selfplay.support.errors import SelfplayError
from selfplay.support.terminal import say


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


def main(arguments: list[str]) -> None:
    parser = ArgumentParser("selfplay sync", description="Send a finished or offline run to W&B.")
    parser.add_argument("folder", type=user_path, help="a run's or a sweep's")
    parser.add_argument("overrides", nargs="*", metavar="logger.KEY=VALUE", help="where to send it")
    chosen = parser.parse_args(arguments)
    sync(chosen.folder, resolved_values(chosen.overrides))
