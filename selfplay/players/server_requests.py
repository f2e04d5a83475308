"""Rewrites a chat request to do without the parameters that a server refuses."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from selfplay.core.decision import Messages
from selfplay.core.schemas import Json, compact
from selfplay.players.strict_schemas import strict

Request = dict[str, Any]

WRAPPER = "answer"  # hosted servers enforce only schemas whose root is an object
_SCHEMA = r"response.?format|schema|\bstrict\b|structured.?output|json.mode|grammar|guided"
_LIMIT = r"max.?(completion.?|output.?|new.?)?tokens"
_EXTRAS = ("top_k", "continue_final_message", "add_generation_prompt")  # not in OpenAI's own protocol


class Fallback(NamedTuple):
    named_by: str
    consequence: str


FALLBACKS = {
    "seed": Fallback(r"(\b|_)seed\b", "its draws cannot be repeated"),
    "top_k": Fallback(r"\btop.?k\b", "it samples with its own"),
    "top_p": Fallback(r"\btop.?p\b", "it samples with its own"),
    "stop": Fallback(r"\bstop(\b|_?seq)", "its replies are cut at the stop strings afterwards"),
    "parallel_tool_calls": Fallback(r"parallel.?(tool|function)", "a turn with too many calls is unreadable"),
    "continue_final_message": Fallback(
        "continue_final_message|add_generation_prompt", "it may answer a prefill, and not continue it"
    ),
    "max_tokens": Fallback(_LIMIT, "it gets `max_completion_tokens`, which also counts its reasoning"),
    "max_completion_tokens": Fallback(_LIMIT, "only its own limit holds"),
    "strict": Fallback(_SCHEMA, "the schema may not be enforced"),
    "response_format": Fallback(_SCHEMA, "the form is only asked for in words"),
    "temperature": Fallback(r"temperature", "it samples at its own"),
}
"""If an error names several, the first is dropped first: many servers take `top_p` or `temperature`, not both."""


def adapted(request: Request, refused: Collection[str]) -> Request:
    """Return the arguments for the `openai` client."""
    sent = {name: value for name, value in request.items() if name not in refused}
    if "max_tokens" in refused and "max_completion_tokens" not in refused:
        sent["max_completion_tokens"] = request["max_tokens"]
    if "continue_final_message" in sent:
        sent["add_generation_prompt"] = False
    if form := request.get("response_format"):
        schema = form["json_schema"]["schema"]
        if "strict" not in refused:
            enforced = form["json_schema"] | {"strict": True, "schema": strict(schema)}
            sent["response_format"] = form | {"json_schema": enforced}
        elif "response_format" in refused and "enum" not in schema["properties"][WRAPPER]:  # already listed
            inner = schema["properties"][WRAPPER] | {key: schema[key] for key in schema.keys() & {"$defs"}}
            sent["messages"] = with_instruction(request["messages"], schema_in_words(inner))
    extras = {name: sent.pop(name) for name in _EXTRAS if name in sent}
    return sent | {"extra_body": extras}


def refused_parameter(sent: Request, param: object, message: str) -> str | None:
    """Return the parameter of `sent` that an error names, in its `param` or else in its message."""
    present = {*sent, *sent["extra_body"]}
    if "response_format" in sent and "strict" in sent["response_format"]["json_schema"]:
        present.add("strict")
    for text in (str(param), message):
        for name, fallback in FALLBACKS.items():
            if name in present and re.search(fallback.named_by, text, re.IGNORECASE):
                return name
    return None


def schema_in_words(schema: Json) -> str:
    return f"Reply with JSON that fits this schema: {compact(schema)}"


def with_instruction(messages: Messages, line: str) -> Messages:
    """Append a line to the last message of the user or the system, so that a prefill or a result stays as it is."""
    updated = list(messages)
    for index in reversed(range(len(updated))):
        if updated[index]["role"] not in ("assistant", "tool"):
            updated[index] = updated[index] | {"content": f"{updated[index]['content']}\n{line}"}
            break
    return updated
