"""A user's own chats, to imitate in the warm start. Imports no torch."""

from pathlib import Path
from typing import NamedTuple

from selfplay.core.decision import Messages
from selfplay.core.errors import SelfplayError
from selfplay.core.seeds import split_of
from selfplay.data.files import read_records

_ROLES = ("system", "user", "assistant")


class Chats(NamedTuple):
    """Each distinct conversation up to a reply of the assistant's, which is its last message."""

    train: list[Messages]
    validation: list[Messages]


def read_chats(path: Path) -> Chats:
    distinct: dict[str, Messages] = {}
    for where, (messages,) in read_records(path.expanduser(), ["messages"]):
        if not isinstance(messages, list):
            raise SelfplayError(f"{where}: 'messages' must be a list")
        for number, message in enumerate(messages, start=1):
            if fault := _fault_of(message):
                raise SelfplayError(f"{where}: message {number} {fault}")
        chat = [{"role": message["role"], "content": message["content"]} for message in messages]
        if not (replies := [index for index, own in enumerate(chat) if own["role"] == "assistant" and index]):
            raise SelfplayError(f"{where}: the chat has no reply of the assistant's to learn")
        distinct |= {repr(chat[: index + 1]): chat[: index + 1] for index in replies}
    if not distinct:
        raise SelfplayError(f"{path} holds no chats")
    chats = Chats([], [])
    for text, chat in distinct.items():
        (chats.validation if split_of(text) == "validation" else chats.train).append(chat)
    return Chats(chats.train or chats.validation, chats.validation or chats.train)


def _fault_of(message: object) -> str | None:
    if not isinstance(message, dict):
        return "must be an object with a role and content"
    if (role := message.get("role")) not in _ROLES:
        return f"has the role {role!r:.60}, which must be one of {', '.join(_ROLES)}"
    return None if isinstance(message.get("content"), str) else "has no text as its content"
