"""Makes the command line's process exit when its work is done or at a second Ctrl-C, even if a thread is stuck."""

import atexit
import ctypes
import multiprocessing
import os
import platform
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import cast

THREAD_SECONDS = 3
"""How long other threads get to finish at exit."""
UNWINDING_SECONDS = 1
"""How long the run gets after a second Ctrl-C to record its status and restore the terminal."""

_presses: int | None = None
"""Ctrl-C is counted only on the command line. A Python caller's process is not ours to end."""


class _Abandoned(BaseException):
    """This ends Python's wait for a thread. It then goes on to `atexit`, and exits with the status that it had."""


@contextmanager
def sure_to_exit() -> Iterator[None]:
    """Wrap a command, so that neither a stuck thread nor native code keeps its process alive."""
    global _presses
    if _presses is not None or os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return
    _presses = 0
    atexit.register(signal.setitimer, signal.ITIMER_REAL, 0)  # which runs after all that the command registers
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
        make_sigint_one_shot()
    try:
        yield
    finally:
        _presses = None
        if signal.getsignal(signal.SIGINT) is _interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        # `atexit` comes only after the wait for threads. Here the last to be registered runs first, before any pool's.
        threading._register_atexit(_limit_wait_for_threads)  # type: ignore[attr-defined]


def count_ctrl_c() -> None:
    """Count a Ctrl-C. Every SIGINT handler calls this, since its KeyboardInterrupt may be swallowed or delayed."""
    global _presses
    if _presses is None:
        return
    _presses += 1
    if _presses == 1:
        signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))  # the handler was good for one signal only
        make_sigint_one_shot()
    else:
        deadline = threading.Timer(UNWINDING_SECONDS, os._exit, [130])
        deadline.daemon = True
        deadline.start()


def make_sigint_one_shot() -> None:
    """Make the present handler of SIGINT good for one signal, after which the next one kills the process.

    Python runs no handler while its main thread is stuck in native code, so only the kernel can act there.
    """
    if _presses is not None and platform.libc_ver()[0] == "glibc":
        native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
        ctypes.CDLL(None).sysv_signal(signal.SIGINT, ctypes.c_void_p(native_handler(signal.SIGINT)))


def _interrupt(number: int, frame: FrameType | None) -> None:
    count_ctrl_c()
    raise KeyboardInterrupt


def _limit_wait_for_threads() -> None:
    report = sys.unraisablehook
    sys.unraisablehook = lambda raised: None if raised.exc_type is _Abandoned else report(raised)
    signal.signal(signal.SIGALRM, _abandon_threads)
    signal.setitimer(signal.ITIMER_REAL, THREAD_SECONDS, THREAD_SECONDS)


def _abandon_threads(number: int, frame: FrameType | None) -> None:
    """End a wait for threads, and leave any other work at exit, such as an upload, all the time that it needs."""
    stack = [caller for caller, _ in traceback.walk_stack(frame)]
    waits = {caller.f_code.co_name: caller for caller in stack if caller.f_globals is vars(threading)}
    if "_shutdown" in waits:
        print(f"warning: threads that still ran {THREAD_SECONDS} s after the end were abandoned", file=sys.stderr)
        for worker in multiprocessing.active_children():  # their pools will not end them now
            with suppress(ProcessLookupError):
                os.kill(cast(int, worker.pid), signal.SIGKILL)  # joblib's workers have no working `kill`
        raise _Abandoned
    if "join" in waits and not waits["join"].f_locals["self"].daemon:  # as in `atexit.register(pool.shutdown)`
        raise _Abandoned
