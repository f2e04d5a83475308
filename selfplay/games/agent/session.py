"""One run of the agent: its URL, its open requests and its clock. The server, the agent and the arena meet here."""

import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache
from threading import Event, RLock, Thread
from typing import Any

from selfplay.core.episode import Reply
from selfplay.core.state import Ending
from selfplay.games.agent.options import AgentOptions
from selfplay.games.agent.program import Program, Result, ping_shared_loop
from selfplay.games.agent.senders import check_url
from selfplay.games.agent.surroundings import server
from selfplay.serving.requests import ChatRequest, Refusal
from selfplay.support.errors import SelfplayError, unknown

OUT_OF_TIME, OUT_OF_REQUESTS = Ending("time_limit", "truncated"), Ending("request_limit", "truncated")
CROSSED, BLOCKED = Ending("crossed", "discarded"), Ending("blocked", "discarded")
"""The match asked another's URL, or the shared loop stood still for too long. Either stops the run."""
CLOCK_SECONDS = 0.1


@dataclass(eq=False)
class OpenRequest:
    """A request whose replies the agent has not yet received."""

    seat: int
    asked: ChatRequest
    promise: Future[Sequence[Reply]]
    """Cancelled if the client has hung up."""
    taken: bool = False
    replies: Sequence[Reply] = ()
    delivered: bool = False


class Session:
    """Starts the agent at once. Its `outcome` is set only once, and from then on requests are refused."""

    def __init__(self, program: Program, row: dict[str, Any], options: AgentOptions) -> None:
        self.models, self._options = options.roles, options
        self.outcome: Result | Ending | None = None
        self._lock = RLock()
        self._open: list[OpenRequest] = []
        self._completions = 0
        self._news: Future[None] = Future()
        self._seconds, self._since = 0.0, time.monotonic()
        self._is_waiting = False
        self.shares_loop, self._is_blocked, self._blocked_seconds = program.shares_loop, False, 0.0
        self._path = f"/{secrets.token_urlsafe(18)}"
        (context := copy_context()).run(check_url.set, self._check_url)
        self._cancel: Callable[[], object] = context.run(program.start, row, server().mount(self, self._path), self.end)
        _clock().watch(self)

    def _check_url(self, url: str) -> None:
        if url.startswith(f"{server().url}/") and not url.startswith(server().url + self._path):
            self.end(CROSSED)
            raise SelfplayError("a match may ask only its own base_url")

    def submit(self, request: ChatRequest) -> Future[Sequence[Reply]]:
        """A retry takes over the request that its client gave up on, so that it is one decision."""
        if len(self.models) > 1 and request.model not in self.models:
            problem = f"`model` names the role that is asked: {unknown('role', request.model[:80], self.models)}"
            raise Refusal(problem, "model_not_found", param="model")
        seat, promise = self.models.index(request.model) if len(self.models) > 1 else 0, Future[Sequence[Reply]]()
        with self._lock:
            earlier = next((each for each in self._open if each.promise.cancelled() and each.asked == request), None)
            if earlier:
                earlier.promise = promise
                self._deliver(earlier)
            elif self._completions + request.n > self._options.max_requests:
                self.end(OUT_OF_REQUESTS)
            elif self.outcome is None:
                self._completions += request.n
                self._open.append(OpenRequest(seat, request, promise))
            if self.outcome is not None:
                raise _over()
            self._announce()
            self._keep_time()
        promise.add_done_callback(lambda _: self._keep_time())
        return promise

    def take(self) -> tuple[list[OpenRequest], Future[None]]:
        """Return the new requests, and a future that is done once there are more or the outcome is set."""
        with self._lock:
            new = [each for each in self._open if not each.taken and not each.promise.cancelled()]
            for request in new:
                request.taken = True
            if self.outcome is None and self._news.done():
                self._news = Future()
            return new, self._news

    def answer(self, request: OpenRequest, replies: Sequence[Reply]) -> None:
        with self._lock:
            request.replies = replies
            self._deliver(request)

    def _deliver(self, request: OpenRequest) -> None:
        if request.replies and request in self._open and _claimed(request.promise):
            request.delivered = True
            self._open.remove(request)
            request.promise.set_result(request.replies)

    def _keep_time(self) -> None:
        """The agent's clock stands still while it waits for a reply of ours, or for a shared loop that is blocked."""
        with self._lock:
            now = time.monotonic()
            passed = 0.0 if self._is_waiting else now - self._since
            if self._is_blocked:
                self._blocked_seconds += passed
            else:
                self._seconds += passed
            self._since, self._is_waiting = now, any(not each.promise.done() for each in self._open)

    def check_time(self, loop_is_blocked: bool) -> None:
        self._is_blocked = loop_is_blocked and self.shares_loop
        self._keep_time()
        if self._blocked_seconds > self._options.agent_seconds:
            self.end(BLOCKED)
        elif self._seconds > self._options.agent_seconds:
            self.end(OUT_OF_TIME)

    def end(self, outcome: Result | Ending) -> None:
        with self._lock:
            if self.outcome is None:
                self.outcome, unanswered, self._open = outcome, self._open, []
                server().unmount(self._path)
                for request in unanswered:
                    if _claimed(request.promise):
                        request.promise.set_exception(_over())
                self._announce()

    def close(self) -> None:
        """A plain function cannot be stopped, but its next request is refused."""
        self.end(Ending("abandoned", "discarded"))
        self._cancel()

    def _announce(self) -> None:
        if not self._news.done():
            self._news.set_result(None)


def _claimed(promise: Future[Any]) -> bool:
    """Say whether the client still waits. It can then no longer cancel."""
    return not promise.cancelled() and promise.set_running_or_notify_cancel()


def _over() -> Refusal:
    return Refusal("the match is over", "not_found", 404)


class _Clock:
    """Ends the sessions that are out of time. Its thread sleeps while there are none."""

    def __init__(self) -> None:
        self._sessions: set[Session] = set()
        self._added = Event()
        Thread(target=self._run, name="agents' clock", daemon=True).start()

    def watch(self, session: Session) -> None:
        self._sessions.add(session)
        self._added.set()

    def _run(self) -> None:
        while self._sessions or self._added.wait():
            self._added.clear()
            ping = ping_shared_loop() if any(session.shares_loop for session in self._sessions.copy()) else None
            time.sleep(CLOCK_SECONDS)
            self._check(loop_is_blocked=ping is not None and not ping.is_set())

    def _check(self, loop_is_blocked: bool) -> None:
        for session in self._sessions.copy():
            session.check_time(loop_is_blocked)
            if session.outcome is not None:
                self._sessions.remove(session)


_clock = cache(_Clock)
