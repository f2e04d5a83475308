"""Reads tools' schemas, calls and results as files hold them, into the shapes that `apply_chat_template` takes."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from selfplay.core.decision import Messages
from selfplay.core.schemas import Json
from selfplay.core.tools import ToolCall, Utterance, result_message
from selfplay.data.readers.cells import literal_in

_TAGGED_CALL = re.compile(r"<tool_call>\s*(\{.*?\})\s*</tool_call>", re.DOTALL)
_TAGGED_RESULT = re.compile(r"<tool_response>(.*?)</tool_response>", re.DOTALL)


class Call(NamedTuple):
    """A call as the file has it."""

    name: str
    arguments: Any
    id: Any = None


class Result(NamedTuple):
    """A result as the file has it."""

    content: Any
    id: Any = None
    name: Any = None


class BadArguments(Exception):
    """A call's arguments are no JSON object."""


def schemas_in(tools: Any) -> list[Json] | None:
    """Read a list of functions, each bare or wrapped as OpenAI's are. Return None if it is anything else."""
    tools = _decoded(tools)
    schemas = []
    for tool in map(_decoded, tools if isinstance(tools, list) else [tools]):
        function = tool.get("function") or tool if isinstance(tool, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            return None
        function = {key: value for key, value in function.items() if key != "type"}
        for key in ("parameters", "input_schema"):  # the second is Anthropic's name
            if parameters := _decoded(function.pop(key, None)):
                function["parameters"] = parameters
        if not isinstance(function.get("parameters", {}), dict):
            return None
        schemas.append({"type": "function", "function": function})
    try:
        return json.loads(json.dumps(schemas, default=str, allow_nan=False))
    except ValueError:
        return None


def _decoded(value: Any, schema: Any = None) -> Any:
    """Text is taken as it was written, even if it was encoded twice. A structure may have been through a table."""
    if not isinstance(value, str):
        return _unpadded(value, schema)
    decoded = literal_in(value)
    return literal_in(decoded) if isinstance(decoded, str) else decoded


def _unpadded(value: Any, schema: Any) -> Any:
    """Undo what Arrow does to give a column one type: it adds null for others' keys, and makes integers floats."""
    schema = schema if isinstance(schema, Mapping) else {}
    if isinstance(value, Mapping):
        properties = schema["properties"] if isinstance(schema.get("properties"), Mapping) else {}
        required = schema["required"] if isinstance(schema.get("required"), list) else []
        kept = {key: item for key, item in value.items() if item is not None or key in required}
        return {key: _unpadded(item, properties.get(key)) for key, item in kept.items()}
    if isinstance(value, list | tuple):
        return [_unpadded(item, schema.get("items")) for item in value]
    is_integer = isinstance(value, float) and value.is_integer() and schema.get("type") == "integer"
    return int(value) if is_integer else value


def tool_call(call: Call, schemas: Sequence[Json]) -> ToolCall:
    functions = (schema["function"] for schema in schemas)
    parameters = next((each.get("parameters") for each in functions if each["name"] == call.name), None)
    arguments = _decoded(call.arguments, parameters) if call.arguments else {}
    try:
        (read,) = Utterance.of(
            json.dumps({"tool_calls": [{"name": call.name, "arguments": arguments}]}, default=str, skipkeys=True)
        ).calls
    except (ValueError, RecursionError):
        raise BadArguments(f"calls {call.name:.60} with arguments that are no JSON object") from None
    return read


def tagged_calls(text: str) -> tuple[str, list[Call]]:
    """Take the calls out of a text that has them in Hermes's tags."""
    found = [literal_in(inner) for inner in _TAGGED_CALL.findall(text)]
    if not found or not all(isinstance(call, dict) and isinstance(call.get("name"), str) for call in found):
        return text, []
    return _TAGGED_CALL.sub("", text).strip(), [Call(call["name"], call.get("arguments")) for call in found]


def result_messages(results: Sequence[Result], calls: Sequence[Call]) -> Messages:
    """Name each result after its call, and put them in the calls' order, by which a template without ids pairs them."""
    waiting = dict(enumerate(calls))
    placed = []
    for result in results:
        for content in _texts(result.content):
            by_id = [place for place, call in waiting.items() if result.id is not None and call.id == result.id]
            by_name = [place for place, call in waiting.items() if call.name == result.name]
            place = next(iter(by_id or by_name or waiting), len(calls) - 1)
            waiting.pop(place, None)
            placed.append((place, result_message(ToolCall(calls[place].name, {}), content)))
    return [message for _, message in sorted(placed, key=lambda pair: pair[0])]


def _texts(content: Any) -> list[str]:
    if not isinstance(content, str):
        return [json.dumps(_unpadded(content, None), ensure_ascii=False, default=str)]
    # Hermes's results come in tags, and the model's template adds its own.
    if content.strip() and not _TAGGED_RESULT.sub("", content).strip():
        return [inner.strip() for inner in _TAGGED_RESULT.findall(content)]
    return [content]
