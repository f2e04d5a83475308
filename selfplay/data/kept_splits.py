"""Records a run's split, and keeps its training rows out of later evaluations, however the rows were edited."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from itertools import chain
from pathlib import Path
from typing import Any

from selfplay.core.seeds import Split, fingerprint
from selfplay.data.fields import fold
from selfplay.data.row import Row, texts_in
from selfplay.data.rows import StoredRows, shown_id
from selfplay.data.splits import SPLITS, completed
from selfplay.support.errors import SelfplayError

Record = Mapping[str, Any]

_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_]+")
_OPENING = 3
"""A question is looked for by so many of its first words, and a shorter one not at all."""


def record_of(data: StoredRows) -> dict[str, Any]:
    cases = {split: [(data.key(row), row.question) for row in data.rows(split)] for split in SPLITS}
    return new_record(data.source, cases) | {"columns": list(data.fields), "shown": list(data.reading.split_fields)}


def new_record(source: str, cases: Mapping[Split, Sequence[tuple[str, str]]]) -> dict[str, Any]:
    """Make a split record from the key and the question of each split's rows."""
    keys: dict[str, list[str]] = {split: sorted({key for key, _ in cases[split]}) for split in SPLITS}
    asked = {split: {_wording_of(question) for _, question in cases[split]} for split in SPLITS}
    shared = {wording for wording, count in Counter(chain(*asked.values())).items() if count > 1}  # "Sum this up."
    wordings = {split: sorted(asked[split] - shared - {""}) for split in SPLITS}
    return {"data": source, "columns": [], "shown": [], **keys, "wordings": wordings}


def keep(data: StoredRows, records: Sequence[Record]) -> None:
    """Stop holding out any row that one of the runs trained on. Other rows go where the first run had them."""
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


def recorded_splits(
    source: str, record: Record, cases: Iterable[tuple[Iterable[str], Iterable[str]]]
) -> list[list[Split]]:
    """Look each row up in the record by its keys, or else by its texts. Refuse a file that was mostly rewritten."""
    homes = {key: split for split in SPLITS for key in record[split]}
    wordings, found = _Wordings(record.get("wordings", {})), []
    for keys, texts in cases:
        by_key = [homes[key] for key in keys if key in homes]
        found.append(by_key or [split for text in texts for split in wordings.splits_in(text)])
    if _is_same_file(source, record) and sum(map(bool, found)) < min(len(homes), len(found)) / 2:
        raise SelfplayError(
            f"most prompts in {source} have been rewritten since a run was trained on it, so its training rows "
            "cannot be told from the others. If these are new questions, give the file another name"
        )
    return found


def _is_same_file(source: str, record: Record) -> bool:
    place = Path(source.removeprefix("hf:")).expanduser().resolve()
    return record.get("data") == source or fingerprint(str(place)) in record.get("places", ())


def _finder(data: StoredRows, record: Record) -> Callable[[Row], list[Split]]:
    """Look a row up by its present key, its key before columns were added, or its wording."""
    columns = {*map(fold, record["columns"])}
    is_unchanged = columns >= {*map(fold, data.fields)} and record["shown"] == list(data.reading.split_fields)

    def keys(row: Row) -> Iterator[str]:
        yield from (row.id, row.prompt_id)
        if not is_unchanged:
            before = _only(row, columns)
            yield before.id
            with suppress(SelfplayError):
                yield shown_id(data.reading.prepared(before), record["shown"])

    def texts(row: Row) -> Iterator[str]:
        yield from texts_in(map(data.reading.prepared(row).get, data.reading.split_fields))

    rows = [row for split in SPLITS for row in data.rows(split)]
    splits = recorded_splits(data.source, record, ((keys(row), texts(row)) for row in rows))
    found = dict(zip(map(id, rows), splits, strict=True))
    return lambda row: found[id(row)]


def _only(row: Row, columns: set[str]) -> Row:
    return Row({name: value for name, value in row.items() if fold(name) in columns}, row.where)


def _recovered(data: StoredRows, run: Record) -> Record | None:
    """Rebuild the split of a run that kept only the ids of its test rows, by finding the columns that give those."""
    everything = {*map(fold, data.fields)}
    for columns in (everything, *(everything - {name} for name in sorted(everything))):
        reduced = {split: [_only(row, columns) for row in rows] for split, rows in data.as_read.items()}
        if not {row.id for row in chain.from_iterable(reduced.values())}.isdisjoint(run["tested"]):
            splits = completed(data.source, reduced, lambda row: row.id)
            ids: dict[str, list[str]] = {split: [row.id for row in rows] for split, rows in splits.items()}
            return {"columns": list(columns), "shown": list(data.reading.split_fields), **ids}
    if _is_same_file(data.source, run) and run["tested"]:
        raise SelfplayError(
            f"{data.source} has other columns than when {run['run'] or 'a run'} was trained on it, so its training "
            "rows cannot be told from the others. Name the rows as they were, or others that it never saw, in env.data"
        )
    return None


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def _hash(words: Sequence[str], size: int) -> str:
    return blake2b(" ".join(words).encode(errors="replace"), digest_size=size).hexdigest()


def _wording_of(question: str) -> str:
    """Return the hash of its opening, its length and its own hash, apart from case and punctuation."""
    words = _words(question)
    return f"{_hash(words[:_OPENING], 3)}:{len(words)}:{_hash(words, 6)}" if len(words) >= _OPENING else ""


class _Wordings:
    """Recognises a question after its prompt has been edited around it, from hashes alone."""

    def __init__(self, by_split: Mapping[Split, Iterable[str]]) -> None:
        self._homes = {wording: split for split, wordings in by_split.items() for wording in wordings}
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for opening, length, _ in (wording.split(":") for wording in self._homes):
            self._lengths[opening].add(int(length))

    def splits_in(self, text: str) -> Iterator[Split]:
        """Yield the split of each recorded question that the text contains whole."""
        words = _words(text)
        for start in range(len(words)):
            opening = _hash(words[start : start + _OPENING], 3)
            for length in self._lengths.get(opening, ()):
                if split := self._homes.get(f"{opening}:{length}:{_hash(words[start : start + length], 6)}"):
                    yield split
