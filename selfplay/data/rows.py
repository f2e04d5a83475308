"""Loads a user's rows as a dataset with training, validation and test splits."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from heapq import nsmallest
from itertools import chain
from random import Random
from typing import Any, Literal

from selfplay.core.plugins import blaming, is_code, load_callable
from selfplay.core.seeds import Split, derive, draw_within, fingerprint, split_of
from selfplay.data.fields import fold
from selfplay.data.gym import GYM, gym_description, gym_rows
from selfplay.data.prompting.prompts import task_fields
from selfplay.data.readers.sources import Tables, read_tables
from selfplay.data.row import Row, check_names, prompt_id, rows_of, texts_in
from selfplay.data.splits import BY_ROW, SPLITS, Splits, TooFewPrompts, by_split_column, completed
from selfplay.support.errors import SelfplayError

MAX_DRAWS = 1000
"""The generator counts as exhausted after this many successive repeats or rows of another split."""

SplitBy = Literal["prompt", "row"]

log = logging.getLogger(__name__)


class Reading:
    """How a game reads rows. This one reads them as `env=task` does, and takes every row."""

    split_fields: Sequence[str] = ("system", "whole_task")
    """The fields of a prepared row that the model is shown."""
    draws_tasks = False
    """Whether the game adds a task of its own to a row, by a seed."""

    def prepared(self, row: Row) -> Row:
        with suppress(SelfplayError):
            return Row(task_fields(row), row.where)
        return Row({}, row.where)

    def fit(self, rows: Sequence[Row]) -> None:
        """Decide whatever holds for a whole column, which may change `split_fields`."""

    def check(self, row: Row) -> None:
        """Raise a SelfplayError if the prepared row cannot be played or graded."""


def shown_id(prepared: Row, fields: Iterable[str]) -> str:
    """Return the prompt id, or nothing if no field of the row is shown."""
    shown = [prepared[name] for name in fields if name in prepared]
    return prompt_id(shown) if shown else ""


def _question(row: Row, prepared: Row, fields: Iterable[str]) -> str:
    """Return the user's last message or the prompt's column, or else the longest text that is shown."""
    if "prompt_field" in prepared and isinstance(task := prepared.get("whole_task"), list):
        return [message["content"] for message in task if message["role"] == "user"][-1]
    given = row.get(prepared.get("prompt_field", ""))
    return given if isinstance(given, str) else max(texts_in(map(prepared.get, fields)), key=len, default="")


class Dataset(ABC):
    """Rows in three splits that share no prompt."""

    fields: tuple[str, ...]
    description: str
    """Describes the rows by a fingerprint of their content, and without their path."""

    def __init__(self, source: str, reading: Reading, split_by: SplitBy) -> None:
        self.source, self.reading, self.split_by = source, reading, split_by
        self.set_aside: list[str] = []
        """Why each unusable row was left out."""

    def key(self, row: Row) -> str:
        """Rows with the same key are in the same split, and count as one case in an interval."""
        return row.id if self.split_by == "row" else row.prompt_id or row.id

    @abstractmethod
    def draw(self, rng: Random, split: Split) -> Row:
        """Return a random row of the split."""

    @abstractmethod
    def held_out(self, split: Split, most: int) -> list[Row]:
        """Return up to `most` distinct rows: a fair sample, and the same one each time."""

    def rows(self, split: Split) -> Sequence[Row] | None:
        """Return all of the split's rows, or None if they are generated."""
        return None

    def _problems(self, rows: Sequence[Row], fit: bool = True) -> dict[int, str]:
        """Give each row its prompt id, and return by their places why some cannot be used."""
        problems, prepared, reading = {}, {}, self.reading
        for place, row in enumerate(rows):
            row.id  # noqa: B018 (refuses a row that is nested too deeply)
            try:
                prepared[place] = reading.prepared(row)
            except SelfplayError as error:
                problems[place] = str(error)
        if fit and prepared:
            reading.fit(list(prepared.values()))
        for place, row in prepared.items():
            rows[place].prompt_id = shown_id(row, reading.split_fields)
            try:
                reading.check(row)
                rows[place].question = _question(rows[place], row, reading.split_fields)
            except SelfplayError as error:
                problems[place] = str(error)
        return dict(sorted(problems.items()))

    def _usable(self, splits: Splits) -> Splits:
        """Drop unusable rows. If they are most of the training rows, the reading is wrong, so raise."""
        rows = [row for split in SPLITS for row in splits.get(split, ())]
        problems = self._problems(rows)
        judged = len(splits.get("train", ())) or len(rows)
        if (odd := sum(place < judged for place in problems)) > judged / 2:
            raise SelfplayError(f"{next(iter(problems.values()))} ({odd:,} of {judged:,} rows cannot be used)")
        self.set_aside += problems.values()
        unusable = {id(rows[place]) for place in problems}
        return {split: [row for row in given if id(row) not in unusable] for split, given in splits.items()}

    def _report_set_aside(self) -> None:
        if self.set_aside:
            count = f"{len(self.set_aside):,} row{'s are' if self.set_aside[1:] else ' is'}"
            log.warning("warning: %s set aside. %s", count, "; ".join(self.set_aside[:3]))


