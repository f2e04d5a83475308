"""What a seat is asked."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

from selfplay.core.forms import Form

Messages = list[dict[str, str]]


def chat(system: str, *turns: str) -> Messages:
    """Messages whose `turns` alternate between the user and the assistant."""
    speakers = cycle(("user", "assistant"))
    return [{"role": "system", "content": system}, *({"role": next(speakers), "content": text} for text in turns)]


class Decision:
    """What one seat is asked now.

    `knowledge` is all that the seat may know, in the game's own immutable type: bots read it, and
    `render` turns it into chat messages, which is skipped for players that read no text.
    """

    __slots__ = ("_messages", "form", "knowledge", "render", "role", "seat", "thread")

    def __init__(self, seat: int, role: str, form: Form, knowledge: Any, render: Callable[[Any], Messages]) -> None:
        self.seat = seat
        self.role = role
        self.form = form
        self.knowledge = knowledge
        self.render = render
        self._messages: Messages | None = None
        self.thread = seat
        """The same for all of a seat's turns. The arena adds the group."""

    @property
    def messages(self) -> Messages:
        if self._messages is None:
            self._messages = self.render(self.knowledge)
        return self._messages

    def with_knowledge(self, knowledge: Any) -> "Decision":
        """The same question, had the seat known something else."""
        return Decision(self.seat, self.role, self.form, knowledge, self.render)
