"""An OpenAI-compatible endpoint as a player."""

import json
import logging
import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import openai

from selfplay.config import RemoteConfig, SamplingConfig
from selfplay.core.decision import Decision
from selfplay.core.episode import Reply
from selfplay.core.errors import SelfplayError
from selfplay.core.forms import Choice, Form, Schema, Target, Text, strip_reasoning
from selfplay.core.schemas import compact, one_of, record
from selfplay.players.sources import RemoteSource
from selfplay.players.strict_schemas import strict, without_nulls

log = logging.getLogger(__name__)

CALLS_REMEMBERED = 100
_WRAPPER = "answer"  # hosted servers enforce only schemas whose root is an object
_INSTEAD = {
    "max_tokens": "it gets `max_completion_tokens`, which also counts its reasoning (sampling.reasoning_tokens)",
    "temperature": "it samples at its own",
    "top_p": "it samples with its own",
    "response_format": "the schema is sent without `strict`, and may not be enforced",
}


def _adapted(request: dict[str, Any], refused: frozenset[str]) -> dict[str, Any]:
    adapted = {name: value for name, value in request.items() if name not in refused}
    if "max_tokens" in refused:
        adapted["max_completion_tokens"] = request["max_tokens"]
    if form := request.get("response_format"):
        plain = form["json_schema"]
        enforced = plain | {"strict": True, "schema": strict(plain["schema"])}
        adapted["response_format"] = form | {"json_schema": plain if "response_format" in refused else enforced}
    return adapted


class Endpoint:
    """One server's client, and how its latest calls went."""

    def __init__(self, source: RemoteSource, settings: RemoteConfig) -> None:
        self.source, self.settings = source, settings
        self._key = os.environ.get(settings.key_variable, "").strip()
        self._client = openai.OpenAI(
            base_url=source.url,
            api_key=self._key or "none",
            timeout=settings.timeout_seconds,
            max_retries=settings.retries,
        )
        self._failures: deque[str] = deque(maxlen=CALLS_REMEMBERED)
        self._refused: set[str] = set()

    def complete(self, request: dict[str, Any]) -> Reply:
        self.check()
        try:
            choice = self._create(request).choices[0]
            text, cut = choice.message.content, choice.finish_reason == "length" and "response_format" in request
            failure = "" if strip_reasoning(text or "") else "the reply was empty"
            failure = "the reply reached sampling.max_tokens" if cut else failure
        except openai.OpenAIError as error:
            text, failure = "", f"{type(error).__name__}: {error}"
        except (AttributeError, IndexError, TypeError, ValueError):
            text, failure = "", "the response was no chat completion"
        failure = self._without_key(failure)[:300]
        self._failures.append(failure)
        return Reply("" if failure else self._without_key(text or ""), failure=failure)

    def _create(self, request: dict[str, Any]) -> Any:
        """Servers differ in what they take, so a parameter that one refuses by name is replaced from then on."""
        while True:
            refused = frozenset(self._refused)
            try:
                return self._client.chat.completions.create(model=self.source.model, **_adapted(request, refused))
            except openai.BadRequestError as error:
                name = "max_tokens" if "max_completion_tokens" in error.message else error.param
                if name not in _INSTEAD or name in refused or name not in request:
                    raise
                if name not in self._refused:
                    log.warning("warning: %s refuses `%s`, so %s", self.source, name, _INSTEAD[name])
                self._refused.add(name)

    def check(self) -> None:
        recent = self._failures.copy()
        if len(failures := list(filter(None, recent))) >= self.settings.max_failures:
            raise SelfplayError(
                f"{self.source} failed {len(failures)} of its last {len(recent)} calls (remote.max_failures="
                f"{self.settings.max_failures}), so the run stops. The last: {failures[-1]}"
            )

    def _without_key(self, text: str) -> str:
        """Servers echo a key that they refuse. One too short to be a secret would garble replies."""
        return text.replace(self._key, "***") if len(self._key) >= 8 else text


@dataclass(frozen=True, eq=False)
class RemotePlayer:
    endpoint: Endpoint
    settings: SamplingConfig
    greedy: bool = False

    @property
    def name(self) -> str:
        return str(self.endpoint.source)

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        requests = [self._request(decision, seed) for decision, seed in zip(decisions, seeds, strict=True)]
        pool = ThreadPoolExecutor(self.endpoint.settings.concurrency)
        try:
            replies = list(pool.map(self.endpoint.complete, requests))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        self.endpoint.check()
        return [
            reply._replace(text=_unwrapped(reply.text, d.form)) for reply, d in zip(replies, decisions, strict=True)
        ]

    def _request(self, decision: Decision, seed: int) -> dict[str, Any]:
        settings, form, (*earlier, last) = self.settings, decision.form, decision.messages
        if isinstance(form, Target):
            raise SelfplayError(f"{self.name} cannot score a target: a `logprob` reward needs a model that is loaded")
        limit = min(settings.max_tokens, (isinstance(form, Text) and form.max_tokens) or settings.max_tokens)
        if isinstance(form, Choice):  # for a server that ignores the schema
            last = last | {"content": f"{last['content']}\nReply with exactly one of: {' | '.join(form.options)}"}
        request: dict[str, Any] = {
            "messages": [*earlier, last],
            "temperature": 0 if self.greedy else settings.temperature,
            "max_tokens": limit + settings.reasoning_tokens,
            "seed": seed % 2**31,
        }
        if settings.top_p < 1 and not self.greedy:
            request["top_p"] = settings.top_p
        if settings.top_k and not self.greedy:
            request["extra_body"] = {"top_k": settings.top_k}  # not in OpenAI's own protocol
        if settings.constrained and isinstance(form, Choice | Schema):
            schema = record({_WRAPPER: one_of(form.options) if isinstance(form, Choice) else form.schema})
            request["response_format"] = {"type": "json_schema", "json_schema": {"name": "move", "schema": schema}}
        return request


def _unwrapped(text: str, form: Form) -> str:
    with suppress(ValueError, RecursionError):
        value = json.loads(strip_reasoning(text)) if isinstance(form, Choice | Schema) else None
        if isinstance(value, dict) and value.keys() == {_WRAPPER}:
            if isinstance(form, Choice):
                return str(value[_WRAPPER])
            return form.read(compact(value[_WRAPPER])) or compact(without_nulls(value[_WRAPPER]))
    return text
