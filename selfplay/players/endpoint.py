"""The client of an OpenAI-compatible server: API keys, retries and parsing responses.

A failure that the prompt or the reply caused gives an unreadable reply. Any other is retried, then raises `Outage`.
"""

import json
import logging
import os
import random
import time
from collections import deque
from collections.abc import Sequence
from itertools import count
from threading import Event, Lock
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import openai

from selfplay.config.sections import RemoteConfig
from selfplay.core.episode import Reply
from selfplay.core.forms import strip_reasoning
from selfplay.core.tools import ToolCall
from selfplay.players.server_errors import CUT, FILTERED, TOO_LONG, error_text, is_retryable, retry_after
from selfplay.players.server_requests import FALLBACKS, Request, adapted, refused_parameter
from selfplay.players.server_tools import calls_in
from selfplay.players.server_usage import reported_tokens
from selfplay.players.sources import RemoteSource
from selfplay.runs.usage import UsageMeter
from selfplay.support.errors import Outage, SelfplayError
from selfplay.support.secrets import hidden, map_strings

log = logging.getLogger(__name__)

CALLS_REMEMBERED = 100
FIRST_WAIT, LONGEST_WAIT = 0.5, 15.0
CONNECT_SECONDS = 10.0
"""The timeout for connecting, and for all tries together of a server that has never answered."""
_OPENAI_VARIABLE = "OPENAI_API_KEY"
_LIMIT_REACHED = "the reply reached its token limit before it gave an answer"


class Answer(NamedTuple):
    reply: Reply
    problem: str = ""
    """Why the reply is unreadable."""
    calls: tuple[ToolCall, ...] = ()


class _Unavailable(Exception):
    """The same request may succeed later."""

    def __init__(self, problem: str, pause: float = 0.0) -> None:
        super().__init__(problem)
        self.pause = pause


