"""Loads a user's chats for supervised training in the warm start."""

import logging
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from selfplay.core.decision import Messages
from selfplay.core.seeds import Split, derive, split_of
from selfplay.data.prompting.messages import chat_of
from selfplay.data.prompting.turns import UnreadableCall
from selfplay.data.readers.sources import read_tables
from selfplay.data.row import rows_of
from selfplay.support.errors import SelfplayError

log = logging.getLogger(__name__)


class Chat(NamedTuple):
    messages: Messages
    tools: str | None
    """The schemas of the chat's own tools, as JSON."""


class Chats(NamedTuple):
    """Each distinct conversation up to a reply of the assistant's, which is its last message."""

    train: Sequence[Chat]
    validation: Sequence[Chat]
    lack_tools: bool = False
    """Whether some chat makes calls and has no tools of its own."""


class _Prefixes(Sequence[Chat]):
    """Each is cut from its chat when it is asked for, so that a long chat is held once and not once for each reply."""

    def __init__(self, cuts: Iterable[tuple[Chat, int]]) -> None:
        self._cuts = list(cuts)

    def __len__(self) -> int:
        return len(self._cuts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Prefixes(self._cuts[index])
        chat, length = self._cuts[index]
        return chat._replace(messages=chat.messages[:length])


def read_chats(
    path: Path, encoding: str | None = None, *, held_out: Callable[[Messages], bool] = lambda prompt: False
) -> Chats:
    """Read a file, folder or dataset of chats.

    A given test split is left alone. Without a given validation split, a tenth of the replies become one.
    A chat is left out if the game holds out one of its prompts.
    """
    _, given = rows_of(read_tables(str(path), encoding, keep_text=["csv"], option="warm_start.encoding"))
    if not given.get("train"):
        raise SelfplayError(f"{path} holds no chats to train on")
    cuts: dict[Split, dict[int, tuple[Chat, int]]] = {"train": {}, "validation": {}}
    dropped: set[str] = set()
    unreadable: list[str] = []
    left_out, lack_tools = 0, False
    for split in reversed(cuts):
        for row in given.get(split, ()):
            try:
                turns, tools = chat_of(row, dropped)
            except UnreadableCall as error:
                unreadable.append(str(error))
                continue
            if not any(turn.role == "assistant" for turn in turns[1:]):
                raise SelfplayError(f"{row.where}: the chat has no reply of the assistant's to learn")
            messages = [message for turn in turns for message in turn.messages]
            if any(held_out(messages[:length]) for length, said in enumerate(messages) if said["role"] == "assistant"):
                left_out += 1
                continue
            lack_tools |= not tools and any("tool_calls" in message for message in messages)
            chat, key, length = Chat(messages, tools and sys.intern(tools)), 0, 0  # most files repeat their tools
            for turn in turns:
                key, length = derive(key, turn.role, turn.text), length + len(turn.messages)
                if turn.imitated and length > 1 and turn.text.strip() and key not in cuts["validation"]:
                    carved = not given.get("validation") and split_of(str(key)) == "validation"
                    cuts["validation" if carved else split][key] = chat, length
    if len(unreadable) > (total := sum(len(given.get(split, ())) for split in cuts)) / 2:
        raise SelfplayError(f"{unreadable[0]} ({len(unreadable):,} of {total:,} chats cannot be used)")
    if unreadable:
        log.warning("%s: %d chats are left out. %s", path, len(unreadable), "; ".join(unreadable[:3]))
    if left_out:
        log.warning("%s: %d chats are left out, since the game tests on their prompts", path, left_out)
    if dropped:
        log.warning("%s: the warm start does not show these fields of the chats: %s", path, ", ".join(sorted(dropped)))
    train, validation = (_Prefixes(found.values()) for found in cuts.values())
    if not (train or validation):
        raise SelfplayError(f"{path} has no reply to learn: each is empty, held out or has the weight 0")
    return Chats(train or validation, validation or train, lack_tools)
