"""What a SLURM job step says about itself, and the way back into the queue."""

import os
import signal
import subprocess
import time

from selfplay.core.errors import SelfplayError

_SECONDS_TO_BE_ENDED = 90


def in_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def rank_variables() -> dict[str, str]:
    """What `torchrun` would set, for a task that `srun` started with others. Otherwise nothing."""
    env = os.environ
    if int(env.get("SLURM_STEP_NUM_TASKS", 1)) == 1:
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


def requeue() -> None:
    """The first task asks for it. The others wait to be ended, because a task that exits can fail the job."""
    if int(os.environ.get("SLURM_PROCID", 0)):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        time.sleep(_SECONDS_TO_BE_ENDED)
    elif callable(signal.getsignal(signal.SIGUSR2)):
        signal.raise_signal(signal.SIGUSR2)  # submitit's handler, which also counts the time-outs
    else:
        _scontrol("requeue", os.environ["SLURM_JOB_ID"])


def _scontrol(*arguments: str) -> str:
    try:
        return subprocess.run(["scontrol", *arguments], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise SelfplayError(f"`scontrol {' '.join(arguments)}` failed: {getattr(error, 'stderr', error)}") from None
