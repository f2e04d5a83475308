"""A reward's source often says how low it goes, before any reply has earned that."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from functools import partial
from typing import Any


def lowest_return(function: Any) -> float | None:
    """Find the lowest negative number that the function returns, or appends to a list, as a literal."""
    while isinstance(function, partial):
        function = function.func
    try:
        tree = ast.parse(
            textwrap.dedent(inspect.getsource(function if inspect.isroutine(function) else function.__call__))
        )
    except (OSError, TypeError, SyntaxError):  # it has no source of its own
        return None
    given = [node.value for node in ast.walk(tree) if isinstance(node, ast.Return)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "append":
            given += node.args
    return min((number for node in given for number in _negatives(node)), default=None)


def _negatives(node: ast.expr | None) -> Iterator[float]:
    match node:
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as size)):
            yield -float(size)
        case ast.IfExp(_, one, other):
            yield from (*_negatives(one), *_negatives(other))
        case ast.ListComp(item):
            yield from _negatives(item)
        case ast.Dict(keys, values):
            scores = (value for key, value in zip(keys, values, strict=True) if getattr(key, "value", None) == "score")
            yield from _negatives(next(scores, None))
