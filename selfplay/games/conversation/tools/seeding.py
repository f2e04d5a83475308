"""Seeds the global generators around `reset`, from which environments commonly draw their task."""

import random
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from threading import Lock
from typing import Any

SLOW_SECONDS = 0.02


class Seeder:
    """Threads share the generators, so resets take turns, unless the last was slow and none has ever drawn."""

    def __init__(self) -> None:
        self._lock, self._has_drawn, self._is_slow = Lock(), False, False
        self._resets: set[Future[None]] = set()

    def noted(self, reset: Future[None]) -> Future[None]:
        self._resets.add(reset)
        reset.add_done_callback(self._resets.discard)
        return reset

    def wait_for_resets(self) -> None:
        """A tool that drew during another match's reset would change that match's task."""
        if self._has_drawn:
            wait(self._resets.copy())

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        with self._lock:
            if self._has_drawn or not self._is_slow:
                with self._timed(), self._borrowed(seed):
                    yield
                return
        with self._timed():
            yield

    @contextmanager
    def _timed(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self._is_slow = time.monotonic() - began > SLOW_SECONDS

    @contextmanager
    def _borrowed(self, seed: int) -> Iterator[None]:
        generators = _generators()
        before = [get() for _, get, _ in generators]
        for reseed, _, _ in generators:
            reseed(seed % 2**32)
        fresh = [_comparable(get()) for _, get, _ in generators]
        try:
            yield
        finally:
            self._has_drawn |= fresh != [_comparable(get()) for _, get, _ in generators]
            for (_, _, restore), state in zip(generators, before, strict=True):
                restore(state)


def _generators() -> list[tuple[Any, Any, Any]]:
    generators = [(random.seed, random.getstate, random.setstate)]
    if numpy := sys.modules.get("numpy"):
        generators.append((numpy.random.seed, numpy.random.get_state, numpy.random.set_state))
    return generators


def _comparable(state: tuple[Any, ...]) -> list[Any]:
    return [part.tobytes() if hasattr(part, "tobytes") else part for part in state]
