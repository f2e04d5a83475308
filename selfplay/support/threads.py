"""A thread pool for calls that may never return."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")


class DaemonPool(Executor):
    """Python waits at exit for every call in a `ThreadPoolExecutor`, and for none in this pool."""

    def __init__(self, workers: int) -> None:
        self._workers, self._started, self._closed = workers, 0, False
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        if self._closed:
            raise RuntimeError("the pool has been shut down")
        future: Future[T] = Future()
        self._calls.put((future, partial(function, *arguments, **keywords)))
        if self._started < self._workers:
            self._started += 1
            Thread(target=self._work, daemon=True).start()
        return future

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = True) -> None:
        """Cancel the calls that have not begun and abandon the others, whatever the arguments say."""
        self._closed = True
        for _ in range(self._started):
            self._calls.put(None)

    def _work(self) -> None:
        while item := self._calls.get():
            future, call = item
            if self._closed:
                future.cancel()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)
            del item, future, call  # an idle thread must not keep its owner alive
