"""A config as plain data is nested mappings, whose keys are paths here so that a dot in a name stays harmless."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

Key = tuple[str, ...]


def leaves(values: Mapping[str, Any], prefix: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Yield every value that is no mapping. A list is one value."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from leaves(value, (*prefix, name))
        else:
            yield (*prefix, name), value


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with the values of `over`, merging at every depth."""
    both = {name for name in base.keys() & over.keys() if all(isinstance(m[name], Mapping) for m in (base, over))}
    return deepcopy({**base, **over}) | {name: merged(base[name], over[name]) for name in both}


def copy_key(key: Key, source: Any, target: dict[str, Any]) -> None:
    """Give `target` what `source` has at `key`, which may be a whole section or nothing."""
    for name in key[:-1]:
        source = source.get(name) if isinstance(source, Mapping) else None
        if not isinstance(target.get(name), dict):
            target[name] = {}
        target = target[name]
    if isinstance(source, Mapping) and key[-1] in source:
        target[key[-1]] = deepcopy(source[key[-1]])
    else:
        target.pop(key[-1], None)


def defaults_of(model: type[BaseModel]) -> dict[str, Any]:
    """Return the defaults of a typed section, which is what a stored config means by a key that it lacks."""
    defaults = {}
    for name, field in model.model_fields.items():
        if not field.is_required():
            defaults[name] = to_jsonable_python(field.get_default(call_default_factory=True))
        elif isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            defaults[name] = defaults_of(field.annotation)
    return defaults
