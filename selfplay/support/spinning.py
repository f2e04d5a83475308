"""Lets torch's idle threads spin while the machine has cores to spare, and sleep while it has not.

Waking a thread for each small product costs a quarter of a CPU step. But beside a busy process, a thread that spins
holds the core that its partner needs, and a step takes seven times as long. Neither way changes a result.
"""

import ctypes
import os
import sys
import time
from functools import cache
from threading import Thread
from typing import Any

_SPINS = "20000"  # bridges the gaps of a decode step; the default of 300,000 spins for milliseconds
_WATCH_SECONDS = 0.25
_TOLERATED_CORES = 0.3


def limit_spinning() -> None:
    """GNU OpenMP reads this when torch is loaded, so it does nothing after that. A user's own setting stands."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", _SPINS)


def spin_only_on_spare_cores() -> None:
    """Watch the machine from now on, if torch has several threads."""
    torch = sys.modules.get("torch")
    if torch and sys.platform == "linux" and torch.get_num_threads() > 1 and os.getenv("GOMP_SPINCOUNT") == _SPINS:
        _start_watching(torch)


@cache
def _start_watching(torch: Any) -> None:
    if start_team := getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None):
        Thread(target=_watch, args=(torch, start_team), name="spinning", daemon=True).start()


def is_crowded(threads: int) -> bool:
    """Wait a moment, and say whether other processes meanwhile used cores that so many threads need."""
    import psutil

    cores = os.sched_getaffinity(0)

    def seconds_of_others() -> float:
        times = (each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in cores)
        return sum(each.user + each.nice + each.system for each in times) - time.process_time()

    before, started = seconds_of_others(), time.monotonic()
    time.sleep(_WATCH_SECONDS)
    used = (seconds_of_others() - before) / (time.monotonic() - started)
    return used > max(len(cores) - threads, 0) + _TOLERATED_CORES


def _watch(torch: Any, start_team: Any) -> None:
    """GNU OpenMP has no switch for spinning, but stops it while it has more threads than cores.

    So a team that does nothing is kept for as long as the machine is crowded. It ends with the thread that began it.
    """

    def keep_a_team() -> None:
        start_team(ctypes.CDLL(None).getpid, None, len(os.sched_getaffinity(0)) + 1, 0)
        while is_crowded(torch.get_num_threads()):
            pass

    while True:
        if is_crowded(torch.get_num_threads()):
            (keeper := Thread(target=keep_a_team, name="spinning", daemon=True)).start()
            keeper.join()
