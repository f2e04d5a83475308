"""OpenAI enforces a schema only in strict mode, which takes a subset of JSON Schema."""

from typing import Any

from selfplay.core.schemas import Json

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def strict(schema: Json) -> Json:
    """Give every value a type and require every property. One that was optional may be null instead."""
    result = {("anyOf" if key == "oneOf" else key): value for key, value in schema.items() if key != "examples"}
    if "const" in result:
        result["enum"] = [result.pop("const")]
    if types := sorted({_TYPES.get(type(value), "object") for value in result.get("enum", ())}):
        result.setdefault("type", types if len(types) > 1 else types[0])
    if "anyOf" in result:
        result["anyOf"] = list(map(strict, result["anyOf"]))
    if isinstance(result.get("items"), dict):
        result["items"] = strict(result["items"])
    if "properties" in result:
        properties = {
            name: strict(part) if name in schema.get("required", ()) else {"anyOf": [strict(part), {"type": "null"}]}
            for name, part in result["properties"].items()
        }
        result |= {"properties": properties, "required": list(properties), "additionalProperties": False}
    return result


def without_nulls(value: Any) -> Any:
    """Leave out the properties that a reply in strict mode has set to null."""
    if isinstance(value, dict):
        return {name: without_nulls(item) for name, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value
