"""Tools, calls and results as an OpenAI-compatible server takes and gives them."""

import json
from typing import Any

from selfplay.core.decision import Messages
from selfplay.core.schemas import Json, compact
from selfplay.core.tools import ToolCall, Tools, Utterance
from selfplay.lm.tools.messages import with_call_ids


def tool_parameters(form: Tools) -> Json:
    if not (schemas := form.schemas):  # servers refuse an empty list
        return {}
    parameters: Json = {"tools": schemas, "tool_choice": form.calls}
    if form.only and form.calls == "required":
        parameters["tool_choice"] = {"type": "function", "function": {"name": form.only}}
    if not form.parallel:
        parameters["parallel_tool_calls"] = False
    return parameters


def as_sent(messages: Messages) -> Messages:
    """Give each call an id and its arguments as text, and each result the id of its call."""
    return [
        message | {"tool_calls": [_with_text(call) for call in calls]}
        if (calls := message.get("tool_calls"))
        else message
        for message in with_call_ids(messages)
    ]


def _with_text(call: Json) -> Json:
    return call | {"function": call["function"] | {"arguments": compact(call["function"]["arguments"])}}


def calls_in(listed: Any) -> tuple[ToolCall, ...]:
    """Read the `tool_calls` of a response. There are none if any of them is malformed."""
    try:
        functions = [call["function"] for call in listed]
        calls = tuple(ToolCall(function["name"], _arguments(function.get("arguments"))) for function in functions)
        return Utterance.of(Utterance("", calls).reply).calls
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        return ()


def _arguments(given: Any) -> Any:
    """Some servers give an object in place of its text, and some give nothing for a tool without parameters."""
    return json.loads(given) if isinstance(given, str) and given.strip() else given or {}
