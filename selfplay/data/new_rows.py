"""Reads rows that are only to be answered: all of them, in their order, with no split and no gold."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from selfplay.core.plugins import is_code
from selfplay.data.fields import fold
from selfplay.data.gym import GYM
from selfplay.data.readers.files import Table, format_of, read_table
from selfplay.data.readers.sources import read_tables
from selfplay.data.readers.text import read_bytes
from selfplay.data.row import Row, rows_of
from selfplay.support.errors import SelfplayError


class NewRows(NamedTuple):
    source: str
    fields: tuple[str, ...]
    typed: list[Row]
    """As training reads them, so that they give the same prompts."""
    as_written: list[dict[str, Any]]
    """The same rows, but a table's cells are the text that they were."""
    parquet: bytes | None
    """The content of a source that is one Parquet file, whose types a copy can keep."""


def read_new_rows(
    source: str, encoding: str | None = None, options: Mapping[str, Any] = {}, defaults: Mapping[str, str] = {}
) -> NewRows:
    """`defaults` are fields that the typed rows get, and that the source must not have."""
    if source.startswith(GYM) or is_code(source):
        raise SelfplayError(f"{source} makes rows without end; name a file, a folder or hf:ID")
    if not isinstance(options, Mapping) or not isinstance(encoding, str | None):
        raise SelfplayError("env.encoding takes a name, and env.data_options keys, as in env.data_options.split=test")
    tables = [table for group in read_tables(source, encoding, options).values() for table in group]
    fields, rows = rows_of({"test": tables})
    if not rows["test"]:
        raise SelfplayError(f"{source} has no rows")
    if both := [name for name in defaults if fold(name) in map(fold, fields)]:
        raise SelfplayError(f"--field {both[0]}: {source} has a column of that name")
    typed = [Row({**row, **defaults}, row.where) for row in rows["test"]] if defaults else rows["test"]
    path = Path(source).expanduser()
    parquet = read_bytes(path) if format_of(path) == "parquet" and path.is_file() else None
    return NewRows(source, fields, typed, [row for table in tables for row in _as_written(table, encoding)], parquet)


def _as_written(table: Table, encoding: str | None) -> list[dict[str, Any]]:
    if not table.is_typed:
        return table.rows
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)  # the first reading has given every warning
    try:
        rows = read_table(Path(table.source), encoding, keep_text=("csv",)).rows
    finally:
        logging.disable(disabled)
    if len(rows) != len(table.rows):
        raise SelfplayError(f"{table.source} changed while it was read")
    return rows
