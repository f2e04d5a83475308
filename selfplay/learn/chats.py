"""A user's own chats, to imitate in the warm start. Imports no torch."""

from pathlib import Path
from typing import NamedTuple

from selfplay.core.datafiles import read_records
from selfplay.core.decision import Messages
from selfplay.core.errors import SelfplayError
from selfplay.core.seeds import split_of

_ROLES = ("system", "user", "assistant")


class Chats(NamedTuple):
    """Each distinct conversation up to a reply of the assistant's, which is its last message."""

    train: list[Messages]
    validation: list[Messages]


def read_chats(path: Path) -> Chats:
    distinct: dict[str, Messages] = {}
    for where, (messages,) in read_records(path.expanduser(), ["messages"]):
        if not isinstance(messages, list) or not all(map(_is_message, messages)):
            raise SelfplayError(
                f"{where}: 'messages' must list objects with a role ({', '.join(_ROLES)}) and text content"
            )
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


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and value.get("role") in _ROLES and isinstance(value.get("content"), str)
