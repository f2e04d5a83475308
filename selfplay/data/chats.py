"""Loads a user's chats for supervised training in the warm start."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from selfplay.core.decision import Messages
from selfplay.core.seeds import Split, derive, split_of
from selfplay.data.prompting.messages import messages_of
from selfplay.data.readers.sources import read_tables
from selfplay.data.row import rows_of
from selfplay.support.errors import SelfplayError

log = logging.getLogger(__name__)


class Chats(NamedTuple):
    """Each distinct conversation up to a reply of the assistant's, which is its last message."""

    train: Sequence[Messages]
    validation: Sequence[Messages]


class _Prefixes(Sequence[Messages]):
    """Each is cut from its chat when it is asked for, so that a long chat is held once and not once for each reply."""

    def __init__(self, cuts: Iterable[tuple[Messages, int]]) -> None:
        self._cuts = list(cuts)

    def __len__(self) -> int:
        return len(self._cuts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Prefixes(self._cuts[index])
        chat, length = self._cuts[index]
        return chat[:length]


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
    cuts: dict[Split, dict[int, tuple[Messages, int]]] = {"train": {}, "validation": {}}
    dropped: set[str] = set()
    left_out = 0
    for split in reversed(cuts):
        for row in given.get(split, ()):
            messages, key = messages_of(row, dropped), 0
            if not any(message.role == "assistant" for message in messages[1:]):
                raise SelfplayError(f"{row.where}: the chat has no reply of the assistant's to learn")
            chat = [{"role": role, "content": content} for role, content, _ in messages]
            if any(held_out(chat[:length]) for length, turn in enumerate(chat) if turn["role"] == "assistant"):
                left_out += 1
                continue
            for length, (role, content, imitated) in enumerate(messages, start=1):
                key = derive(key, role, content)
                if imitated and length > 1 and content.strip() and key not in cuts["validation"]:
                    carved = not given.get("validation") and split_of(str(key)) == "validation"
                    cuts["validation" if carved else split][key] = chat, length
    if left_out:
        log.warning("%s: %d chats are left out, since the game tests on their prompts", path, left_out)
    if dropped:
        log.warning("%s: the warm start does not show these fields of the chats: %s", path, ", ".join(sorted(dropped)))
    train, validation = (_Prefixes(found.values()) for found in cuts.values())
    if not (train or validation):
        raise SelfplayError(f"{path} has no reply to learn: each is empty, held out or has the weight 0")
    return Chats(train or validation, validation or train)
