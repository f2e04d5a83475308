"""Reads a list or a mapping that a table's cell holds as text."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

MAX_LITERAL = 100_000

_STRING = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")""")
_ARRAY = re.compile(r"\barray(?=\()|,\s*dtype=\w+(?=\))")
_TEXT_TYPE = re.compile(r",\s*dtype='[<|]\w+'(?=\))")
_NO_COMMA = re.compile(r"(?<=[]})])\s+(?=[\[{(])")


def structure_in(value: Any) -> Any:
    """Return the list or mapping that a value is or holds as JSON, Python or NumPy text, or else the value."""
    if isinstance(value, tuple | set | frozenset):
        return list(value) if isinstance(value, tuple) else sorted(value, key=str)
    if hasattr(value, "tolist"):
        return value.tolist()
    if (
        not isinstance(value, str)
        or len(value) > MAX_LITERAL
        or value.strip()[:1] + value.strip()[-1:] not in ("[]", "{}")
    ):
        return value
    found = literal_in(value)
    return found if isinstance(found, list | dict) else value


def literal_in(cell: str) -> Any:
    """Return what the cell holds as JSON, Python or NumPy writes it, or None. Nothing in it is run."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(_as_python(cell.strip()))
    return None


def _as_python(cell: str) -> str:
    """NumPy prints a nested array with its type, and an outer one without commas, so that Python would join texts."""
    parts = _STRING.split(_TEXT_TYPE.sub("", cell))
    parts[::2] = [", " if code.isspace() else _NO_COMMA.sub(", ", _ARRAY.sub("", code)) for code in parts[::2]]
    return "".join(parts)
