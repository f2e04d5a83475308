"""An OpenAI-compatible endpoint as a player: turns decisions into chat requests, and sends them concurrently."""

import json
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from threading import Event

from selfplay.config.sections import SamplingConfig
from selfplay.core.decision import Decision
from selfplay.core.episode import Reply
from selfplay.core.forms import Choice, Form, Schema, Target, Text, strip_reasoning
from selfplay.core.schemas import compact, one_of
from selfplay.players.endpoint import Answer, Endpoint
from selfplay.players.server_requests import WRAPPER, Request, with_instruction
from selfplay.players.strict_schemas import without_nulls, wrapped
from selfplay.support import stops
from selfplay.support.errors import SelfplayError
from selfplay.support.threads import DaemonPool

STALLED_SECONDS = 2.0
"""How long a run that is asked to stop still waits for a call."""


@dataclass(frozen=True, eq=False)
class RemotePlayer:
    endpoint: Endpoint
    settings: SamplingConfig
    greedy: bool = False
    counts_failures: bool = True
    """False where the game counts its judge's failures itself."""

    @property
    def name(self) -> str:
        return str(self.endpoint.source)

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        requests = [self._request(decision, seed) for decision, seed in zip(decisions, seeds, strict=True)]
        pool, abandoned, replies = DaemonPool(self.endpoint.settings.concurrency), Event(), []
        try:
            calls = [pool.submit(self.endpoint.complete, request, abandoned) for request in requests]
            for call, decision in zip(calls, decisions, strict=True):
                reply, problem = _await(call)
                self.endpoint.note(problem, self.counts_failures)
                replies.append(reply._replace(text=_unwrap(reply.text, decision.form)))
        finally:
            pool.shutdown()
            abandoned.set()
            self.endpoint.meter.save()
        return replies

    def _request(self, decision: Decision, seed: int) -> Request:
        settings, form, messages = self.settings, decision.form, decision.messages
        if isinstance(form, Target):
            raise SelfplayError(f"{self.name} cannot score a target: a `logprob` reward needs a model that is loaded")
        limit = settings.max_tokens
        if isinstance(form, Text) and form.max_tokens:
            limit = min(limit, form.max_tokens)
        if isinstance(form, Choice):  # for a server that ignores the schema
            messages = with_instruction(messages, f"Reply with exactly one of: {' | '.join(form.options)}")
        request: Request = {
            "messages": list(messages),
            "temperature": 0 if self.greedy else settings.temperature,
            "max_tokens": limit + settings.reasoning_tokens,
            "seed": seed % 2**31,
        }
        if messages[-1]["role"] == "assistant":
            request["continue_final_message"] = True
        if settings.top_p < 1 and not self.greedy:
            request["top_p"] = settings.top_p
        if settings.top_k and not self.greedy:
            request["top_k"] = settings.top_k
        if settings.constrained and isinstance(form, Choice | Schema):
            schema = wrapped(one_of(form.options) if isinstance(form, Choice) else form.schema, WRAPPER)
            request["response_format"] = {"type": "json_schema", "json_schema": {"name": "move", "schema": schema}}
        return request


def _await(call: Future[Answer]) -> Answer:
    began = time.monotonic()
    while not wait([call], stops.POLL_SECONDS).done:
        if time.monotonic() - began > STALLED_SECONDS:
            stops.give_up_if_stopped()
    return call.result()


def _unwrap(text: str, form: Form) -> str:
    with suppress(ValueError, RecursionError):
        value = json.loads(strip_reasoning(text)) if isinstance(form, Choice | Schema) else None
        if isinstance(value, dict) and value.keys() == {WRAPPER}:
            if isinstance(form, Choice):
                return str(value[WRAPPER])
            return form.read(compact(value[WRAPPER])) or compact(without_nulls(value[WRAPPER]))
    return text
