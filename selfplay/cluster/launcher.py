"""Reads this process's rank and share of the cores from its launcher. Imports torch only for several ranks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from selfplay.cluster import slurm
from selfplay.cluster.ranks import ALONE, Ranks


def launched_rank() -> tuple[int, int]:
    """Return the rank and the world size, as `torchrun`, `accelerate launch` or `srun` set them."""
    if "WORLD_SIZE" not in os.environ:
        os.environ.update(slurm.rank_variables())
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def share_of_cores() -> int | None:
    """Return this process's number of threads, or None for torch's default if it has the machine to itself."""
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if launched_rank()[1] > 1 else 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if cpus_per_task := int(os.environ.get("SLURM_CPUS_PER_TASK", 0)):
        one_task_per_rank = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) == launched_rank()[1]
        return max(1, min(cores, cpus_per_task) // (1 if one_task_per_rank else local_ranks))
    return max(1, cores // local_ranks) if local_ranks > 1 else None


@contextmanager
def launched_ranks(device: str, timeout_seconds: float) -> Iterator[Ranks]:
    if launched_rank()[1] == 1:
        yield ALONE
        return
    from selfplay.cluster.group import joined

    with joined(device, timeout_seconds) as ranks:
        yield ranks
