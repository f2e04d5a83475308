"""An OpenAI-compatible endpoint as a player: turns decisions into chat requests, and sends them concurrently."""

import json
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from threading import Event

from selfplay.config.sections import SamplingConfig
from selfplay.core.decision import Decision, prefill_of
from selfplay.core.episode import Reply
from selfplay.core.forms import Choice, Form, Schema, Target, Text, strip_reasoning
from selfplay.core.schemas import compact, one_of
from selfplay.core.tools import Tools, Utterance
from selfplay.players.endpoint import Answer, Endpoint
from selfplay.players.server_requests import WRAPPER, Request, schema_in_words, with_instruction
from selfplay.players.server_tools import as_sent, tool_parameters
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
                answer = _await(call)
                self.endpoint.note(answer.problem, self.counts_failures)
                replies.append(answer.reply._replace(text=_reply_text(answer, decision.form)))
        finally:
            pool.shutdown()
            abandoned.set()
            self.endpoint.meter.save()
        return replies

    def _request(self, decision: Decision, seed: int) -> Request:
        settings, form, messages = self.settings, decision.form, decision.messages
        if isinstance(form, Target):
            raise SelfplayError(f"{self.name} cannot score a target: a `logprob` reward needs a model that is loaded")
        tools, may_call = {}, False
        if isinstance(form, Tools):
            tools, may_call = tool_parameters(form), bool(form.parameters)
            if form.only and form.calls == "auto":  # for which the protocol has no `tool_choice`
                messages = with_instruction(messages, f"Call no tool but {form.only}.")
            form = Text(form.max_tokens) if form.calls == "required" else form.answer
        limit = settings.max_tokens
        if isinstance(form, Text | Schema) and form.max_tokens:
            limit = min(limit, form.max_tokens)
        if isinstance(form, Choice):  # for a server that ignores the schema
            messages = with_instruction(messages, f"Reply with exactly one of: {' | '.join(form.options)}")
        elif isinstance(form, Schema) and may_call:
            messages = with_instruction(messages, schema_in_words(form.schema))
        request: Request = {
            "messages": as_sent(messages),
            **tools,
            "temperature": 0 if self.greedy else settings.temperature,
            "max_tokens": limit + settings.reasoning_tokens,
            "seed": seed % 2**31,
        }
        if prefill_of(messages) is not None:
            request["continue_final_message"] = True
        if settings.top_p < 1 and not self.greedy:
            request["top_p"] = settings.top_p
        if settings.top_k and not self.greedy:
            request["top_k"] = settings.top_k
        if may_call:  # many servers would hold a call to the answer's schema and stop strings, and so prevent it
            return request
        if isinstance(form, Text) and any(form.stop):
            request["stop"] = list(filter(None, form.stop))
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


def _reply_text(answer: Answer, form: Form) -> str:
    if not isinstance(form, Tools):
        return _unwrap(answer.reply.text, form)
    if answer.calls:
        return Utterance(strip_reasoning(answer.reply.text), answer.calls).reply
    return Utterance(_unwrap(answer.reply.text, form.answer)).reply


def _unwrap(text: str, form: Form) -> str:
    if isinstance(form, Text):
        return form.until_stop(text)
    with suppress(ValueError, RecursionError):
        value = json.loads(strip_reasoning(text)) if isinstance(form, Choice | Schema) else None
        if isinstance(value, dict) and value.keys() == {WRAPPER}:
            if isinstance(form, Choice):
                return str(value[WRAPPER])
            return form.read(compact(value[WRAPPER])) or compact(without_nulls(value[WRAPPER]))
    return text
