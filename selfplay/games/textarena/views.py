"""Turns the messages that a seat has received into its prompt and its legal moves.

TextArena hands each message over once. Its `-raw` ids keep none, and the wrappers that shorten a prompt drop whole
types of message, among them other players' speech and the reason why a move was refused. So the bridge keeps them all,
and shortens in the wrapper's layout by leaving out only what a later message repeats or replaces.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

PROMPT, BOARD, ACTION, DESCRIPTION = "PROMPT", "GAME_BOARD", "PLAYER_ACTION", "GAME_ACTION_DESCRIPTION"
MOVE = re.compile(r"\[[^\[\]\n]{1,40}\]")

_OFFER = re.compile(r"\b(?:available|valid|legal) (?:moves|actions)[^\n\[]*(\[.*)", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"[a-z] [XYN]\b|<|\.\.\.|amount")


class Message(NamedTuple):
    sender: str
    text: str
    kind: str
    """This is the name of its `ObservationType`."""
    is_new: bool = True
    """It has arrived since the seat's last turn."""

    @property
    def signed(self) -> str:
        return f"[{self.sender}] {self.text}"


def whole_log(messages: Sequence[Message]) -> str:
    return "\n".join(message.signed for message in messages)


def _words(message: Message) -> set[str]:
    return set(re.findall(r"\w+", message.text.casefold()))


def _without_echoes(messages: Sequence[Message]) -> Iterator[Message]:
    """Leave out each move whose every word the game goes on to repeat, and sign what players have said."""
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        if message.kind != ACTION:
            yield message
        elif not (following and following.kind == DESCRIPTION and _words(message) <= _words(following)):
            yield message._replace(text=message.signed)


def _game_messages(messages: Sequence[Message]) -> str:
    return "\n ".join(message.text for message in _without_echoes(messages))


def _around_board(messages: Sequence[Message], only_new: bool) -> str:
    kept = list(_without_echoes(messages))
    prompts, boards = ([message.text for message in kept if message.kind == kind] for kind in (PROMPT, BOARD))
    events = [m.text for m in kept if m.kind not in (PROMPT, BOARD) and (m.is_new or not only_new)]
    return "\n\n".join([*prompts, "\n".join(events).strip(), *boards[-1:]])


LAYOUTS: Mapping[str | None, Callable[[Sequence[Message]], str]] = {
    None: whole_log,
    "LLMObservationWrapper": whole_log,
    "GameMessagesObservationWrapper": _game_messages,
    "GameMessagesAndCurrentBoardObservationWrapper": lambda messages: _around_board(messages, only_new=False),
    "GameBoardObservationWrapper": lambda messages: _around_board(messages, only_new=True),
}
"""These stand in for the observation wrappers, by name. Any other wrapper writes the prompt itself."""


def listed_moves(messages: Sequence[Message]) -> tuple[str, ...]:
    """Return the moves that the latest board lists, or that the rules list for every turn.

    What players write, and so what the game repeats of it, can never narrow another seat's choice.
    """
    boards = [message.text for message in messages if message.kind == BOARD]
    if boards and _OFFER.search(boards[-1]):
        return _offered(boards[-1])
    standing = _offered("\n".join(message.text for message in messages if message.kind == PROMPT))
    # Words such as [up] hold throughout. Moves that name squares are those of the opening position.
    return standing if all(move[1:-1].isalpha() for move in standing) else ()


def _offered(text: str) -> tuple[str, ...]:
    line = "".join(_OFFER.findall(text)[-1:])
    moves = MOVE.findall(line)
    is_whole = len(moves) == line.count("[") and not any(map(_PLACEHOLDER.search, moves))
    return tuple(dict.fromkeys(moves)) if is_whole else ()
