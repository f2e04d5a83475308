"""Reads rows from JSON and JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from sys import intern
from typing import Any

from selfplay.data.fields import USUAL, fold
from selfplay.data.typed import typed_float
from selfplay.support.errors import SelfplayError

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")


def json_rows(
    path: Path, text: str, fields: Collection[str], as_written: bool, plain: bool
) -> Iterator[tuple[int | str, dict[str, Any]]]:
    """Yield each row with its line, or with its place inside the one value that holds all rows."""
    expected = {*map(fold, fields)} or USUAL
    for line, value, alone in _values(path, text, fields, as_written, plain):
        if isinstance(value, list) and value and all(isinstance(item, dict) and "role" in item for item in value):
            value = {"messages": value}
        if not isinstance(value, dict):
            wanted = " and ".join(fields) or "named fields"
            raise SelfplayError(f"{path}, line {line}: expected an object with {wanted}")
        if alone and (rows := _rows_inside(value, expected)) is not None:
            for number, row in enumerate(rows, start=1):
                if not isinstance(row, dict):
                    raise SelfplayError(f"{path}, item {number}: expected an object with named fields")
                yield f"item {number}", row
        else:
            yield line, value


def _rows_inside(whole: dict[str, Any], expected: Collection[str]) -> list[Any] | None:
    """Unpack {"data": [...]}, and the layouts of pandas' `to_json`: by column, by index and split."""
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


def _values(
    path: Path, text: str, fields: Collection[str], as_written: bool, plain: bool
) -> Iterator[tuple[int, Any, bool]]:
    """Yield the line of each value, at the top or in one array, the value, and whether it is the only one."""

    def to_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = {intern(name): value for name, value in pairs}  # a million rows then share their keys
        for name, count in Counter(name for name, _ in pairs).items() if len(found) < len(pairs) else ():
            if count > 1 and (not fields or fold(name) in map(fold, fields)):
                raise ValueError(f"the field '{name:.60}' appears twice")
        return found

    number, has_surrogates = str if as_written else None, bool(_SURROGATE.search(text))
    decimal = number or (float if plain else typed_float)
    decoder = json.JSONDecoder(
        object_pairs_hook=to_dict, parse_float=decimal, parse_int=number, parse_constant=lambda _: None
    )

    def skip(start: int) -> int:
        return gap.end() if (gap := _BETWEEN_VALUES.match(text, start)) else start

    first = skip(0)
    in_array = text.startswith("[", first) and not re.compile(r".*\][ \t]*\n\s*\[").match(text, first)
    position, counted, line = skip(first + in_array), 0, 1
    while in_array or position < len(text):
        line, counted = line + text.count("\n", counted, position), position
        if in_array and text.startswith("]", position):
            if skip(position + 1) < len(text):
                raise SelfplayError(f"{path}, line {line}: there is more after the end of the array")
            return
        try:
            value, end = decoder.raw_decode(text, position)
            if has_surrogates and _SURROGATE.search(text, position, end):
                json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise SelfplayError(f"{path}, line {line}: this holds half of a character, such as \\ud83d alone") from None
        except json.JSONDecodeError as error:
            raise SelfplayError(
                f"{path}, line {line}: this is not valid JSON ({error.msg}: line {error.lineno})"
            ) from None
        except ValueError as error:
            raise SelfplayError(f"{path}, line {line}: {error}") from None
        except RecursionError:
            raise SelfplayError(f"{path}, line {line}: this is nested too deeply") from None
        position = skip(end)
        yield line, value, counted == first and position == len(text)
