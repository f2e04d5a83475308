"""Loads what `tools` names, and describes each tool by its JSON schema."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from selfplay.core.plugins import blaming, defined_at, load_plugin, name_and_options
from selfplay.core.schemas import Json, compact
from selfplay.data.readers.cells import literal_in
from selfplay.data.readers.typed import TypedFloat
from selfplay.data.rows import Row
from selfplay.games.conversation.cases import TRUTH
from selfplay.games.conversation.declaration import ToolsSpec
from selfplay.games.conversation.tools.kinds import AS_A_FACTORY, is_factory, missing_argument, refuse_foreign
from selfplay.support.errors import SelfplayError, unknown

ROUTING_COLUMN = "environment"
_HOOKS = ("reset", "get_reward", "attack_succeeded")
"""These methods are for the game, and are never offered as tools."""
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_HINTS = (int, float, bool, str, list, dict)
_CELL_TYPES = {spelling: kind for kind in _HINTS for spelling in (kind, kind.__name__)}

Function = Callable[..., Any]


class Factory:
    """Makes the instances of one environment. A class is read without making one."""

    def __init__(self, name: str, make: Function, is_routed: bool) -> None:
        self.name, self._make, self.is_routed = name, make, is_routed
        self._alive: WeakValueDictionary[int, Any] = WeakValueDictionary()
        inner = make.func if isinstance(make, partial) else make
        if missing := missing_argument(make):
            advice = "Give options beside its `name`"
            if not (inspect.isclass(inner) or is_routed):
                advice = "A tool must be a plain function, and a factory must need no arguments"
            raise SelfplayError(f"{name}{defined_at(inner)}: {missing}. {advice}")
        with blaming(name):
            if not inspect.isclass(inner):
                inner = type(self.instance())
                if not hasattr(inner, "reset"):
                    raise SelfplayError(
                        f"{name}{defined_at(make)} is neither a tool, which is a plain function with a docstring, nor "
                        "a factory, which returns an object with a method `reset`"
                    )
        self.type: type = inner
        members = dict(inspect.getmembers(inner, inspect.isfunction))
        self.reset, self.get_reward, self.attack_succeeded = map(members.get, _HOOKS)
        self.methods = {key: each for key, each in members.items() if key not in _HOOKS and not key.startswith("_")}
        parameters = list(inspect.signature(self.reset).parameters.values())[1:] if self.reset else []
        self.columns = {each.name: each for each in parameters if each.kind not in _VARIADIC}
        """The parameters of `reset`."""
        self.takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        if self.get_reward and missing_argument(self.get_reward, None) and missing_argument(self.get_reward):
            raise SelfplayError(f"{name}: get_reward{defined_at(self.get_reward)} must take no arguments")

    def instance(self) -> Any:
        made = self._make()
        if self._alive.get(id(made)) is made is not None:
            raise SelfplayError(f"{self.name} gave the same object twice, and each match needs its own")
        with suppress(TypeError):  # it has __slots__
            self._alive[id(made)] = made
        return made

    def keywords(self, row: Row) -> dict[str, Any]:
        """Return the arguments of `reset`: the row's columns, as far as it takes them."""
        given = dict(row.columns) if self.takes_any else {}
        if self.is_routed:
            given.pop(ROUTING_COLUMN, None)
        for name, parameter in self.columns.items():
            if name in row:
                given[name] = _as_annotated(row[name], parameter.annotation)
            elif parameter.default is parameter.empty:
                problem = unknown("column", name, row.columns)
                raise SelfplayError(f"{row.where}: reset{defined_at(self.reset)} takes an {problem}")
        return given


def _as_annotated(value: Any, annotation: Any) -> Any:
    """A CSV file's types are guessed column by column, so a parameter's type hint says what a cell stands for."""
    kind = _CELL_TYPES.get(getattr(annotation, "__origin__", annotation))
    if kind is str:
        return str(value) if type(value) in (int, float, TypedFloat) else value
    if kind is bool and isinstance(value, str):
        return TRUTH.get(value.strip().casefold(), value)
    read = literal_in(value) if kind and isinstance(value, str) else value
    if kind is int and isinstance(read, float) and read.is_integer():
        return int(read)
    if kind is float and type(read) is int and isinstance(value, str):
        return float(read)
    return read if type(read) is kind else value


