"""Writes the llguidance grammar of a turn that may call tools, in the template's own format and spacing."""

import json
import re
from collections.abc import Collection, Iterable, Mapping

from selfplay.core.forms import Choice, Schema, Text
from selfplay.core.schemas import Json, compact
from selfplay.core.tools import Tools
from selfplay.lm.chat import ChatEncoder
from selfplay.lm.tools.format import SYMBOL, CallFormat
from selfplay.lm.tools.messages import NAME
from selfplay.lm.tools.reading import TOOL_NAME
from selfplay.lm.tools.schemas import Parameters, with_known_formats
from selfplay.support.errors import SelfplayError

MAX_CALLS = 16
"""In one turn."""
_MAX_UNORDERED = 64  # a rule's parameter has a bit for each argument
_ANY_TEXT = "/(?s:.*)/"
_CONSTRAINTS = {"allOf", "anyOf", "oneOf", "not", "if", "enum", "const", "patternProperties", "propertyNames"}
_CONSTRAINTS |= {"minProperties", "maxProperties", "dependentRequired", "dependentSchemas", "dependencies"}
_LIST_CONSTRAINTS = {"prefixItems", "uniqueItems", "contains", "allOf", "not"}


def turn_grammar(chat: ChatEncoder, form: Tools, eos: int) -> str:
    """`eos` is the token that llguidance itself allows where the grammar ends."""
    native = chat.call_format
    grammar = _Grammar(native)
    after_answer, after_calls = ("" if end == eos else f"<[{end}]>" for end in (chat.end_of_turn, native.end))
    tools = [grammar.tool(name, schema) for name, schema in form.parameters.items()]
    if form.calls == "required" and not tools:
        raise SelfplayError(f"a call is required, but there is no tool{f' named {form.only}' if form.only else ''}")

    def calls(opener: str) -> str:
        def one(before: str) -> str:
            return grammar.rule(f"{grammar.literal(before + text)} {rest}" for tool in tools for text, rest in tool)

        more = f"{one(native.again)}{{0,{MAX_CALLS - 1}}}" if form.parallel and native.again is not None else ""
        return f"{one(opener)} {more} {grammar.literal(native.finish)} {after_calls}"

    starts = []
    header = grammar.literal(native.answer_header)
    if form.calls != "required" and isinstance(form.answer, Text):
        text, to_calls = grammar.text(sorted(chat.tag_ids - set(native.tokens.values())))
        starts.append(f"{header} {text} {after_answer}")
        if tools and native.gap is not None:
            starts.append(f"{to_calls} {calls(native.opener.partition(native.trigger)[2])}")
            return grammar.source(starts)
    elif form.calls != "required" and not isinstance(form.answer, Text):
        starts.append(f"{header} {grammar.literal(chat.template.space)} {_answer(form.answer)} {after_answer}")
        # The lexer takes the longest match, so a call in bare JSON must begin with the same lexemes as an answer.
        if tools and (bare := re.match(r'(\{)("\w+")(:)', native.opener)):
            lexemes = " ".join(map(_string, bare.groups()))
            return grammar.source([*starts, f"{lexemes} {calls(native.opener[bare.end() :])}"])
    return grammar.source([*starts, calls(native.opener)] if tools else starts)


def _answer(form: Schema | Choice) -> str:
    if isinstance(form, Choice):
        return f"({' | '.join(map(_string, form.options))})"
    return f"%json {compact(with_known_formats(form.schema) | {'x-guidance': {'whitespace_flexible': False}})}"


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _without(marker: str) -> str:
    return f"~({_ANY_TEXT} {_string(marker)} {_ANY_TEXT})"


