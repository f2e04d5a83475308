"""Sandboxed Jinja over a row and the replies so far. A template is given only the fields that it names."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from selfplay.core.speech import mentions, spoken
from selfplay.data.rows import Row
from selfplay.support.errors import SelfplayError, unknown

Replies = Mapping[str, Sequence[str]]
"""These are each role's replies, in order."""

MAX_PROMPT_CHARACTERS = 1_000_000


class _Named:
    """Gives a template `row.items` as the field of that name, where a mapping would give its method."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Any:
        return self._values[name]


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" or not all(isinstance(side, int | float) for side in (left, right)):
            raise ValueError("a template may multiply numbers, but not repeat text or take powers")
        return left * right


_SANDBOX = _Sandbox(undefined=StrictUndefined, finalize=lambda value: "" if value is None else value)
_SANDBOX.globals.clear()
_SANDBOX.filters["quoted"] = lambda text: f'"{spoken(str(text), MAX_PROMPT_CHARACTERS)}"'
_SANDBOX.tests["mentioning"] = lambda text, phrase: mentions(str(text), str(phrase))


class Template:
    """A prompt, or with `expression` a condition, that knows which fields and whose replies it reads."""

    def __init__(self, source: str, key: str, expression: bool = False) -> None:
        self.key = key
        try:
            tree = _SANDBOX.parse(f"{{{{ {source} }}}}" if expression else source)
            self._run = (
                _SANDBOX.compile_expression(source, False) if expression else _SANDBOX.from_string(source).render
            )
            for name in meta.find_undeclared_variables(tree) - {"row", "replies"}:
                raise SelfplayError(f"{key}: unknown name '{name}'. A field is written row.{name}")
        except TemplateSyntaxError as error:
            raise SelfplayError(f"{key}, line {error.lineno}: {error.message}") from None
        except (RecursionError, SyntaxError):
            raise SelfplayError(f"{key} is nested too deeply") from None
        self._expression = expression
        self.fields, self.speakers = self._names(tree, "row"), self._names(tree, "replies")
        guards = [*tree.find_all(nodes.Test), *tree.find_all(nodes.Filter)]
        guarded = {_name_in("row", guard.node) for guard in guards if guard.name in ("defined", "default")}
        self.required = frozenset(name for name in self.fields if name not in guarded)
        outputs = [part for node in tree.body for part in (node.nodes if isinstance(node, nodes.Output) else [node])]
        self.sole_field = _name_in("row", outputs[0]) if len(outputs) == 1 else None
        """This is set if the template is one field and nothing else. That field may then hold a list of messages."""
        self.wording = " ".join(part.data for part in tree.find_all(nodes.TemplateData))

    def _names(self, tree: nodes.Template, variable: str) -> frozenset[str]:
        names = list(filter(None, map(partial(_name_in, variable), tree.find_all((nodes.Getattr, nodes.Getitem)))))
        if len(names) < sum(node.name == variable for node in tree.find_all(nodes.Name)):
            raise SelfplayError(f"{self.key}: say what is read, as in {variable}.name or {variable}['a name']")
        return frozenset(names)

    def check(self, fields: Collection[str], roles: Collection[str]) -> None:
        """Raise unless the data has every field, and the game every role, that the template needs."""
        for name in sorted(self.required):
            if name.casefold() not in map(str.casefold, fields):
                raise SelfplayError(f"{self.key}: {unknown('field', name, fields)}")
        for name in sorted(self.speakers - set(roles)):
            raise SelfplayError(f"{self.key}: {unknown('role', name, roles)}")

    def __call__(self, row: Row, replies: Replies) -> Any:
        fields = {name: row[name] for name in self.fields if name in row}
        spoken_so_far = {role: tuple(replies.get(role, ())) for role in self.speakers}
        try:
            for name in self.required - fields.keys():
                raise ValueError(f"there is no field '{name}'")
            result: Any = self._run(row=_Named(fields), replies=_Named(spoken_so_far))
            if self._expression:
                return bool(result)
        except Exception as error:
            raise SelfplayError(f"{self.key}, on {row.where}: {error}") from None
        if len(result) > MAX_PROMPT_CHARACTERS:
            raise SelfplayError(f"{self.key}, on {row.where}: longer than {MAX_PROMPT_CHARACTERS:,} characters")
        return result


def _name_in(variable: str, node: nodes.Node | None) -> str | None:
    """Return the name in `variable.name` or `variable['name']`."""
    if isinstance(node, nodes.Getattr | nodes.Getitem) and getattr(node.node, "name", None) == variable:
        name = node.attr if isinstance(node, nodes.Getattr) else getattr(node.arg, "value", None)
        return name if isinstance(name, str) else None
    return None
