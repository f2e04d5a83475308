"""Puts together a task that is spread over several fields of a row."""

import ast
import json
import re
from collections.abc import Iterable, Mapping
from string import ascii_uppercase
from typing import Any

from selfplay.core.errors import SelfplayError
from selfplay.data.fields import CHOICES, CONTEXTS, INPUTS, fold

_CHOICE_COLUMN = re.compile(r"(option|choice|ending|op|sol)[ _]?[a-j\d]|(answer[ _]?)?[a-j]")
_LABEL = re.compile(r"\s*\(?([A-Za-z]) ?[).:]\s*")


def whole_task(row: Mapping[str, Any], field: str, question: str | None = None) -> str:
    """Return the question in `field`, after its context or body and before its input and lettered choices."""
    values = {fold(name): value for name, value in row.items()}
    asked = values.pop(fold(field), None)
    question = _as_text(asked) if question is None else question
    if not question.strip():
        raise SelfplayError(f"{where_of(row)}: '{field}' must be text or a number, and not empty")
    before, after = (
        [text for name in names if (text := _as_text(values.get(name)).strip()) and not _holds(question, text)]
        for names in (CONTEXTS, INPUTS)
    )
    options = options_of(row)
    lettered = [f"{letter}. {option}" for letter, option in zip(ascii_uppercase, options, strict=False)]
    listed = all(
        re.search(rf"\b{letter}[).:]\s*{re.escape(option)}", question)
        for letter, option in zip(ascii_uppercase, options, strict=False)
    )
    return "\n\n".join([*before, question, *after, *([] if listed else ["\n".join(lettered)])])


def unshown_fields(fields: Iterable[str], used: Iterable[str]) -> list[str]:
    """Return those of `fields` that look like part of the task and are not among `used`.

    They are the ones that `whole_task` adds to a question, so with no `used` this lists what it shows.
    """
    names, shown = list(fields), {*map(fold, used)}
    parts = {*CONTEXTS, *INPUTS, *CHOICES, *_choice_columns(map(fold, names))}
    return [name for name in names if fold(name) in parts - shown]


def options_of(row: Mapping[str, Any]) -> list[str]:
    """Return the row's choices without their labels, from a list, a mapping or a column each. There may be none."""
    values = {fold(name): value for name, value in row.items() if value is not None and value != ""}
    field = next((name for name in CHOICES if name in values), None)
    options = _listed(values[field]) if field else [values[name] for name in _choice_columns(values)]
    if options is None:
        raise SelfplayError(f'{where_of(row)}: \'{field}\' must be a list, such as ["red", "green"]')
    if len(options) > len(ascii_uppercase):
        raise SelfplayError(f"{where_of(row)}: there are {len(options)} choices, and letters for only 26")
    texts = [_as_text(option.get("text", option) if isinstance(option, Mapping) else option) for option in options]
    labels = [_LABEL.match(text) for text in texts]
    if "".join(label[1].upper() if label else "?" for label in labels) == ascii_uppercase[: len(texts)]:
        texts = [_LABEL.sub("", text, count=1) for text in texts]
    return [text.strip() for text in texts]


def _listed(choices: Any) -> list[Any] | None:
    if isinstance(choices, str):
        choices = _list_in_cell(choices.strip())
    if isinstance(choices, Mapping):
        labels = sorted(choices, key=str) if all(len(str(label)) == 1 for label in choices) else choices
        choices = choices.get("text", [choices[label] for label in labels if choices[label] is not None])
    return list(choices) if isinstance(choices, list | tuple) else None


def _list_in_cell(cell: str) -> Any:
    """Read a list as JSON or pandas writes it into a cell, or one with a line or a bar between its items."""
    if not cell.startswith(("[", "{")):
        return next((cell.split(mark) for mark in "\n|;" if mark in cell), None)
    for read in (json.loads, ast.literal_eval):
        try:
            # NumPy prints no commas, and Python would join such items into one.
            return read(cell if read is json.loads else re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", cell))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def _choice_columns(names: Iterable[str]) -> list[str]:
    """Find columns such as A, B, C or option_1, option_2. Bare `a` and `b` are more often a sum's operands."""
    series: dict[str, dict[str, str]] = {}
    for name in names:
        if _CHOICE_COLUMN.fullmatch(name):
            series.setdefault(name[:-1], {})[name[-1]] = name
    for prefix, columns in series.items():
        labels = "".join(sorted(columns))
        in_order = any(order.startswith(labels) for order in ("abcdefghij", "0123456789", "123456789"))
        if in_order and len(labels) >= (2 if prefix else 4):
            return [columns[label] for label in labels]
    return []


def _holds(question: str, part: str) -> bool:
    return len(part) > 20 and part in question


def _as_text(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n".join(value)
    if isinstance(value, list | Mapping):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def where_of(row: Mapping[str, Any]) -> str:
    return getattr(row, "where", "a row")