class _Grammar:
    def __init__(self, native: CallFormat) -> None:
        self._native = native
        self._lines: list[str] = []
        self._names: dict[str, str] = {}
        self._values: dict[tuple[Parameters, str], str] = {}

    def source(self, starts: Iterable[str]) -> str:
        return "\n".join([f"start: {' | '.join(starts)}", *self._lines])

    def rule(self, alternatives: Iterable[str], prefix: str = "rule") -> str:
        body = " | ".join(alternative.strip() or '""' for alternative in alternatives)
        if not body:
            raise SelfplayError("no value fits it")
        if prefix + body not in self._names:
            self._names[prefix + body] = name = f"{prefix}_{len(self._lines)}"
            self._lines.append(f"{name}: {body}")
        return self._names[prefix + body]

    def _terminal(self, expression: str) -> str:
        return self.rule([expression], "TERMINAL")

    def literal(self, markup: str) -> str:
        tokens = self._native.tokens
        return " ".join(
            f"<[{tokens[part]}]>" if part in tokens else _string(part) for part in SYMBOL.split(markup) if part
        )

    def text(self, tags: Collection[int]) -> tuple[str, str]:
        """Return the rules of text that opens no call, and of text up to and with the trigger."""
        native, text = self._native, _ANY_TEXT
        if not SYMBOL.search(native.trigger) and not native.answer_header:
            anywhere = native.gap is not None
            text += f" & {_without(native.trigger)}" if anywhere else f" & ~(/\\s*/ {_string(native.trigger)} {text})"
        tagged = f"({self._terminal(text)} <[{','.join(map(str, tags))}]>)* " if tags else ""
        return tagged + self._terminal(text), tagged + self._until(_ANY_TEXT, native.trigger)

    def _until(self, expression: str, end: str) -> str:
        """Text and then `end`, whose letters are part of the same terminal since the lexer never goes back."""
        letters, *rest = SYMBOL.split(end, maxsplit=1)
        if not rest and letters:
            expression = f"({expression}) & {_without(letters)}"
        terminal = self._terminal(f"({expression}) {_string(letters) if letters else ''}")
        return f"{terminal} {self.literal(''.join(rest))}"

    def tool(self, name: str, schema: Json) -> list[tuple[str, str]]:
        """Return the ways to write a call: each is a literal that begins with the name, and the rules after it."""
        native = self._native
        try:
            if not re.fullmatch(TOOL_NAME, name):
                raise SelfplayError("its name has a space, a quotation mark or a bracket")
            compact(schema).encode()  # which refuses lone surrogates
            parameters = Parameters(schema)
            root, head = parameters.root, native.head.replace(NAME, name)
            if root.get("type", "object") != "object":
                raise SelfplayError("its parameters are not an object")
            if native.is_json and not _is_simple(root):
                whole = self._json(parameters, root | {"type": "object"})
                return [(head.removesuffix('{"'), f"{whole} {self.literal(native.closer.removeprefix('}'))}")]
            members = self._members(parameters, {"additionalProperties": False} | root, native.closer)
        except (SelfplayError, TypeError, AttributeError, ValueError, RecursionError) as error:
            cause = error if isinstance(error, SelfplayError) else "it is no valid JSON Schema"
            raise SelfplayError(f"the schema of the tool {name!r:.80} cannot be enforced: {cause}") from None
        ways = [(head, members)] if members else []
        return ways if root.get("required") else [*ways, (native.empty.replace(NAME, name), "")]

    def _members(self, parameters: Parameters, schema: Json, closer: str) -> str:
        """One or more of an object's members in any order, and the closer. Empty if it can have none."""
        if not _is_simple(schema):
            raise SelfplayError(f"in this model's format, an object must simply list up to {_MAX_UNORDERED} properties")
        required = dict.fromkeys(schema.get("required", ()), schema.get("additionalProperties") or {})
        properties = required | schema.get("properties", {})
        members = []
        for bit, (key, value) in enumerate(properties.items()):
            if not self._native.is_json and (key != key.strip() or not key or self._native.before_value in key):
                raise SelfplayError(f"this model's format cannot spell the argument {key!r:.80}")
            written = _string(_string(key)[1:-1] if self._native.is_json else key)
            member = f"{written} {self._argument(parameters, value)}"
            members.append(f"{member} REST::set_bit({bit}) %if bit_clear({bit})")
        if (others := schema.get("additionalProperties", True)) is not False:
            key = self._terminal(" & ".join([r"/\w[\w.-]*/", *(f"~{_string(key)}" for key in properties)]))
            members.append(f"{key} {self._argument(parameters, others)} REST::_")
        if not members:
            return ""
        first, rest = f"first_{len(self._lines)}", f"rest_{len(self._lines)}"
        members = [f"{rest}::".join(member.rsplit("REST::", 1)) for member in members]
        separator = self.literal(self._native.separator)
        done = (self.literal(closer) or '""') + (f" %if is_ones([0:{len(required)}])" if required else "")
        self._lines.append(f"{first}::_ : " + "\n  | ".join(members))
        self._lines.append(f"{rest}::_ : " + "\n  | ".join([done, *(f"{separator} {member}" for member in members)]))
        return f"{first}::0x0"

    def _argument(self, parameters: Parameters, schema: Json | bool) -> str:
        """All that follows an argument's key."""
        native = self._native
        before, after = self.literal(native.before_value), self.literal(native.after_value)
        if native.quote:
            return f"{before} {self._value(parameters, schema)} {after}"
        ways = []
        for branch in parameters.branches(schema):
            if text := _text_of(branch):
                ways.append(f"{self.literal(native.before_string)} {self._until(text, native.after_value)}")
            else:
                ways.append(f"{before} {self._other(parameters, branch)} {after}")
        return self.rule(ways)

    def _value(self, parameters: Parameters, schema: Json | bool) -> str:
        """A value in a format that quotes its strings."""
        native, schema = self._native, parameters.resolved(schema)
        if native.quote == '"' and native.words[0] == "true":
            return self._json(parameters, schema)
        if (key := (parameters, compact(schema))) not in self._values:
            line = len(self._lines)
            self._values[key] = f"value_{line}"  # named first, since the schema may refer to itself
            self._lines.append("")
            ways = [way for branch in parameters.branches(schema) for way in self._spellings(parameters, branch)]
            self._lines[line] = f"value_{line}: {self.rule(ways)}"
        return self._values[key]

    def _spellings(self, parameters: Parameters, branch: Json) -> list[str]:
        quote, text = self._native.quote, _text_of(branch)
        if not text:
            return [self._other(parameters, branch)]
        if not self._native.quotes_strings:
            return [f"{self.literal(quote)} {self._until(text, quote)}"]
        if quote == '"':
            return [self._json(parameters, branch)]
        # A model whose template writes single quotes often writes double ones itself.
        inside = r"/([^'\\\n]|\\[\\'nrt])*/" if text == _ANY_TEXT else rf"/[^'\\\n]*/ & {text}"
        return [self._json(parameters, branch), self._terminal(f'"\'" ({inside}) "\'"')]

    def _other(self, parameters: Parameters, branch: Json) -> str:
        """A value that is no string."""
        native, kind = self._native, branch.get("type")
        true, false, null = map(_string, native.words)
        if kind == "boolean":
            return self.rule([true, false])
        if kind == "null" or branch.get("const", "") is None:
            return null
        if native.nests and kind == "object" and _is_simple(branch):
            members = self._members(parameters, branch, "}")
            return '"{" ' + self.rule(([members] if members else []) + ([] if branch.get("required") else ['"}"']))
        if native.nests and kind == "array" and _LIST_CONSTRAINTS.isdisjoint(branch) and branch.get("maxItems") != 0:
            item, least = self._value(parameters, branch.get("items", {})), branch.get("minItems", 0)
            most = branch["maxItems"] - 1 if "maxItems" in branch else ""
            more = f"({self.literal(native.separator)} {item}){{{max(least - 1, 0)},{most}}}" if most != 0 else ""
            return f'"[" ({item} {more}){"" if least else "?"} "]"'
        return self._json(parameters, branch)

    def _json(self, parameters: Parameters, schema: Json) -> str:
        item, key = self._native.json_separators
        options = {"item_separator": item, "key_separator": key, "whitespace_flexible": False, "coerce_one_of": True}
        return self.rule([f"%json {compact(parameters.standalone(schema) | {'x-guidance': options})}"])


