"""Reads a list of messages, in OpenAI's, Anthropic's or ShareGPT's form, into the turns of its speakers."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from selfplay.core.decision import Messages
from selfplay.core.schemas import Json
from selfplay.core.tools import Utterance
from selfplay.data.fields import fold
from selfplay.data.prompting.tool_use import BadArguments, Call, Result, result_messages, tagged_calls, tool_call
from selfplay.support.errors import SelfplayError

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "ipython"), "tool"),
}
_NOT_SHOWN = ("reasoning", "reasoning_content", "thinking", "name")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_TOOL_PARTS = ("tool_use", "tool_call", "tool_result")

Piece = str | Call | Result


class Turn(NamedTuple):
    role: str
    text: str
    """All of the turn, with any tool use in tags. Chats are told apart and split by this, and no model sees it."""
    imitated: bool
    messages: Messages
    """There is one for each result in the turn."""


class UnreadableCall(SelfplayError):
    """The chat is well formed but for a call's arguments."""


class _Said(NamedTuple):
    number: int
    role: str
    text: str
    imitated: bool
    pieces: list[Piece]


class _Fault(Exception):
    """What is wrong with one message."""


def uses_tools(chat: Iterable[Mapping[str, Any]]) -> bool:
    for message in chat:
        speaker, content = fold(str(message.get("role", message.get("from")))), message.get("content")
        if speaker == "function_call" or _ROLES.get(speaker) == "tool":
            return True
        if message.get("tool_calls") or message.get("function_call"):
            return True
        if isinstance(content, list) and any(_kind(part) in _TOOL_PARTS for part in content):
            return True
    return False


def tool_chat(chat: Sequence[Any], where: str) -> Messages:
    """Read a prompt that holds calls and results."""
    return [message for turn in turns_of(chat, (), where, set()) for message in turn.messages]


def turns_of(chat: Sequence[Any], schemas: Sequence[Json], where: str, dropped: set[str]) -> list[Turn]:
    """Read the chat, and add to `dropped` the names of fields that may matter but are not in it."""
    spoken: list[_Said] = []
    for number, given in enumerate(chat, start=1):
        try:
            said = _read(number, given, dropped)
        except _Fault as fault:
            raise SelfplayError(f"{where}: message {number} {fault}") from None
        last = spoken[-1] if spoken else None
        # Left apart, the first of two messages of the assistant's would be a prefill.
        if last and said.role in ("tool", "assistant") and (last.role, last.imitated) == (said.role, said.imitated):
            spoken[-1] = last._replace(text=f"{last.text}\n{said.text}", pieces=last.pieces + said.pieces)
        else:
            spoken.append(said)
    turns: list[Turn] = []
    calls: list[Call] = []
    for said in spoken:
        try:
            messages, calls = _messages(said, calls, schemas)
        except BadArguments as fault:
            raise UnreadableCall(f"{where}: message {said.number} {fault}") from None
        turns.append(Turn("user" if said.role == "tool" else said.role, said.text, said.imitated, messages))
    return turns


def _messages(said: _Said, open_calls: list[Call], schemas: Sequence[Json]) -> tuple[Messages, list[Call]]:
    """Return the turn's messages, and the calls that the next turn may answer."""
    content = "\n".join(piece for piece in said.pieces if isinstance(piece, str) and piece)
    results = [piece for piece in said.pieces if isinstance(piece, Result)]
    if said.role == "assistant":
        calls = [piece for piece in said.pieces if isinstance(piece, Call)]
        if schemas and not calls:
            content, calls = tagged_calls(content)
        if calls:
            return [Utterance(content, tuple(tool_call(call, schemas) for call in calls)).message], calls
    elif results and open_calls:
        answers = result_messages([result._replace(content=_plain(result.content)) for result in results], open_calls)
        return [*answers, {"role": "user", "content": content}] if content else answers, open_calls
    # No template has a place for a result without a call, as in a ReAct transcript, so it is told as the user's.
    return [{"role": "user" if said.role == "tool" else said.role, "content": said.text}], []


