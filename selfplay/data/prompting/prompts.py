"""Finds what a row shows to the model: its prompt, as text or as a chat, and its system prompt."""

import re
from collections.abc import Mapping
from typing import Any

from selfplay.core.decision import Messages
from selfplay.data.fields import CHATS, QUESTIONS, squash
from selfplay.data.prompting.columns import columns_among
from selfplay.data.prompting.tasks import as_text, is_filled, system_prompt, whole_task
from selfplay.data.prompting.templated import FINISHED, read_templated, unreadable
from selfplay.data.prompting.turns import tool_chat, uses_tools
from selfplay.data.readers.cells import literal_in
from selfplay.data.row import Row
from selfplay.support.errors import SelfplayError

_PROMPTS = (*QUESTIONS, *CHATS, "input", "text")
_RARER_PROMPTS = (
    *("userprompt", "prompttext", "usermessage", "questiontext", "questionstem", "questioncontent", "qtext", "stem"),
    *("problemstatement", "problemtext", "userquery", "userinput", "inputtext", "inputs", "instructions"),
    *("behavior", "goal", "ctx", "sentence", "sentence1", "premise"),
)
_WHOLE_CHAT = re.compile(r"(?!.*prompt).*(messages|conversation|chat|dialog|chosen).*|text")
_SPEAKERS = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model"), "assistant"),
}
_NO_HEADER = ". If these are a table's first row, add a header line above it"
_CHAT_IN_CELL = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']|\[.*"content\"""", re.DOTALL)


def task_fields(
    row: Row, prompt_field: str | None = None, may_be_empty: bool = False, tool_history: bool = True
) -> dict[str, Any]:
    """Return `whole_task`, `system`, `prompt_field`, and `answer` if that is the last message of the row's chat.

    `whole_task` is text or a list of messages. A last message of the assistant's in that list is a prefill.
    Rows are split by `whole_task` and `system`, so these depend only on the columns that are shown.
    With `may_be_empty` a row needs no prompt, since an environment adds the task to it.
    """
    values, where = dict(row), row.where
    filled = {squash(name): name for name, value in values.items() if is_filled(value)}
    names = (prompt_field,) if prompt_field else _PROMPTS + _RARER_PROMPTS
    if may_be_empty and not prompt_field and "prompt" in row:  # TRL's column, even if it is empty
        names = ("prompt",)
    if (field := next((filled[squash(name)] for name in names if squash(name) in filled), None)) is None:
        if may_be_empty and (not prompt_field or prompt_field in row):
            return {"system": system_prompt(values), "whole_task": ""}
        if empty := next((own for name in names for own in values if squash(own) == squash(name)), None):
            raise SelfplayError(f"{where} has no prompt: its '{empty}' is empty. Fill it in, or set env.prompt_field")
        raise SelfplayError(
            f"{where} has no prompt in {prompt_field or ', '.join(_PROMPTS)}. Its fields are {', '.join(row):.200}; "
            "env.prompt_field names another" + ("" if all(map(_is_a_name, row)) else _NO_HEADER)
        )
    fields: dict[str, Any] = {"system": system_prompt(values), "prompt_field": field}
    chat, reference = _prompt_chat(values[field], field, where, tool_history)
    if reference is not None and "answer" not in filled:
        fields["answer"] = reference
    prefills = [as_text(values[name]) for name in columns_among(tuple(values)).prefills if is_filled(values[name])]
    if chat is None:
        task = whole_task(row, field)
        if not prompt_field:  # whoever names a column has chosen among the wordings of the question
            task = _with_other_half(task, squash(field), {key: values[name] for key, name in filled.items()})
        history = _history(values.get(filled.get("history", "")), where, tool_history)
        chat = [*history, {"role": "user", "content": task}]
        if len(chat) == 1 and not prefills:
            return fields | {"whole_task": task}
    else:
        if chat[-1]["role"] == "assistant":
            prefills = [chat.pop()["content"]]
        _check_ending(chat, field, where)
        asked = last_of_user(chat)
        earlier = "\n".join(message["content"] for message in chat[:asked])
        if chat[asked]["content"].strip() or not may_be_empty:
            chat[asked]["content"] = whole_task(row, field, chat[asked]["content"], earlier)
    if prefills and prefills[0].strip():
        chat.append({"role": "assistant", "content": prefills[0]})
    return fields | {"whole_task": chat}


def last_of_user(chat: Messages) -> int:
    """Return the place of the user's last message, which calls and results may follow."""
    return max(index for index, message in enumerate(chat) if message["role"] == "user")


