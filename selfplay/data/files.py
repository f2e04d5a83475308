"""Reads a user's records from JSONL, JSON, CSV or TSV, as editors and spreadsheets really save them."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from selfplay.core.errors import SelfplayError

MAX_BYTES = 64 * 2**20
MAX_ROWS_ABOVE_HEADER = 20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_UTF8_LETTER = re.compile(rb"[\xc2\xc3][\x80-\xbf]|([\xc4-\xdf][\x80-\xbf]){2}|[\xe0-\xf4][\x80-\xbf]{2}")
_OTHER_ALPHABET = re.compile(rb"[\xa1-\xff]{4}")
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")


class Record(NamedTuple):
    where: str
    """The file and line, for messages."""
    values: tuple[Any, ...]
    """In the order of the fields that were asked for. Numbers are left as they were written."""


def read_text(path: Path, encoding: str | None = None, limit: int = MAX_BYTES) -> str:
    """UTF-8, UTF-16 or Windows-1252 unless `encoding` names another, with every line ending as a line feed."""
    try:
        if not path.is_file():
            raise SelfplayError(f"{path} is not a file")
        if (size := path.stat().st_size) > limit:
            raise SelfplayError(f"{path} has {size / 2**20:,.1f} MiB, over the limit of {limit / 2**20:g} MiB")
        data = path.read_bytes()
        encoding = encoding or _encoding_of(data)
        text = data.decode(encoding)
    except OSError as error:
        raise SelfplayError(f"cannot read {path}: {error.strerror}") from None
    except LookupError:
        raise SelfplayError(f"cannot read {path}: there is no text encoding '{encoding}'") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise SelfplayError(
            f"{path}, line {line}: this is not {encoding} text; save it as UTF-8, or name its encoding"
        ) from None
    if "\x00" in text:
        line = text[: text.index("\x00")].count("\n") + 1
        raise SelfplayError(f"{path}, line {line}: this is not text; save it as CSV or JSONL")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _encoding_of(data: bytes) -> str:
    if marked := next((name for mark, name in _MARKS if data.startswith(mark)), None):
        return marked
    even, odd = (data[start:200:2].count(0) for start in (0, 1))
    if max(even, odd) > len(data[:200]) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    if _UTF8_LETTER.search(data) or _OTHER_ALPHABET.search(
        data
    ):  # if that is no UTF-8 either, it is for the user to name
        return "utf-8"
    return "cp1252" if "\ufffd" in data.decode(errors="replace") else "utf-8"


def read_records(path: Path, fields: Sequence[str], encoding: str | None = None) -> Iterator[Record]:
    """Field names match whatever their letter case. Other fields are passed over."""
    text = read_text(path, encoding)
    is_table = path.suffix.lower() in (".csv", ".tsv")
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith(("{", "["))
    for place, pairs in _json_rows(path, text, fields) if is_json and not is_table else _table_rows(path, text, fields):
        values = []
        for field in fields:
            found = [value for name, value in pairs if _plain(name) == _plain(field)]
            if len(found) != 1:
                problem = "appears twice" if found else f"is missing; there is {', '.join(n for n, _ in pairs):.200}"
                raise SelfplayError(f"{path}, {place}: the field '{field}' {problem}")
            values += found
        yield Record(f"{path}, {place}", tuple(values))


def _plain(name: str) -> str:
    return name.strip().casefold()


class _Object(dict[str, Any]):
    """Keeps a key that comes twice, which is ambiguous."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


Rows = Iterator[tuple[str, list[tuple[str, Any]]]]


def _json_rows(path: Path, text: str, fields: Sequence[str]) -> Rows:
    for line, value in _json_values(path, text):
        if not isinstance(value, _Object):
            raise SelfplayError(f"{path}, line {line}: expected an object with {' and '.join(fields)}")
        lists = [own for own in value.values() if isinstance(own, list) and own and isinstance(own[0], _Object)]
        if len(lists) != 1 or _plain(fields[0]) in map(_plain, value):
            yield f"line {line}", value.pairs
        else:  # as in {"data": [...]}
            yield from ((f"item {number}", getattr(own, "pairs", [])) for number, own in enumerate(lists[0], start=1))


def _json_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """The values one after another, or those inside one array, each with its line."""
    decoder = json.JSONDecoder(object_pairs_hook=_Object, parse_float=str, parse_int=str, parse_constant=lambda _: None)
    in_array = text.lstrip().startswith("[")
    position, counted, line = text.index("[") + 1 if in_array else 0, 0, 1
    while True:
        gap = _BETWEEN_VALUES.match(text, position)
        position = gap.end() if gap else position
        line, counted = line + text.count("\n", counted, position), position
        if in_array and text[position : position + 1] == "]":
            if text[position + 1 :].strip():
                raise SelfplayError(f"{path}, line {line}: there is more after the end of the array")
            return
        if position == len(text) and not in_array:
            return
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise SelfplayError(
                f"{path}, line {line}: this is not valid JSON ({error.msg}: line {error.lineno})"
            ) from None
        except RecursionError:
            raise SelfplayError(f"{path}, line {line}: this is nested too deeply") from None
        yield line, value


def _table_rows(path: Path, text: str, fields: Sequence[str]) -> Rows:
    above, delimiter = _find_header(path, text, fields)
    text = text.split("\n", above)[-1]
    lines, quote = io.StringIO(text), None if delimiter == "\t" and _has_bare_quotes(text) else '"'
    reader, line = (
        csv.reader(lines, delimiter=delimiter, quotechar=quote, strict=True, skipinitialspace=True),
        above + 1,
    )
    try:
        header = next(reader)
        line = above + reader.line_num + 1
        for row in reader:
            if any(cell.strip() for cell in row[len(header) :]):
                raise SelfplayError(
                    f"{path}, line {line}: more cells than the header has; quote a cell that holds {delimiter!r}"
                )
            if any(cell.strip() for cell in row) and list(map(_plain, row)) != list(map(_plain, header)):
                yield f"line {line}", list(zip(header, [*row, *[""] * len(header)], strict=False))
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise SelfplayError(f"{path}, line {line}: {error}; check its quotation marks") from None


def _has_bare_quotes(text: str) -> bool:
    """Many programs write tabs with no quoting at all. Then every line is a whole row, whatever its quotation marks."""
    rows = [line.split("\t") for line in text.split("\n") if line.strip()]
    opened = (cell for row in rows for cell in row if cell.startswith('"'))
    return len(set(map(len, rows))) == 1 and any(len(cell) < 2 or not cell.endswith('"') for cell in opened)


def _find_header(path: Path, text: str, fields: Sequence[str]) -> tuple[int, str]:
    for number, line in enumerate(text.split("\n", MAX_ROWS_ABOVE_HEADER + 1)[: MAX_ROWS_ABOVE_HEADER + 1]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            if set(map(_plain, fields)) <= set(map(_plain, cells)):
                return number, delimiter
    raise SelfplayError(
        f"{path}, line 1 to {MAX_ROWS_ABOVE_HEADER + 1}: no header with {' and '.join(fields)} was found"
    )
