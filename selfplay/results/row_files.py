"""Writes a user's rows with added columns: verbatim as JSONL or Parquet, or as CSV or TSV for a spreadsheet."""

import csv
import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from selfplay.runs.files import flush_to_disk
from selfplay.support.errors import SelfplayError

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})([.,][0-9]+)?([eE][-+][0-9]{1,3})?")
_MISREAD = re.compile(
    r"\s*[-=+@\uff0d\uff1d\uff0b\uff20].*|[\t\r].*"  # a formula
    r"|\s*(0\d+([.,]\d+)?|\d{16,}|[\d.]+[eE][-+]?\d+|\d\d?[-/]\d{1,4})\s*",  # it would lose digits, or become a date
    re.DOTALL,
)
_CONTROL_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}
_UNSAFE_IN_A_LINE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")

Rows = Sequence[Mapping[str, Any]]
Added = Mapping[str, Sequence[Any]]


def as_spreadsheet_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula, or turn into another value."""
    cell = cell.translate(_CONTROL_PICTURES)
    return f"'{cell}" if _MISREAD.fullmatch(cell) and not _PLAIN_NUMBER.fullmatch(cell) else cell


def check_target(target: Path) -> None:
    if os.path.lexists(target):
        raise SelfplayError(f"{target} is already there; name a new file")
    if target.suffix.lower() not in SUFFIXES:
        raise SelfplayError(f"{target}: the name must end in one of {', '.join(SUFFIXES)}")


def write_rows(target: Path, rows: Rows, added: Added, parquet: bytes | None = None) -> None:
    """Write a new file, which appears whole or not at all. `parquet` is the file from which the rows were read."""
    partial, suffix = target.with_name(f".{target.name}.{os.getpid()}.partial"), target.suffix.lower()
    try:
        if suffix == ".parquet":
            _write_parquet(partial, rows, added, parquet)
        elif suffix in (".csv", ".tsv"):
            _write_table(partial, rows, added, "," if suffix == ".csv" else "\t")
        else:
            with partial.open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(f"{_as_json(row)}\n" for row in _joined(rows, added))
        flush_to_disk(partial)
        check_target(target)  # hours may have passed
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _joined(rows: Rows, added: Added) -> Iterator[dict[str, Any]]:
    return ({**row, **{name: cells[index] for name, cells in added.items()}} for index, row in enumerate(rows))


def _names(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _write_table(path: Path, rows: Rows, added: Added, delimiter: str) -> None:
    """Without the byte-order mark, Excel would not read the file as UTF-8."""
    names = [*_names(rows), *added]
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(as_spreadsheet_text, names))
        writer.writerows([_cell(row.get(name)) for name in names] for row in _joined(rows, added))


def _cell(value: Any) -> str:
    if _finite(value) is None:
        return ""
    if isinstance(value, float):
        return str(value)
    return as_spreadsheet_text(_as_json(value) if isinstance(value, bool | int | list | dict) else str(value))


def _as_json(value: Any) -> str:
    text = json.dumps(_finite(value), ensure_ascii=False, default=str)
    return _UNSAFE_IN_A_LINE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _finite(value: Any) -> Any:
    """JSON has no NaN, which is how pandas writes an empty cell."""
    if isinstance(value, dict):
        return {name: _finite(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _write_parquet(path: Path, rows: Rows, added: Added, source: bytes | None) -> None:
    import pyarrow
    from pyarrow import parquet

    def column(values: Sequence[Any]) -> Any:
        try:
            array = pyarrow.array(values)
            parquet.write_table(pyarrow.table({"": array[:1]}), pyarrow.BufferOutputStream())  # {} has no Parquet type
            return array
        except (pyarrow.ArrowException, OverflowError, TypeError, ValueError):  # a column of mixed types
            return pyarrow.array([value if isinstance(value, str | None) else _as_json(value) for value in values])

    if source:
        table = parquet.read_table(pyarrow.BufferReader(source))
    else:
        table = pyarrow.table({name: column([row.get(name) for row in rows]) for name in _names(rows)})
    for name, cells in added.items():
        is_empty = all(cell is None for cell in cells)
        table = table.append_column(name, pyarrow.array(cells, pyarrow.string() if is_empty else None))
    parquet.write_table(table, path)
