"""Ends a rank that is stuck in a device collective after another has died, which NCCL would notice only in time."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from threading import Event, Thread
from typing import NoReturn

import torch
import torch.distributed as dist

from selfplay.support.errors import SelfplayError

GRACE_SECONDS = 15
"""A rank has so long to notice by itself, and to say so in the run folder. A death takes two hops to reach all."""
LOST = (
    "error: another rank died, or did not answer within distributed.timeout_seconds. "
    "Repeat the command to go on from the last checkpoint."
)


class Watchdog:
    """The leader and each other rank wait for a farewell from one another, on connections that a death closes."""

    def __init__(self) -> None:
        self._group = dist.new_group(backend="gloo", timeout=timedelta(days=365))
        self._peers = [0] if dist.get_rank() else range(1, dist.get_world_size())

    @contextmanager
    def watching(self) -> Iterator[None]:
        """All ranks must leave the block alike: at its end, or with a `SelfplayError` that they share."""
        left = Event()
        threads = [Thread(target=self._watch, args=(peer, left), daemon=True) for peer in self._peers]
        for thread in threads:
            thread.start()
        try:
            yield
        except SelfplayError:
            self._take_leave(threads, left)
            raise
        self._take_leave(threads, left)

    def _watch(self, peer: int, left: Event) -> None:
        try:
            dist.recv(torch.zeros(1), peer, self._group)
        except RuntimeError:
            if not left.wait(GRACE_SECONDS):
                print(f"{LOST}\nThe connection to rank {peer} has closed.", file=sys.stderr)
                _leave(1)

    def _take_leave(self, threads: list[Thread], left: Event) -> None:
        left.set()
        for peer in self._peers:
            with suppress(RuntimeError):
                dist.send(torch.zeros(1), peer, self._group)
        for thread in threads:
            thread.join()


def leave_at_exit(status: int) -> None:
    """Skip the orderly shutdown of the process group, which under NCCL waits for ranks that are waiting for us."""
    atexit.register(_leave, status)  # the last to be registered runs first


def _leave(status: int) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
