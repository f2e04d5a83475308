"""The command line. A user's mistake ends in a few lines and no traceback."""

import json
import os
import re
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, nullcontext, redirect_stdout
from importlib.metadata import version
from io import StringIO
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

import hydra
import yaml
from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError

from selfplay.cluster import slurm
from selfplay.cluster.exiting import sure_to_exit
from selfplay.cluster.launcher import launched_rank
from selfplay.cluster.process import out_of_memory, stop_requests
from selfplay.commands.compose.composition import (
    CONFIG_DIR,
    completed,
    config_name,
    expanded,
    explain,
    keys_left_out_of_folder_names,
    plain,
    settings_for,
    watched_environment,
)
from selfplay.commands.compose.habits import naming_run
from selfplay.commands.compose.help import help_of
from selfplay.commands.compose.inheriting import training_run
from selfplay.commands.compose.overrides import SWEEP_FLAGS
from selfplay.commands.compose.tuning import set_keys
from selfplay.support.errors import Interrupted, SelfplayError, describe_plugin_error, unknown
from selfplay.support.terminal import guard_warnings, say
from selfplay.training import sweep_jobs

COMMANDS = {
    "train": "selfplay.commands.train:run_training",
    "evaluate": "selfplay.commands.evaluate:run_evaluation",
    "crossplay": "selfplay.commands.crossplay:run_crossplay",
    "play": "selfplay.commands.play:run_play",
    "check": "selfplay.commands.check:run_check",
    "estimate": "selfplay.commands.estimate:run_estimate",
    "doctor": "selfplay.commands.doctor:run_doctor",
    "serve": "selfplay.bridges.openenv:run_server",
}
"""Hydra configures these. Each is imported only when it runs, so that help comes at once."""
TOOLS = ("runs", "show", "report", "compare", "exploit", "export", "chat", "generate", "prepare", "sync", "list")
"""These read their own arguments, in `main` of the module that has their name."""
SWEEPABLE = ("train", "evaluate")
CONFIG_FLAGS = ("--config-dir", "--config-name", "--config-path", "-cd", "-cn", "-cp")
COMPLETION_FLAGS = ("-sc", "--shell-completion")
USAGE = """usage: selfplay COMMAND ...

  train      train a game's policies by self-play:       selfplay train env=avalon algo=grpo rounds=5
  resume     go on with a run:                           selfplay resume RUN rounds=10
  branch     start a new run from another's policies:    selfplay branch RUN@1 algo=rloo
  runs       list runs, with status and result:          selfplay runs
  show       a run's verdict, a match, or its cases:     selfplay show RUN --best 5
  evaluate   measure a run, or any players:              selfplay evaluate RUN games=2000
  crossplay  play every round against every round:       selfplay crossplay RUN
  play       take a seat yourself:                       selfplay play RUN
  report     a run's page, or a sweep's comparison:      selfplay report DIR --curves figure.pdf
  compare    whether runs, stages or seeds differ:       selfplay compare RUN@warm_start RUN@best
  exploit    train a fresh attacker against policies:    selfplay exploit RUN@start RUN --policy user
  export     an adapter, a merged model or chats:        selfplay export RUN TARGET --policy evil --format merged
  chat       talk to a trained policy:                   selfplay chat RUN
  generate   add its reply to each row of a file:        selfplay generate RUN rows.csv out.csv
  check      test a game of your own:                    selfplay check env=nim --config-dir .
  doctor     what works here, before a long job:         selfplay doctor model=qwen3_4b distributed=zero3
  estimate   a run's memory and hours, from a few steps: selfplay estimate env=avalon model=qwen3_4b
  serve      offer policies to OpenAI clients:           selfplay serve RUN port=8000
             or a seat to OpenEnv clients:               selfplay serve env=commitment
  prepare    cache the models and data that a job loads: selfplay prepare model=qwen3_4b
  sync       send a run or a sweep to W&B:               selfplay sync RUN
  list       every game, algorithm, schedule and preset, with a line each

Each takes --help. --version gives the version, and eval "$(selfplay -sc install=bash)" turns on tab completion."""
KEY_OF_RUN = {
    "resume": "run_dir",
    "branch": "from_run",
    "evaluate": "from_run",
    "play": "from_run",
    "crossplay": "runs",
}
"""These commands take a run as their first word, which stands for this key."""
FORMS_OF_TRAIN = ("resume", "branch")


