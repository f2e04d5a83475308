"""Finds a chat template's call format, by rendering made-up calls."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from selfplay.core.tools import ToolCall
from selfplay.lm.template import Template, shared_start
from selfplay.lm.tools.format import SYMBOL, TAG, CallFormat
from selfplay.lm.tools.messages import CONTENT, KEY, NAME, PROBE_CALL, RESULT, STRING
from selfplay.lm.tools.reading import read_calls
from selfplay.support.errors import SelfplayError

_NUMBER = 975318642
_FIRST_SYMBOL = 0xD800
_MIXED = {f"{KEY}a": f"{STRING} {STRING}", f"{KEY}b": [_NUMBER, STRING], f"{KEY}c": True}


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
    after_calls, has_result, _ = template.turn([PROBE_CALL], result=RESULT).partition(RESULT)
    if not has_result:
        raise SelfplayError("its chat template leaves out a tool's result")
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
    trial = [_MIXED] if found.again is None else [_MIXED, {}]
    is_marked = (found.trigger or found.answer_header) and (quote or after_value) and before_value
    if not is_marked or [call.arguments for call in read_calls(found, turn(*trial), {})] != trial:
        raise SelfplayError(f"calls cannot be read back from {template.turn([PROBE_CALL])!r:.200}")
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
            raise SelfplayError("its chat template leaves out a call's name or arguments")
        parts.append(part)
    return [*parts, text]
