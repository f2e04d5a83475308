"""Finds how a chat template writes tool calls, by rendering made-up ones.

The pieces are markup: text in which one lone surrogate stands for each control token. No decoded text holds one.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from selfplay.core.tools import ToolCall
from selfplay.lm.template import Template, shared_start
from selfplay.lm.tools.messages import CONTENT, KEY, NAME, PROBE_CALL, RESULT, STRING
from selfplay.support.errors import SelfplayError

SYMBOL = re.compile("([\ud800-\udfff])")
TAG = re.compile(r"<[^<>\n]+>")
_NUMBER = 975318642
_FIRST_SYMBOL = 0xD800


@dataclass(frozen=True, eq=False)
class CallFormat:
    """A turn is `opener`, calls joined by `again`, `finish`, and the token `end`.

    A call is `empty`, or else `head`, arguments joined by `separator`, and `closer`. NAME stands for the tool's name.
    An argument is its key, then `before_string`, a string and `quote` or `before_value` and JSON, then `after_value`.
    """

    opener: str
    head: str
    empty: str
    before_string: str
    quote: str
    before_value: str
    after_value: str
    separator: str
    closer: str
    again: str | None
    """None if a turn holds one call."""
    finish: str
    end: int
    gap: str | None
    """Between text and the opener. None if the template keeps no text before calls."""
    answer_header: str
    """What begins a turn without calls, where the header says whom the turn is for."""
    words: tuple[str, ...]
    """How an argument that is true, false or null is written."""
    json_separators: tuple[str, str]
    nests: bool
    """Whether lists and objects hold strings and keys in the arguments' own style, instead of JSON's."""
    tokens: Mapping[str, int]
    """The control token that each symbol stands for."""

    @property
    def quotes_strings(self) -> bool:
        """Whether strings are literals with escapes, as in JSON or Python, instead of raw text."""
        return self.quote in ('"', "'")

    @property
    def is_json(self) -> bool:
        return self.head.endswith('{"') and self.closer.startswith("}") and self.quote == '"'

    @property
    def trigger(self) -> str:
        """The start of the opener that commits the model to a call."""
        opener = self.opener.lstrip()
        found = SYMBOL.match(opener) or TAG.match(opener)
        return found[0] if found else opener


def find_format(
    template: Template, controls: Mapping[str, int], end_of_turn: int, stops: Collection[int]
) -> CallFormat:
    """`controls` are the control tokens by their text, and `stops` those that end a turn."""
    symbols: dict[str, str] = {}
    pattern = re.compile("|".join(map(re.escape, sorted(controls, key=len, reverse=True))))

    def marked(text: str) -> str:
        return pattern.sub(lambda found: symbols.setdefault(found[0], chr(_FIRST_SYMBOL + len(symbols))), text)

    def until_stop(text: str) -> tuple[str, int | None]:
        found = (found for found in pattern.finditer(text) if controls[found[0]] in stops)
        stop = next(found, None)
        return (marked(text[: stop.start()]), controls[stop[0]]) if stop else (marked(text.rstrip()), None)

    def turn(*arguments: Mapping[str, Any], content: str = "") -> str:
        text = template.turn([ToolCall(NAME, dict(each)) for each in arguments], content)
        return until_stop(re.sub(r"call\d{5}", "call00001", text))[0]

    def value(of: Any) -> str:
        return turn({KEY: of}).partition(KEY + before_value)[2].removesuffix(after_value + closer + finish)

    numbers = turn({f"{KEY}a": _NUMBER, f"{KEY}b": _NUMBER})
    opener, head, before_value, between, _, last = _split(numbers, NAME, f"{KEY}a", _NUMBER, f"{KEY}b", _NUMBER)
    _, before_string, after_string = _split(turn(PROBE_CALL.arguments), KEY, STRING)
    try:
        _, to_next, _ = _split(turn({KEY: _NUMBER}, {KEY: _NUMBER}), _NUMBER, NAME)
    except SelfplayError:
        to_next = None
    shared = last if to_next is None else shared_start(last, to_next)
    ending = re.match(f"\\s*(?:{SYMBOL.pattern}|{TAG.pattern})", shared_start(between, shared))
    after_value = ending[0] if ending else ""
    closer, finish = shared.removeprefix(after_value), last.removeprefix(shared)
    nested = value({f"{KEY}a": [_NUMBER, STRING]})
    quote = after_string.removesuffix(last)
    try:
        before_text, has_text, after_text = turn(PROBE_CALL.arguments, content=CONTENT).partition(CONTENT)
    except SelfplayError:
        before_text = has_text = after_text = ""
    gap, has_calls, _ = after_text.partition(opener.lstrip() + NAME)
    keeps_text = has_text and has_calls and not (before_text + gap).strip() and not template.answer_header
    after_calls = template.turn([PROBE_CALL], result=RESULT).partition(RESULT)[0]
    text, end = until_stop(after_calls)
    pieces: dict[str, Any] = {
        "opener": opener,
        "head": NAME + head,
        "empty": turn({}).removeprefix(opener).removesuffix(finish),
        "before_string": before_string,
        "quote": quote,
        "before_value": before_value,
        "after_value": after_value,
        "separator": between.removeprefix(after_value),
        "closer": closer,
        "again": None if to_next is None else to_next.removeprefix(shared),
        "finish": finish,
        "gap": gap if keeps_text else None,
        "answer_header": marked(template.answer_header),
    }
    used = "".join(filter(None, pieces.values()))
    found = CallFormat(
        **pieces,
        end=end if end is not None and text.rstrip() == turn(PROBE_CALL.arguments).rstrip() else end_of_turn,
        words=tuple(_word(value(word), word) for word in (True, False, None)),
        json_separators=(", " if f"{_NUMBER}, " in nested else ",", ": " if ": [" in nested else ":"),
        nests=bool(SYMBOL.match(quote)) and quote in nested,
        tokens={symbol: controls[text] for text, symbol in symbols.items() if symbol in used},
    )
    if not (found.trigger or found.answer_header) or not (quote or after_value) or not before_value:
        raise SelfplayError(
            f"nothing marks where a call or an argument begins and ends in {template.turn([PROBE_CALL])!r}"
        )
    return found


def plain_tags(template: Template) -> set[str]:
    """Return the tags around calls and results that the template would copy from a message as they are."""
    written = template.turn([PROBE_CALL], result=RESULT)
    tags = {re.split(f"{NAME}|{KEY}", tag)[0] for tag in TAG.findall(written)} - {"<", "</"}
    return {tag for tag in tags if RESULT + tag + RESULT in template.turn([PROBE_CALL], result=RESULT + tag + RESULT)}


def _word(written: str, word: bool | None) -> str:
    """Some templates write Python's words. Any other spelling is taken for JSON's."""
    return written if written == str(word) else {True: "true", False: "false", None: "null"}[word]


def _split(text: str, *marks: object) -> list[str]:
    """Return the text before, between and after the marks."""
    parts = []
    for mark in marks:
        part, found, text = text.partition(str(mark))
        if not found:
            raise SelfplayError("it leaves out a call's name or arguments")
        parts.append(part)
    return [*parts, text]