@sure_to_exit()
def run(command: str) -> None:
    """Run one of `COMMANDS` or `FORMS_OF_TRAIN` on `sys.argv`."""

    def job(config: DictConfig) -> float | None:
        # A lone job ends here on a mistake, before Hydra adds its own words. A sweep has other jobs to run.
        with nullcontext() if HydraConfig.get().mode == RunMode.MULTIRUN else _short_errors():
            return _job(command, config, HydraConfig.get(), given)

    if {"-h", "--help"} & set(sys.argv[1:]):
        return say(help_of(command))
    if "--version" in sys.argv[1:]:
        return say(f"selfplay {version('selfplay')}")
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors come here to be told apart
    with _short_errors(), TemporaryDirectory() as scratch:
        _read_run_argument(command)
        command, given = "train" if command in FORMS_OF_TRAIN else command, sys.argv[1:]
        for index, (flag, folder) in enumerate(pairwise(sys.argv), start=1):
            if flag in ("--config-path", "-cp"):  # which Hydra would look for beside this file
                sys.argv[index] = str(Path(folder).resolve()) if Path(folder).is_dir() else folder
        is_sweep = bool(set(given) & set(SWEEP_FLAGS))
        if places := _override_places():
            flags = [sys.argv[index] for index in range(places[0], places[-1]) if index not in places]
            overrides = expanded([sys.argv[index] for index in places], "" if is_sweep else command)
            sys.argv[places[0] : places[-1] + 1] = [*flags, *overrides]
        if is_sweep:
            sweep_jobs.pass_signals_to_workers()
            _add_sweep_overrides(scratch)
        ending = sweep_jobs.ending_with(_conclude_sweep) if is_sweep else nullcontext()
        with ending, watched_environment(), _shown_safely(command) if "--cfg" in given else nullcontext():
            hydra.main(str(CONFIG_DIR), config_name(command), version_base="1.3")(job)()


def _conclude_sweep(folder: Path) -> None:
    resolve_name("selfplay.commands.report:conclude_sweep")(folder)


@contextmanager
def _shown_safely(command: str) -> Iterator[None]:
    """Print what `--cfg` does, without secrets. For `--cfg job` that is the values which the command would use."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--cfg")
    parser.add_argument("--package", "-p", default="")
    parser.add_argument("--resolve", action="store_true")
    flags, others = parser.parse_known_args()
    if flags.cfg == "job":
        sys.argv[1:] = [*others, "--cfg", "job"]
    with redirect_stdout(StringIO()) as printed:
        yield
    text = printed.getvalue()
    if flags.cfg == "job":
        composed, overrides = DictConfig(OmegaConf.create(text)), [sys.argv[index] for index in _override_places()]
        config = completed(composed, overrides, _search_path(others))
        if command != "crossplay":  # whose `runs` may be left out here
            values = settings_for(command, overrides, plain(config), set_keys(composed), _has_own_configs(others))
            config = OmegaConf.create(json.loads(json.dumps(values)))
        shown = OmegaConf.select(config, flags.package.removeprefix("_global_"), default=MISSING)
        if shown is MISSING:
            raise SelfplayError(unknown("package", flags.package, map(str, config)))
        text = OmegaConf.to_yaml(shown) if OmegaConf.is_config(shown) else str(shown)
    say(text.removesuffix("\n"))


def _read_run_argument(command: str) -> None:
    first = sys.argv[1] if sys.argv[1:] else "-"
    if command in KEY_OF_RUN and (word := naming_run(first, KEY_OF_RUN[command])) != first:
        if training_run(first)[1] is not None and KEY_OF_RUN[command] != "from_run":
            raise SelfplayError(
                f"`{command}` takes a whole run. To start from one of its rounds, use `selfplay branch`"
            )
        sys.argv[1] = word
    elif command in FORMS_OF_TRAIN and not {"--cfg", "--hydra-help", "-sc"} & set(sys.argv):
        raise SelfplayError(f"name the run first, as in: selfplay {command} RUN rounds=10")


def _job(command: str, config: DictConfig, launch: HydraConf, given: list[str]) -> float | None:
    """Run one job, and return its objective if a sweeper is waiting for one."""
    optimises = launch.mode == RunMode.MULTIRUN and not launch.sweeper._target_.endswith("BasicSweeper")
    here = launch.launcher._target_.endswith("BasicLauncher")
    overrides: Any = OmegaConf.to_container(launch.overrides.task)  # as typed, since reading them would resolve them
    sources = [source for source in launch.runtime.config_sources if source.provider not in ("hydra", "schema")]
    values = plain(completed(config, overrides, [f"{source.schema}://{source.path}" for source in sources]))

    def function(composed: Mapping[str, Any], **options: Any) -> float | None:
        if command in SWEEPABLE:
            options["command_line"] = overrides if launch.mode == RunMode.MULTIRUN else given
        settings = settings_for(command, overrides, composed, set_keys(config), _has_own_configs(given))
        if optimises:
            from selfplay.commands.train import run_trial

            direction = launch.sweeper.get("direction")
            return run_trial(command, settings, getattr(direction, "name", direction), **options)
        resolve_name(COMMANDS[command])(settings, **options)
        return None

    try:
        if launch.mode == RunMode.MULTIRUN:
            if command not in SWEEPABLE:
                raise SelfplayError(f"`{command}` cannot be swept with -m")
            folder = Path(launch.runtime.output_dir)
            return sweep_jobs.run_job(command, function, values, folder, Path(launch.sweep.dir))
        if not here:
            raise SelfplayError("hydra/launcher only acts with -m; without it the job would run right here")
        if values.get("run_dir", "") is None and launch.run.dir != ".":  # as set in a user's config file
            values["run_dir"] = launch.runtime.output_dir
        with stop_requests() if slurm.in_job() and command == "train" else nullcontext():
            return function(values)
    except Interrupted as stop:
        if slurm.in_job() and (here or "SUBMITIT_FOLDER" in os.environ):
            named = not here or any(word.startswith(f"{stop.key}=") for word in (*given, *overrides))
            slurm.leave(stop, launched_rank()[0], finds_its_folder=named)
        raise


def _search_path(words: list[str]) -> list[str]:
    """Return the config folders that flags add, with the built-in one. Hydra tells only a job of them."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-path", "-cp")
    parser.add_argument("--config-dir", "-cd")
    flags = parser.parse_known_args(words)[0]
    return [
        f"file://{Path(folder).resolve()}" for folder in (flags.config_path, CONFIG_DIR, flags.config_dir) if folder
    ]


