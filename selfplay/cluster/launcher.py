"""Finds out whether this process is one of several, without importing torch if it is not."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from selfplay.cluster import slurm
from selfplay.cluster.ranks import ALONE, Ranks


def launched_rank() -> tuple[int, int]:
    """This process's rank and the number of ranks, as `torchrun`, `accelerate launch` or `srun` set them."""
    if "WORLD_SIZE" not in os.environ:
        os.environ.update(slurm.rank_variables())
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def share_of_cores() -> int | None:
    """None leaves the choice to torch, which is right for a process that has the machine to itself."""
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if launched_rank()[1] > 1 else 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if for_task := int(os.environ.get("SLURM_CPUS_PER_TASK", 0)):
        a_task_each = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) == launched_rank()[1]
        return max(1, min(cores, for_task) // (1 if a_task_each else neighbours))
    return max(1, cores // neighbours) if neighbours > 1 else None


@contextmanager
def launched_ranks(device: str, timeout_seconds: float) -> Iterator[Ranks]:
    if launched_rank()[1] == 1:
        yield ALONE
        return
    from selfplay.cluster.group import joined

    with joined(device, timeout_seconds) as ranks:
        yield ranks
