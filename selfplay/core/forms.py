"""The forms that a legal reply can take, and the forgiving reading of unconstrained text."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from selfplay.core.schemas import compact, parse
from selfplay.core.tools import Tools

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
MAX_REPLY_CHARACTERS = 100_000

_REASONING = re.compile(f"{THINK_OPEN}.*?(?:{THINK_CLOSE}|\\Z)", re.DOTALL | re.IGNORECASE)
_FENCE = re.compile(r"```(?:\w*\n)?(.*)```", re.DOTALL)
_SPEAKER = re.compile(r"[A-Za-z][\w ]{0,23}:\s+")
_DECORATION = " \t\r\n\"'`*[]()"


def strip_reasoning(reply: str) -> str:
    """Drop private reasoning, also from a block that was never closed or never opened."""
    return _REASONING.sub("", reply).rpartition(THINK_CLOSE)[2].strip()


def _unfenced(reply: str) -> str:
    text = strip_reasoning(reply)
    fenced = _FENCE.fullmatch(text)
    return fenced[1].strip() if fenced else text


@dataclass(frozen=True)
class Choice:
    """One of `options`.

    With `unordered`, an option is a set of words that may come in any order. With `classes`, an option
    stands for a class within which the game draws, and a bot may name the member it means: `option@member`.
    """

    options: tuple[str, ...]
    unordered: bool = False
    classes: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "options", tuple(self.options))
        if not self.options or len(set(self.options)) < len(self.options):
            raise ValueError(f"a choice needs distinct options, and at least one: {self.options}")

    def read(self, reply: str) -> str | None:
        """Return the option that `reply` names, or None if it is unreadable."""
        if reply in self.options:
            return reply
        if len(reply) > MAX_REPLY_CHARACTERS:
            return None
        if self.classes and (option := reply.partition("@")[0]) in self.options:
            return option
        text = _unfenced(reply)
        label = _SPEAKER.match(text)
        for candidate in (text, text[label.end() :]) if label else (text,):
            words = self._words(candidate)
            matches = [option for option in self.options if self._words(option) == words]
            if len(matches) == 1:
                return matches[0]
        return None

    def _words(self, text: str) -> list[str]:
        text = text.lstrip(_DECORATION).rstrip(_DECORATION + ".!").casefold()
        return sorted(text.replace(",", " ").split()) if self.unordered else text.split()


@dataclass(frozen=True)
class Text:
    """Free text. `max_tokens` tightens the policy's own reply limit."""

    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    """A model's reply ends before the first of these strings."""

    def until_stop(self, text: str) -> str:
        return min((text.partition(stop)[0] for stop in self.stop if stop), key=len, default=text)

    def read(self, reply: str) -> str | None:
        """Return the reply without its reasoning, or None if nothing is left."""
        return (_unfenced(reply) or None) if len(reply) <= MAX_REPLY_CHARACTERS else None


@dataclass(frozen=True)
class Schema:
    """One JSON value that fits a JSON Schema. Properties are sampled in the order in which the schema lists them."""

    text: str
    max_tokens: int | None = field(default=None, repr=False)
    """Tightens the policy's own reply limit."""

    @classmethod
    def of(cls, schema: Mapping[str, Any], max_tokens: int | None = None) -> Self:
        return cls(compact(schema), max_tokens)

    @property
    def schema(self) -> dict[str, Any]:
        return json.loads(self.text)

    def read(self, reply: str) -> str | None:
        """Return the value as compact JSON, or None if it is no JSON or does not fit."""
        if len(reply) > MAX_REPLY_CHARACTERS:
            return None
        text = _unfenced(reply)
        label = _SPEAKER.match(text)
        # The reply as it stands comes first, since a string in it may hold what looks like reasoning.
        return parse(self.text, reply) or parse(self.text, text[label.end() :] if label else text)


@dataclass(frozen=True)
class Target:
    """The player does not speak, but reports the mean log-probability that it gives to the tokens of `text`."""

    text: str

    def read(self, reply: str) -> str | None:
        """Return the reply if it is a log-probability."""
        try:
            return reply if -math.inf < float(reply) <= 0 else None
        except ValueError:
            return None


Form = Choice | Schema | Text | Target | Tools
