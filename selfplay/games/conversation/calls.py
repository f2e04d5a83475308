"""Runs the calls of a user's reward as its author tested them, each under a time limit."""

import asyncio
import inspect
import os
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from selfplay.support.errors import SelfplayError

Call = Callable[[], Any]

ASYNC_CONCURRENCY = 16
_RING_AGAIN = 0.1

_idle_loops: dict[int, list[asyncio.AbstractEventLoop]] = defaultdict(list)
"""A process keeps its loop for the whole run, because an async client belongs to the loop that first used it."""


class _TimeIsUp(BaseException):
    """This passes through a reward function's own `except Exception`."""


_LATE = object()


class Caller:
    """A plain function runs on the main thread, one call at a time, unless `concurrency` asks for threads."""

    def __init__(self, function: Any, seconds: float, concurrency: int | None, patience: int) -> None:
        """`patience` overruns in a row stop the run, so that a function which always hangs does not take hours."""
        self._asynchronous = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self._concurrency = concurrency or (ASYNC_CONCURRENCY if self._asynchronous else 1)
        self._asked = concurrency
        self._seconds, self._patience, self._overruns = seconds, patience, 0

    def __call__(self, calls: Sequence[Call]) -> list[Any]:
        """Return each call's result or the exception that it raised."""
        results: list[Any] = []
        while together := calls[len(results) : len(results) + self._concurrency]:
            for call, result in zip(together, self._run(together), strict=True):
                if result is _LATE and len(together) > 1:  # it may only have been waiting for the others
                    (result,) = self._run([call])
                self._overruns = self._overruns + 1 if result is _LATE else 0
                results.append(self._overrun() if result is _LATE else result)
        return results

    def _overrun(self) -> TimeoutError:
        problem = f"no result within env.reward_seconds={self._seconds:g}"
        if self._overruns > self._patience:
            raise SelfplayError(f"{self._overruns} calls of the reward in a row gave {problem}, so the run stops")
        return TimeoutError(problem)

    def _run(self, calls: Sequence[Call]) -> list[Any]:
        seconds, on_main = self._seconds, threading.current_thread() is threading.main_thread()
        if self._asynchronous:
            return self._awaited(calls, on_main)
        results = [_interruptibly(calls[0], seconds)] if on_main and len(calls) == 1 else _in_threads(calls, seconds)
        if not all(map(inspect.isawaitable, results)):
            return results
        self._asynchronous = True  # a plain decorator hid it
        self._concurrency = self._asked or ASYNC_CONCURRENCY
        return self._awaited([partial(_same, result) for result in results], on_main)

    def _awaited(self, calls: Sequence[Call], on_main: bool) -> list[Any]:
        seconds, results = self._seconds, [_LATE] * len(calls)
        await_all = partial(_await_all, calls, seconds, results)
        # The loop keeps the time itself, unless a call blocks it.
        if on_main and not _inside_a_loop():
            _interruptibly(await_all, seconds + 1)
        else:
            _in_threads([await_all], seconds + 1)
        return list(results)


def _same(value: Any) -> Any:
    return value


def _outcome(call: Call) -> Any:
    try:
        return call()
    except (Exception, SystemExit) as error:
        return error


def _in_threads(calls: Sequence[Call], seconds: float) -> list[Any]:
    """A pool would wait at exit for a call that hangs, so each call has a daemon thread."""

    def run(call: Call, future: Future[Any]) -> None:
        future.set_result(_outcome(call))

    futures: list[Future[Any]] = [Future() for _ in calls]
    for pair in zip(calls, futures, strict=True):
        threading.Thread(target=run, args=pair, daemon=True).start()
    wait(futures, seconds)
    return [future.result() if future.done() else _LATE for future in futures]


def _inside_a_loop() -> bool:
    """A notebook runs its cells inside one."""
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False


def _await_all(calls: Sequence[Call], seconds: float, results: list[Any]) -> None:
    async def run(index: int) -> None:
        try:
            results[index] = await calls[index]()
        except (Exception, SystemExit) as error:
            results[index] = error
        except _TimeIsUp:
            pass

    idle = _idle_loops[os.getpid()]
    loop = idle.pop() if idle else asyncio.new_event_loop()
    tasks = [loop.create_task(run(index)) for index in range(len(calls))]
    try:
        loop.run_until_complete(asyncio.wait(tasks, timeout=seconds))
    finally:
        for task in tasks:
            task.cancel()
    loop.run_until_complete(asyncio.wait(tasks, timeout=_RING_AGAIN))
    idle.append(loop)


def _interruptibly(call: Call, seconds: float) -> Any:
    try:
        with _alarm(seconds) as rung:
            result = _outcome(call)
    except _TimeIsUp:
        return _LATE
    return _LATE if rung else result


@contextmanager
def _alarm(seconds: float) -> Iterator[list[bool]]:
    """Interrupt the main thread, and again if it catches that. SIGALRM is left to the call: math-verify uses it."""
    deadline, over, rung = time.monotonic() + seconds, threading.Event(), []

    def ring(*_: object) -> None:
        if time.monotonic() >= deadline and not over.is_set():
            rung.append(True)
            raise _TimeIsUp

    def watch(thread: int) -> None:
        while not over.wait(max(deadline - time.monotonic(), _RING_AGAIN)):
            signal.pthread_kill(thread, signal.SIGVTALRM)

    signal.signal(signal.SIGVTALRM, ring)  # it stays, since a late signal would otherwise end the process
    threading.Thread(target=watch, args=(threading.get_ident(),), daemon=True).start()
    # A call that holds the interpreter, as a regular expression does, keeps the watcher from running.
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, _RING_AGAIN)
    try:
        yield rung
    finally:
        over.set()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
