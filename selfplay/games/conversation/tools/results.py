"""Turns what a tool returned or raised into the text that the model reads."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from selfplay.core.schemas import Json
from selfplay.core.tools import error_result
from selfplay.support.secrets import hidden, without_credentials

_PATH = re.compile(r"(?<![\w:/.])(?:/[\w.@+~-]+){2,}")
_TYPES: dict[str, Any] = {"string": str, "integer": int, "number": int | float, "boolean": bool, "array": list}


def result_text(result: Any) -> str:
    """A result is its `str`, as in TRL. Content blocks give their text."""
    if isinstance(result, list) and result and all(isinstance(block, Mapping) for block in result):
        if all(block.keys() == {"type", "text"} and block["type"] == "text" for block in result):
            return "".join(str(block["text"]) for block in result)
        if any(block.get("type") == "image" and "image" in block for block in result):
            raise TypeError("the result holds an image, and only text can be shown")
    return str(result)


def problem_of(error: BaseException) -> str:
    """An exception is its message, as in TRL, and without one its name."""
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        return f"exited with status {error.code or 0}"
    return str(error) or type(error).__name__


def error_text(problem: str, arguments: Json) -> str:
    """A path on this machine loses its folders, unless the model gave it."""
    given = repr(arguments)

    def shortened(found: re.Match[str]) -> str:
        is_local = Path("/", found[0].split("/")[1][:255]).exists()
        return Path(found[0]).name if is_local and found[0] not in given else found[0]

    return error_result(_PATH.sub(shortened, without_credentials(problem)))


def shown(text: str, most: int) -> str:
    text = hidden(text).encode(errors="replace").decode()
    return text if len(text) <= most else f"{text[:most]}\n[cut: the first {most:,} of {len(text):,} characters]"


def wrong_argument(parameters: Json, arguments: Json) -> str | None:
    """Describe a value that does not fit its type hint. Python itself reports one that is missing or unknown."""
    for name, value in arguments.items():
        if (schema := parameters["properties"].get(name)) and not _fits(schema, value):
            wanted = f"one of {schema['enum']}" if "enum" in schema else _type_of(schema)
            return f"the argument '{name}' must be {wanted}, not {value!r:.80}"
    return None


def _type_of(schema: Json) -> str:
    inner = schema.get("items", {}).get("type")
    return f"of the type {schema.get('type', 'that its schema gives')}" + (f" of {inner}" if inner else "")


def _fits(schema: Json, value: Any) -> bool:
    """`object` also stands for a hint that transformers does not know, so it admits anything."""
    if value is None and schema.get("nullable"):
        return True
    kinds = schema.get("type", "object")
    kinds = [kinds] if isinstance(kinds, str) else kinds
    if "enum" in schema and value not in schema["enum"] and not isinstance(value, list):
        return False
    if isinstance(value, float) and value.is_integer():  # JSON Schema counts 5.0 as an integer
        value = int(value)
    if not any(isinstance(value, _TYPES.get(kind, object)) for kind in kinds):
        return False
    return not isinstance(value, list) or all(_fits(schema.get("items", {}), item) for item in value)
