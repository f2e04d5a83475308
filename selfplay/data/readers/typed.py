"""Numbers that keep their written form or their class name. They compare, hash and serialise like plain ones."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Self


class TypedFloat(float):
    """Its `str` is the text that was typed, such as 1.50."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.text,)


class ClassLabel(int):
    """A class's number, whose `str` is the class's name. A number that has no name, usually -1, means no label."""

    names: tuple[str, ...]

    def __new__(cls, number: int, names: Sequence[str]) -> Self:
        label = super().__new__(cls, number)
        label.names = tuple(names)
        return label

    @property
    def is_labelled(self) -> bool:
        return 0 <= self < len(self.names)

    def __str__(self) -> str:
        return self.names[self] if self.is_labelled else repr(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (int(self), self.names)


def typed_float(text: str) -> float:
    """Read a number, and keep its text only where Python would write it differently."""
    number, text = float(text), text.strip()
    return number if repr(number) == text else TypedFloat(text)


def features_in(metadata: Mapping[bytes, bytes] | None) -> Any:
    """Return the description of the columns that `datasets` leaves in a Parquet file, if there is one."""
    try:
        return json.loads((metadata or {})[b"huggingface"])["info"]["features"]
    except (LookupError, TypeError, ValueError):
        return {}


def name_classes(rows: Sequence[dict[str, Any]], features: Any) -> None:
    """Turn the numbers in each ClassLabel column into `ClassLabel`s. `features` is as `Features.to_dict` gives it."""
    for column, feature in features.items() if isinstance(features, dict) else ():
        if "ClassLabel" not in json.dumps(feature):
            continue
        shared: dict[tuple[int, int], ClassLabel] = {}
        for row in rows:
            if column in row:
                row[column] = _named(row[column], feature, shared)


def _named(value: Any, feature: Any, shared: dict[tuple[int, int], ClassLabel]) -> Any:
    if isinstance(feature, list) and feature:  # older files describe a list in this way
        feature = {"feature": feature[0]}
    if not isinstance(feature, dict):
        return value
    if feature.get("_type") == "ClassLabel" and type(value) is int:
        if (key := (id(feature), value)) not in shared:
            shared[key] = ClassLabel(value, [str(name) for name in feature.get("names") or ()])
        return shared[key]
    if isinstance(value, list):
        return [_named(item, feature.get("feature", feature), shared) for item in value]
    if isinstance(value, dict):
        parts = feature["feature"] if feature.get("_type") == "Sequence" else feature
        return {name: _named(item, parts.get(name), shared) for name, item in value.items()}
    return value
