"""Sets up the process's signals, threads and memory, and explains running out of memory."""

import ctypes
import gc
import mmap
import platform
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType

from selfplay.cluster.exiting import count_ctrl_c, make_sigint_one_shot
from selfplay.support import stops
from selfplay.support.spinning import spin_only_on_spare_cores

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _DEFAULT_MMAP_MAX = -1, -4, 65536
_M_MMAP_THRESHOLD, _M_ARENA_MAX, _M_MXFAST = -3, -8, 1
_HEAP_BYTES = 4 * 2**30

TIME_IS_UP = {signal.SIGUSR2} if hasattr(signal, "SIGUSR2") else set()
"""The signal that the SLURM presets request before a time-out."""


def _note_signal(number: int, frame: FrameType | None) -> None:
    if number == signal.SIGINT:
        count_ctrl_c()
        if number in stops.received:
            raise KeyboardInterrupt
    stops.received.add(number)


@contextmanager
def stop_requests(lasting: bool = False) -> Iterator[set[int]]:
    """Collect the signals that ask for a stop, so that the step can end and be saved. A second Ctrl-C aborts.

    A block inside another sees the outer one's signals. With `lasting`, they are collected after the block too.
    """
    if threading.current_thread() is not threading.main_thread():
        yield set()
        return
    previous = {number: signal.signal(number, _note_signal) for number in {signal.SIGINT, signal.SIGTERM, *TIME_IS_UP}}
    make_sigint_one_shot()
    try:
        yield stops.received
    finally:
        if not lasting and previous[signal.SIGTERM] is not _note_signal:
            for number, handler in previous.items():
                signal.signal(number, handler)
            make_sigint_one_shot()
            stops.received.clear()


@contextmanager
def tuned(threads: int | None) -> Iterator[None]:
    """Set the number of threads, and keep the garbage collector and malloc out of the way."""
    if threads:
        import torch

        threads_before = torch.get_num_threads()
        torch.set_num_threads(threads)
    spin_only_on_spare_cores()
    _keep_heap_in_huge_pages()
    thresholds = gc.get_threshold()
    gc.set_threshold(500_000)  # a step makes that many small objects, nearly none of them in cycles
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        if threads:
            torch.set_num_threads(threads_before)


def out_of_memory(error: BaseException) -> str | None:
    """Say what to lower if a device has run out of memory, and return None for any other error."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(error, torch.OutOfMemoryError)):
        return None
    cause = ". ".join(str(error).split(". ")[:3])[:300]
    return (
        f"the device ran out of memory ({cause}).\n"
        "Lower model.chunk_tokens, model.cache_mb or matches_in_flight, or set model.gradient_checkpointing=true. "
        "A run goes on from its last checkpoint with any of them changed. "
        "For a model that does not fit, try model.four_bit=true, or distributed=zero3 with sampler=vllm."
    )


@cache
def _keep_heap_in_huge_pages() -> None:
    """By default glibc maps each activation afresh, and the page faults cost a quarter of a CPU step.

    So reserve address space on the heap, which takes no memory until it is used, ask for huge pages there,
    and never give it back.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    libc.mallopt(_M_ARENA_MAX, 1)  # weights are loaded in threads, whose own heaps would never be used again
    libc.mallopt(_M_MXFAST, 0)  # slivers left by aligning a tensor would keep its neighbours' holes from merging
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
    libc.mallopt(_M_MMAP_MAX, 0)
    if start := libc.malloc(ctypes.c_size_t(_HEAP_BYTES)):
        libc.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), ctypes.c_size_t(_HEAP_BYTES), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))
    libc.mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX)
