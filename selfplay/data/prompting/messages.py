"""Finds a row's chat and tools, in OpenAI, ShareGPT, Alpaca or prompt-completion form."""

from typing import Any

from selfplay.core.schemas import compact
from selfplay.data.fields import CHATS, QUESTIONS
from selfplay.data.prompting.tasks import system_prompt, unshown_fields, whole_task
from selfplay.data.prompting.templated import read_templated
from selfplay.data.prompting.tool_use import schemas_in
from selfplay.data.prompting.turns import Turn, parsed, tagged, turns_of
from selfplay.data.readers.cells import literal_in
from selfplay.data.readers.files import missing_field
from selfplay.data.rows import Row
from selfplay.support.errors import SelfplayError

_REPLIES = ("completion", "output", "response", "chosen", "answer", "solution")
_MEDIA = ("image", "images", "audio", "audios", "video", "videos")


def chat_of(row: Row, dropped: set[str]) -> tuple[list[Turn], str | None]:
    """Return the row's turns and its tools as JSON. `dropped` gains the fields that may matter but are in neither."""
    if media := next((name for name in _MEDIA if row.get(name)), None):
        raise SelfplayError(f"{row.where}: '{media}' is not text, and only text can be imitated")
    column = "tools" if row.get("tools") else "functions"
    listed = parsed(row.get(column))
    schemas = schemas_in(row[column]) if listed else []
    if schemas is None:
        dropped.add(f"{column} (which is no list of functions)")
    turns = turns_of(_given_messages(row, dropped), schemas or (), row.where, dropped)
    system = [text] if (text := system_prompt(row)) else []
    if turns and turns[0].role == "system":
        system.append(turns.pop(0).text)
    system = list(dict.fromkeys(system))
    if system or listed:
        whole = "\n\n".join([*system, tagged("tools", listed)] if listed else system)
        messages = [{"role": "system", "content": "\n\n".join(system)}] if system else []
        turns.insert(0, Turn("system", whole, False, messages))
    return turns, compact(schemas) if schemas else None


def _given_messages(row: Row, dropped: set[str]) -> list[Any]:
    if field := next((name for name in CHATS if row.get(name) is not None), None):
        if not isinstance(chat := literal_in(row[field]) if isinstance(row[field], str) else row[field], list):
            raise SelfplayError(f"{row.where}: '{field}' must be a list")
        dropped.update(name for name in (*unshown_fields(row, ()), "documents") if row.get(name))
        return chat
    asked = next((name for name in (*QUESTIONS, "input") if row.get(name) not in (None, "")), None)
    answered = min((name for name in _REPLIES if name in row), key=lambda name: row[name] is None, default=None)
    if not asked and (empty := next((name for name in QUESTIONS if name in row), None)):
        raise SelfplayError(f"{row.where}: '{empty}' is empty")
    if not (asked and answered):
        raise missing_field(row.where, "messages", row, " (or give instruction and output, or prompt and completion)")
    history = parsed(row.get("history")) or []
    if not isinstance(history, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise SelfplayError(f"{row.where}: 'history' must be a list of [request, reply] pairs")
    chat = [
        {"role": role, "content": text} for pair in history for role, text in zip(("user", "ai"), pair, strict=True)
    ]
    reply = row[answered]
    prompt = row[asked]
    if isinstance(prompt, str) and (templated := read_templated(prompt, row.where)):
        prompt = templated.messages
    if isinstance(prompt, list):  # a prompt is context, even where the assistant speaks in it
        chat += [item | {"weight": 0} if isinstance(item, dict) else item for item in prompt]
    else:
        chat.append({"role": "user", "content": whole_task(row, asked)})
    if isinstance(reply, list):  # preference data repeats the prompt before the reply
        return chat + (reply[-1:] if answered == "chosen" else reply)
    return [*chat, {"role": "assistant", "content": "" if reply is None else reply}]