def _has_own_configs(words: list[str]) -> bool:
    return any(word.startswith(CONFIG_FLAGS) for word in words)


def _override_places() -> list[int]:
    """A flag's value, such as a folder after --config-dir, may also hold an equals sign."""
    words = enumerate(pairwise(sys.argv), start=1)
    return [
        index
        for index, (before, word) in words
        if re.match("~|[^-].*=", word) and before not in (*CONFIG_FLAGS, *COMPLETION_FLAGS)
    ]


def _add_sweep_overrides(scratch: str) -> None:
    places = _override_places()
    words = [sys.argv[index] for index in places]
    unnamed = ",".join(f"'{key}'" for key in keys_left_out_of_folder_names(words))
    added = [f"hydra.job.config.override_dirname.exclude_keys=[{unnamed}]", sweep_jobs.CALLBACK]
    if launched_rank()[0]:  # Hydra makes folders on every rank, each named by that rank's clock
        added.append(f"hydra.sweep.dir={scratch}")
    after = places[-1] + 1 if places else len(sys.argv)
    sys.argv[after:after] = added


@sure_to_exit()
def main() -> None:
    command, names = sys.argv.pop(1) if len(sys.argv) > 1 else "--help", [*COMMANDS, *FORMS_OF_TRAIN, *TOOLS]
    if command in TOOLS or (command == "serve" and _names_policies(sys.argv[1:])):
        with _short_errors():
            resolve_name(f"selfplay.commands.{command}:main")(sys.argv[1:])
    elif command in names:
        run(command)
    elif command in COMPLETION_FLAGS:
        sys.argv.insert(1, command)
        _complete(names)
    elif command in ("-h", "--help"):
        say(USAGE)
    elif command == "--version":
        say(f"selfplay {version('selfplay')}")
    else:
        _exit(f"error: {unknown('command', command, names)}", 2)


def _names_policies(words: list[str]) -> bool:
    """`serve` offers a game's seat, unless its first word is a run or an export."""
    return bool(words) and (naming_run(words[0]) != words[0] or Path(words[0]).is_dir())


def _complete(names: list[str]) -> None:
    """Complete a command's name here, and leave its overrides to Hydra."""
    program, *rest = re.split(r"\s+", os.environ.get("COMP_LINE", "").lstrip(), maxsplit=2)
    if not sys.argv[-1].startswith("query="):
        run("train")
    elif len(rest) < 2:
        say(" ".join(name for name in names if name.startswith("".join(rest))))
    elif rest[0] in (*COMMANDS, *FORMS_OF_TRAIN):
        os.environ["COMP_LINE"] = f"{program} {re.sub(r'^[^=~ ]+ ', '', rest[1])}"
        run(rest[0])


@contextmanager
def _short_errors() -> Iterator[None]:
    guard_warnings()
    try:
        yield
    except KeyboardInterrupt:
        _exit("stopped; whatever was saved before is whole", 130)
    except Interrupted as stop:
        _exit("" if launched_rank()[0] else str(stop), 130)
    except BrokenProcessPool:
        _exit("error: a job was killed, perhaps for memory. Repeat the sweep with its hydra.sweep.dir to go on.", 1)
    except (SelfplayError, FailedSubmissionError, FailedJobError, UncompletedJobError) as error:
        _exit(f"error: {error}", 1)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        _exit(f"error: {explain(error)}", 1)
    except Exception as error:
        if (words := out_of_memory(error) or describe_plugin_error(error)) is None:
            raise
        _exit(f"error: {words}", 1)


def _exit(message: str, status: int) -> NoReturn:
    say(message, file=sys.stderr)
    sys.exit(status)


if __name__ == "__main__":
    main()
