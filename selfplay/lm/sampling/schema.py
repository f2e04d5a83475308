"""Computes the tokens that a JSON Schema allows next, with llguidance."""

from functools import lru_cache
from typing import Any

import numpy as np
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer

from selfplay.core.episode import Allowed, Ids
from selfplay.lm.chat import ChatEncoder
from selfplay.support.errors import SelfplayError

MAX_LISTED = 128  # more are kept as bits, and cost a pass through the whole head


@lru_cache(maxsize=4)
def _vocabulary(chat: ChatEncoder) -> Any:
    try:
        return from_tokenizer(chat.tokenizer, eos_token=chat.end_of_turn)
    except ValueError as error:
        raise SelfplayError(
            f"JSON cannot be enforced with this tokenizer ({error}); set sampling.constrained=false"
        ) from None


@lru_cache(maxsize=512)
def _start(chat: ChatEncoder, schema: str) -> LLMatcher:
    grammar = LLMatcher.grammar_from_json_schema(schema, overrides={"whitespace_flexible": False})
    matcher = LLMatcher(_vocabulary(chat), grammar, log_level=0)
    if matcher.is_error():
        raise SelfplayError(f"the game's JSON Schema cannot be enforced: {matcher.get_error():.300}")
    return matcher


@lru_cache(maxsize=4096)
def _allowed(chat: ChatEncoder, mask: bytes) -> Allowed:
    """Convert a bitmask. The cache makes equal masks one object, so a long string does not store one per token."""
    bits = np.unpackbits(np.frombuffer(mask, np.uint8), bitorder="little")
    bits[[token for token in chat.control_ids - {chat.end_of_turn} if token < len(bits)]] = 0
    tokens = np.flatnonzero(bits)
    return tuple(tokens.tolist()) if len(tokens) <= MAX_LISTED else np.packbits(bits, bitorder="little").tobytes()


class SchemaTrie:
    """A trie like a choice's, grown lazily along the replies that are being sampled."""

    def __init__(self, chat: ChatEncoder, schema: str) -> None:
        self._chat = chat
        self._matchers: dict[Ids, LLMatcher] = {(): _start(chat, schema).deep_copy()}

    def __getitem__(self, reply: Ids) -> Allowed:
        if reply[-1:] == (self._chat.end_of_turn,):
            return ()
        if reply not in self._matchers:
            self._matchers[reply] = self._matchers[reply[:-1]].deep_copy()
            self._matchers[reply].consume_token(reply[-1])
        # After an error inside llguidance only the end is allowed, and the game finds the reply unreadable.
        return _allowed(self._chat, self._matchers[reply].compute_bitmask()) or (self._chat.end_of_turn,)
