"""A run records its split, and whoever takes its weights later holds to that, however the rows have been edited."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from selfplay.core.seeds import Split
from selfplay.data.fields import fold
from selfplay.data.recognition import Wordings, wording_of
from selfplay.data.row import Row, texts_in
from selfplay.data.rows import StoredRows, shown_id
from selfplay.data.splits import SPLITS, completed
from selfplay.support.errors import SelfplayError

Record = Mapping[str, Any]


def record_of(data: StoredRows) -> dict[str, Any]:
    """Return the keys in each split, and what they were computed from."""
    keys: dict[str, list[str]] = {split: sorted({data.key(row) for row in data.rows(split)}) for split in SPLITS}
    asked = {split: {wording_of(_question(data, row)) for row in data.rows(split)} for split in SPLITS}
    shared = {wording for wording, count in Counter(chain(*asked.values())).items() if count > 1}  # "Sum this up."
    wordings = {split: sorted(own - shared - {""}) for split, own in asked.items()}
    read = {"data": data.source, "columns": list(data.fields), "shown": list(data.reading.split_fields)}
    return {**read, **keys, "wordings": wordings}


def _question(data: StoredRows, row: Row) -> str:
    """Return the prompt's own column or the user's last message in it, or else the longest text that is shown."""
    prepared = data.reading.prepared(row)
    given, task = row.get(prepared.get("prompt_field", "")), prepared.get("whole_task")
    if isinstance(task, list):
        return [message["content"] for message in task if message["role"] == "user"][-1]
    return given if isinstance(given, str) else max(_shown(data, prepared), key=len, default="")


def _shown(data: StoredRows, prepared: Row) -> Iterator[str]:
    return texts_in(prepared.get(name) for name in data.reading.split_fields)


def keep(data: StoredRows, records: Sequence[Record]) -> None:
    """A row that any of the runs trained on is held out no more. Other rows go where the first run had them."""
    whole = (record if "train" in record else _recovered(data, record) for record in records)
    finders = [_finder(data, record) for record in whole if record]

    def home_of(row: Row) -> Split | None:
        homes = [home for find in finders for home in find(row)]
        return "train" if "train" in homes else next(iter(homes), None)

    if finders:
        data.move(home_of)
    if finders and data.split_by == "row":
        trained = {row.prompt_id for row in data.rows("train")} - {""}
        if any(row.prompt_id not in trained for row in data.rows("test")):  # or all rows share their prompts by design
            data.move(lambda row: "train" if row.prompt_id in trained else None)


def _finder(data: StoredRows, record: Record) -> Callable[[Row], list[Split]]:
    """Look a row up by the key that it has now, the one that it had before columns were added, or its wording."""
    homes = {key: split for split in SPLITS for key in record[split]}
    columns = {*map(fold, record["columns"])}
    is_unchanged = columns >= {*map(fold, data.fields)} and record["shown"] == list(data.reading.split_fields)

    def keys(row: Row) -> Iterator[str]:
        yield from (row.id, row.prompt_id)
        if not is_unchanged:
            yield (before := _only(row, columns)).id
            with suppress(SelfplayError):
                yield shown_id(data.reading.prepared(before), record["shown"])

    wordings, rows = Wordings(record.get("wordings", {})), [row for split in SPLITS for row in data.rows(split)]
    found: dict[int, dict[str, Split]] = {}
    for row in rows:
        found[id(row)] = {key: homes[key] for key in keys(row) if key in homes} or dict(
            chain.from_iterable(map(wordings.found_in, _shown(data, data.reading.prepared(row))))
        )
    known = sum(map(bool, found.values()))
    if record.get("data") == data.source and known < min(len(homes), len(rows)) / 2:
        raise SelfplayError(
            f"most prompts in {data.source} have been rewritten since a run was trained on it, so its training rows "
            "cannot be told from the others. If these are new questions, give the file another name"
        )
    return lambda row: list(found[id(row)].values())


def _only(row: Row, columns: set[str]) -> Row:
    return Row({name: value for name, value in row.items() if fold(name) in columns}, row.where)


def _recovered(data: StoredRows, run: Record) -> Record | None:
    """A run without a record split by the whole row, and kept only the ids that it tested. They tell its columns."""
    everything = {*map(fold, data.fields)}
    for columns in (everything, *(everything - {name} for name in sorted(everything))):
        rows = {split: [_only(row, columns) for row in own] for split, own in data.as_read.items()}
        if not {row.id for row in chain.from_iterable(rows.values())}.isdisjoint(run["tested"]):
            splits = completed(data.source, rows, lambda row: row.id)
            ids: dict[str, list[str]] = {split: [row.id for row in own] for split, own in splits.items()}
            return {"columns": list(columns), "shown": list(data.reading.split_fields), **ids}
    if run["data"] == data.source and run["tested"]:
        raise SelfplayError(
            f"{data.source} has other columns than when {run['run']} was trained on it, so its training rows cannot "
            "be told from the others. Name the rows as they were, or others that it never saw, in env.data"
        )
    return None