def _is_simple(schema: Mapping[str, Json]) -> bool:
    names = {*schema.get("properties", ()), *schema.get("required", ())}
    return _CONSTRAINTS.isdisjoint(schema) and len(names) <= _MAX_UNORDERED


def _text_of(branch: Json) -> str | None:
    """Return the regular expression of a string that is written without escapes, or None for any other value."""
    if isinstance(branch.get("const"), str):
        return _string(branch["const"])
    if branch.get("type") != "string":
        return None
    if unknown := branch.keys() & {"allOf", "not", "if"}:
        raise SelfplayError(f"in this model's format, a string cannot have {min(unknown)}")
    parts = []
    if branch.keys() & {"minLength", "maxLength"}:
        parts.append(f"/(?s:.{{{branch.get('minLength', 0)},{branch.get('maxLength', '')}}})/")
    if pattern := branch.get("pattern"):
        inner = re.sub(r"\\.|/|\n", lambda found: {"/": r"\/", "\n": r"\n"}.get(found[0], found[0]), pattern)
        inner = inner.removeprefix("^")
        is_anchored = inner.endswith("$") and not inner.endswith(r"\$")
        start, end = "" if pattern.startswith("^") else "(?s:.*)", "" if is_anchored else "(?s:.*)"
        parts.append(f"/{start}(?:{inner[:-1] if is_anchored else inner}){end}/")
    return " & ".join(parts) or _ANY_TEXT
