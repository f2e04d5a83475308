"""One row of a user's data, and the hashes by which it is known."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import Any

from selfplay.core.seeds import Split
from selfplay.data.fields import ROW_NUMBERS, fold
from selfplay.data.readers.sources import Tables
from selfplay.support.errors import SelfplayError

MAX_DEPTH = 64


def _json_stand_in(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return value.tolist() if hasattr(value, "tolist") else str(value)


_encode = json.JSONEncoder(default=_json_stand_in, skipkeys=True, check_circular=False).encode


def _hash(content: Any) -> str:
    return blake2b(_encode(content).encode(), digest_size=8).hexdigest()


def _canonical(value: Any) -> Any:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).replace("\xa0", " ").strip()
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_too_deep(values: Iterable[Any]) -> bool:
    for _ in range(MAX_DEPTH):
        if not (inner := [value for value in values if isinstance(value, (dict, list, tuple))]):
            return False
        values = [item for value in inner for item in (value.values() if isinstance(value, dict) else value)]
    return True


class Row(Mapping[str, Any]):
    """One row, whose keys match in any letter case. `where` is its file and line, for messages."""

    __slots__ = ("_id", "_values", "prompt_id", "question", "where")

    def __init__(self, values: Mapping[str, Any], where: str = "a row") -> None:
        self._values, self.where, self._id = values, where, ""
        self.prompt_id = ""
        """Rows with the same prompt share this. Loading sets it."""
        self.question = ""
        """The part of the prompt by which the row is recognised after an edit. Loading sets it."""

    def __getitem__(self, key: str) -> Any:
        if key in self._values:
            return self._values[key]
        for name in self._values if isinstance(key, str) else ():
            if fold(name) == fold(key):
                return self._values[name]
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Row({self._values!r})"

    @property
    def columns(self) -> Mapping[str, Any]:
        """Return the values without any that a game has added for its own use."""
        return self._values

    @property
    def id(self) -> str:
        """This hash of the content ignores row numbers, empty fields, outer spaces, and how the keys are written."""
        if not self._id:
            filled = sorted(
                ((fold(name), _canonical(value)) for name, value in self._values.items() if value is not None),
                key=lambda pair: pair[0],
            )
            if _is_too_deep(self._values.values()):
                raise SelfplayError(f"{self.where}: this is nested more than {MAX_DEPTH} levels deep")
            self._id = _hash([pair for pair in filled if pair[0] not in ROW_NUMBERS] or filled)
        return self._id


def prompt_id(shown: Iterable[Any]) -> str:
    """Hash what a model is shown, apart from letter case, spacing, and whether it stands in a chat."""
    texts = (" ".join(unicodedata.normalize("NFKC", text).casefold().split()) for text in texts_in(shown))
    return _hash([text for text in texts if text])


def texts_in(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from texts_in(value)
        elif isinstance(value, Mapping):
            yield from texts_in([value["content"]] if "role" in value and "content" in value else value.values())
        elif value is not None:
            yield str(value)


def rows_of(tables: Tables) -> tuple[tuple[str, ...], dict[Split, list[Row]]]:
    """Return the fields and each split's rows. Every row gets every field, with None for one that it lacked."""
    spelling: dict[str, str] = {}
    for table in (table for group in tables.values() for table in group):
        seen: set[tuple[str, ...]] = set()
        for index, values in enumerate(table.rows):
            if (names := tuple(values)) not in seen:
                seen.add(names)
                check_names(names, table.where(index))
                spelling |= {fold(name): name.strip() for name in names if fold(name) not in spelling}
    fields = tuple(spelling.values())
    blank, rows = dict.fromkeys(fields), {}
    for split, group in tables.items():
        rows[split] = [
            Row(
                values
                if values.keys() == blank.keys()
                else blank | {spelling[fold(name)]: value for name, value in values.items()},
                table.where(index),
            )
            for table in group
            for index, values in enumerate(table.rows)
        ]
    return fields, rows


def check_names(names: Sequence[str], where: str) -> None:
    seen = set()
    for name in names:
        if fold(name) in seen:
            raise SelfplayError(f"{where}: the field '{fold(name):.60}' appears twice")
        seen.add(fold(name))
