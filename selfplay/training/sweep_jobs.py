"""Runs one job of a sweep, records its failure, stops it with the others, and notices the sweep's end."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

from selfplay.cluster.launcher import launched_rank
from selfplay.cluster.process import TIME_IS_UP, stop_requests
from selfplay.runs.sweeps import LaunchedSweep
from selfplay.runs.writer import note_failure
from selfplay.support.errors import Interrupted, SelfplayError
from selfplay.support.terminal import say

T = TypeVar("T")

CALLBACK = f"++hydra.callbacks.sweep._target_={LaunchedSweep.__module__}.{LaunchedSweep.__name__}"
"""The override by which `ending_with` learns the sweep's folder."""

_stopped = threading.Event()


def run_job(command: str, run: Callable[..., T], values: Mapping[str, Any], folder: Path, sweep: Path) -> T:
    """Run one job in `folder`. Hydra holds back whatever this raises until the other jobs are done."""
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


@contextmanager
def ending_with(conclude: Callable[[Path], None]) -> Iterator[None]:
    """Conclude a sweep once its jobs are over, also if some failed, but keep nobody waiting who stopped it."""
    LaunchedSweep.folder = None
    try:
        yield
    except (KeyboardInterrupt, Interrupted, SystemExit):
        LaunchedSweep.folder = None
        raise
    finally:
        if LaunchedSweep.folder and launched_rank()[0] == 0:
            conclude(LaunchedSweep.folder)


def pass_signals_to_workers() -> None:
    """Let a parallel sweep's workers save and stop on a signal instead of being killed. A second signal kills."""

    def handle(number: int, frame: FrameType | None) -> None:
        if _stopped.is_set() or not (workers := multiprocessing.active_children()):
            raise KeyboardInterrupt
        _stopped.set()
        for worker in workers:
            worker.terminate()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
