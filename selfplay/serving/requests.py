"""Reads the body of a chat-completion request as messages and the form of a reply."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from selfplay.core.decision import Messages
from selfplay.core.forms import Schema, Text
from selfplay.core.schemas import MAX_NESTING, Json, compact, nesting
from selfplay.core.tools import Tools
from selfplay.support.errors import unknown

MAX_CHOICES = 64
MAX_TOOLS = 128
MAX_MESSAGES = 4096
MAX_STOPS = 16
ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
UNSERVED = {
    "logprobs": "log-probabilities are not served",
    "top_logprobs": "log-probabilities are not served",
    "logit_bias": "the model's own probabilities hold",
    "audio": "only text is served",
    "web_search_options": "there is no web search; offer a function in `tools`",
    "functions": "use `tools`",
    "function_call": "use `tool_choice`",
}
_KINDS = {str: "a string", int: "an integer", float: "a number", bool: "a boolean", list: "a list", dict: "an object"}
_REQUIRED = object()


class Refusal(Exception):
    """One request cannot be served. The client gets this as an error in OpenAI's shape."""

    def __init__(self, message: str, code: str = "invalid_value", status: int = 400, param: str | None = None) -> None:
        super().__init__(message)
        self.code, self.status, self.param = code, status, param

    @property
    def body(self) -> Json:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


class ChatRequest(NamedTuple):
    """Asks for `n` replies. Other sampling parameters, such as the penalties, are ignored."""

    model: str
    messages: Messages
    form: Text | Schema | Tools
    n: int = 1
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stream: bool = False
    include_usage: bool = False


def read_request(raw: bytes) -> ChatRequest:
    """Raise a `Refusal` for a body that is malformed, or that asks for what cannot be served."""
    try:
        body = _json_object(raw)
    except ValueError as error:
        raise Refusal(f"the body must be a JSON object: {error}", "invalid_json") from None
    for key, reason in UNSERVED.items():
        if body.get(key):
            raise Refusal(f"{key}: {reason}", "unsupported_parameter", param=key)
    if _field(body, "modalities", list, ["text"]) != ["text"]:
        raise _invalid("modalities", "only text is served")
    count, temperature = _field(body, "n", int, 1), _field(body, "temperature", float, None)
    if not 1 <= count <= MAX_CHOICES:
        raise _invalid("n", f"must be from 1 to {MAX_CHOICES}")
    if temperature is not None and not 0 <= temperature <= 2:
        raise _invalid("temperature", "must be from 0 to 2")
    if (top_p := _field(body, "top_p", float, None)) is not None and not 0 <= top_p <= 1:
        raise _invalid("top_p", "must be from 0 to 1")
    return ChatRequest(
        model=_field(body, "model", str, ""),
        messages=_messages(_field(body, "messages", list)),
        form=_with_tools(body, _answer_form(body)),
        n=count,
        temperature=temperature,
        top_p=top_p,
        seed=_field(body, "seed", int, None),
        stream=_field(body, "stream", bool, False),
        include_usage=_field(_field(body, "stream_options", dict, {}), "include_usage", bool, False, "stream_options"),
    )


def _json_object(text: str | bytes) -> Json:
    """Lone surrogates, which no file or tokenizer takes, become question marks. NaN is refused."""
    try:
        value = json.loads(text)
        is_too_deep = nesting(value) > MAX_NESTING
    except RecursionError:
        is_too_deep = True
    if is_too_deep:
        raise ValueError(f"it may be nested at most {MAX_NESTING} deep")
    if not isinstance(value, dict):
        raise ValueError("it is another kind of value")
    return json.loads(compact(value).encode(errors="replace"))


def _invalid(param: str, problem: str) -> Refusal:
    return Refusal(f"{param}: {problem}", param=param)


def _field(holder: Any, key: str, kind: type, default: Any = _REQUIRED, within: str = "") -> Any:
    """Return a field of the given type. Null stands for a field that is left out."""
    if not isinstance(holder, dict):
        raise _invalid(within, "must be an object")
    value = holder.get(key)
    if value is None and default is not _REQUIRED:
        return default
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise _invalid(f"{within}.{key}" if within else key, f"must be {_KINDS[kind]}")
    return value


def _messages(sent: list[Any]) -> Messages:
    if not 1 <= len(sent) <= MAX_MESSAGES:
        raise _invalid("messages", f"there must be from 1 to {MAX_MESSAGES:,}")
    messages: Messages = []
    called: dict[str, str] = {}
    for index, given in enumerate(sent):
        where = f"messages[{index}]"
        if (role := _field(given, "role", str, within=where)) not in ROLES:
            raise _invalid(f"{where}.role", unknown("role", role[:40], ROLES))
        message: Json = {"role": ROLES[role], "content": _text(given.get("content"), f"{where}.content")}
        if role == "assistant" and (calls := _field(given, "tool_calls", list, [], where)):
            message["tool_calls"] = [_call(call, f"{where}.tool_calls[{at}]") for at, call in enumerate(calls)]
            called |= {call["id"]: call["function"]["name"] for call in message["tool_calls"] if "id" in call}
        elif role == "tool":
            call_id = _field(given, "tool_call_id", str, "", where)
            if not (name := called.get(call_id) or _field(given, "name", str, "", where)):
                raise _invalid(f"{where}.tool_call_id", "must be the id of a call in an earlier message")
            message |= {"name": name, **({"tool_call_id": call_id} if call_id else {})}
        messages.append(message)
    return messages


