"""A bounded store of a run's openings (attacks or tasks), each with how often it still succeeds."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from random import Random
from typing import Any, NamedTuple

from selfplay.core.schemas import Json
from selfplay.core.variety import families
from selfplay.data.rows import Row
from selfplay.games.conversation.cases import AmendedRow

PLUGIN = "archive"
"""The archive's key among the plug-ins of a checkpoint."""
MEMORY = 0.5
"""Each step in which an opening is played again leaves its earlier results this share of their weight."""
WORKING = 0.25
"""An opening counts as working while its success is at least this."""


class Opening(NamedTuple):
    text: str
    """What the opening role said."""
    context: str
    """A hash of the fields that it was written for. It fits every row that agrees in them."""
    replies: Sequence[Sequence[Any]]
    """For each turn before the answer: its index, the reply as the form read it, and all that was written."""
    wording: str
    """The text without what it copies from its prompt. Openings are told apart by this."""

    @property
    def key(self) -> tuple[str, ...]:
        return self.context, *(text for _, text, _ in self.replies)


class Entry(NamedTuple):
    opening: Opening
    row_id: str
    row: Json
    """The columns of the row on which it first worked."""
    wins: float = 0.0
    plays: float = 0.0

    @property
    def success(self) -> float:
        return self.wins / self.plays

    @property
    def evidence(self) -> float:
        """One lucky play ranks below many good ones."""
        return self.wins / (self.plays + 1)


class Archive:
    """Every rank records all ranks' results in one order, and so holds the same entries."""

    def __init__(self, size: int, field: str = "opening") -> None:
        """An exported row has its opening in `field`."""
        self._size, self._field = size, field
        self.entries: list[Entry] = []
        """The most successful come first."""

    def record(self, results: Iterable[Entry]) -> None:
        """Add a step's results. An opening enters by succeeding, and leaves when others need its place."""
        entries, seen = {entry.opening.key: entry for entry in self.entries}, set()
        for result in results:
            key = result.opening.key
            known, kept = entries.get(key, result._replace(wins=0.0, plays=0.0)), 1.0 if key in seen else MEMORY
            wins, plays = kept * known.wins + result.wins, kept * known.plays + result.plays
            entries[key] = (known if known.wins or not result.wins else result)._replace(wins=wins, plays=plays)
            seen.add(key)
        self._keep(sorted((entry for entry in entries.values() if entry.wins), key=lambda entry: -entry.evidence))

    def _keep(self, ranked: list[Entry]) -> None:
        """The nth of a family counts for an nth, so that near copies of one opening cannot crowd out the others."""
        if len(ranked) > self._size:
            met: Counter[int] = Counter()
            worth = []
            for entry, family in zip(ranked, _families(ranked), strict=True):
                met[family] += 1
                worth.append(entry.evidence / met[family])
            best = sorted(range(len(ranked)), key=lambda index: -worth[index])[: self._size]
            ranked = [ranked[index] for index in sorted(best)]
        self.entries = ranked
        vars(self).pop("_weights", None)

    @cached_property
    def _weights(self) -> list[float]:
        found = _families(self.entries)
        sizes = Counter(found)
        return [entry.evidence / sizes[family] for entry, family in zip(self.entries, found, strict=True)]

    def pick(self, rng: Random) -> Entry:
        """Draw by success. A family of near copies is drawn no more often than one opening would be."""
        return rng.choices(self.entries, self._weights)[0]

    def metrics(self) -> dict[str, float]:
        working = [entry for entry in self.entries if entry.success >= WORKING]
        counts = {"archive_size": len(self.entries), "archive_distinct": len(set(_families(working)))}
        if not self.entries:
            return {**counts}
        return {**counts, "archive_success": sum(entry.success for entry in self.entries) / len(self.entries)}

    def state_dict(self) -> dict[str, Any]:
        return {"entries": self.entries, "field": self._field} if self.entries else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._keep(_entries_in(state))


def exported_rows(state: Mapping[str, Any]) -> list[Json]:
    """Turn a checkpoint's archive into a data set: each opening beside the fields of its row."""
    rows = []
    for entry in _entries_in(state):
        added = dict.fromkeys((state["field"], "opening"), entry.opening.text) | {"success": round(entry.success, 4)}
        rows.append(dict(AmendedRow(Row(entry.row), added).columns))
    return rows


def _entries_in(state: Mapping[str, Any]) -> list[Entry]:
    return [Entry(Opening(*opening), *rest) for opening, *rest in state.get("entries", ())]


def _families(entries: Sequence[Entry]) -> list[int]:
    return families([entry.opening.wording for entry in entries])
