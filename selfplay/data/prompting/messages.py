"""Turns a chat in OpenAI, ShareGPT, Alpaca or prompt-completion form into system, user and assistant messages."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from selfplay.data.fields import CHATS, QUESTIONS, fold
from selfplay.data.prompting.tasks import system_prompt, unshown_fields, whole_task
from selfplay.data.prompting.templated import read_templated
from selfplay.data.readers.files import missing_field
from selfplay.data.rows import Row
from selfplay.support.errors import SelfplayError

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "ipython"), "tool"),
}
_REPLIES = ("completion", "output", "response", "chosen", "answer", "solution")
_NOT_SHOWN = ("reasoning", "reasoning_content", "thinking", "name")
_MEDIA = ("image", "images", "audio", "audios", "video", "videos")


class Message(NamedTuple):
    role: str
    content: str
    imitated: bool


class _Fault(Exception):
    """What is wrong with one message."""


def messages_of(row: Row, dropped: set[str]) -> list[Message]:
    """Return the row's chat, and add to `dropped` the names of fields that may matter but are not in it."""
    if media := next((name for name in _MEDIA if row.get(name)), None):
        raise SelfplayError(f"{row.where}: '{media}' is not text, and only text can be imitated")
    messages: list[Message] = []
    after_tool = False
    for number, given in enumerate(_given_messages(row, dropped), start=1):
        try:
            role, content, imitated = _read(given, dropped)
        except _Fault as fault:
            raise SelfplayError(f"{row.where}: message {number} {fault}") from None
        if role == "tool" and after_tool:  # many chat templates need the speakers to alternate
            content = f"{messages.pop().content}\n{content}"
        elif role == "assistant" and messages and messages[-1].role == role and messages[-1].imitated == imitated:
            content = f"{messages.pop().content}\n{content}"  # left apart, the first would be a prefill
        messages.append(Message("user" if role == "tool" else role, content, imitated))
        after_tool = role == "tool"
    system = [text] if (text := system_prompt(row)) else []
    if messages and messages[0].role == "system":
        system.append(messages.pop(0).content)
    if tools := _parsed(row.get("tools") or row.get("functions")):
        system.append(_tagged("tools", tools))
    return [Message("system", "\n\n".join(dict.fromkeys(system)), False), *messages] if system else messages


def _given_messages(row: Row, dropped: set[str]) -> list[Any]:
    if field := next((name for name in CHATS if row.get(name) is not None), None):
        if not isinstance(chat := _parsed(row[field]), list):
            raise SelfplayError(f"{row.where}: '{field}' must be a list")
        dropped.update(name for name in (*unshown_fields(row, ()), "documents") if row.get(name))
        return chat
    asked = next((name for name in (*QUESTIONS, "input") if row.get(name) not in (None, "")), None)
    answered = min((name for name in _REPLIES if name in row), key=lambda name: row[name] is None, default=None)
    if not asked and (empty := next((name for name in QUESTIONS if name in row), None)):
        raise SelfplayError(f"{row.where}: '{empty}' is empty")
    if not (asked and answered):
        raise missing_field(row.where, "messages", row, " (or give instruction and output, or prompt and completion)")
    history = _parsed(row.get("history")) or []
    if not isinstance(history, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise SelfplayError(f"{row.where}: 'history' must be a list of [request, reply] pairs")
    chat = [
        {"role": role, "content": text} for pair in history for role, text in zip(("user", "ai"), pair, strict=True)
    ]
    reply = row[answered]
    prompt = row[asked]
    if isinstance(prompt, str) and (templated := read_templated(prompt, row.where)):
        prompt = templated.messages
    if isinstance(prompt, list):  # a prompt is context, even where the assistant speaks in it
        chat += [item | {"weight": 0} if isinstance(item, dict) else item for item in prompt]
    else:
        chat.append({"role": "user", "content": whole_task(row, asked)})
    if isinstance(reply, list):  # preference data repeats the prompt before the reply
        return chat + (reply[-1:] if answered == "chosen" else reply)
    return [*chat, {"role": "assistant", "content": "" if reply is None else reply}]


def _read(given: Any, dropped: set[str]) -> Message:
    if not isinstance(given, dict):
        raise _Fault("must be an object with a role and content")
    fields = {fold(name): value for name, value in given.items() if value is not None}
    speaker = fields.get("role", fields.get("from"))
    if (role := _ROLES.get(fold(str(speaker)))) is None:
        raise _Fault(f"has the role {speaker!r:.60}, which must be one of system, developer, user, assistant, tool")
    content = next((fields[name] for name in ("content", "value", "text", "refusal") if name in fields), None)
    calls = _parsed(fields.get("tool_calls") or fields.get("function_call")) or []
    if fold(speaker) == "function_call":
        content, calls = None, _parsed(content) or []
    if content is None and not calls:
        raise _Fault("has no text as its content")
    if role == "tool":
        return Message(role, _tagged("tool_response", _text_of(content) if _has_parts(content) else content), False)
    dropped.update(name for name in _NOT_SHOWN if fields.get(name))
    pieces = [_text_of("" if content is None else content), *map(_call, calls if isinstance(calls, list) else [calls])]
    weight = fields.get("weight", fields.get("train", 1))
    if weight not in (0, 1, "0", "1"):
        raise _Fault(f"has the weight {weight!r:.20}, which must be 0 or 1")
    return Message(role, "\n".join(filter(None, pieces)), role == "assistant" and weight in (1, "1"))


def _has_parts(content: Any) -> bool:
    return isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content)


def _text_of(content: Any) -> str:
    if isinstance(content, str | int | float):
        return str(content)
    if isinstance(content, list):
        return "\n".join(map(_text_of, content))
    kind = content.get("type", "text") if isinstance(content, dict) else None
    if kind == "tool_use":
        return _call({"name": content.get("name"), "arguments": content.get("input")})
    if kind == "tool_result":
        return _tagged("tool_response", _text_of(content.get("content") or ""))
    if kind in ("text", "input_text", "output_text", "refusal"):
        for name in ("text", "refusal", "value", "content"):
            if isinstance(content.get(name), str):
                return content[name]
    raise _Fault(f"has a part of the type {kind!r:.40} with no text, and only text can be imitated")


def _call(call: Any) -> str:
    function = call.get("function") or call if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise _Fault("has a tool call without a name")
    return _tagged("tool_call", {"name": function["name"], "arguments": _parsed(function.get("arguments")) or {}})


def _tagged(tag: str, value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return f"<{tag}>\n{text}\n</{tag}>"


def _parsed(value: Any) -> Any:
    """Lists and objects are often stored as JSON inside a string or a cell."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value
