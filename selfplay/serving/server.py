"""The HTTP server. It runs on a thread of its own, and imports aiohttp only when it starts."""

import asyncio
import hmac
import ipaddress
import logging
import os
import socket
from collections.abc import Sequence
from concurrent.futures import Future
from threading import Thread
from typing import TYPE_CHECKING, Protocol, Self
from urllib.parse import urlsplit

from selfplay.core.episode import Reply
from selfplay.serving.requests import ChatRequest, Refusal, read_request
from selfplay.serving.responses import completion, event_stream
from selfplay.support.errors import SelfplayError

if TYPE_CHECKING:
    from aiohttp import web

LOOPBACK = "127.0.0.1"
MAX_BODY_BYTES = 8 * 2**20
MAX_OPEN_REQUESTS = 4096
HEARTBEAT_SECONDS = 0.05, 20.0
"""The least and the most time between two signs of life to a client that waits."""
SERVED = "POST /v1/chat/completions and GET /v1/models are served"
WRONG_BASE = "A base_url ends in one /v1, and a match's ends with the match, so no other can use its client"
USE_CHAT_COMPLETIONS = (
    "the Responses API is not served. Use chat completions: client.chat.completions.create(...), or in "
    "openai-agents, Agent(model=OpenAIChatCompletionsModel(model=..., openai_client=client))"
)

log = logging.getLogger(__name__)


class Service(Protocol):
    """What answers the requests under one base URL."""

    @property
    def models(self) -> Sequence[str]: ...

    def submit(self, request: ChatRequest) -> Future[Sequence[Reply]]:
        """Promise `request.n` replies. This runs on the server's thread, and must not block.

        It may raise a `Refusal`, or set one on the future. If the client hangs up, the future is cancelled, so call
        `set_running_or_notify_cancel` before setting it.
        """


