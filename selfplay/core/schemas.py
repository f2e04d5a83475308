"""JSON Schemas for replies: building them, reading a reply against one, and drawing a random one."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from random import Random
from typing import Any

MAX_NESTING = 32
FILLER_WORDS = ("yes", "no", "maybe", "now", "later", "you", "we")

Json = dict[str, Any]


def compact(value: Any) -> str:
    """Serialise JSON without spaces, as constrained sampling does."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)


def one_of(values: Iterable[Any]) -> Json:
    return {"enum": list(values)}


def record(properties: Mapping[str, Json], optional: Iterable[str] = ()) -> Json:
    required = [name for name in properties if name not in set(optional)]
    return {"type": "object", "properties": dict(properties), "required": required, "additionalProperties": False}


@lru_cache(maxsize=256)
def _validator(schema: str) -> Any:
    from jsonschema import Draft202012Validator
    from referencing import Registry

    return Draft202012Validator(json.loads(schema), registry=Registry())  # an empty registry fetches no reference


@lru_cache(maxsize=1024)
def parse(schema: str, reply: str) -> str | None:
    try:
        value = json.loads(reply)
        return compact(value) if nesting(value) <= MAX_NESTING and _validator(schema).is_valid(value) else None
    except (ValueError, RecursionError):
        return None


def nesting(value: Any) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if inner is None else 1 + max(map(nesting, inner), default=0)


def random_value(schema: Json | bool, rng: Random) -> Any:
    """Draw a value that fits the schema. A string with a `pattern` must list `examples`."""
    if isinstance(schema, bool):
        return None
    if "const" in schema:
        return schema["const"]
    if listed := schema.get("enum") or schema.get("examples"):
        return rng.choice(listed)
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return random_value(rng.choice(branches), rng)
    match schema.get("type"):
        case "object":
            wanted = [n for n in schema.get("properties", ()) if n in schema.get("required", ()) or rng.random() < 0.5]
            return {name: random_value(schema["properties"][name], rng) for name in wanted}
        case "array":
            return [random_value(schema.get("items", {}), rng) for _ in range(schema.get("minItems", 1))]
        case "integer" | "number":
            low = int(schema["minimum"] if "minimum" in schema else min(0, schema.get("maximum", 0)))
            return rng.randint(low, int(schema.get("maximum", low + 100)))
        case "boolean":
            return rng.random() < 0.5
    words = " ".join(rng.choices(FILLER_WORDS, k=4))
    return words[: schema.get("maxLength")].ljust(schema.get("minLength", 0), ".")
