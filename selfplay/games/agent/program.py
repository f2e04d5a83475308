"""Loads the user's agent, and runs it for each match: on a thread of its own, or on the event loop that all share."""

import asyncio
import gc
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import cache, partial
from threading import Event, Thread
from typing import Any, NamedTuple

from selfplay.core.plugins import Spec, defined_at, load_callable, name_and_options
from selfplay.games.agent.senders import watch_clients
from selfplay.games.agent.surroundings import prepare_process, share_ssl_contexts
from selfplay.support.errors import SelfplayError


class Result(NamedTuple):
    """What an agent returned, or else what it raised."""

    value: Any = None
    error: BaseException | None = None


class Program:
    def __init__(self, spec: Spec) -> None:
        prepare_process()  # first, since the agent's file may make a client
        self.name, self.function = name_and_options(spec, "env.agent")[0], load_callable({}, spec, "agent")
        inner = self.function.func if isinstance(self.function, partial) else self.function
        try:
            inspect.signature(self.function).bind("row", "base_url")
        except TypeError as error:
            rule = "must take a row and a URL, as in def run(row, base_url)"
            raise SelfplayError(f"the agent {self.name}{defined_at(inner)} {rule}: {error}") from None
        self.is_async = any(map(inspect.iscoroutinefunction, (inner, type(inner).__call__)))
        self.shares_loop = self.is_async

    def start(self, row: dict[str, Any], base_url: str, finish: Callable[[Result], None]) -> Callable[[], object]:
        """Call `finish` from another thread once the agent is through. Return what cancels an async one.

        The agent gets a copy of the caller's context variables.
        """
        share_ssl_contexts()
        watch_clients()
        call = partial(self.function, row, base_url)
        if self.shares_loop:
            return asyncio.run_coroutine_threadsafe(_awaited(call, finish), _shared_loop()).cancel
        abandoned: Future[None] = Future()
        Thread(target=copy_context().run, args=(_run_alone, call, finish, abandoned), name="agent", daemon=True).start()
        return abandoned.cancel


async def _awaited(call: Callable[[], Awaitable[Any]], finish: Callable[[Result], None]) -> None:
    try:
        finish(Result(await call()))
    except BaseException as error:
        finish(Result(error=error))


def _run_alone(call: Callable[[], Any], finish: Callable[[Result], None], abandoned: Future[None]) -> None:
    async def until_abandoned(coroutine: Awaitable[Any]) -> None:
        task = asyncio.create_task(_awaited(lambda: coroutine, finish))

        def cancel(_: object) -> None:
            with suppress(RuntimeError):  # the loop has ended
                task.get_loop().call_soon_threadsafe(task.cancel)

        abandoned.add_done_callback(cancel)
        await task

    try:
        if inspect.isawaitable(value := call()):
            asyncio.run(until_abandoned(value))
        else:
            finish(Result(value))
    except BaseException as error:
        finish(Result(error=error))


@cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    """It lasts as long as the process, as do the clients that a module binds to it."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # raised by one agent's task, which must not end the others
                loop.run_forever()

    Thread(target=run, name="agents", daemon=True).start()
    return loop


def ping_shared_loop() -> Event:
    """Return an event that is set as soon as the loop is free."""
    _shared_loop().call_soon_threadsafe((answered := Event()).set)
    return answered


def keeps_async_objects() -> bool:
    """Say whether the process holds an async client, lock or queue. These work on only one event loop."""
    gc.collect()
    return any(map(_binds_to_a_loop, set(map(type, gc.get_objects()))))


def _binds_to_a_loop(kind: type) -> bool:
    names = {name for base in type.mro(kind) for name in vars(base)}
    is_client_or_lock = "__aenter__" in names and not names.isdisjoint(("aclose", "acquire", "request"))
    return is_client_or_lock or issubclass(kind, asyncio.Queue)
