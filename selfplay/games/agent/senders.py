"""Catches a request that one match sends to another's URL, as happens when they share a client.

The server cannot tell who sent a request, so this is checked in the HTTP libraries that clients are built on.
"""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

_CLIENTS = {"httpx": ("Client", "AsyncClient"), "httpx2": ("Client", "AsyncClient"), "requests": ("Session",)}

check_url: ContextVar[Callable[[str], None]] = ContextVar("check_url", default=lambda url: None)
"""Each match sets its own, which its tasks inherit. It raises for a URL that the match may not ask."""


def watch_clients() -> None:
    for module, names in _CLIENTS.items():
        for name in names:
            if client := getattr(sys.modules.get(module), name, None):
                _watch(client)


@cache
def _watch(client: Any) -> None:
    send = client.send

    @wraps(send)
    def checked(self: Any, request: Any, *arguments: Any, **settings: Any) -> Any:
        check_url.get()(str(request.url))
        return send(self, request, *arguments, **settings)

    @wraps(send)
    async def checked_async(self: Any, request: Any, *arguments: Any, **settings: Any) -> Any:
        return await checked(self, request, *arguments, **settings)

    client.send = checked_async if hasattr(client, "aclose") else checked
