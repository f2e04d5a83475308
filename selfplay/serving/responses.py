"""Writes players' replies as a chat completion, whole or as the events of a stream."""

import json
import time
from collections.abc import Iterator, Sequence
from hashlib import sha256

from selfplay.core.episode import Reply
from selfplay.core.forms import Text
from selfplay.core.schemas import Json, compact
from selfplay.core.tools import Tools, Utterance
from selfplay.serving.requests import ChatRequest, Refusal

CALL_ID_LENGTH = 9  # some chat templates accept no other


def completion(request: ChatRequest, replies: Sequence[Reply]) -> Json:
    """Raise a `Refusal` if a reply is a failure. Ids follow from the chat and the replies, and so repeat with them."""
    for reply in replies:
        if reply.failure:
            raise Refusal(reply.failure, "context_length_exceeded" if reply.overlong else "cannot_be_served")
    digest = _digest([request.model, request.messages, [reply.text for reply in replies]])
    traces = [reply.trace for reply in replies if reply.trace]
    prompt = len(traces[0].prompt) if traces else 0
    completed = sum(len(trace.reply) - 1 for trace in traces)  # without the end token, as `max_tokens` counts
    return {
        "id": f"chatcmpl-{digest[:24]}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.model,
        "choices": [_choice(request, reply, index, digest) for index, reply in enumerate(replies)],
        "usage": {"prompt_tokens": prompt, "completion_tokens": completed, "total_tokens": prompt + completed},
    }


def _digest(value: object) -> str:
    return sha256(json.dumps(value).encode()).hexdigest()


def _choice(request: ChatRequest, reply: Reply, index: int, digest: str) -> Json:
    form = request.form
    content, calls = Utterance.of(reply.text) if isinstance(form, Tools) else Utterance(reply.text)
    answer = form.answer if isinstance(form, Tools) else form
    for stop in answer.stop if isinstance(answer, Text) else ():  # a bot does not know of them
        content = content.partition(stop)[0]
    message: Json = {"role": "assistant", "content": None if calls and not content else content}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if calls:
        message["tool_calls"] = [
            {
                "id": _digest([digest, index, place])[:CALL_ID_LENGTH],
                "type": "function",
                "function": {"name": name, "arguments": compact(arguments)},
            }
            for place, (name, arguments) in enumerate(calls)
        ]
    reason = "tool_calls" if calls else "length" if reply.cut else "stop"
    return {"index": index, "message": message, "logprobs": None, "finish_reason": reason}


def event_stream(whole: Json, include_usage: bool) -> str:
    """Return a finished completion as server-sent events."""
    head = {key: whole[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    chunks = [head | {"choices": [part]} for choice in whole["choices"] for part in _deltas(choice)]
    if include_usage:
        chunks = [*(chunk | {"usage": None} for chunk in chunks), head | {"choices": [], "usage": whole["usage"]}]
    return "".join(f"data: {event}\n\n" for event in (*map(json.dumps, chunks), "[DONE]"))


def _deltas(choice: Json) -> Iterator[Json]:
    message = dict(choice["message"])
    calls = [{"tool_calls": [{"index": place, **call}]} for place, call in enumerate(message.pop("tool_calls", ()))]
    for delta in (message, *calls):
        yield {"index": choice["index"], "delta": delta, "finish_reason": None}
    yield {"index": choice["index"], "delta": {}, "finish_reason": choice["finish_reason"]}
