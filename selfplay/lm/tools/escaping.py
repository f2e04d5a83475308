"""Marks control strings in calls, results and schemas, which a template may pass through `tojson`."""

import json
import re
from itertools import count
from typing import Any

_PRIVATE_USE = 0xF0000


def _spellings(mark: str) -> tuple[str, str]:
    """Return the mark as JSON in ASCII and as Python's `repr` write it."""
    return json.dumps(mark)[1:-1], repr(mark)[1:-1]


def unused_mark(text: str) -> str:
    marks = map(chr, count(_PRIVATE_USE))
    return next(mark for mark in marks if not any(each in text for each in (mark, *_spellings(mark))))


def escaped_values(value: Any, pattern: re.Pattern[str], mark: str) -> Any:
    """Put `mark` inside each match of `pattern`, in every string and key of a JSON value."""
    if isinstance(value, str):
        text = value.encode(errors="replace").decode()  # lone surrogates crash tokenizers
        return pattern.sub(lambda found: mark.join(found[0]), text)
    if isinstance(value, dict):
        return dict(escaped_values(list(value.items()), pattern, mark))
    return [escaped_values(each, pattern, mark) for each in value] if isinstance(value, list | tuple) else value


def restored(rendered: str, mark: str) -> str:
    for spelling in _spellings(mark):
        rendered = rendered.replace(spelling, mark)
    return rendered
