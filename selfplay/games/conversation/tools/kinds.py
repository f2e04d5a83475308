"""Tells a tool from a factory of environments without calling either, since a tool has effects."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from selfplay.core.plugins import defined_at
from selfplay.support.errors import SelfplayError

AS_A_FACTORY = "If it makes an environment, give it the class as its return hint, or wrap it in functools.partial"


class UnmarkedFactory(SelfplayError):
    """What was taken for a tool has returned an environment."""


def refuse_foreign(found: Any, where: str) -> None:
    """The tool decorators of agent frameworks leave an object with a `description` in a function's place."""
    if inspect.isroutine(found) or hasattr(found, "reset"):
        return
    is_described = isinstance(getattr(getattr(found, "metadata", None) or found, "description", None), str)
    if is_described and (not inspect.isclass(found) or hasattr(found, "forward")):
        raise SelfplayError(
            f"{where} is an agent framework's tool. Name a plain function with type hints and a docstring, without "
            "the decorator. To train in the framework's own loop, use env=agent"
        )


def is_factory(found: Callable[..., Any]) -> bool:
    if not inspect.isroutine(found):
        return True
    if not inspect.isfunction(found) or inspect.iscoroutinefunction(found) or missing_argument(found):
        return False
    if found.__name__ == "<lambda>":
        return True
    function = inspect.unwrap(found)
    names = {**getattr(function, "__globals__", {}), **_enclosed(function)}
    hint = found.__annotations__.get("return")
    if isinstance(hint, str):
        hint = _looked_up(hint, names)
    made = [hint] if hint is not None else [_looked_up(name, names) for name in _returned_calls(function)]
    return any(inspect.isclass(each) and hasattr(each, "reset") for each in made)


def missing_argument(function: Callable[..., Any], *given: Any) -> str | None:
    try:
        inspect.signature(function).bind(*given)
    except TypeError as error:
        return str(error)
    return None


def refuse_environment(tool: Callable[..., Any], result: Any) -> None:
    """Stop at a factory that its source did not give away, or the model would read an object's address."""
    is_bare = type(result).__str__ is object.__str__
    if is_bare and callable(getattr(type(result), "reset", None)) and not missing_argument(tool):
        raise UnmarkedFactory(
            f"{tool.__name__}{defined_at(tool)} is offered as a tool, but returned a {type(result).__name__}, which "
            f"has a `reset`. {AS_A_FACTORY}. If it is a tool, let it return text"
        )


def _enclosed(function: Callable[..., Any]) -> Mapping[str, Any]:
    try:
        return inspect.getclosurevars(function).nonlocals
    except (TypeError, ValueError):
        return {}


def _looked_up(dotted: str, names: Mapping[str, Any]) -> Any:
    first, *others = dotted.strip("'\"").split(".")
    found = names.get(first)
    for name in others:
        found = getattr(found, name, None) if inspect.ismodule(found) else None
    return found


def _returned_calls(function: Callable[..., Any]) -> Iterator[str]:
    """Yield `Bank` for `return Bank()`, also by way of a variable."""
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, TypeError, SyntaxError):
        return
    assigned = {ast.unparse(to): node.value for node in nodes if isinstance(node, ast.Assign) for to in node.targets}
    for returned in (node.value for node in nodes if isinstance(node, ast.Return) and node.value):
        if isinstance(value := assigned.get(ast.unparse(returned), returned), ast.Call):
            yield ast.unparse(value.func)
