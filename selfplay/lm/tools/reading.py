"""Reads the calls in a turn that a model wrote in its template's format."""

import ast
import json
import re
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from selfplay.core.schemas import Json
from selfplay.core.tools import ToolCall
from selfplay.lm.tools.format import CallFormat
from selfplay.lm.tools.messages import NAME
from selfplay.lm.tools.schemas import Parameters
from selfplay.support.errors import SelfplayError

TOOL_NAME = "[^\\s\"'<>(){}\\[\\],\\\\\ud800-\udfff]+"
_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"'}


def _nearest_float(text: str) -> float:
    """JSON's grammar allows any exponent, and a call that the grammar let through must be readable."""
    return max(-sys.float_info.max, min(float(text), sys.float_info.max))


_JSON = json.JSONDecoder(strict=False, parse_float=_nearest_float)


def calls_start(native: CallFormat, markup: str) -> int | None:
    """Return where the turn's calls begin, or None if it has opened none."""
    if native.answer_header:
        return None if markup.startswith(native.answer_header) or native.answer_header.startswith(markup) else 0
    start = markup.find(native.trigger)
    is_mere_text = native.gap is None and len(native.trigger) > 1 and markup[:start].strip()
    return None if start < 0 or is_mere_text else start


def read_calls(native: CallFormat, markup: str, parameters: Mapping[str, Json]) -> tuple[ToolCall, ...]:
    """Read from the opener to the end of the turn. Return no calls if any is malformed."""
    try:
        return _Reader(native, markup, parameters).calls()
    except (ValueError, RecursionError):
        return ()


def _loosely(literal: str) -> str:
    """Return a pattern that matches the literal however it is spaced."""
    parts = re.findall(rf"{NAME}|\w+|\S", literal)
    return "".join(r"\s*" + (f"({TOOL_NAME})" if part == NAME else re.escape(part)) for part in parts)


class _Reader:
    def __init__(self, native: CallFormat, text: str, parameters: Mapping[str, Json]) -> None:
        self._native, self._text, self._parameters = native, text, parameters
        self._at = 0

    def calls(self) -> tuple[ToolCall, ...]:
        self._expect(_loosely(self._native.opener))
        calls = [self._call()]
        while not self._take(_loosely(self._native.finish) + r"\s*\Z"):
            self._expect(_loosely(self._native.again or self._native.opener))
            calls.append(self._call())
        return tuple(calls)

    def _take(self, pattern: str) -> re.Match[str] | None:
        if found := re.compile(pattern, re.DOTALL).match(self._text, self._at):
            self._at = found.end()
        return found

    def _expect(self, pattern: str) -> re.Match[str]:
        if found := self._take(pattern):
            return found
        raise ValueError(f"expected {pattern!r}")

    def _call(self) -> ToolCall:
        native = self._native
        if found := self._take(_loosely(native.empty)):
            return ToolCall(found[1], {})
        if native.is_json:
            name = self._expect(_loosely(native.head.removesuffix('{"')) + r"\s*(?=\{)")[1]
            arguments, self._at = _JSON.raw_decode(self._text, self._at)
            self._expect(_loosely(native.closer.removeprefix("}")))
            return ToolCall(name, arguments)
        name = self._expect(_loosely(native.head))[1]
        return ToolCall(name, self._arguments(name, native.closer))

    def _arguments(self, tool: str, closer: str) -> Json:
        native, arguments = self._native, {}
        starts = f"{re.escape(native.before_string)}|{re.escape(native.before_value)}"
        while True:
            key = self._expect(f"\\s*(.+?)(?={starts})")[1]
            arguments[key] = self._value() if native.quote else self._raw_value(tool, key)
            if self._take(_loosely(closer)):
                return arguments
            self._expect(_loosely(native.separator))

    def _value(self) -> Any:
        self._expect(re.escape(self._native.before_value))
        value = self._literal()
        self._expect(_loosely(self._native.after_value))
        return value

    def _literal(self) -> Any:
        """Read a value in JSON's or Python's spelling, or with the format's own quotes."""
        native = self._native
        if not native.quotes_strings and (found := self._take(f"{native.quote}(.*?){native.quote}")):
            return found[1]
        if found := self._take("|".join(_WORDS)):
            return _WORDS[found[0]]
        if self._take(r"\["):
            items: list[Any] = []
            while not self._take(r"\s*\]"):
                self._expect(r"\s*,\s*" if items else r"\s*")
                items.append(self._literal())
            return items
        if self._take(r"\{"):
            return self._object()
        with suppress(ValueError):
            value, self._at = _JSON.raw_decode(self._text, self._at)
            return value
        # Some templates leave a quotation mark inside a string as it is.
        text = self._expect(r"""(['"])((?:\\.|[^\\])*?)\1(?=\s*[,:)\]}])""")[2]
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), text)

    def _object(self) -> Json:
        members: Json = {}
        while not self._take(r"\s*\}"):
            self._expect(r"\s*,\s*" if members else r"\s*")
            key = self._literal() if self._take("(?=['\"])") else self._expect("[^:]+")[0]
            self._expect(r"\s*:\s*")
            members[key] = self._literal()
        return members

    def _raw_value(self, tool: str, key: str) -> Any:
        """Where a string is written like any other value, the schema says which it is."""
        native = self._native
        is_string = self._take(re.escape(native.before_string))
        if not is_string:
            self._expect(re.escape(native.before_value))
        start = self._at
        text = self._expect(f"(.*?){re.escape(native.after_value)}")[1]
        if is_string and native.before_string != native.before_value:
            return text
        value, end = _parsed(text), self._at
        with suppress(ValueError):  # a string inside JSON may spell the tag that ends the value
            whole, after = _JSON.raw_decode(self._text, start)
            if self._text.startswith(native.after_value, after):
                value, end = whole, after + len(native.after_value)
        if isinstance(value, str) or not self._is_meant(tool, key, value):
            return text
        self._at = end
        return value

    def _is_meant(self, tool: str, key: str, value: Any) -> bool:
        try:
            parameters = Parameters(self._parameters[tool])
            root = parameters.root
            branches = list(
                parameters.branches(root.get("properties", {}).get(key, root.get("additionalProperties", {})))
            )
            takes_text = any(each.get("type") == "string" or isinstance(each.get("const"), str) for each in branches)
            return not takes_text or any(parameters.fits(each, value) for each in branches)
        except ValueError:  # NaN is a word
            return False
        except (KeyError, TypeError, AttributeError, SelfplayError):  # an unknown tool, or a schema never enforced
            return True


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text, parse_float=_nearest_float)
    if text in _WORDS or text.startswith(("[", "{")):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError), warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(text)))
    return text
