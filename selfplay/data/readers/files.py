"""Reads one file of a user's rows: JSONL, JSON, CSV, TSV or Parquet, each also under gzip."""

import re
from collections.abc import Collection, Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from selfplay.data.readers.csv_files import csv_rows, type_columns
from selfplay.data.readers.csv_headers import MAX_ROWS_ABOVE_HEADER
from selfplay.data.readers.json_files import json_rows
from selfplay.data.readers.text import check_size, read_bytes, read_text
from selfplay.data.readers.typed import features_in, name_classes
from selfplay.support.errors import SelfplayError

MAX_ROWS = 2_000_000
FORMATS = {
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
}


class Table(NamedTuple):
    """The rows of one file, or of one split of a Hugging Face dataset."""

    source: str
    places: Sequence[int | str]
    rows: list[dict[str, Any]]
    is_typed: bool = False
    """Whether its cells were all text, of which some have become numbers."""

    def where(self, index: int) -> str:
        place = self.places[index]
        return f"{self.source}, line {place}" if isinstance(place, int) else f"{self.source}, {place}"


def format_of(path: Path) -> str | None:
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def check_rows(source: object, count: int) -> None:
    if count > MAX_ROWS:
        raise SelfplayError(f"{source} has more than the limit of {MAX_ROWS:,} rows; use a part of it")


def read_table(
    path: Path,
    encoding: str | None = None,
    fields: Collection[str] = (),
    *,
    keep_text: Collection[str] = (),
    option: str = "env.encoding",
) -> Table:
    """Read every row.

    `fields` are those by which the header is known. In the formats in `keep_text`, numbers stay as they were written.
    A caller that names any reads values as text, and fingerprints it, so it gets plain numbers from all other formats.
    """
    kind, plain = format_of(path), bool(keep_text)
    if kind == "parquet":
        return numbered_table(str(path), _read_parquet(path, plain))
    text = read_text(path, encoding, option=option)
    if fence := re.match(r"\s*```\w*(?=\n)", text):  # as when it was copied from a chat
        text = "\n" * fence[0].count("\n") + text[fence.end() :].rstrip().removesuffix("```")
    kind = kind or ("json" if re.match(r"\s*[{\[]", text) else "csv")
    if kind == "json" or '"' not in text:  # the rows can then be counted without parsing them
        check_rows(path, text.count("}\n{") if kind == "json" else text.count("\n") - MAX_ROWS_ABOVE_HEADER)
    as_written = kind in keep_text
    places: list[int | str] = []
    rows = []
    read = json_rows(path, text, fields, as_written, plain) if kind == "json" else csv_rows(path, text, fields)
    for place, row in read:
        places.append(place)
        rows.append(row)
        check_rows(path, len(rows))
    table = Table(str(path), places, rows, is_typed=kind == "csv" and not as_written)
    if table.is_typed:
        type_columns(rows, table.where)
    return table


def numbered_table(source: str, rows: list[dict[str, Any]]) -> Table:
    return Table(source, [f"row {number + 1}" for number in range(len(rows))], rows)


def _read_parquet(path: Path, plain: bool) -> list[dict[str, Any]]:
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(read_bytes(path)))
        check_rows(path, file.metadata.num_rows)
        batches, size = [], 0
        for batch in file.iter_batches(batch_size=1024):
            check_size(path, size := size + batch.nbytes)
            batches.append(batch)
        table = pyarrow.Table.from_batches(batches, file.schema_arrow)
    except (pyarrow.ArrowException, OSError) as error:
        raise SelfplayError(f"{path} is not a whole Parquet file: {error}") from None
    if "arrow.json" in str(table.schema):  # datasets stores columns of mixed types as JSON, and decodes them
        rows = import_module("datasets").Dataset(table).to_list()
    else:
        rows = table.to_pylist()
    if not plain:
        name_classes(rows, features_in(table.schema.metadata))
    return rows


def missing_field(where: str, field: str, names: Iterable[str], hint: str = "") -> SelfplayError:
    return SelfplayError(f"{where}: the field '{field}' is missing{hint}; there is {', '.join(names) or 'none':.200}")
