"""Settings of the process itself: signals, threads and memory."""

import ctypes
import gc
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM sets the event, so that the step can end and be saved; a second one aborts."""
    stop = threading.Event()

    def handle(number: int, frame: FrameType | None) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def tuned(threads: int | None) -> Iterator[None]:
    """Set the number of threads, and keep the garbage collector and malloc out of the way."""
    if threads:
        import torch

        threads_before = torch.get_num_threads()
        torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        # By default each activation is mapped afresh, and its page faults cost as much as the arithmetic on it.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 2**30)
    thresholds = gc.get_threshold()
    gc.set_threshold(500_000)  # a step makes that many small objects, nearly none of them in cycles
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        if threads:
            torch.set_num_threads(threads_before)
