"""Each job of a sweep gets its folder here, has its failure recorded, and is stopped with the others."""

import multiprocessing
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from hashlib import blake2b
from itertools import product
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

import yaml

from selfplay.cluster.launcher import launched_rank
from selfplay.cluster.process import TIME_IS_UP, stop_requests
from selfplay.commands.overrides import parse
from selfplay.core.errors import Interrupted, SelfplayError
from selfplay.core.terminal import say
from selfplay.runs.writer import note_failure

T = TypeVar("T")

MAX_FOLDER_NAME = 200

_stopped = threading.Event()


def job_folder(overrides: str) -> str:
    """Turn the overrides into one file name. If they had to be changed for that, a digest keeps jobs apart."""
    name = re.sub(r"[^A-Za-z0-9_.,=+@~-]", "_", overrides)
    if name == overrides and len(name) <= MAX_FOLDER_NAME:
        return name or "defaults"
    return f"{name[: MAX_FOLDER_NAME - 9]}-{blake2b(overrides.encode(), digest_size=4).hexdigest()}"


def planned_jobs(sweep: Path) -> list[str]:
    """Name the folder of every job of a grid from Hydra's record, since one that never ran has no other trace."""
    try:
        launch = yaml.safe_load((sweep / "multirun.yaml").read_bytes())["hydra"]
        is_grid = launch["sweeper"]["_target_"].endswith("BasicSweeper") and not launch["sweeper"].get("params")
        if not (is_grid and launch["sweep"]["subdir"].startswith("${job_folder:")):
            return []
        unnamed = launch["job"]["config"]["override_dirname"]["exclude_keys"]
        overrides = parse(launch["overrides"]["task"])
    except Exception:  # the folder is no sweep of Hydra's, or the record is damaged
        return []
    axes = [
        [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
        if override.is_sweep_override()
        else [f"{override.get_key_element()}={override.get_value_element_as_str()}"]
        for override in overrides
        if override.key_or_group not in unnamed
    ]
    return [job_folder(",".join(sorted(job))) for job in product(*axes)]


def run_job(command: str, run: Callable[..., T], values: Mapping[str, Any], folder: Path, sweep: Path) -> T:
    """Whatever this raises, Hydra keeps until the other jobs are done."""
    if values["run_dir"] is not None:
        raise SelfplayError("the jobs of a sweep cannot share one run_dir; set hydra.sweep.dir instead")
    values = {**values, "run_dir": str(folder)}
    if "logger" in values and not os.environ.get("WANDB_RUN_GROUP"):
        values["logger"] = {**values["logger"], "group": values["logger"].get("group") or sweep.name}
    # A signal between two jobs stops the next. In a parallel sweep, a worker that died of it would take all along.
    with stop_requests(lasting="SUBMITIT_FOLDER" not in os.environ) as received:
        try:
            if received or _stopped.is_set():
                raise Interrupted(folder, time_is_up=bool(received & TIME_IS_UP))
            return run(values, skip_finished=True)
        except Interrupted as stop:
            _stopped.set()
            raise Interrupted(sweep, "hydra.sweep.dir", stop.time_is_up) from None
        except Exception as error:
            if launched_rank()[0] == 0:
                note_failure(folder, command, error)
                say(f"{folder.name} failed, and the sweep goes on: {error}", file=sys.stderr)
            raise


def pass_signals_to_workers() -> None:
    """A parallel sweep would kill its workers on a signal. Let each save and stop instead; a second one kills."""

    def handle(number: int, frame: FrameType | None) -> None:
        if _stopped.is_set() or not (workers := multiprocessing.active_children()):
            raise KeyboardInterrupt
        _stopped.set()
        for worker in workers:
            worker.terminate()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
