"""Completes the calls and results in a chat as templates need them, and makes up a chat with which to probe one."""

from collections.abc import Sequence

from selfplay.core.decision import Messages
from selfplay.core.schemas import Json
from selfplay.core.tools import ToolCall, Utterance

# Plain letters, which pass through any filter.
QUESTION, CONTENT, RESULT, DESCRIPTION = "zqquestion", "zqcontent", "zqresult", "zqdescription"
NAME, KEY, STRING = "zqname", "zqkey", "zqstring"
PROBE_TOOLS: list[Json] = [
    {
        "type": "function",
        "function": {
            "name": NAME,
            "description": DESCRIPTION,
            "parameters": {
                "type": "object",
                "properties": {KEY: {"type": "string", "description": "A key."}},
                "required": [KEY],
            },
        },
    }
]
PROBE_CALL = ToolCall(NAME, {KEY: STRING})


def probe_chat(calls: Sequence[ToolCall] = (), content: str = "", result: str | None = None) -> Messages:
    messages = [{"role": "user", "content": QUESTION}]
    if calls or content:
        messages.append(Utterance(content, tuple(calls)).message)
    return messages if result is None else [*messages, {"role": "tool", "content": result}]


def has_calls(messages: Messages) -> bool:
    return any(message.get("tool_calls") for message in messages)


def with_call_ids(messages: Messages, renumber: bool = False) -> Messages:
    """Give each call an id, and each result its call's id and name. Mistral needs ids of nine characters."""
    completed: Messages = []
    unanswered: list[tuple[str | None, Json]] = []
    count = 0
    for message in messages:
        if calls := message.get("tool_calls"):
            unanswered = []
            for call in calls:
                count += 1
                kept = None if renumber else call.get("id")
                unanswered.append((call.get("id"), {"type": "function", **call, "id": kept or f"call{count:05}"}))
            message = message | {"tool_calls": [call for _, call in unanswered]}
        elif message["role"] == "tool" and unanswered:
            given = [given_id for given_id, _ in unanswered]
            wanted = message.get("tool_call_id")
            _, call = unanswered.pop(given.index(wanted) if wanted in given else 0)
            message = {"name": call["function"]["name"], **message, "tool_call_id": call["id"]}
        completed.append(message)
    return completed
