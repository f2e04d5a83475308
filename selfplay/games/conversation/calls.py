"""Runs the calls of a user's reward, side by side and each under a time limit."""

import asyncio
import inspect
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from typing import Any

Call = Callable[[], Any]


class _TimeIsUp(BaseException):
    """This passes through a reward function's own `except Exception`."""


def run_calls(calls: Sequence[Call], seconds: float, concurrency: int, asynchronous: bool) -> list[Any]:
    """Return each call's result or the exception that it raised, which is a TimeoutError if it took too long.

    With a concurrency of 1, plain functions run in order on the main thread, where they may use signals.
    """
    if concurrency == 1 and not asynchronous and threading.current_thread() is threading.main_thread():
        return [_with_alarm(call, seconds) for call in calls]
    results: list[Any] = []
    for start in range(0, len(calls), concurrency):
        running = [_on_loop(call) if asynchronous else _in_thread(call) for call in calls[start : start + concurrency]]
        deadline = time.monotonic() + seconds
        results += [_outcome(future, deadline, seconds) for future in running]
    return results


def is_asynchronous(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _too_slow(seconds: float) -> TimeoutError:
    return TimeoutError(f"no result within env.reward_seconds={seconds:g}")


def _outcome(future: Future[Any], deadline: float, seconds: float) -> Any:
    try:
        return future.exception(max(0.0, deadline - time.monotonic())) or future.result()
    except TimeoutError:
        future.cancel()
        return _too_slow(seconds)


def _in_thread(call: Call) -> Future[Any]:
    """A pool would wait at exit for a call that hangs, so each call has a daemon thread."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except (Exception, SystemExit) as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _on_loop(call: Call) -> Future[Any]:
    async def run() -> Any:
        try:
            return await call()
        except SystemExit as error:  # which would end the loop
            return error

    return asyncio.run_coroutine_threadsafe(run(), _loop(os.getpid()))


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One loop serves a process's whole run, because an async client belongs to the loop that first used it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _with_alarm(call: Call, seconds: float) -> Any:
    try:
        with _alarm(seconds):
            return call()
    except _TimeIsUp:
        return _too_slow(seconds)
    except (Exception, SystemExit) as error:
        return error


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    def ring(*_: object) -> None:
        raise _TimeIsUp

    handler = signal.signal(signal.SIGALRM, ring)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