def load_rows(
    source: str,
    *,
    encoding: str | None = None,
    options: Mapping[str, Any] = {},
    reading: Reading | None = None,
    split_by: SplitBy = "prompt",
) -> Dataset:
    """Load a file, a folder of splits, a Hugging Face dataset, `file.py:function` or `reasoning-gym:NAME`.

    `options` go to the function, to reasoning-gym's generator or to `datasets.load_dataset`.
    """
    source, reading = str(source), reading or Reading()
    if source.startswith(GYM) or is_code(source):
        return GeneratedRows(source, reading, split_by, options)
    tables = read_tables(source, encoding, options)
    try:
        return StoredRows(source, reading, split_by, tables)
    except TooFewPrompts:
        fields, given = rows_of(tables)
        has_training_rows = by_split_column(given, lambda _: None).get("train")
        if not (reading.draws_tasks and has_training_rows) or "seed" in map(fold, fields):
            raise
    return SeededRows(source, reading, fields, given)


class StoredRows(Dataset):
    """Rows that were read. Splits that the source does not give are taken out of its training rows."""

    def __init__(self, source: str, reading: Reading, split_by: SplitBy, tables: Tables) -> None:
        super().__init__(source, reading, split_by)
        self.fields, self.as_read = rows_of(tables)
        given = self.as_read
        if split_by == "row":  # first, so that which rows are usable changes neither the split nor its fingerprint
            if "split" in map(fold, self.fields):
                log.warning("warning: env.split_by=row does not obey the `split` column; put each split in a file")
            splits = completed(source, given, self.key)
            self._splits = self._usable(splits)
        else:
            given = self._usable(by_split_column(given, self.set_aside.append))
            self._splits = splits = completed(source, given, self.key)
        self._given_as_held_out = {self.key(row) for split in SPLITS[1:] for row in given.get(split, ())}
        content = fingerprint([[row.id for row in splits[split]] for split in SPLITS])
        self.description = f"{sum(map(len, splits.values())):,} rows ({content})"
        self._samples: dict[tuple[Split, int], list[Row]] = {}
        self._report_set_aside()

    def move(self, home_of: Callable[[Row], Split | None]) -> None:
        """Put rows back into the splits that they once had. No row that was given as held out is then trained on."""
        homes: dict[str, Split] = {}
        for row in chain.from_iterable(self._splits.values()):
            if (home := home_of(row)) and homes.get(self.key(row)) != "train":
                homes[self.key(row)] = home
        moved: Splits = {split: [] for split in SPLITS}
        for split, rows in self._splits.items():
            for row in rows:
                home = homes.get(self.key(row), split)
                if home != "train" or self.key(row) not in self._given_as_held_out:
                    moved[home].append(row)
        if not moved["test"]:
            raise SelfplayError(f"every test row of {self.source} has been trained on, so none is held out")
        self._splits, self._samples = moved, {}

    def draw(self, rng: Random, split: Split) -> Row:
        if not self._splits[split]:
            raise SelfplayError(
                f"{self.source} has no rows in the split {split}: its `split` column or its files' names put them all "
                "elsewhere. Rename those to have the rows split anew"
            )
        return rng.choice(self._splits[split])

    def held_out(self, split: Split, most: int) -> list[Row]:
        """Return every prompt once before repeating any."""
        if (split, most) not in self._samples:
            distinct: dict[str, Row] = {}
            for row in self._splits[split]:
                distinct.setdefault(row.id, row)
            seen: Counter[str] = Counter()
            ranked = {}
            for row in distinct.values():
                seen[key := self.key(row)] += 1
                ranked[seen[key], key] = row
            self._samples[split, most] = [ranked[rank] for rank in nsmallest(most, ranked)]
        return list(self._samples[split, most])

    def rows(self, split: Split) -> Sequence[Row]:
        return self._splits[split]


