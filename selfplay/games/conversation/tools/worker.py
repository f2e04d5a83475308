"""Where a user's tools run: each instance on a thread of its own, and all coroutines on one event loop."""

import asyncio
import ctypes
import inspect
import os
import sys
import weakref
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, partial
from threading import Lock, Thread, get_ident
from time import monotonic
from typing import Any, TypeVar

from selfplay.games.conversation.calls import Call, Caller
from selfplay.support.threads import DaemonPool

T = TypeVar("T")

_SECONDS_TO_STOP = 0.1
_starting_the_loop = Lock()


class Overrun(Exception):
    """A call gave no result in time."""


class _Stop(BaseException):
    """This passes through a tool's own `except Exception`."""


class _DaemonThreads(ThreadPoolExecutor):
    """Serves `asyncio.to_thread`, whose usual pool is small and is waited for at exit."""

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        return _in_a_daemon(partial(function, *arguments, **keywords))


class InlineWorker:
    """Runs everything in the caller's thread, one call after the other."""

    def background(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        _resolve(future, job, Exception)
        return future

    def within(self, seconds: float, call: Call) -> Any:
        """Return the call's result, awaited if need be. Raise what it raised, or Overrun."""
        (result,) = Caller(call, seconds, 1, 1)([call])
        if isinstance(result, BaseException):
            raise Overrun if isinstance(result, TimeoutError) and not result.__traceback__ else result
        return result

    def run(self, call: Call) -> Any:
        """Call it for a reward, whose caller keeps the time and awaits the result."""
        return call()

    def adopt(self, result: Any) -> Any:
        """Have an awaitable run on the tools' event loop, to which an instance's clients belong."""
        return result

    def close(self) -> None:
        return None


class ThreadWorker(InlineWorker):
    """The thread begins with the first call, and ends with `close` or with the worker."""

    def __init__(self) -> None:
        self.connections: Callable[[], Sequence[Any]] = tuple
        """Lists the SQLite connections that only this thread may use."""
        self._guard, self._thread = Lock(), 0
        self._running: object = None
        # CPython 3.11 spins in traced code for as long as a blocked thread has an exception pending.
        self._may_raise = not (sys.gettrace() or sys.getprofile())
        self._new_thread()

    def _new_thread(self) -> None:
        self._pool = DaemonPool(1)
        self._shut_down = weakref.finalize(self, self._pool.shutdown)

    def background(self, job: Callable[[], T]) -> Future[T]:
        return _in_a_daemon(job)

    def within(self, seconds: float, call: Call) -> Any:
        deadline = monotonic() + seconds
        if not inspect.isawaitable(result := self._on_thread(call, seconds)):
            return result
        future = _on_loop(result)
        if not wait([future], max(deadline - monotonic(), 0)).done:
            future.cancel()
            raise Overrun
        return future.result()

    def run(self, call: Call) -> Any:
        return self.adopt(self._on_thread(call, None))

    def adopt(self, result: Any) -> Any:
        async def from_the_loop() -> Any:
            return await asyncio.wrap_future(_on_loop(result))

        return from_the_loop() if inspect.isawaitable(result) else result

    def close(self) -> None:
        self._shut_down()
        self._interrupt()

    def _on_thread(self, call: Call, seconds: float | None) -> Any:
        future = self._pool.submit(self._marked, call)
        try:
            if not wait([future], seconds).done:
                raise Overrun
        except BaseException:  # a reward's time limit arrives as a signal
            self._abandon(future)
            raise
        return future.result()

    def _marked(self, call: Call) -> Any:
        with self._guard:
            self._thread, self._running = get_ident(), call
        try:
            return call()
        finally:
            # A stop that came too late is raised here. Withdrawing it would hang CPython 3.11 under any profiler.
            with self._guard:
                if self._running is call:
                    self._running = None

    def _abandon(self, future: Future[Any]) -> None:
        """Stop the call. One that is blocked outside Python stops when it returns, and loses its thread meanwhile."""
        if future.cancel():
            return
        self._interrupt()
        if not wait([future], _SECONDS_TO_STOP).done and not self.connections():
            self._shut_down()
            self._new_thread()

    def _interrupt(self) -> None:
        with self._guard:
            if self._running is None:
                return
            self._running = None
            if self._may_raise:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), ctypes.py_object(_Stop))
        for connection in self.connections():
            connection.interrupt()


def _in_a_daemon(job: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()  # so that it can no longer be cancelled
    Thread(target=_resolve, args=(future, job, BaseException), daemon=True).start()
    return future


def _resolve(future: Future[T], job: Callable[[], T], caught: type[BaseException]) -> None:
    try:
        future.set_result(job())
    except caught as error:
        future.set_exception(error)


def all_done(futures: Sequence[Future[Any]]) -> Future[None]:
    """Return a future that is done once all are."""
    whole: Future[None] = Future()

    def check(_: object) -> None:
        with lock:
            if not whole.done() and all(future.done() for future in futures):
                whole.set_result(None)

    lock = Lock()
    for future in futures:
        future.add_done_callback(check)
    return whole


def _on_loop(awaitable: Awaitable[T]) -> Future[T]:
    async def awaited() -> T:
        try:
            return await awaitable
        except SystemExit as error:  # which would stop the loop
            raise RuntimeError(f"exited with status {error.code}") from error

    with _starting_the_loop:
        loop = _loop_of(os.getpid())
    return asyncio.run_coroutine_threadsafe(awaited(), loop)


@cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_DaemonThreads())
    Thread(target=loop.run_forever, daemon=True).start()
    return loop
