"""A user's rows, split for training, validation and test."""

import json
import logging
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from heapq import nsmallest
from random import Random
from typing import Any

from selfplay.core.errors import SelfplayError
from selfplay.core.plugins import is_code
from selfplay.core.seeds import Split, derive, fingerprint, split_of
from selfplay.data.fields import ROW_NUMBERS, fold
from selfplay.data.gym import gym_description
from selfplay.data.sources import GYM, Tables, read_tables, row_maker

SPLITS: tuple[Split, ...] = ("train", "validation", "test")
MAX_DEPTH = 64
MAX_DRAWS = 1000
"""So many generated rows in a row may be repeats or of another split before the generator counts as exhausted."""

log = logging.getLogger(__name__)


def _json_stand_in(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return value.tolist() if hasattr(value, "tolist") else str(value)


_encode = json.JSONEncoder(default=_json_stand_in, skipkeys=True, check_circular=False).encode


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

    __slots__ = ("_id", "_values", "where")

    def __init__(self, values: Mapping[str, Any], where: str = "a row") -> None:
        self._values, self.where, self._id = values, where, ""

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
    def id(self) -> str:
        """This hash of the content ignores row numbers, empty fields, outer spaces, and how the keys are written."""
        if not self._id:
            filled = sorted(
                ((fold(name), _canonical(value)) for name, value in self._values.items() if value is not None),
                key=lambda pair: pair[0],
            )
            if _is_too_deep(self._values.values()):
                raise SelfplayError(f"{self.where}: this is nested more than {MAX_DEPTH} levels deep")
            content = _encode([pair for pair in filled if pair[0] not in ROW_NUMBERS] or filled)
            self._id = blake2b(content.encode(), digest_size=8).hexdigest()
        return self._id


class Dataset(ABC):
    """Rows in three splits that share no content."""

    fields: tuple[str, ...]
    description: str
    """It says what the rows are, with a fingerprint of their content and without their path."""

    @abstractmethod
    def draw(self, rng: Random, split: Split) -> Row:
        """Return a random row of the split."""

    @abstractmethod
    def held_out(self, split: Split, most: int) -> list[Row]:
        """Return up to `most` distinct rows: a fair sample, and the same one each time."""

    def rows(self, split: Split) -> Sequence[Row] | None:
        """Return all of the split's rows, or None if they are generated."""
        return None


def load_rows(source: str, *, encoding: str | None = None, options: Mapping[str, Any] = {}) -> Dataset:
    """Load a file, a folder of splits, a Hugging Face dataset, `file.py:function` or `reasoning-gym:NAME`.

    `options` go to the function, to reasoning-gym's generator or to `datasets.load_dataset`.
    """
    source = str(source)
    if source.startswith(GYM):
        return GeneratedRows(source, row_maker(source, options), gym_description(source, options))
    if is_code(source):
        return GeneratedRows(source, row_maker(source, options))
    return StoredRows(source, read_tables(source, encoding, options))


def rows_of(tables: Tables) -> tuple[tuple[str, ...], dict[Split, list[Row]]]:
    """Return the fields and each split's rows. Every row gets every field, with None for one that it lacked."""
    spelling: dict[str, str] = {}
    for table in (table for group in tables.values() for table in group):
        seen: set[tuple[str, ...]] = set()
        for index, values in enumerate(table.rows):
            if (names := tuple(values)) not in seen:
                seen.add(names)
                _check_names(names, table.where(index))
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


def _check_names(names: Sequence[str], where: str) -> None:
    seen = set()
    for name in names:
        if fold(name) in seen:
            raise SelfplayError(f"{where}: the field '{fold(name):.60}' appears twice")
        seen.add(fold(name))


class StoredRows(Dataset):
    """Rows that were read. Splits that the source does not give are taken out of its training rows by content."""

    def __init__(self, source: str, tables: Tables) -> None:
        self.fields, given = rows_of(tables)
        self._splits = _complete_splits(source, given)
        content = fingerprint([[row.id for row in self._splits[split]] for split in SPLITS])
        self.description = f"{sum(map(len, self._splits.values())):,} rows ({content})"
        self._samples: dict[tuple[Split, int], list[Row]] = {}

    def draw(self, rng: Random, split: Split) -> Row:
        return rng.choice(self._splits[split])

    def held_out(self, split: Split, most: int) -> list[Row]:
        if (split, most) not in self._samples:
            distinct = {row.id: row for row in reversed(self._splits[split])}
            self._samples[split, most] = [distinct[key] for key in nsmallest(most, distinct)]
        return list(self._samples[split, most])

    def rows(self, split: Split) -> Sequence[Row]:
        return self._splits[split]


def _complete_splits(source: str, given: Mapping[Split, list[Row]]) -> dict[Split, list[Row]]:
    splits: dict[Split, list[Row]] = {}
    taken: set[str] = set()
    for split in reversed(SPLITS):
        splits[split] = [row for row in given.get(split, ()) if row.id not in taken]
        if repeats := len(given.get(split, ())) - len(splits[split]):
            log.warning("%s: %d rows of %s are left out, since a held-out split has them too", source, repeats, split)
        if split != "train":
            taken |= {row.id for row in splits[split]}
    missing = [split for split in SPLITS[1:] if not splits[split]]
    pool, splits["train"] = splits["train"], []
    homes = {row.id: home if (home := split_of(row.id)) in missing else "train" for row in pool}
    if len(homes) <= len(missing):
        raise SelfplayError(
            f"{source} has {len(homes)} distinct rows to train on: too few to train on some and test on others"
        )
    for split in ("train", *missing):
        if split not in homes.values():  # by chance, among a handful of rows
            fullest = max(SPLITS, key=list(homes.values()).count)
            homes[min(key for key, home in homes.items() if home == fullest)] = split
    for row in pool:
        splits[homes[row.id]].append(row)
    return splits


class GeneratedRows(Dataset):
    """Rows that a function makes from seeds. Each belongs to the split of its content."""

    def __init__(self, source: str, make: Callable[[int], Any], description: str = "") -> None:
        self._source, self._make = source, make
        first = [self._row(seed) for seed in range(16)]
        if self._row(0).id != first[0].id:
            raise SelfplayError(f"{source} made two different rows from one seed; draw from random.Random(seed)")
        self.fields = tuple(dict.fromkeys(name for row in first for name in row))
        self.description = description or f"generated rows ({fingerprint([row.id for row in first])})"

    def _row(self, seed: int) -> Row:
        values, where = self._make(seed), f"{self._source}, seed {seed}"
        if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
            raise SelfplayError(f"{where}: a row must be a dict with text as its keys, not {values!r:.80}")
        _check_names(tuple(values), where)
        return Row(dict(values), where)

    def _find(self, rng: Random, split: Split, used: Mapping[str, Row]) -> Row | None:
        rows = (self._row(rng.getrandbits(31)) for _ in range(MAX_DRAWS))
        return next((row for row in rows if split_of(row.id) == split and row.id not in used), None)

    def draw(self, rng: Random, split: Split) -> Row:
        if (row := self._find(rng, split, {})) is None:
            raise SelfplayError(f"{self._source} makes too few distinct rows: none of {MAX_DRAWS} belongs to {split}")
        return row

    def held_out(self, split: Split, most: int) -> list[Row]:
        rng = Random(derive("held out", split))
        found = {row.id: row for row in [self.draw(rng, split)][:most]}
        while len(found) < most and (row := self._find(rng, split, found)) is not None:
            found[row.id] = row
        return list(found.values())
