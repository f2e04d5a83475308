"""Ends a rank that is stuck in a collective after another has died, which NCCL notices only at its timeout."""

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
"""How long a rank gets to notice by itself and record it in the run folder. A death reaches all in two hops."""
LOST = (
    "error: another rank died, or did not answer within distributed.timeout_seconds. "
    "Repeat the command to go on from the last checkpoint."
)


class Watchdog:
    """Rank 0 and each other rank block on a receive from one another, which fails if the peer dies."""

    def __init__(self) -> None:
        self._group = dist.new_group(backend="gloo", timeout=timedelta(days=365))
        self._peers = [0] if dist.get_rank() else range(1, dist.get_world_size())

    @contextmanager
    def watching(self) -> Iterator[None]:
        """All ranks must leave the block alike: at its end, or with a `SelfplayError` that they share."""
        finished = Event()
        threads = [Thread(target=self._watch, args=(peer, finished), daemon=True) for peer in self._peers]
        for thread in threads:
            thread.start()
        try:
            yield
        except SelfplayError:
            self._release_peers(threads, finished)
            raise
        self._release_peers(threads, finished)

    def _watch(self, peer: int, finished: Event) -> None:
        try:
            dist.recv(torch.zeros(1), peer, self._group)
        except RuntimeError:
            if not finished.wait(GRACE_SECONDS):
                print(f"{LOST}\nThe connection to rank {peer} has closed.", file=sys.stderr)
                _exit_now(1)

    def _release_peers(self, threads: list[Thread], finished: Event) -> None:
        finished.set()
        for peer in self._peers:
            with suppress(RuntimeError):
                dist.send(torch.zeros(1), peer, self._group)
        for thread in threads:
            thread.join()


def leave_at_exit(status: int) -> None:
    """Skip the orderly shutdown of the process group, which under NCCL waits for ranks that are waiting for us."""
    atexit.register(_exit_now, status)  # the last to be registered runs first


def _exit_now(status: int) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
