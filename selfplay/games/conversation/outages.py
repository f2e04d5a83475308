"""A reward function that cannot reach its service is called again, since no reply caused that."""

import logging
import socket
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from selfplay.games.conversation.calls import Call, Caller
from selfplay.support import stops
from selfplay.support.errors import Outage, raised_at
from selfplay.support.secrets import hidden

_UNREACHABLE = (ConnectionError, socket.gaierror)
_BUSY = (408, 429, 502, 503, 504)
"""A 500 is left out, because a reply can crash a grading server."""
_LONGEST_PAUSE = 30.0

log = logging.getLogger(__name__)


def through_outages(caller: Caller, calls: Sequence[Call], label: str, seconds: float) -> list[Any]:
    """Return what `caller` does, or raise Outage once no call has got through for so many seconds."""
    results, pause, since = caller(calls), 0.0, time.monotonic()
    while waiting := [index for index, result in enumerate(results) if is_outage(result)]:
        problem = f"the reward {label} cannot reach its service: {raised_at(results[waiting[0]])}"
        if (left := since + seconds - time.monotonic()) <= 0:
            raise Outage(f"{problem}. It was tried for env.outage_seconds={seconds:g}")
        if not pause:
            log.warning("warning: %s. Trying again for up to %g s", hidden(problem), seconds)
        pause = min(2 * pause or 0.5, _LONGEST_PAUSE)
        stops.pause(min(pause, left))
        for index, result in zip(waiting, caller([calls[index] for index in waiting]), strict=True):
            results[index] = result
            if not is_outage(result):
                pause, since = 0.25, time.monotonic()
    return results


def is_outage(result: Any) -> bool:
    """HTTP clients have errors of their own, which carry the socket's as a cause or the status as a field."""
    for error in islice(_causes(result), 16):
        status = getattr(error, "status_code", getattr(getattr(error, "response", error), "status_code", None))
        if (status or getattr(error, "status", None)) in _BUSY:
            return True
        if isinstance(error, _UNREACHABLE) and not isinstance(error, BrokenPipeError):  # a child process has died
            return True
    return False


def _causes(error: Any) -> Iterator[BaseException]:
    while isinstance(error, BaseException):
        yield error
        error = error.__cause__ or error.__context__