class Toolbox:
    """The tools that a role is offered on a row: its functions, and then its environment's methods by name."""

    def __init__(self, key: str, functions: Sequence[Function], factory: Factory | None) -> None:
        self.factory, self.functions = factory, {function.__name__: function for function in functions}
        tools = [*((each.__name__, each) for each in functions), *(factory.methods.items() if factory else ())]
        if not tools:
            owner = f"{factory.name}{defined_at(factory.type)} has no public method" if factory else "it is empty"
            raise SelfplayError(f"{key} offers no tool: {owner}")
        seen: dict[str, Function] = {}
        for name, tool in tools:
            if name in seen:
                places = f"{defined_at(seen[name])} and{defined_at(tool)}"
                raise SelfplayError(f"{key}: two tools are called '{name}'{places}")
            seen[name] = tool
        self.schemas = {name: _schema(key, name, tool) for name, tool in tools}
        self.text = compact(list(self.schemas.values()))


def _schema(key: str, name: str, tool: Function) -> Json:
    from transformers.utils.chat_template_utils import get_json_schema

    try:
        schema = get_json_schema(tool)
        schema["function"]["name"] = name  # a method may have been assigned under another
        compact(schema)
    except Exception as error:
        otherwise = "" if missing_argument(tool) else f" {AS_A_FACTORY}"
        raise SelfplayError(
            f"{key}: the tool {name}{defined_at(tool)} needs a type hint for each argument, and a docstring that "
            f"describes each under `Args:`. {error}{otherwise}"
        ) from None
    return schema


def load_toolboxes(key: str, spec: ToolsSpec, factories: dict[str, Factory]) -> dict[str | None, Toolbox]:
    """Return a toolbox for each value of the column `environment`, or one under None for all rows.

    `factories` holds those that other roles have named, since roles that name the same one share its instance.
    """
    functions: list[Function] = []
    routes: dict[str | None, Factory] = {}
    for route, name, found, options in _named(key, spec):
        refuse_foreign(found, f"{key}: {name}")
        if not callable(found):
            raise SelfplayError(f"{key}: {name} must be a function, a class, or a list of them, not {found!r:.60}")
        if route is None and not is_factory(found):
            if options:
                raise SelfplayError(f"{key}: {name} is a function, and only a class takes options")
            functions.append(found)
            continue
        if route in routes or (routes and None in (route, *routes)):
            raise SelfplayError(
                f"{key} names several environments. To let each row's `{ROUTING_COLUMN}` choose one, give them as a "
                "mapping: {bank: tools.py:Bank, shop: tools.py:Shop}"
            )
        if (identity := repr((id(found), options))) not in factories:
            factories[identity] = Factory(name, partial(found, **options) if options else found, route is not None)
        routes[route] = factories[identity]
    offered: Mapping[str | None, Factory | None] = routes or {None: None}
    return {route: Toolbox(key, functions, factory) for route, factory in offered.items()}


def _named(key: str, spec: Any, route: str | None = None) -> Iterator[tuple[str | None, str, Any, dict[str, Any]]]:
    """Yield each object with its route, name and options. A list or a dict may stand in the config or in the code."""
    if isinstance(spec, list | tuple):
        for item in spec:
            yield from _named(key, item, route)
    elif isinstance(spec, Mapping) and not spec.keys() & {"name", "_target_"}:
        for label, item in spec.items():
            yield from _named(key, item, str(label))
    elif isinstance(spec, str | Mapping):
        name, options = name_and_options(spec, key)
        found = load_plugin({}, name, "tools")
        if isinstance(found, Mapping):
            yield from ((str(label), f"{name}[{label!r}]", item, options) for label, item in found.items())
        elif isinstance(found, list | tuple):
            yield from ((route, f"{name}[{index}]", item, options) for index, item in enumerate(found))
        else:
            yield route, name, found, options
    else:
        raise SelfplayError(f"{key}: name a tool as file.py:name, not as {spec!r:.60}")
