"""The command line. Hydra reads the arguments; a user's mistake ends in a few lines and no traceback."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

import hydra
import yaml
from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException
from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError

from selfplay import offline, sweeps
from selfplay.bridges.openenv import run_server
from selfplay.cluster import slurm
from selfplay.cluster.launcher import launched_rank
from selfplay.commands import run_evaluation, run_training
from selfplay.composition import CONFIG_DIR, CONFIG_NAMES, compose_sweep, explain, plain, unswept_operational_keys
from selfplay.core.errors import Interrupted, SelfplayError, unknown
from selfplay.crossplay import run_crossplay
from selfplay.process import stop_requests

COMMANDS: dict[str, Callable[..., object]] = {
    "train": run_training,
    "evaluate": run_evaluation,
    "crossplay": run_crossplay,
    "serve": run_server,
}
SWEEP_FLAGS = ("-m", "--multirun")
USAGE = """usage: selfplay COMMAND [key=value ...]

  train      train a game's policies by self-play:       selfplay train env=avalon algo=grpo rounds=5
  evaluate   measure players against each other:         selfplay evaluate env=avalon players.evil=RUN_DIR
  crossplay  play every round against every round:       selfplay crossplay runs=[RUN_DIR,OTHER_RUN_DIR]
  serve      offer a seat to OpenEnv clients:            selfplay serve env=commitment port=8000
  prepare    cache the models that a job loads:          selfplay prepare model=qwen3_4b
  sync       send a run or a sweep to W&B:               selfplay sync RUN_DIR

With --help, each of the first four lists its options."""


def run(command: str) -> None:
    """Run one of `COMMANDS` on `sys.argv`."""

    def job(config: DictConfig) -> None:
        # A lone job ends here on a mistake, before Hydra adds its own words. A sweep has other jobs to run.
        with nullcontext() if HydraConfig.get().mode == RunMode.MULTIRUN else _short_errors():
            _job(command, plain(config), HydraConfig.get(), given)

    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors come here to be told apart
    given = sys.argv[1:]
    with _short_errors(), TemporaryDirectory() as scratch:
        if set(given) & set(SWEEP_FLAGS):
            sweeps.pass_signals_to_workers()
            _add_sweep_overrides(scratch)
        hydra.main(str(CONFIG_DIR), CONFIG_NAMES[command], version_base="1.3")(job)()


def _job(command: str, values: dict[str, Any], launch: HydraConf, given: list[str]) -> None:
    here = launch.launcher._target_.endswith("BasicLauncher")
    try:
        if launch.mode == RunMode.MULTIRUN:
            folder = Path(launch.runtime.output_dir)
            sweeps.run_job(command, COMMANDS[command], values, folder, Path(launch.sweep.dir))
        elif not here:
            raise SelfplayError("hydra/launcher only acts with -m; without it the job would run right here")
        else:
            with stop_requests() if slurm.in_job() and command == "train" else nullcontext():
                COMMANDS[command](values)
    except Interrupted as stop:
        if slurm.in_job() and (here or "SUBMITIT_FOLDER" in os.environ):
            named = not here or any(word.startswith(f"{stop.key}=") for word in given)
            slurm.leave(stop, launched_rank()[0], finds_its_folder=named)
        raise


def _add_sweep_overrides(scratch: str) -> None:
    places = [index for index, word in enumerate(sys.argv) if index and "=" in word and not word.startswith("-")]
    # So that a sweep which is repeated with more rounds, or smaller chunks, finds its folders again.
    unnamed = ",".join(f"'{key}'" for key in unswept_operational_keys([sys.argv[index] for index in places]))
    added = [f"hydra.job.config.override_dirname.exclude_keys=[{unnamed}]"]
    if launched_rank()[0]:  # Hydra makes folders on every rank, each named by that rank's clock
        added.append(f"hydra.sweep.dir={scratch}")
    after = places[-1] + 1 if places else len(sys.argv)
    sys.argv[after:after] = added


def _prepare(arguments: list[str]) -> None:
    overrides = [word for word in arguments if word not in SWEEP_FLAGS]
    command = "evaluate" if any(word.startswith("games=") for word in overrides) else "train"
    offline.prepare(command, compose_sweep(command, overrides))


def _sync(arguments: list[str]) -> None:
    if len(arguments) != 1:
        raise SelfplayError("`selfplay sync` takes one folder: a run's or a sweep's")
    offline.sync(Path(arguments[0]).expanduser())


TOOLS: dict[str, Callable[[list[str]], None]] = {"prepare": _prepare, "sync": _sync}


def main() -> None:
    command = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if command in COMMANDS:
        run(command)
    elif {command, *sys.argv} & {"-h", "--help"}:
        print(USAGE)
    elif command in TOOLS:
        with _short_errors():
            TOOLS[command](sys.argv[1:])
    else:
        _exit(f"error: {unknown('command', command, [*COMMANDS, *TOOLS])}", 2)


@contextmanager
def _short_errors() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        _exit("stopped without saving; the last checkpoint is whole", 130)
    except Interrupted as stop:
        _exit("" if launched_rank()[0] else str(stop), 130)
    except BrokenProcessPool:
        _exit("error: a job was killed, perhaps for memory. Repeat the sweep with its hydra.sweep.dir to go on.", 1)
    except (SelfplayError, FailedSubmissionError, FailedJobError, UncompletedJobError) as error:
        _exit(f"error: {error}", 1)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        _exit(f"error: {explain(error)}", 1)


def _exit(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