class Endpoint:
    def __init__(
        self, source: RemoteSource, settings: RemoteConfig, has_answered: bool = False, meter: UsageMeter | None = None
    ) -> None:
        """`has_answered` says that the URL is known to be right, as in a resumed run."""
        self.source, self.settings, self._has_answered = source, settings, has_answered
        self.meter = meter or UsageMeter()
        is_openai = _gets_openai_key(source.url)
        self._key_variable = source.key_variable or settings.key_variable or (_OPENAI_VARIABLE if is_openai else "")
        self._key = os.environ.get(self._key_variable, "").strip()
        self._client = openai.OpenAI(
            base_url=source.url,
            api_key=self._key or "none",
            timeout=openai.Timeout(settings.timeout_seconds, connect=min(settings.timeout_seconds, CONNECT_SECONDS)),
            max_retries=0,
        )
        if not is_openai:  # the client has read these from the environment
            self._client.organization = self._client.project = None
            self._client._custom_headers = {}
        self._problems: deque[str] = deque(maxlen=CALLS_REMEMBERED)
        self._refused: frozenset[str] = frozenset()
        self._lock = Lock()
        self._warned_at: dict[str, float] = {}

    def complete(self, request: Request, abandoned: Event) -> Answer:
        """Retry with backoff until the server answers, the time is up, or `abandoned` is set."""
        settings, began, backoff = self.settings, time.monotonic(), FIRST_WAIT
        for retries in count():
            try:
                return self._answer(request, is_retry=retries > 0)
            except _Unavailable as error:
                problem, pause = self._quoted(str(error)), error.pause
            finally:
                if abandoned.is_set():  # whoever made the call has saved the counts without it
                    self.meter.save()
            waited = time.monotonic() - began
            if not self._has_answered and (retries >= settings.retries or waited >= CONNECT_SECONDS):
                raise Outage(f"{self.source} has never answered: {problem}. Check its URL, and that it is running.")
            left = settings.outage_seconds - waited
            if left <= 0 or pause > left:
                break
            if self._has_answered:
                message = f"is unavailable, and is tried again for up to {settings.outage_seconds:g} s: {problem}"
                self._warn("outage", message, again_after=settings.outage_seconds)
            # Calls that failed together must not all come back together.
            if abandoned.wait(min(left, max(pause, backoff * random.uniform(0.75, 1)))):
                break
            backoff = min(2 * backoff, LONGEST_WAIT)
        asks = f" It asks for a pause of {pause:.0f} s." if pause >= 1 else ""
        raise Outage(
            f"{self.source} is unavailable for longer than remote.outage_seconds={settings.outage_seconds:g}: "
            f"{problem}.{asks}"
        )

    def _answer(self, request: Request, is_retry: bool) -> Answer:
        try:
            return self._send(request, is_retry)
        except openai.APIStatusError as error:
            status, message = error.status_code, error_text(error)
        problem = self._quoted(f"status {status}, {message}")
        rejected = status in (400, 422)
        if status == 413 or (rejected and TOO_LONG.search(message)):
            return Answer(Reply("", failure=f"a prompt exceeds the context of {self.source}: {problem}", overlong=True))
        if rejected and CUT.search(message):
            return Answer(Reply("", cut=True), _LIMIT_REACHED)
        if (rejected or status == 403) and FILTERED.search(message):
            return Answer(Reply(""), problem)
        if rejected and self._accepts_other_prompt(request):
            return Answer(Reply(""), problem)
        raise Outage(f"{self.source} refuses the call: {problem}. {self._advice(status, 'tools' in request)}")

    def _accepts_other_prompt(self, request: Request) -> bool:
        """Resend the request with a harmless prompt, to see whether the prompt caused its rejection."""
        harmless = [message | {"content": "Hello"} for message in request["messages"]]
        try:
            self._send(request | {"messages": harmless}, is_retry=True)
        except openai.APIStatusError:
            return False
        return True

    def _advice(self, status: int, has_tools: bool) -> str:
        if has_tools and status in (400, 422):
            return "The game offers tools, so the server and its model must take `tools` and `tool_choice`."
        if status not in (401, 403):
            return "Check the model's name, and the URL, which mostly ends in /v1."
        if self._key:
            return f"Check the key in {self._key_variable}."
        if self._key_variable:
            return f"No key was sent, since {self._key_variable} is not set."
        return f"No key was sent. Name the variable that holds it, as in {self.source}+MY_KEY or remote.key_variable."

    def _send(self, request: Request, is_retry: bool) -> Answer:
        """Send the request. A parameter that the server refuses by name is replaced from then on."""
        while True:
            sent = adapted(request, self._refused)
            self.meter.add(str(self.source), calls=1, retries=int(is_retry))  # beforehand, since it may never come back
            is_retry = True
            try:
                response = self._client.chat.completions.with_raw_response.create(model=self.source.model, **sent)
            except openai.APITimeoutError:
                limit = self.settings.timeout_seconds
                raise _Unavailable(f"a call timed out (remote.timeout_seconds={limit:g})") from None
            except openai.APIConnectionError as error:
                raise _Unavailable(f"the connection failed ({error.__cause__ or error})") from None
            except openai.APIStatusError as error:
                self._has_answered, message = True, error_text(error)
                if is_retryable(error.status_code):
                    problem = f"status {error.status_code}, {message}"
                    raise _Unavailable(problem, retry_after(error.response.headers)) from None
                # These errors name parameters too, as in "max_tokens is too large for the context".
                by_content = any(reason.search(message) for reason in (TOO_LONG, FILTERED, CUT))
                name = refused_parameter(sent, error.param, message)
                if error.status_code not in (400, 422) or by_content or name is None:
                    raise
                with self._lock:
                    self._refused |= {name}
                self._warn(name, f"refuses `{name}`, so {FALLBACKS[name].consequence}")
            else:
                if tokens := reported_tokens(response.text):  # a reply that is of no use is paid for too
                    self.meter.add(str(self.source), calls_with_usage=1, **tokens)
                return self._read(response.text, has_schema="response_format" in request, has_tools="tools" in request)

    def _read(self, body: str, has_schema: bool, has_tools: bool) -> Answer:
        try:
            choice = json.loads(body)["choices"][0]
            finish = choice.get("finish_reason") or ""
            filtered = bool(FILTERED.search(finish))
            message = (choice.get("message") or {}) if filtered else choice["message"]
            text, refusal = self._redact_key(_text_of(message.get("content"))), message.get("refusal")
            reasoning = self._redact_key(str(message.get("reasoning_content") or message.get("reasoning") or ""))
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            raise _Unavailable(f"the response was no chat completion, but {body!r}") from None
        self._has_answered = True
        if finish in ("error", "abort", "insufficient_system_resource"):
            raise _Unavailable(f"the server broke off its reply ({finish})")
        empty = Reply("", reasoning=reasoning, cut=finish == "length")
        if filtered:
            return Answer(empty, "a content filter stopped the reply")
        if refusal:
            return Answer(empty, self._quoted(f"the model refused: {refusal}"))
        if has_tools and (listed := message.get("tool_calls")):
            if calls := calls_in(map_strings(listed, self._redact_key)):
                return Answer(empty._replace(text=text), calls=calls)
            return Answer(empty, _LIMIT_REACHED if empty.cut else "a call's arguments were no JSON object")
        if empty.cut and has_schema:
            return Answer(empty, _LIMIT_REACHED)
        reply = empty._replace(text=text) if text.strip() else empty
        if not strip_reasoning(text):
            return Answer(reply, _LIMIT_REACHED if reply.cut else "the reply was empty")
        return Answer(reply)

    def note(self, problem: str, counts: bool) -> None:
        """Record how a call went, and stop the run if too many have failed."""
        if problem:
            self._warn("unreadable", f"gave no reply, which counts as an unreadable one: {problem}")
        if not counts:
            return
        self._problems.append(problem)
        failures = [problem for problem in self._problems if problem]
        if len(failures) >= self.settings.max_failures:
            advice = " Raise sampling.max_tokens or sampling.reasoning_tokens." if _LIMIT_REACHED in failures else ""
            raise SelfplayError(
                f"{self.source} failed {len(failures)} of its last {len(self._problems)} calls (remote.max_failures="
                f"{self.settings.max_failures}), so the run stops. The first: {failures[0]}.{advice}"
            )

    def _warn(self, topic: str, message: str, again_after: float = float("inf")) -> None:
        with self._lock:
            if topic not in self._warned_at or time.monotonic() - self._warned_at[topic] > again_after:
                self._warned_at[topic] = time.monotonic()
                log.warning("warning: %s", hidden(f"{self.source} {message}"))

    def _quoted(self, message: str) -> str:
        return " ".join(hidden(self._redact_key(message)).split())[:300].rstrip(".")

    def _redact_key(self, text: str) -> str:
        """Servers echo a key that they refuse. Redacting one too short to be a secret would garble replies."""
        return text.replace(self._key, "***") if len(self._key) >= 8 else text


def refuse_shared_key(sources: Sequence[RemoteSource], settings: RemoteConfig) -> None:
    """`remote.key_variable` does not say whose key it is, so only one server may be left to get it."""
    servers = {(source.url or "").rstrip("/"): source for source in sources if not source.key_variable}
    if settings.key_variable and len(servers) > 1:
        raise SelfplayError(
            f"remote.key_variable would send one key to {' and '.join(map(str, servers.values()))}. Leave it out, and "
            f"name the variable after the endpoint to which it belongs, as in openai:MODEL@URL+{settings.key_variable}"
        )


def _gets_openai_key(url: str | None) -> bool:
    """OPENAI_API_KEY belongs to OpenAI, or to the server that the user has put beside it in OPENAI_BASE_URL."""
    if url is None:
        return True
    address, base = urlsplit(url), urlsplit(os.environ.get("OPENAI_BASE_URL", ""))
    is_openai = address.scheme == "https" and f".{address.hostname}".endswith(".api.openai.com")
    return is_openai or (address.scheme, address.netloc) == (base.scheme, base.netloc)


def _text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part["type"] == "text")
