"""Computes the tokens that a JSON Schema, or a turn with tool calls, allows next, with llguidance."""

import json
import re
from dataclasses import replace
from functools import lru_cache

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from selfplay.core.episode import Allowed, Ids, TokenSet
from selfplay.core.forms import Schema, Text
from selfplay.core.schemas import compact
from selfplay.core.tools import Tools
from selfplay.lm.chat import ChatEncoder
from selfplay.lm.tools.lark import turn_grammar
from selfplay.lm.tools.schemas import with_known_formats
from selfplay.support.errors import SelfplayError

MAX_LISTED = 128  # more are kept as bits, and cost a pass through the whole head


@lru_cache(maxsize=4)
def _vocabulary(chat: ChatEncoder) -> LLTokenizer:
    """Every control token counts as special, so that it matches only where a grammar names it."""
    try:
        described = json.loads(chat.tokenizer.backend_tokenizer.to_str()) | {"padding": None, "truncation": None}
        for token in described["added_tokens"]:
            token["special"] |= token["id"] in chat.control_ids
        return LLTokenizer(json.dumps(described), eos_token=chat.end_of_turn)
    except (ValueError, AttributeError) as error:
        raise SelfplayError(
            f"JSON cannot be enforced with this tokenizer ({error}); set sampling.constrained=false"
        ) from None


@lru_cache(maxsize=512)
def grammar_of(chat: ChatEncoder, form: Schema | Tools, eos: int) -> str:
    if isinstance(form, Schema):
        schema = compact(with_known_formats(form.schema))
        return LLMatcher.grammar_from_json_schema(schema, overrides={"whitespace_flexible": False})
    return turn_grammar(chat, form, eos)


def _matcher(chat: ChatEncoder, form: Schema | Tools) -> LLMatcher:
    try:
        return LLMatcher(_vocabulary(chat), grammar_of(chat, form, chat.end_of_turn), log_level=0)
    except ValueError as error:
        raise SelfplayError(f"the reply's form cannot be enforced: {error!s:.300}") from None


@lru_cache(maxsize=512)
def _start(chat: ChatEncoder, form: Schema | Tools) -> LLMatcher:
    matcher = _matcher(chat, form)
    if not matcher.is_error():
        return matcher
    if isinstance(form, Schema):
        raise SelfplayError(f"the reply's JSON Schema cannot be enforced: {matcher.get_error():.300}")
    for name in form.parameters:
        if error := _matcher(chat, replace(form, answer=Text(), calls="required", only=name)).get_error():
            raise SelfplayError(f"the schema of the tool {name!r:.80} cannot be enforced: {_cause(error)}")
    raise SelfplayError(f"the answer's form cannot be enforced beside tools: {_cause(matcher.get_error())}")


def _cause(error: str) -> str:
    """Leave out the place in the grammar, which the user did not write."""
    return re.sub(r"^at \d+\(\d+\): ", "", error.partition("\n")[0])[:300]


@lru_cache(maxsize=4096)
def _allowed(chat: ChatEncoder, mask: bytes, with_tools: bool) -> Allowed:
    """Convert a bitmask. The cache makes equal masks one object, so a long string does not store one per token."""
    bits = np.unpackbits(np.frombuffer(mask, np.uint8), bitorder="little")
    named = {*chat.call_format.tokens.values(), chat.call_format.end, *chat.tag_ids} if with_tools else set()
    bits[[token for token in chat.control_ids - named - {chat.end_of_turn} if token < len(bits)]] = 0
    tokens = np.flatnonzero(bits)
    return tuple(tokens.tolist()) if len(tokens) <= MAX_LISTED else np.packbits(bits, bitorder="little").tobytes()


@lru_cache(maxsize=4)
def text_or_calls(chat: ChatEncoder) -> Allowed:
    """Return the tokens of an unconstrained turn: those of text, and those that calls are written with."""
    banned = chat.control_ids - chat.tag_ids - chat.stop_tokens
    if banned.isdisjoint(chat.call_format.tokens.values()):
        return TokenSet.TEXT
    bits = np.ones(len(chat.tokenizer), np.uint8)
    bits[list(banned - set(chat.call_format.tokens.values()))] = 0
    return np.packbits(bits, bitorder="little").tobytes()


class SchemaTrie:
    """A trie like a choice's, grown lazily along the replies that are being sampled."""

    def __init__(self, chat: ChatEncoder, form: Schema | Tools) -> None:
        self._chat, self._with_tools, self._start = chat, isinstance(form, Tools), _start(chat, form)
        self._known: dict[Ids, Allowed] = {}
        self._tips: dict[Ids, LLMatcher] = {}
        """A matcher moves on with its reply, since a copy costs more than a mask."""

    def __getitem__(self, reply: Ids) -> Allowed:
        if reply[-1:] == (self._chat.end_of_turn,):
            return ()
        if reply not in self._known:
            if matcher := self._tips.pop(reply[:-1], None):
                matcher.consume_token(reply[-1])
            else:
                matcher = self._start.deep_copy()
                matcher.consume_tokens(list(reply))
            self._tips[reply] = matcher
            self._known[reply] = self._next(matcher)
        return self._known[reply]

    def _next(self, matcher: LLMatcher) -> Allowed:
        chat = self._chat
        allowed = _allowed(chat, matcher.compute_bitmask(), self._with_tools)
        if isinstance(allowed, tuple) and len(allowed) <= 1 and chat.control_ids.issuperset(allowed):
            # llguidance would force a control token for text that merely spells one, as an `enum` may.
            letter = matcher.compute_ff_bytes()[:1]
            allowed = chat.continuation(letter.decode()) if letter in (b"<", b"[") else allowed
        # After an error inside llguidance only the end is allowed, and the game finds the reply unreadable.
        return allowed or (chat.end_of_turn,)