class ChatServer:
    """Listens from the moment that it is made. Port 0 stands for any free one.

    With a `key`, every request must bear it. Without one, only programs on this machine are served, and no web page.
    """

    def __init__(self, host: str = LOOPBACK, port: int = 0, key: str | None = None, keep_alive: bool = True) -> None:
        from aiohttp import web

        if not key and not is_loopback(host):
            raise SelfplayError(f"other machines could reach a server on {host or 'every address'}, so it needs a key")
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, port), family=family, backlog=MAX_OPEN_REQUESTS)
        except (OSError, OverflowError) as error:
            raise SelfplayError(f"cannot listen on {host}, port {port}: {error}") from None
        self.port: int = listener.getsockname()[1]
        self.url = f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"
        self._key, self._keep_alive, self._open = key, keep_alive, 0
        self._services: dict[str, Service] = {}

        async def listen() -> web.ServerRunner:
            server = web.Server(self._handle, handler_cancellation=True, access_log=None)
            runner = web.ServerRunner(server, shutdown_timeout=0.1)
            await runner.setup()
            await web.SockSite(runner, listener, backlog=MAX_OPEN_REQUESTS).start()
            return runner

        self._loop = asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever, name="chat server", daemon=True)
        self._thread.start()
        self._runner = asyncio.run_coroutine_threadsafe(listen(), self._loop).result()

    def mount(self, service: Service, path: str = "") -> str:
        """Serve under `path`, which is empty or begins with a slash. Return the `base_url` for a client."""
        self._services[path] = service
        return f"{self.url}{path}/v1"

    def unmount(self, path: str = "") -> None:
        self._services.pop(path, None)

    def close(self) -> None:
        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _handle(self, http: "web.BaseRequest") -> "web.Response":
        response = await self._respond(http)
        if not self._keep_alive:
            response.force_close()
        return response

    async def _respond(self, http: "web.BaseRequest") -> "web.Response":
        from aiohttp import web

        self._open += 1
        try:
            self._admit(http)
            return await self._route(http)
        except Refusal as raised:
            refusal = raised
        except Exception as error:
            log.exception("the server failed on a request")
            refusal = Refusal(f"the server failed: {type(error).__name__}", "internal_error", 500)
        finally:
            self._open -= 1
        headers = {"x-should-retry": "true" if refusal.status == 429 else "false"}
        return web.json_response(refusal.body, status=refusal.status, headers=headers)

    def _admit(self, http: "web.BaseRequest") -> None:
        if self._key:
            scheme, _, given = http.headers.get("Authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode(errors="replace"), self._key.encode())
            if scheme.lower() != "bearer" or not is_right:
                raise Refusal("the API key is missing or wrong", "invalid_api_key", 401)
        # A page's post names its origin, and a page whose name was rebound to loopback names its host.
        elif "Origin" in http.headers or not is_loopback(_host_name(http.headers.get("Host", LOOPBACK))):
            raise Refusal("without a key, only programs on this machine are served, and no web page", "forbidden", 403)
        if self._open > MAX_OPEN_REQUESTS:
            raise Refusal(f"at most {MAX_OPEN_REQUESTS:,} requests may be open at once", "rate_limit_exceeded", 429)

    async def _route(self, http: "web.BaseRequest") -> "web.Response":
        from aiohttp import web

        path, versioned, endpoint = http.path.partition("/v1/")
        if not versioned:
            raise Refusal(f"there is no path {http.path!r:.200}; {SERVED}", "not_found", 404)
        if (service := self._services.get(path)) is None:
            raise Refusal(f"nothing is served at {http.path!r:.200}. {WRONG_BASE}", "not_found", 404)
        models = [{"id": name, "object": "model", "created": 0, "owned_by": "selfplay"} for name in service.models]
        match http.method, *endpoint.strip("/").split("/", 1):
            case "GET", "models":
                return web.json_response({"object": "list", "data": models})
            case "GET", "models", name:
                if name not in service.models:
                    raise Refusal(f"the models are {', '.join(service.models)}", "model_not_found", 404, "model")
                return web.json_response(models[service.models.index(name)])
            case "POST", "chat", "completions":
                request = read_request(await _body(http))
                whole = completion(request, await _awaited(service.submit(request), http))
                if request.stream:
                    events = event_stream(whole, request.include_usage)
                    return web.Response(text=events, content_type="text/event-stream")
                return web.json_response(whole)
            case _, "responses", *_:
                raise Refusal(USE_CHAT_COMPLETIONS, "unsupported_endpoint")
        raise Refusal(f"got {http.method} {http.path!r:.200}, but only {SERVED}", "unsupported_endpoint")


async def _body(http: "web.BaseRequest") -> bytes:
    from aiohttp import web

    if http.headers.get("Expect", "").lower() == "100-continue":
        _inform(http, "100 Continue")
    body = bytearray()
    try:
        async for chunk in http.content.iter_any():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise Refusal(f"a request may have at most {MAX_BODY_BYTES // 2**20} MB", "request_too_large", 413)
    except web.RequestPayloadError:
        raise Refusal("the body cannot be decoded", "invalid_json") from None
    return bytes(body)


async def _awaited(promise: Future[Sequence[Reply]], http: "web.BaseRequest") -> Sequence[Reply]:
    """Wait for the replies. Meanwhile interim responses keep a client that is known to skip them from timing out."""
    replies, interval = asyncio.wrap_future(promise), _heartbeat(http)
    try:
        while not (await asyncio.wait([replies], timeout=interval))[0]:
            _inform(http, "102 Processing")
        return replies.result()
    finally:
        replies.cancel()


def _heartbeat(http: "web.BaseRequest") -> float | None:
    """OpenAI's Python client says how long it waits for the next byte."""
    if http.headers.get("x-stainless-lang") != "python":
        return None
    shortest, longest = HEARTBEAT_SECONDS
    try:
        return min(longest, max(shortest, float(http.headers["x-stainless-read-timeout"]) / 4))
    except (KeyError, ValueError):
        return None


def _inform(http: "web.BaseRequest", status: str) -> None:
    if http.transport:
        http.transport.write(f"HTTP/1.1 {status}\r\n\r\n".encode())


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def bypass_proxies() -> None:
    """Keep the clients that this process makes from now on from sending requests for loopback to a proxy."""
    if any(value for name, value in os.environ.items() if name.lower() in ("http_proxy", "all_proxy")):
        for name in ("no_proxy", "NO_PROXY"):
            listed = os.environ.get(name) or os.environ.get(name.swapcase(), "")
            if listed != "*" and LOOPBACK not in listed.split(","):
                os.environ[name] = f"{listed},{LOOPBACK}".lstrip(",")
