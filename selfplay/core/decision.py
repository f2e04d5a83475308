"""A `Decision`, which is what one seat is asked, and helpers for its chat messages."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

from selfplay.core.forms import THINK_CLOSE, THINK_OPEN, Form

Messages = list[dict[str, Any]]
"""As `apply_chat_template` takes them. `content` is always a string."""


def chat(system: str, *turns: str) -> Messages:
    """Build a chat whose `turns` alternate between the user and the assistant."""
    speakers = cycle(("user", "assistant"))
    return [{"role": "system", "content": system}, *({"role": next(speakers), "content": text} for text in turns)]


def prefill_of(messages: Messages) -> str | None:
    """Return the prefill, which a chat gives by ending with the assistant's message."""
    last = messages[-1] if messages else {}
    return last["content"] if last.get("role") == "assistant" and not last.get("tool_calls") else None


def with_reply(messages: Messages, reply: str) -> Messages:
    """Append the reply to the chat. A prefill and its continuation become one message."""
    if (prefill := prefill_of(messages)) is None:
        return [*messages, {"role": "assistant", "content": reply}]
    before, opened, thought = prefill.rpartition(THINK_OPEN)
    if opened and THINK_CLOSE not in thought + reply:  # the block was ended in private, and leaves no trace
        prefill = before
    return [*messages[:-1], {"role": "assistant", "content": prefill + reply}]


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

    def with_form(self, form: Form) -> "Decision":
        return Decision(self.seat, self.role, form, self.knowledge, self.render)

    def with_knowledge(self, knowledge: Any) -> "Decision":
        """Return the same decision with other knowledge."""
        return Decision(self.seat, self.role, self.form, knowledge, self.render)
