"""Finds a table's header below the titles and notes that a spreadsheet exports above it."""

import csv
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from selfplay.data.fields import USUAL, fold
from selfplay.support.errors import SelfplayError

MAX_ROWS_ABOVE_HEADER = 20
LINES_READ = 3 * MAX_ROWS_ABOVE_HEADER

_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{2,4}\b.*")
_MAX_NAME = 40


class _Line(NamedTuple):
    number: int
    delimiter: str
    cells: list[str]

    @property
    def usual(self) -> int:
        return len(USUAL.intersection(self.cells))

    @property
    def width(self) -> int:
        """Empty cells at the end do not count, since a spreadsheet pads a title with them."""
        return max((place for place, cell in enumerate(self.cells, start=1) if cell), default=0)

    @property
    def holds_names(self) -> bool:
        return not any(len(cell) > _MAX_NAME or _NUMBER.fullmatch(cell) or _DATE.fullmatch(cell) for cell in self.cells)


def find_header(path: Path, lines: Sequence[str], fields: Collection[str]) -> tuple[int, str]:
    """Return the number of lines above the header, and the delimiter.

    The header is the first line that has all of `fields`. If none are asked for, it is known by its usual names, or
    else as the first line that fits the table below it.
    """
    read = [_read(*line) for line in enumerate(lines) if line[1].strip(" ,;\t|\n") and line[1][:4] != "sep="]
    top = [line for line in read if line.number <= MAX_ROWS_ABOVE_HEADER]
    if fields:
        for number, line in enumerate(lines[: MAX_ROWS_ABOVE_HEADER + 1]):
            for delimiter in _DELIMITERS:
                if {*_cells(line, delimiter)} >= {*map(fold, fields)}:
                    return number, delimiter
    elif named := _by_names(top, read):
        return named.number, named.delimiter
    if top and any(_begins_with_data(lines[top[0].number :], delimiter) for delimiter in _DELIMITERS):
        raise SelfplayError(
            f"{path}, line {top[0].number + 1}: the first line seems to be a row of data, and no header; "
            f"add a line above it that names the columns, such as {' and '.join(fields or ('question', 'answer'))}"
        )
    if top and not fields:
        header = _by_shape(top, read) or top[0]
        return header.number, header.delimiter
    wanted = f" with {' and '.join(fields)}" if fields else ""
    raise SelfplayError(f"{path}, line 1 to {MAX_ROWS_ABOVE_HEADER + 1}: no header{wanted} was found")


def _cells(line: str, delimiter: str) -> list[str]:
    return [fold(cell) for cell in next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])]


def _read(number: int, line: str) -> _Line:
    readings = [_Line(number, delimiter, _cells(line, delimiter)) for delimiter in _DELIMITERS]
    return max(readings, key=lambda reading: (reading.usual, len({*reading.cells})))


def _begins_with_data(lines: Sequence[str], delimiter: str) -> bool:
    """A name may be a sentence or a number. A line with a sentence, and a value like those below it, is a row."""
    first, *below = (_cells(line, delimiter) for line in lines if line.strip())
    alike = [cells for cells in below if len(cells) == len(first)]
    if len(alike) <= len(below) / 2 or not any(len(cell) > _MAX_NAME or cell.endswith("?") for cell in first):
        return False
    return any(
        cell and (cell in column or all(map(_NUMBER.fullmatch, [cell, *column])))
        for cell, *column in zip(first, *alike, strict=True)
    )


def _by_names(top: Sequence[_Line], read: Sequence[_Line]) -> _Line | None:
    """One usual name may be a word in a title or in the data, so it takes more to make its line the header."""
    widest = 0
    for place, line in enumerate(top):
        below = read[place + 1 :]
        if line.usual >= 2:
            return line
        may_be_title = not line.cells[-1] or any(other.usual >= 2 for other in top[place:])
        if line.usual and not (may_be_title and _is_title(line, below)):
            all_titles = all(_is_title(above, read[place:]) for above in top[:place])
            if len({*line.cells} - {""}) > widest or all_titles or _heads_numbers(line, below):
                return line
        if not line.cells[0].startswith("#"):
            widest = max(widest, len({*line.cells} - {""}))
    return None


def _by_shape(top: Sequence[_Line], read: Sequence[_Line]) -> _Line | None:
    line = next((line for place, line in enumerate(top) if not _is_title(line, read[place + 1 :])), None)
    return line if line and line.holds_names else None


def _is_title(line: _Line, below: Sequence[_Line]) -> bool:
    """A title is narrower than the table, or has a date or a label such as "Author:", or is ragged and has a number."""
    if not below:
        return False
    if line.width < mode(other.width for other in below) or line.cells[0].endswith(":"):
        return True
    is_ragged = len(line.cells) != mode(len(other.cells) for other in below)
    return any(map(_DATE.fullmatch, line.cells)) or (is_ragged and not line.holds_names)


def _heads_numbers(line: _Line, below: Sequence[_Line]) -> bool:
    columns = zip(line.cells, *(other.cells for other in below), strict=False) if below else ()
    return line.holds_names and any(all(map(_NUMBER.fullmatch, cells)) for _, *cells in columns)