def _check_ending(chat: Messages, field: str, where: str) -> None:
    roles = [message["role"] for message in chat]
    if "user" not in roles or roles[-1] not in ("user", "tool"):
        raise SelfplayError(f"{where}: the messages in '{field}' must end with the user's, or with a tool's result")


def _prompt_chat(value: Any, field: str, where: str, tool_history: bool) -> tuple[Messages | None, str | None]:
    """Return the chat that a column holds, if any, and apart from it the reference answer with which it ends."""
    chat = _chat_in(value, where, tool_history)
    if chat and chat[-1].get("tool_calls"):
        raise SelfplayError(
            f"{where}: the messages in '{field}' end with a call that has no result. To imitate calls, give the chats "
            "as warm_start.data"
        )
    holds_reply = _WHOLE_CHAT.fullmatch(squash(field)) is not None
    # verl's data often has a templated prompt as the content of its one message.
    text = chat[0]["content"] if chat and len(chat) == 1 else value
    if isinstance(text, str) and (templated := read_templated(text, where)):
        if templated.finished and not holds_reply:
            raise unreadable(where, templated.template, FINISHED)
        chat, holds_reply = templated.messages, templated.finished
    if chat and holds_reply and chat[-1]["role"] == "assistant":
        _check_ending(chat[:-1], field, where)
        return chat[:-1], chat[-1]["content"]
    return chat, None


def _with_other_half(task: str, field: str, values: Mapping[str, Any]) -> str:
    """Add a second column that could be the prompt, unless the two say much the same.

    `query` is never added, since beside a question it is often the SQL that answers it.
    """
    if field == "prompt":
        question = values.get("question", values.get("problem"))
        if isinstance(question, str) and not _repeats(task, question):
            return f"{task}\n\n{question.strip()}"
    elif field in ("question", "instruction"):
        passage = values.get("problem", values.get("text"))
        # A `text` that holds the question is the whole example as fine-tuning wants it, answer included.
        if isinstance(passage, str) and not _repeats(task, passage) and as_text(values[field]).strip() not in passage:
            return f"{passage.strip()}\n\n{task}" if field == "question" else f"{task}\n\n{passage.strip()}"
    return task


def _is_a_name(field: str) -> bool:
    return len(field.split()) < 5 and not field.endswith("?")


def _repeats(text: str, part: str) -> bool:
    if part.strip() in text:
        return True
    words, known = re.findall(r"\w+", part.casefold()), set(re.findall(r"\w+", text.casefold()))
    return sum(word in known for word in words) >= 0.8 * len(words)


def _history(value: Any, where: str, tool_history: bool) -> Messages:
    """Read the earlier turns of a chat, as messages or as Alpaca's pairs. Anything else is no chat's history."""
    if isinstance(value, str) and value.startswith("["):
        value = literal_in(value)
    if not isinstance(value, list):
        return []
    if all(isinstance(pair, list) and [type(text) for text in pair] == [str, str] for pair in value):
        roles = ("user", "assistant")
        return [{"role": role, "content": text} for pair in value for role, text in zip(roles, pair, strict=True)]
    is_chat = all(isinstance(item, Mapping) and ("role" in item or "from" in item) for item in value)
    chat = _chat_in(value, where, tool_history) if is_chat else None
    return chat if chat and chat[-1]["role"] in ("assistant", "tool") else []


def _chat_in(value: Any, where: str, tool_history: bool) -> Messages | None:
    """Read a list of messages, which a CSV cell holds as text. Return None if the value is something else."""
    if isinstance(value, str) and _CHAT_IN_CELL.match(value):
        value = literal_in(value)
    if not (isinstance(value, list | tuple) and value and all(isinstance(message, Mapping) for message in value)):
        return None
    if tool_history and uses_tools(value):
        return tool_chat(value, where)
    chat = []
    for number, message in enumerate(value, start=1):
        role, content = str(message.get("role", message.get("from"))), message.get("content", message.get("value"))
        if isinstance(content, list) and all(isinstance(part, Mapping) and part.get("text") for part in content):
            content = "\n".join(str(part["text"]) for part in content)
        if role.lower() not in _SPEAKERS or not isinstance(content, str) or message.get("tool_calls"):
            raise SelfplayError(f"{where}: message {number} must be text from the system, the user or the assistant")
        chat.append({"role": _SPEAKERS[role.lower()], "content": content})
    return chat
