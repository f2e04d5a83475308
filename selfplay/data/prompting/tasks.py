"""Puts together a task that is spread over several fields of a row."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from string import ascii_uppercase
from typing import Any

from selfplay.data.fields import CONTEXTS, QUESTIONS, fold, squash
from selfplay.data.prompting.columns import choice_series, columns_among
from selfplay.data.readers.cells import literal_in
from selfplay.data.row import Row
from selfplay.support.errors import SelfplayError

_LABEL = re.compile(r"\s*\(?([A-Za-z]) ?[).:]\s*")
_MARK = re.compile(r"answer|support|selected|relevan|gold|label|qas")
_STEMS = ("stem", "question", "text")


def whole_task(row: Row, field: str, question: str | None = None, earlier: str = "") -> str:
    """Return the question in `field`, after its instruction and context and before its input and lettered choices.

    For a chat, `question` is the user's last message and `earlier` is the text before it. What they hold already is
    not added again.
    """
    values = _flattened(row, field)
    field = next((name for name in values if fold(name) == fold(field)), field)
    options = _options_in(values, row.where)
    asked = values.pop(field, None)
    question = as_text(asked) if question is None else question
    if not question.strip():
        raise SelfplayError(f"{row.where}: '{field}' must be text or a number, and not empty")
    columns, said = columns_among(tuple(values)), earlier + question
    values |= {name: _unmarked(values[name]) for name in columns.contexts if fold(name) not in CONTEXTS}
    instructions = [text for text in _texts(values, columns.instructions) if text not in said]
    before = [text for text in _texts(values, columns.contexts) if not _holds(said, text)]
    after = [text for text in _texts(values, columns.inputs) if not _holds(said, text)]
    lettered = list(zip(ascii_uppercase, options, strict=False))
    if not all(_is_listed(letter, option, question) for letter, option in lettered):
        after.append("\n".join(f"{letter}. {option}" for letter, option in lettered))
    return "\n\n".join([*instructions, *before, question, *after])


def system_prompt(row: Mapping[str, Any]) -> str:
    """Return the text of the row's `system`, `system_prompt` or the like, which may be empty."""
    names = columns_among(tuple(row)).system
    return "\n\n".join(dict.fromkeys(as_text(row[name]) for name in names if is_filled(row[name])))


def unshown_fields(fields: Iterable[str], used: Iterable[str]) -> list[str]:
    """Return those of `fields` that look like part of the task and are not among `used`.

    They are the ones that `whole_task` adds to a question, so with no `used` this lists what it shows.
    """
    names, shown = tuple(fields), {*map(fold, used)}
    columns = columns_among(names)
    parts = {*columns.instructions, *columns.contexts, *columns.inputs, *columns.choices}
    parts.update(choice_series(columns.single_choices))
    return [name for name in names if name in parts and fold(name) not in shown]


def options_of(row: Row) -> list[str]:
    """Return the row's choices without their labels, from a list, a mapping or a column each. There may be none."""
    return _options_in(_flattened(row), row.where)


def is_filled(value: Any) -> bool:
    """An empty cell is None, blank, or NaN if pandas wrote it."""
    if isinstance(value, str):
        return bool(value) and not value.isspace()
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def _flattened(row: Mapping[str, Any], field: str = "") -> dict[str, Any]:
    """Lift the stem and the choices out of a nested question, as in ARC. Whatever else it holds may be the answer."""
    values = dict(row)
    for name in [name for name in values if squash(name) in QUESTIONS or fold(name) == fold(field)]:
        nested = values[name]
        if isinstance(nested, str) and nested.startswith("{") and re.search("[\"']stem[\"']", nested):
            nested = _list_in_cell(nested)
        if isinstance(nested, Mapping) and (stem := next((key for key in _STEMS if nested.get(key)), None)):
            parts = unshown_fields(map(str, nested), ())
            values |= {part: nested[part] for part in parts if not is_filled(values.get(part))}
            values[name] = nested[stem]
    return values


def _unmarked(passages: Any) -> Any:
    """Retrieved passages often come with marks, such as `has_answer`, that say where the answer is."""
    if isinstance(passages, list):
        return [_unmarked(passage) for passage in passages]
    if isinstance(passages, Mapping):
        return {key: value for key, value in passages.items() if not _MARK.search(str(key).lower())}
    return passages


def _texts(values: Mapping[str, Any], names: Iterable[str]) -> list[str]:
    return list(filter(None, (as_text(values[name]).strip() for name in names)))


def _is_listed(letter: str, option: str, question: str) -> bool:
    # The plain search comes first, since compiling a pattern for each of a million rows is slow.
    return option in question and re.search(rf"\b{letter}[).:]\s*{re.escape(option)}", question) is not None


def _options_in(values: Mapping[str, Any], where: str) -> list[str]:
    columns = columns_among(tuple(values))
    if field := next((name for name in columns.choices if values[name] not in (None, "")), None):
        if (options := _listed(values[field])) is None:
            raise SelfplayError(f'{where}: \'{field}\' must be a list, such as ["red", "green"]')
    else:
        filled = [name for name in columns.single_choices if values[name] not in (None, "")]
        options = [values[name] for name in choice_series(filled)]
    if len(options) > len(ascii_uppercase):
        raise SelfplayError(f"{where}: there are {len(options)} choices, and letters for only 26")
    texts = [as_text(option.get("text", option) if isinstance(option, Mapping) else option) for option in options]
    if _are_labelled(texts):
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
    """Read a list as JSON or pandas writes it into a cell, or one with a line, a bar or a label between its items."""
    if not cell.startswith(("[", "{")):
        items = next((cell.split(mark) for mark in "\n|;" if mark in cell), None)
        labelled = [] if items and _are_labelled(items) else _labelled_items(cell)
        return labelled if len(labelled) > 1 else items
    return literal_in(cell)


def _labelled_items(cell: str) -> list[str]:
    """Cut `A) red B) blue` before each label that comes next in the alphabet and is written like the first."""
    if not (first := re.match(r"(\(?)([Aa])( ?[).:])", cell)):
        return []
    starts = [0]
    for letter in ascii_uppercase[1:]:
        label = re.escape(f"{first[1]}{letter if first[2] == 'A' else letter.lower()}{first[3]}")
        if not (found := re.compile(rf"(?<=[\s,;|]){label}").search(cell, starts[-1] + 1)):
            break
        starts.append(found.start())
    return [cell[start:end].rstrip(" ,;\n") for start, end in pairwise([*starts, len(cell)])]


def _are_labelled(texts: Sequence[str]) -> bool:
    labels = [_LABEL.match(text) for text in texts]
    return "".join(label[1].upper() if label else "?" for label in labels) == ascii_uppercase[: len(texts)]


def _holds(question: str, part: str) -> bool:
    return len(part) > 20 and part in question


def as_text(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n".join(value)
    if isinstance(value, list | Mapping):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)
