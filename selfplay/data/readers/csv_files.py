"""Reads rows from CSV and TSV, as spreadsheets save them."""

import csv
import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from selfplay.data.fields import fold
from selfplay.data.readers.csv_headers import LINES_READ, find_header
from selfplay.data.readers.typed import typed_float
from selfplay.support.errors import SelfplayError

MAX_CELL = 2**24

_LINE = re.compile(r".*\n|.+")
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_TRUTH = re.compile("true|false", re.IGNORECASE)
_LIKE_A_NUMBER = re.compile(r"[-+\u2212($€£ ]*\d[\d.,' \xa0]*[-)%€ ]*")
_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")

log = logging.getLogger(__name__)


def csv_rows(path: Path, text: str, fields: Collection[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each row with the line on which it starts. Every cell is text."""
    above, delimiter = find_header(path, list(islice(_lines(text), LINES_READ)), fields)
    last, may_be_continental = None, delimiter == ";"
    for line, row in _rows(path, text, fields, above, delimiter):
        if may_be_continental and (cell := next(filter(_THOUSANDS_OR_DECIMALS.fullmatch, row.values()), None)):
            log.warning(
                "%s, line %d: in numbers such as %s, only a point is read as the decimal mark", path, line, cell
            )
            may_be_continental = False
        if last:
            yield last
        last = line, row
    if last and _is_total(last[1]):
        log.warning("%s, line %d: this row of totals is left out", path, last[0])
    elif last:
        yield last


def _is_total(row: dict[str, str]) -> bool:
    label, *sums = (cell.strip() for cell in row.values() if cell.strip())
    is_label = label.casefold().rstrip(":") in ("total", "totals", "grand total")
    return is_label and bool(sums) and all(map(_LIKE_A_NUMBER.fullmatch, sums))


def _rows(
    path: Path, text: str, fields: Collection[str], above: int, delimiter: str
) -> Iterator[tuple[int, dict[str, str]]]:
    quote = None if delimiter == "\t" and _has_bare_quotes(_lines(text, above)) else '"'
    csv.field_size_limit(max(MAX_CELL, csv.field_size_limit()))
    reader = csv.reader(_lines(text, above), delimiter=delimiter, quotechar=quote, strict=True, skipinitialspace=True)
    line = above + 1
    try:
        header = [name.strip() for name in next(reader)]
        while header and not header[-1] and not fields:
            header.pop()
        folded = [name.casefold() for name in header]
        for name in {*map(fold, fields)} or {*folded} - {""}:
            if folded.count(name) > 1:
                raise SelfplayError(f"{path}, line {line}: the field '{name:.60}' appears twice")
        line = above + reader.line_num + 1
        for row in reader:
            if "".join(row[len(header) :]).strip():
                raise SelfplayError(
                    f"{path}, line {line}: more cells than the header has; quote a cell that holds {delimiter!r}"
                )
            row += [""] * (len(header) - len(row))
            is_header = all(cell.strip("\ufeff ").casefold() == name for cell, name in zip(row, folded, strict=False))
            cells = dict(zip(header, row, strict=False))
            if any(map(str.strip, cells.values())) and not is_header:
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise SelfplayError(f"{path}, line {line}: {error}; check its quotation marks") from None


def type_columns(rows: Sequence[dict[str, Any]], where: Callable[[int], str]) -> None:
    """Turn empty cells into None, and a column into numbers or truth values if every cell of it plainly is one.

    "007", "NA" and a number too long to be held exactly leave their column as text.
    """
    kinds = ((_INTEGER, int), (_DECIMAL, typed_float), (_TRUTH, lambda cell: cell.strip().lower() == "true"))
    for name in rows[0] if rows else ():
        cells = [row[name].strip() for row in rows if row[name].strip()]
        convert = next((kind for pattern, kind in kinds if all(map(pattern.fullmatch, cells))), str)
        if convert is str and sum(1 for cell in cells if _LIKE_A_NUMBER.fullmatch(cell)) >= 0.8 * len(cells):
            odd = next(cell for cell in cells if not _DECIMAL.fullmatch(cell))
            place = where(next(index for index, row in enumerate(rows) if row[name].strip() == odd))
            log.warning("%s: %.40r is not a plain number, so the column %.40r stays text", place, odd, name)
        for row in rows:
            row[name] = convert(row[name]) if row[name].strip() else None


def _lines(text: str, start: int = 0) -> Iterator[str]:
    return (line[0] for line in islice(_LINE.finditer(text), start, None))


def _has_bare_quotes(lines: Iterator[str]) -> bool:
    """Many programs write tabs with no quoting at all. Then every line is a whole row, whatever its quotation marks."""
    widths, unclosed = set(), False
    for cells in (line.rstrip("\n").split("\t") for line in lines if line.strip()):
        widths.add(len(cells))
        unclosed = unclosed or any(cell[:1] == '"' and not cell[1:].endswith('"') for cell in cells)
    return len(widths) == 1 and unclosed