class SeededRows(Dataset):
    """Rows too much alike to be split, since the game draws the task. Each draw gets a `seed` of its split."""

    def __init__(self, source: str, reading: Reading, fields: tuple[str, ...], given: Splits) -> None:
        super().__init__(source, reading, "row")
        given = self._usable(by_split_column(given, self.set_aside.append))
        self.fields, self._splits = fields, {split: given.get(split) or given["train"] for split in SPLITS}
        content = fingerprint([[row.id for row in self._splits[split]] for split in SPLITS])
        self.description = f"{sum(map(len, given.values())):,} rows, held out by seed ({content})"
        self._report_set_aside()
        log.warning("%s has too few distinct rows to split, so tests differ from training only in reset's seed", source)

    def draw(self, rng: Random, split: Split) -> Row:
        row = rng.choice(self._splits[split])
        return Row({**row, "seed": seed_within(split, rng)}, row.where)

    def held_out(self, split: Split, most: int) -> list[Row]:
        rng = Random(derive("held out", split))
        return [self.draw(rng, split) for _ in range(most)]


def seed_within(split: Split, rng: Random) -> int:
    return draw_within(split, lambda: rng.getrandbits(31), lambda seed: split_of(str(seed)))


class GeneratedRows(Dataset):
    """Rows that a function makes from seeds. One that cannot be used is passed over."""

    def __init__(self, source: str, reading: Reading, split_by: SplitBy, options: Mapping[str, Any]) -> None:
        super().__init__(source, reading, split_by)
        if source.startswith(GYM):
            self._make = gym_rows(source.removeprefix(GYM), options)
        elif "name" in options:
            raise SelfplayError(f"{source} cannot have an option called name, which names the function itself")
        else:
            self._make = load_callable({}, {**options, "name": source}, "data")
        first = [self._row(seed) for seed in range(16)]
        if self._row(0).id != first[0].id:
            raise SelfplayError(f"{source} made two different rows from one seed; draw from random.Random(seed)")
        if len(problems := self._problems(first)) > len(first) / 2:
            raise SelfplayError(next(iter(problems.values())))
        self.fields = tuple(dict.fromkeys(name for row in first for name in row))
        content = f"generated rows ({fingerprint([row.id for row in first])})"
        self.description = gym_description(source, options) if source.startswith(GYM) else content

    def _row(self, seed: int) -> Row:
        with blaming(self.source):
            values, where = self._make(seed), f"{self.source}, seed {seed}"
        if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
            raise SelfplayError(f"{where}: a row must be a dict with text as its keys, not {values!r:.80}")
        check_names(tuple(values), where)
        return Row(dict(values), where)

    def _find(self, rng: Random, split: Split, used: Mapping[str, Row]) -> Row | None:
        rows = (self._row(rng.getrandbits(31)) for _ in range(MAX_DRAWS))
        usable = (row for row in rows if not self._problems([row], fit=False))
        return next((row for row in usable if split_of(self.key(row)) == split and self.key(row) not in used), None)

    def draw(self, rng: Random, split: Split) -> Row:
        if (row := self._find(rng, split, {})) is None:
            raise SelfplayError(
                f"{self.source} makes too few distinct prompts: none of {MAX_DRAWS} rows belongs to {split}"
                + (f". {BY_ROW}" if self.split_by != "row" and self._row(0).id != self._row(1).id else "")
            )
        return row

    def held_out(self, split: Split, most: int) -> list[Row]:
        rng = Random(derive("held out", split))
        found = {self.key(row): row for row in [self.draw(rng, split)][:most]}
        while len(found) < most and (row := self._find(rng, split, found)) is not None:
            found[self.key(row)] = row
        return list(found.values())
