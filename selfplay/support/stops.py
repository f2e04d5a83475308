"""Records the signals that ask the run to stop, so that a wait for a service can end early."""

import time

from selfplay.support.errors import Outage

POLL_SECONDS = 0.1

received: set[int] = set()
"""`cluster.process.stop_requests` fills this. Outside it, a Ctrl-C raises KeyboardInterrupt as usual."""


def give_up_if_stopped() -> None:
    """End a wait for a service as its outage would, so that the run saves what came before."""
    if received:
        raise Outage("a signal ended the wait for a service that does not answer")


def pause(seconds: float) -> None:
    """Sleep between two tries of a service, unless the run is asked to stop."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        give_up_if_stopped()
        time.sleep(min(left, POLL_SECONDS))