def _read(number: int, given: Any, dropped: set[str]) -> _Said:
    if not isinstance(given, Mapping):
        raise _Fault("must be an object with a role and content")
    fields = {fold(name): value for name, value in given.items() if value is not None}
    speaker = fields.get("role", fields.get("from"))
    if (role := _ROLES.get(fold(str(speaker)))) is None:
        raise _Fault(f"has the role {speaker!r:.60}, which must be one of system, developer, user, assistant, tool")
    content = next((fields[name] for name in ("content", "value", "text", "refusal") if name in fields), None)
    listed = parsed(fields.get("tool_calls") or fields.get("function_call")) or []
    if fold(speaker) == "function_call":
        content, listed = None, parsed(content) or []
    if content is None and not listed:
        raise _Fault("has no text as its content")
    if role == "tool":
        if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
            content = _as_text(_pieces(content, dropped))
        result = Result(content, fields.get("tool_call_id"), fields.get("name"))
        return _Said(number, role, _as_text([result]), False, [result])
    dropped.update(name for name in _NOT_SHOWN if fields.get(name))
    pieces = _pieces("" if content is None else content, dropped)
    calls = [_call(call) for call in (listed if isinstance(listed, list) else [listed])]
    weight = fields.get("weight", fields.get("train", 1))
    if weight not in (0, 1, "0", "1"):
        raise _Fault(f"has the weight {weight!r:.20}, which must be 0 or 1")
    text = "\n".join(filter(None, [_as_text(pieces), _as_text(calls)]))
    return _Said(number, role, text, role == "assistant" and weight in (1, "1"), [*pieces, *calls])


def _kind(part: Any) -> Any:
    return part.get("type", "text") if isinstance(part, dict) else None


def _pieces(content: Any, dropped: set[str]) -> list[Piece]:
    if isinstance(content, str | int | float):
        return [str(content)]
    if isinstance(content, list):
        return [piece for part in content for piece in _pieces(part, dropped)]
    kind = _kind(content)
    if kind == "tool_use":
        return [_call({"name": content.get("name"), "arguments": content.get("input"), "id": content.get("id")})]
    if kind == "tool_call":
        return [_call(parsed(content.get("value")) or content)]
    if kind == "tool_result":
        return [Result(_as_text(_pieces(content.get("content") or "", dropped)), content.get("tool_use_id"))]
    if kind in ("reasoning", "thinking"):
        dropped.add(kind)
        return []
    if kind in _TEXT_PARTS and (text := _text_in(content)) is not None:
        return [text]
    raise _Fault(f"has a part of the type {kind!r:.40} with no text, and only text can be imitated")


def _text_in(part: Mapping[str, Any]) -> str | None:
    texts = map(part.get, ("text", "refusal", "value", "content"))
    return next((text for text in texts if isinstance(text, str)), None)


def _plain(result: Any) -> Any:
    """Join a result that comes as parts of text. Any other list is what the tool returned."""
    if isinstance(result, list) and result and all(isinstance(part, dict) for part in result):
        texts = [_text_in(part) for part in result if part.get("type") == "text"]
        if len(texts) == len(result) and None not in texts:
            return "\n".join(map(str, texts))
    return result


def _call(call: Any) -> Call:
    function = call.get("function") or call if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not (isinstance(name := function.get("name"), str) and name):
        raise _Fault("has a tool call without a name")
    return Call(function["name"], function.get("arguments"), call.get("id"))


def _as_text(pieces: Iterable[Piece]) -> str:
    texts = []
    for piece in pieces:
        if isinstance(piece, Call):
            texts.append(tagged("tool_call", {"name": piece.name, "arguments": parsed(piece.arguments) or {}}))
        else:
            texts.append(tagged("tool_response", piece.content) if isinstance(piece, Result) else piece)
    return "\n".join(texts)


def tagged(tag: str, value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return f"<{tag}>\n{text}\n</{tag}>"


def parsed(value: Any) -> Any:
    """Lists and objects are often stored as JSON inside a string or a cell."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value
