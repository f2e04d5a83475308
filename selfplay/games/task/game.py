"""A task: one assistant answers a row's prompt, and optionally a simulated user's further questions."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from random import Random
from typing import Any

from selfplay.core.decision import Messages
from selfplay.core.errors import SelfplayError
from selfplay.core.seeds import Split, draw_within, split_of
from selfplay.data.fields import CHATS, QUESTIONS
from selfplay.data.rows import Row
from selfplay.data.sources import GYM
from selfplay.data.tasks import whole_task
from selfplay.games.conversation.cases import AmendedRow
from selfplay.games.conversation.declaration import ConversationOptions
from selfplay.games.conversation.game import Conversation

_SPEAKERS = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}


class TaskOptions(ConversationOptions):
    preset = "task"
    prompt_field: str | None = None


class Task(Conversation):
    name = "task"
    options_type = TaskOptions
    options: TaskOptions

    def generate(self, rng: Random, split: Split) -> Mapping[str, Any]:
        def draw() -> tuple[int, int]:
            return rng.randrange(1, 50), rng.randrange(1, 50)

        first, second = draw_within(split, draw, lambda pair: split_of(*map(str, sorted(pair))))
        question = f"What is {first} + {second}? Reply with only the number."
        return {"question": question, "whole_task": question, "answer": str(first + second)}

    def default_reward(self) -> str:
        return "reasoning_gym" if (self.options.data or "").startswith(GYM) else "answer"

    def prepared(self, row: Row) -> Row:
        if not self._shows_whole_task:
            return row
        names = (self.options.prompt_field,) if self.options.prompt_field else (*QUESTIONS, *CHATS, "input", "text")
        if (field := next((name for name in names if row.get(name) not in (None, "")), None)) is None:
            raise SelfplayError(
                f"{row.where} has no prompt in {', '.join(names)}. Its fields are {', '.join(row):.200}; "
                "env.prompt_field names another"
            )
        if (chat := _chat_in(row[field], row.where)) is None:
            return AmendedRow(row, {"whole_task": whole_task(row, field)})
        answer = {}
        if chat[-1]["role"] == "assistant":  # which the model must not be shown
            last = chat.pop()["content"]
            answer = {"answer": last} if row.get("answer") is None else {}
        if not chat or chat[-1]["role"] != "user":
            raise SelfplayError(f"{row.where}: the messages in '{field}' must end with the user's")
        chat[-1]["content"] = whole_task(AmendedRow(row, {field: chat[-1]["content"]}), field)
        return AmendedRow(row, {"whole_task": chat, **answer})

    @cached_property
    def _shows_whole_task(self) -> bool:
        return any("whole_task" in template.fields for step in self.steps for template in step.templates)


def _chat_in(value: Any, where: str) -> Messages | None:
    """Read a list of messages, which a CSV cell holds as JSON. Return None if the value is something else."""
    if isinstance(value, str) and value.startswith("[") and '"content"' in value:
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if not (isinstance(value, list) and value and all(isinstance(message, Mapping) for message in value)):
        return None
    chat = []
    for number, message in enumerate(value, start=1):
        role, content = str(message.get("role", message.get("from"))), message.get("content", message.get("value"))
        if isinstance(content, list) and all(isinstance(part, Mapping) and part.get("text") for part in content):
            content = "\n".join(str(part["text"]) for part in content)
        if role not in _SPEAKERS or not isinstance(content, str) or message.get("tool_calls"):
            raise SelfplayError(f"{where}: message {number} must be text from the system, the user or the assistant")
        chat.append({"role": _SPEAKERS[role], "content": content})
    return chat
