"""Finds what a row shows to the model: its prompt, as text or as a chat, and its system prompt."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from selfplay.core.decision import Messages
from selfplay.core.errors import SelfplayError
from selfplay.data.fields import CHATS, QUESTIONS, fold
from selfplay.data.tasks import where_of, whole_task

_SPEAKERS = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}


def task_fields(row: Mapping[str, Any], prompt_field: str | None = None) -> dict[str, Any]:
    """Return `whole_task`, `system`, `prompt_field`, and `answer` if that is the last message of the row's chat.

    Rows are split by `whole_task` and `system`, so these depend only on the columns that are shown.
    """
    filled = {fold(name): name for name, value in row.items() if value is not None and value != ""}
    names = (prompt_field,) if prompt_field else (*QUESTIONS, *CHATS, "input", "text")
    if (field := next((filled[fold(name)] for name in names if fold(name) in filled), None)) is None:
        raise SelfplayError(
            f"{where_of(row)} has no prompt in {', '.join(names)}. Its fields are {', '.join(row):.200}; "
            "env.prompt_field names another"
        )
    fields = {"system": str(row[filled["system"]]) if "system" in filled else "", "prompt_field": field}
    if (chat := _chat_in(row[field], where_of(row))) is None:
        return fields | {"whole_task": whole_task(row, field)}
    if chat[-1]["role"] == "assistant":  # which the model must not be shown
        last = chat.pop()["content"]
        if "answer" not in filled:
            fields["answer"] = last
    if not chat or chat[-1]["role"] != "user":
        raise SelfplayError(f"{where_of(row)}: the messages in '{field}' must end with the user's")
    chat[-1]["content"] = whole_task(row, field, chat[-1]["content"])
    return {**fields, "whole_task": chat}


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
