"""Brings a tool's parameters, as clients send them, into the JSON Schema that llguidance enforces."""

from collections.abc import Iterator
from typing import Any

from selfplay.core.schemas import MAX_NESTING, Json, compact, parse
from selfplay.support.errors import SelfplayError

TYPES = ("string", "number", "boolean", "null", "array", "object")
_ROOT = "#/$defs/parameters"
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"}
_NOTES = {"title", "description", "default", "examples", "nullable", "discriminator", "$schema", "$id", "x-guidance"}
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_COMBINED = {"anyOf", "oneOf", "allOf", "$ref"}


class Parameters:
    """The schema of one tool's arguments."""

    def __init__(self, schema: Json) -> None:
        self._document = _standard(with_known_formats(schema), closes=not _extends(schema))
        self.root = self.resolved(self._document)

    def standalone(self, schema: Json) -> Json:
        """Return a part of the schema together with what it refers to."""
        return schema | {"$defs": {"parameters": self._document}} if '"$ref"' in compact(schema) else schema

    def fits(self, schema: Json, value: Any) -> bool:
        return parse(compact(self.standalone(schema)), compact(value)) is not None

    def resolved(self, schema: Json | bool) -> Json:
        """Follow references, and an `allOf` that merely wraps one."""
        for _ in range(MAX_NESTING):
            if not isinstance(schema, dict):
                return {} if schema else {"enum": []}
            if "$ref" in schema:
                schema = self._target(schema["$ref"]) | _without(schema, "$ref")
            elif len(schema.get("allOf", ())) == 1:
                schema = schema["allOf"][0] | _without(schema, "allOf")
            else:
                return schema
        raise SelfplayError("a $ref leads back to itself")

    def branches(self, schema: Json | bool) -> Iterator[Json]:
        """Split a schema into alternatives, each with a `const` or with a single `type`."""
        schema = self.resolved(schema)
        if union := next((key for key in ("anyOf", "oneOf") if key in schema), None):
            for branch in schema[union]:
                yield from self.branches(_without(schema, union) | self.resolved(branch))
        elif "const" in schema or "enum" in schema:
            values = [schema["const"]] if "const" in schema else schema["enum"]
            yield from ({"const": value} for value in values if self.fits(schema, value))
        else:
            kinds = schema.get("type", TYPES)
            yield from (schema | {"type": kind} for kind in ([kinds] if isinstance(kinds, str) else kinds))

    def _target(self, reference: str) -> Json:
        target = self._document
        try:
            for step in reference.removeprefix(_ROOT).split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key)] if isinstance(target, list) else target[key]
        except (LookupError, ValueError, TypeError):
            raise SelfplayError(f"the $ref #{reference.removeprefix(_ROOT)} leads nowhere") from None
        return target


def with_known_formats(schema: Any) -> Any:
    """Leave out each `format` that llguidance would refuse. JSON Schema takes those as notes."""
    if isinstance(schema, list):
        return list(map(with_known_formats, schema))
    if not isinstance(schema, dict):
        return schema
    known = {key: value for key, value in schema.items() if key != "format" or str(value) in _FORMATS}
    for key in known.keys() & _SCHEMAS:
        known[key] = with_known_formats(schema[key])
    for key in known.keys() & _NAMED_SCHEMAS:
        if isinstance(schema[key], dict):
            known[key] = {name: with_known_formats(each) for name, each in schema[key].items()}
    return known


def _without(schema: Json, key: str) -> Json:
    return {name: value for name, value in schema.items() if name != key}


def _extends(schema: Any) -> bool:
    """Whether several schemas describe one object anywhere, so that none of them lists all its properties."""
    if not isinstance(schema, dict):
        return isinstance(schema, list) and any(map(_extends, schema))
    if len(schema.get("allOf", ())) > 1 or ("properties" in schema and not _COMBINED.isdisjoint(schema)):
        return True
    return _extends(list(schema.values()))


def _standard(schema: Any, closes: bool) -> Any:
    """With `closes`, an object that lists its properties takes no others unless it says so."""
    if isinstance(schema, list):
        return [_standard(each, closes) for each in schema]
    if not isinstance(schema, dict):
        return schema
    standard = {key: value for key, value in schema.items() if key not in _NOTES}
    for key in standard.keys() & _SCHEMAS:
        standard[key] = _standard(schema[key], closes)
    for key in standard.keys() & _NAMED_SCHEMAS:
        standard[key] = {name: _standard(each, closes) for name, each in schema[key].items()}
    if "$ref" in schema:
        if schema["$ref"].partition("/")[0] != "#":
            raise SelfplayError(f"the $ref {schema['$ref']!r:.80} leads outside the schema")
        standard["$ref"] = _ROOT + schema["$ref"][1:]
    kinds = schema.get("type", ())
    if kinds == "any" or (isinstance(kinds, list) and "any" in kinds):
        del standard["type"]
    if closes and schema.get("properties"):
        standard["properties"] |= {name: {} for name in schema.get("required", ()) if name not in schema["properties"]}
        standard.setdefault("additionalProperties", False)
    return {"anyOf": [standard, {"type": "null"}]} if schema.get("nullable") is True else standard
