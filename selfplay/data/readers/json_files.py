"""Reads rows from JSON and JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from sys import intern
from typing import Any

from selfplay.data.fields import USUAL, fold
from selfplay.data.readers.typed import typed_float
from selfplay.support.errors import SelfplayError

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_VALUE_START = re.compile(r"[^\s,\ufeff]")


def json_rows(
    path: Path, text: str, fields: Collection[str], as_written: bool, plain: bool
) -> Iterator[tuple[int | str, dict[str, Any]]]:
    """Yield each row with its line, or with its item number if one value holds all rows."""
    values = _values(path, text, fields, as_written, plain)
    first = list(islice(values, 2))
    items = _rows_inside(first[0][1], {*map(fold, fields)} or USUAL) if len(first) == 1 else None
    rows: Iterator[tuple[int | str, Any]] = chain(first, values)
    if items is not None:
        rows = ((f"item {number}", item) for number, item in enumerate(items, start=1))
    has_surrogates = _SURROGATE.search(text)
    for place, row in rows:
        where = f"line {place}" if items is None else place
        if isinstance(row, list) and row and all(isinstance(item, dict) and "role" in item for item in row):
            row = {"messages": row}
        if not isinstance(row, dict):
            raise SelfplayError(f"{path}, {where}: expected an object with {' and '.join(fields) or 'named fields'}")
        if has_surrogates and re.search("[\ud800-\udfff]", json.dumps(row, ensure_ascii=False)):
            raise SelfplayError(f"{path}, {where}: this holds half of a character, such as \\ud83d alone")
        yield place, row


def _rows_inside(whole: Any, expected: Collection[str]) -> list[Any] | None:
    """Unpack an array, {"data": [...]}, and the layouts of pandas' `to_json`: by column, by index and split."""
    if not isinstance(whole, dict):
        return whole if isinstance(whole, list) else None
    parts = list(whole.values())
    if isinstance(columns := whole.get("columns"), list) and isinstance(data := whole.get("data"), list):
        fits = [isinstance(row, list) and len(row) == len(columns) for row in data]
        return [
            dict(zip(map(str, columns), row, strict=True)) if fit else None for row, fit in zip(data, fits, strict=True)
        ]
    if isinstance(data := whole.get("data"), list) and (questions := _squad_questions(data)):
        return questions
    named = any(fold(name) in expected for name in whole)
    if parts and all(isinstance(part, dict) and part for part in parts):
        if all(part.keys() == parts[0].keys() for part in parts) and (named or all(map(str.isdecimal, parts[0]))):
            return [{name: column[index] for name, column in whole.items()} for index in parts[0]]
        return None if named else parts
    lists = [part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict)]
    if len(lists) == 1 and not named:
        return lists[0]
    if not lists and parts and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return [dict(zip(whole, row, strict=True)) for row in zip(*parts, strict=True)]
    return None


def _squad_questions(articles: list[Any]) -> list[dict[str, Any]]:
    """SQuAD's own layout nests questions in paragraphs, and those in articles. Return nothing for any other."""
    try:
        return [
            {"context": paragraph["context"], **question}
            for article in articles
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError):
        return []


def _values(path: Path, text: str, fields: Collection[str], as_written: bool, plain: bool) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value with the line on which it starts."""

    def to_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = {intern(name): value for name, value in pairs}  # a million rows then share their keys
        if len(found) < len(pairs):
            for name, count in Counter(name for name, _ in pairs).items():
                if count > 1 and (not fields or fold(name) in map(fold, fields)):
                    raise ValueError(f"the field '{name:.60}' appears twice, once as {found[name]!r:.60}")
        return found

    number = str if as_written else None
    decimal = number or (float if plain else typed_float)
    decoder = json.JSONDecoder(
        object_pairs_hook=to_dict, parse_float=decimal, parse_int=number, parse_constant=lambda _: None
    )
    line, start, end = 1, 0, 0
    while opening := _VALUE_START.search(text, end):
        line, start = line + text.count("\n", start, opening.start()), opening.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            at = error.lineno if opening[0] == "[" else line  # an unclosed object is noticed only on the next line
            hint = "; JSON allows no comment, and no comma before ] or }" if error.msg.startswith("Expecting") else ""
            raise SelfplayError(f"{path}, line {at}: this is not valid JSON ({error}){hint}") from None
        except ValueError as error:
            raise SelfplayError(f"{path}, line {line}: {error}") from None
        except RecursionError:
            raise SelfplayError(f"{path}, line {line}: this is nested too deeply") from None
        yield line, value
