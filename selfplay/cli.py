"""The command line. Hydra reads the arguments; a user's mistake ends in a few lines and no traceback."""

import os
import sys
from typing import NoReturn

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from selfplay.commands import run_evaluation, run_training
from selfplay.composition import CONFIG_DIR, CONFIG_NAMES, explain, plain
from selfplay.core.errors import Interrupted, SelfplayError, unknown

COMMANDS = {"train": run_training, "evaluate": run_evaluation}
USAGE = """usage: selfplay COMMAND [key=value ...]

  train      train a game's policies by self-play:  selfplay train env=avalon algo=grpo rounds=5
  evaluate   measure players against each other:    selfplay evaluate env=avalon players.evil=RUN_DIR

`selfplay COMMAND --help` lists every option."""


def run(command: str) -> None:
    """Run one command on `sys.argv`."""

    def job(config: DictConfig) -> None:
        values, launch = plain(config), HydraConfig.get()
        if launch.mode == RunMode.MULTIRUN:
            if values["run_dir"] is not None:
                raise SelfplayError("the jobs of a sweep cannot share one run_dir; set hydra.sweep.dir instead")
            values["run_dir"] = launch.runtime.output_dir
        try:
            COMMANDS[command](values)
        except Interrupted as error:
            where = (
                f"hydra.sweep.dir={launch.sweep.dir}" if launch.mode == RunMode.MULTIRUN else f"run_dir={error.path}"
            )
            _exit(f"{error}. To go on, repeat the command with {where}", 130)
        except SelfplayError as error:
            if launch.mode != RunMode.MULTIRUN:
                _exit(f"error: {error}", 1)
            print(f"job {launch.job.num} failed, and the sweep goes on: {error}", file=sys.stderr)
            raise

    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors come here to be told apart
    try:
        hydra.main(str(CONFIG_DIR), CONFIG_NAMES[command], version_base="1.3")(job)()
    except KeyboardInterrupt:
        _exit("stopped without saving; the last checkpoint is whole", 130)
    except SelfplayError as error:
        _exit(f"error: {error}", 1)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        _exit(f"error: {explain(error)}", 1)


def main() -> None:
    command = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if command in ("-h", "--help"):
        print(USAGE)
    elif command in COMMANDS:
        run(command)
    else:
        _exit(f"error: {unknown('command', command, COMMANDS)}", 2)


def _exit(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
