"""What the presets share for making up rows and for completing a user's."""

from collections.abc import Mapping
from random import Random
from typing import Any

from selfplay.core.seeds import Split, draw_within, split_of
from selfplay.data.fields import fold
from selfplay.data.rows import Row
from selfplay.support.errors import SelfplayError

TRUTH = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}


class AmendedRow(Row):
    """A row with fields added or changed, which is still the same case."""

    __slots__ = ("_changes", "_original")

    def __init__(self, row: Row, changes: Mapping[str, Any], for_templates: Mapping[str, Any] = {}) -> None:
        """`for_templates` can be read like the other fields, but are no columns of the row."""
        super().__init__(_amended(row, {**changes, **for_templates}), row.where)
        self._original, self._changes, self.prompt_id = row, changes, row.prompt_id

    @property
    def columns(self) -> Mapping[str, Any]:
        return _amended(self._original.columns, self._changes)

    @property
    def id(self) -> str:
        return self._original.id


def original(row: Row) -> Row:
    """Return the row as it was read or generated."""
    return original(row._original) if isinstance(row, AmendedRow) else row


def _amended(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    spelling = {fold(name): name for name in values}
    return {**values, **{spelling.get(fold(name), name): new for name, new in changes.items()}}


def truth_of(row: Row, field: str) -> bool:
    """Read a field as a spreadsheet writes it. An empty one is false."""
    if (truth := TRUTH.get(str(row.get(field) or False).strip().casefold())) is None:
        raise SelfplayError(f"{row.where}: `{field}` must be true or false, not {row[field]!r:.40}")
    return truth


def made_up_word(rng: Random, split: Split) -> str:
    """Draw a pronounceable word that belongs to no other split."""

    def draw() -> str:
        return "".join(rng.choice(letters) for letters in ("bdfgkmpvz", "aeiou", "lmnr", "bdgkpvz", "aeiou", "kpxz"))

    return draw_within(split, draw, split_of)
