"""The tokens of our matches, rearranged so that TRL can be given exactly the same work."""

from collections.abc import Sequence
from typing import NamedTuple

from selfplay.core.episode import Episode, Ids


class Exchange(NamedTuple):
    turn: int
    """Exchanges of the same turn can be sampled in one batch."""
    observed: Ids
    sampled: Ids


Script = list[list[Exchange]]
"""One training row for each chat that only grows: a seat's whole transcript, or a single brief."""


def script_of(episodes: Sequence[Episode], end_of_turn: int) -> Script:
    """Forced tokens count as observed, so TRL samples no token that we did not have to."""
    script: Script = []
    for episode in episodes:
        chats: dict[int, tuple[list[dict[str, str]], list[Exchange]]] = {}
        turn, previous = -1, None
        for decision, reply in episode.turns:
            board = getattr(decision.knowledge, "board", None)  # seats that decide at once see the same board
            turn += board is None or board.phase == "propose" or board is not previous
            previous = board
            if not (trace := reply.trace) or not trace.sampled:
                continue
            before, row = chats.get(decision.seat, ([], []))
            if not before or len(decision.messages) <= len(before) or decision.messages[: len(before)] != before:
                script.append(row := [])
            sampled = trace.reply[: trace.sampled[-1].offset + 1]
            row.append(Exchange(turn, _new_part(trace.prompt, tokens_of(row), end_of_turn), sampled))
            chats[decision.seat] = decision.messages, row
    return script


def tokens_of(row: Sequence[Exchange]) -> Ids:
    return tuple(token for _, observed, sampled in row for token in (*observed, *sampled))


def _new_part(prompt: Ids, known: Ids, end_of_turn: int) -> Ids:
    if prompt[: len(known)] == known:
        return prompt[len(known) :]
    # Free text came back from the game in another tokenisation: go on from the end of that reply.
    return prompt[[index for index, token in enumerate(prompt) if token == end_of_turn][-2] :]
