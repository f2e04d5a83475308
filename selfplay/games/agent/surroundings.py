"""Readies the process for hundreds of agents, each with an HTTP client of its own."""

import os
import resource
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from ssl import SSLContext
from threading import Lock
from typing import Any

from selfplay.serving.server import ChatServer, bypass_proxies

OPEN_FILES = 65_536
"""A match takes two sockets a request and three files for its event loop. The usual limit is 1,024."""
_TRANSPORTS = ("httpx._transports.default", "httpx2._transports.default")


@cache
def server() -> ChatServer:
    """Agents seldom close their clients, so no connection is kept open for them."""
    return ChatServer(keep_alive=False)


def prepare_process() -> None:
    bypass_proxies()
    os.environ.setdefault("OPENAI_AGENTS_DISABLE_TRACING", "1")  # or it sends every chat to OpenAI
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class _SharedContexts:
    """Stands in for httpx's `create_ssl_context`. A client with settings of its own still gets its own context."""

    def __init__(self, create: Callable[..., SSLContext]) -> None:
        self._create, self._default, self._lock = create, cache(lambda *certificates: create()), Lock()

    def __call__(self, *arguments: Any, **settings: Any) -> SSLContext:
        if arguments or settings != {"verify": True, "cert": None, "trust_env": True}:
            return self._create(*arguments, **settings)
        with self._lock:  # a wave's agents all come at once
            return self._default(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


def share_ssl_contexts() -> None:
    """Have httpx read the system's certificates once. Doing so for each client costs more than a match's requests."""
    for module in filter(None, map(sys.modules.get, _TRANSPORTS)):
        if (create := vars(module).get("create_ssl_context")) and not isinstance(create, _SharedContexts):
            vars(module)["create_ssl_context"] = _SharedContexts(create)
