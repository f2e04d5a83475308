"""The compact view: the whole public record and the seat's own knowledge, a short line for each proposal.

Seats are named from where the reader sits, so that one situation reads the same in every seat.
"""

from collections.abc import Iterable
from functools import lru_cache

from selfplay.core.decision import Messages, chat
from selfplay.games.avalon.forms import APPROVE, FAIL, REJECT, SUCCESS
from selfplay.games.avalon.rules import SEAT_NAMES, Knowledge, Sight, Team
from selfplay.games.avalon.transcript import rules_text

ME, NOBODY = "me", "none"
_KNOWN_EVIL, _MAGES = "XYZW", "MN"
_ORDER = (ME, *SEAT_NAMES, *_MAGES, *_KNOWN_EVIL)
_LEGEND = (
    "A line is `leader: team for those in favour`. After a quest come its fails, and your card if you are Evil. "
    f"Vote {APPROVE} or {REJECT}."
)


@lru_cache(maxsize=4096)
def seat_names(sight: Sight, players: int) -> dict[int, str]:
    """Name the seats in table order, beginning with the reader's."""
    evil, mages, others = iter(_KNOWN_EVIL), iter(_MAGES), iter(SEAT_NAMES)
    seats = [(sight.seat + step) % players for step in range(1, players)]
    named = {seat: next(evil if seat in sight.evil else mages if seat in sight.mages else others) for seat in seats}
    return {sight.seat: ME, **named}


def names(known: Knowledge, seats: Iterable[int]) -> str:
    named = seat_names(known.sight, known.board.rules.players)
    return " ".join(sorted((named[seat] for seat in seats), key=_ORDER.index)) or NOBODY


def seats_named(known: Knowledge, text: str) -> Team:
    return tuple(
        sorted(s for s, name in seat_names(known.sight, known.board.rules.players).items() if name in text.split())
    )


def _identity(known: Knowledge) -> str:
    sight = known.sight
    text = f"You are {sight.role.title()}."
    if sight.evil:
        text += f" Evil: {names(known, sight.evil)}."
    if sight.mages:
        text += f" {'Merlin and Morgana' if len(sight.mages) > 1 else 'Merlin'}: {names(known, sight.mages)}."
    return f"{text} Table: {' '.join(seat_names(sight, known.board.rules.players).values())}"


def render(known: Knowledge) -> Messages:
    board, quests, cards = known.board, iter(known.board.quests), iter(known.cards)
    lines = [_identity(known)]
    for leader, team, ballots, sent in board.proposals:
        approvers = names(known, (seat for seat, approved in enumerate(ballots) if approved))
        lines.append(f"{names(known, [leader])}: {names(known, team)} for {approvers}")
        if sent and (quest := next(quests, None)):
            played = f" {FAIL if next(cards) else SUCCESS}" if known.sight.seat in team and known.is_evil else ""
            lines[-1] += f" fails{quest.fails}{played}"
    if board.phase == "propose":
        lines.append(f"Pick {board.team_size}")
    elif board.phase == "vote":
        lines.append(f"{names(known, [board.leader])}: {names(known, board.team)}?")
    else:
        lines.append(
            "Shoot Merlin"
            if board.phase == "assassinate"
            else f"Play {SUCCESS}" + (f" or {FAIL}" if known.is_evil else "")
        )
    return chat(f"{rules_text(board.rules, name_seats=False)} {_LEGEND}", "\n".join(lines))
