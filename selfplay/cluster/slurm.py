"""Reads the ranks from SLURM's variables, and requeues a job after a time-out or pre-emption."""

import os
import re
import signal
import subprocess
import sys
import time
from typing import NoReturn

from selfplay.support.errors import Interrupted, SelfplayError

MAX_RESTARTS = 100
_REQUEUE_WAIT_SECONDS = 90


def in_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def rank_variables() -> dict[str, str]:
    """Return what `torchrun` would set, for a task that `srun` started with others."""
    env = os.environ
    if int(env.get("SLURM_STEP_NUM_TASKS", 1)) == 1 or _typed_at_a_prompt():
        return {}
    one_node = env["SLURM_STEP_NUM_NODES"] == "1"
    host = "127.0.0.1" if one_node else _scontrol("show", "hostnames", env["SLURM_STEP_NODELIST"]).split()[0]
    port = 15_000 + (16 * int(env["SLURM_JOB_ID"]) + int(env["SLURM_STEP_ID"])) % 15_000  # jobs can share a node
    return {
        "RANK": env["SLURM_PROCID"],
        "WORLD_SIZE": env["SLURM_STEP_NUM_TASKS"],
        "LOCAL_RANK": env["SLURM_LOCALID"],
        "LOCAL_WORLD_SIZE": env["SLURM_STEP_TASKS_PER_NODE"].partition("(")[0].partition(",")[0],
        "MASTER_ADDR": env.get("MASTER_ADDR", host),
        "MASTER_PORT": env.get("MASTER_PORT", str(port)),
    }


def _typed_at_a_prompt() -> bool:
    """Under `srun --pty` only the first task has a terminal, so no other task runs what is typed there.

    A step that is started from that shell inherits its variables. But a shell with a prompt gives each command a
    process group of its own, while a task's program, also under a script, stays in the task's.
    """
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID") != "0":
        return False
    try:
        return hasattr(sys, "ps1") or os.getpgid(int(os.environ["SLURM_TASK_PID"])) != os.getpgrp()
    except KeyError:
        return True
    except OSError:  # a container hides the task's process
        return os.isatty(0)


def leave(stop: Interrupted, rank: int, finds_its_folder: bool) -> NoReturn:
    """End a job that has saved. After a time-out's warning or a pre-emption, it first goes back into the queue."""
    if rank == 0:
        print(stop, file=sys.stderr, flush=True)
    try:
        if finds_its_folder and (stop.time_is_up or _pre_empted()):
            _requeue(rank)
    except SelfplayError as error:
        print(f"The job was not requeued: {error}", file=sys.stderr)
    sys.exit(130)


def _pre_empted() -> bool:
    """Pre-emption and `scancel` send the same signal."""
    return bool(re.search(r"PreemptTime=\d", _scontrol("show", "job", os.environ["SLURM_JOB_ID"])))


def _requeue(rank: int) -> None:
    if rank:  # wait to be ended, because a task that exits can fail the job before rank 0 has asked
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        time.sleep(_REQUEUE_WAIT_SECONDS)
    elif "SUBMITIT_FOLDER" in os.environ:
        try:
            signal.raise_signal(signal.SIGUSR2)  # submitit's handler, which also counts the time-outs
        except subprocess.CalledProcessError as error:
            if error.returncode != -signal.SIGTERM:  # the requeue can end the very `scontrol` that asked for it
                raise
    elif int(os.environ.get("SLURM_RESTART_COUNT", 0)) < MAX_RESTARTS:
        _scontrol("requeue", os.environ["SLURM_JOB_ID"])
    else:
        raise SelfplayError(f"it has already been restarted {MAX_RESTARTS} times")


def _scontrol(*arguments: str) -> str:
    try:
        return subprocess.run(["scontrol", *arguments], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise SelfplayError(f"`scontrol {' '.join(arguments)}` failed: {getattr(error, 'stderr', error)}") from None