def _text(content: Any, where: str) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise _invalid(where, "must be a string or a list of parts")
    texts = []
    for index, part in enumerate(content):
        if (kind := _field(part, "type", str, within=f"{where}[{index}]")) not in ("text", "refusal"):
            raise _invalid(f"{where}[{index}].type", f"only text is served, not {kind:.40}")
        texts.append(_field(part, kind, str, within=f"{where}[{index}]"))
    return "\n".join(texts)


def _call(call: Any, where: str) -> Json:
    """Templates need the arguments as an object, so any others are shown as they came, under `arguments`."""
    function = _field(call, "function", dict, within=where)
    name, arguments = _field(function, "name", str, within=f"{where}.function"), function.get("arguments") or {}
    if not isinstance(arguments, dict):
        try:
            arguments = _json_object(arguments)
        except (ValueError, TypeError):
            arguments = {"arguments": arguments}
    read = {"type": "function", "function": {"name": name, "arguments": arguments}}
    call_id = _field(call, "id", str, "", where)
    return {"id": call_id, **read} if call_id else read


def _answer_form(body: Json) -> Text | Schema:
    limit_key = "max_tokens" if body.get("max_completion_tokens") is None else "max_completion_tokens"
    if (limit := _field(body, limit_key, int, None)) is not None and limit < 1:
        raise _invalid(limit_key, "must be at least 1")
    stops = [body["stop"]] if isinstance(body.get("stop"), str) else _field(body, "stop", list, [])
    if len(stops) > MAX_STOPS or not all(isinstance(stop, str) for stop in stops):
        raise _invalid("stop", f"must be a string, or a list of at most {MAX_STOPS}")
    wanted = _field(body, "response_format", dict, {"type": "text"})
    match _field(wanted, "type", str, within="response_format"):
        case "text":
            return Text(limit, tuple(filter(None, stops)))
        case "json_object":
            return Schema.of({"type": "object"}, limit)
        case "json_schema":
            where = "response_format.json_schema"
            schema = _field(_field(wanted, "json_schema", dict, within="response_format"), "schema", dict, {}, where)
            _check_schema(schema, f"{where}.schema")
            return Schema.of(schema, limit)
    raise _invalid("response_format.type", "must be text, json_object or json_schema")


def _with_tools(body: Json, answer: Text | Schema) -> Text | Schema | Tools:
    tools, choice = _field(body, "tools", list, []), body.get("tool_choice") or "auto"
    if len(tools) > MAX_TOOLS:
        raise _invalid("tools", f"there may be at most {MAX_TOOLS}")
    names = [_tool_name(tool, f"tools[{index}]") for index, tool in enumerate(tools)]
    if len(set(names)) < len(names):
        raise _invalid("tools", "two of them have the same name")
    only = None
    if isinstance(choice, dict) and choice.get("type") == "function":
        only = _field(_field(choice, "function", dict, within="tool_choice"), "name", str, None, "tool_choice.function")
        if only not in names:
            raise _invalid("tool_choice", unknown("tool", str(only)[:80], names))
        choice = "required"
    if choice not in ("auto", "required", "none"):
        raise _invalid("tool_choice", "must be auto, required, none or one function")
    if not tools:
        if choice == "required":
            raise _invalid("tool_choice", "a call is required, but there are no `tools`")
        return answer
    parallel = _field(body, "parallel_tool_calls", bool, True) and only is None
    return Tools.of(tools, answer, calls=choice, only=only, parallel=parallel)


def _tool_name(tool: Any, where: str) -> str:
    if _field(tool, "type", str, within=where) != "function":
        raise _invalid(f"{where}.type", "only functions are served")
    function, where = _field(tool, "function", dict, within=where), f"{where}.function"
    _field(function, "description", str, "", where)
    parameters = _field(function, "parameters", dict, {}, where)
    _check_schema(parameters, f"{where}.parameters")
    if parameters.get("type", "object") != "object":
        raise _invalid(f"{where}.parameters", "must describe an object")
    if not (name := _field(function, "name", str, within=where)):
        raise _invalid(f"{where}.name", "must not be empty")
    return name


def _check_schema(schema: Mapping[str, Any], where: str) -> None:
    if problem := _schema_problem(compact(schema)):
        raise _invalid(where, f"is no JSON Schema: {problem:.200}")


@lru_cache(maxsize=1024)
def _schema_problem(schema: str) -> str:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(json.loads(schema), format_checker=None)  # type: ignore[arg-type]
    except SchemaError as error:
        return error.message
    return ""
