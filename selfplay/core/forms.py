"""The forms that a legal reply can take, and the forgiving reading of unconstrained text."""

import re
from dataclasses import dataclass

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
        """The option that `reply` names, or None if it is unreadable."""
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

    def read(self, reply: str) -> str | None:
        """What was said aloud, or None if that is nothing."""
        return (_unfenced(reply) or None) if len(reply) <= MAX_REPLY_CHARACTERS else None


Form = Choice | Text
