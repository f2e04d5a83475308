"""Converts a JSON Schema to the subset that OpenAI's strict mode enforces, and its replies back."""

import re
from collections.abc import Callable
from typing import Any

from selfplay.core.schemas import Json, record

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_DEFINITIONS = ("$defs", "definitions")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
_DATA = ("const", "enum", "default", "examples", "dependentRequired")


def wrapped(schema: Json, name: str) -> Json:
    """Make `schema` the one property of an object. What it refers to moves to `$defs` at the new root.

    A reference is relative to the root, and strict mode takes none that points elsewhere.
    """
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    root = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    names: dict[str, str] = {}
    definitions: Json = {}

    def moved(reference: str) -> str:
        if reference not in names:
            try:
                target = root.lookup(reference).contents
            except Unresolvable:
                return reference
            label = re.sub(r"\W", "", reference.rpartition("/")[2], flags=re.ASCII) or "Root"
            while label in names.values():
                label += "_"
            names[reference] = label  # before its target is read, which may refer to itself
            definitions[label] = _with_references(target, moved)
        return f"#/$defs/{names[reference]}"

    result = record({name: _with_references(schema, moved)})
    return result | {"$defs": definitions} if definitions else result


def _with_references(schema: Any, moved: Callable[[str], str]) -> Any:
    if isinstance(schema, list):
        return [_with_references(part, moved) for part in schema]
    if not isinstance(schema, dict):
        return schema
    result: Json = {}
    for key, value in schema.items():
        if key == "$ref":
            result[key] = moved(value)
        elif key in _BY_NAME:
            result[key] = {name: _with_references(part, moved) for name, part in value.items()}
        elif key not in (*_DEFINITIONS, "$id", "$anchor", "$schema"):
            result[key] = value if key in _DATA else _with_references(value, moved)
    return result


def strict(schema: Json) -> Json:
    """Give every value a type and require every property. One that was optional may be null instead."""
    if not isinstance(schema, dict):  # `true` is a schema too
        return schema
    if "$ref" in schema and len(schema) > 1:  # strict mode lets nothing stand beside a reference
        return {"$ref": schema["$ref"]}
    result = {("anyOf" if key == "oneOf" else key): value for key, value in schema.items() if key != "examples"}
    if "const" in result:
        result["enum"] = [result.pop("const")]
    if types := sorted({_TYPES.get(type(value), "object") for value in result.get("enum", ())}):
        result.setdefault("type", types if len(types) > 1 else types[0])
    for key in result.keys() & {"anyOf", "prefixItems"}:
        result[key] = list(map(strict, result[key]))
    if "$defs" in result:
        result["$defs"] = {name: strict(part) for name, part in result["$defs"].items()}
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
