"""A match of Avalon is told here in plain words, and its moves are put to a person, whatever view the models get."""

from collections.abc import Iterable, Sequence

from selfplay.core.state import State
from selfplay.games.avalon.forms import APPROVE, FAIL, REJECT, SUCCESS
from selfplay.games.avalon.rules import (
    EVIL_ASSASSINATION,
    EVIL_QUESTS,
    EVIL_REJECTIONS,
    EVIL_ROLES,
    GOOD_WINS,
    MAX_PROPOSALS,
    SEAT_NAMES,
    TEAM_SIZES,
    Board,
    Knowledge,
    Sight,
)

_ENDINGS = {
    GOOD_WINS: "Good wins.",
    EVIL_QUESTS: "Evil wins: three quests have failed.",
    EVIL_ASSASSINATION: "Evil wins: Merlin is dead.",
    EVIL_REJECTIONS: "Evil wins: five teams in a row were rejected.",
}


def _seats(seats: Iterable[int]) -> str:
    *others, last = list(map(str, seats)) or [""]
    return f"seats {', '.join(others)} and {last}" if others else f"seat {last}" if last else "nobody"


def _roles(state: State) -> str:
    sides = {role: "Evil" if role in EVIL_ROLES else "Good" for role in state.roles}
    return ", ".join(f"seat {seat} {role.title()} ({sides[role]})" for seat, role in enumerate(state.roles))


def _moment(board: Board) -> str:
    quest = f"quest {len(board.quests) + 1}"
    stages = {"assassinate": "the shot", "quest": f"{quest}, cards"}
    return stages.get(board.phase) or f"{quest}, team {board.rejections + 1}, {board.phase}"


def dealt(state: State, board: Board, sights: Sequence[Sight]) -> None:
    rules = board.rules
    text = f"Seats 0 to {rules.players - 1} hold {rules.players - rules.evil} Good and {rules.evil} Evil players."
    text += f" In talk they are called A to {SEAT_NAMES[rules.players - 1]}." if rules.talk else ""
    state.narrate(text, quest_sizes=TEAM_SIZES[rules.players])
    for seat, role, evil, mages in sights:
        text = f"Seat {seat} is {role.title()}, on the {'Evil' if role in EVIL_ROLES else 'Good'} side."
        if evil:
            text += f" It sees Evil in {_seats(evil)}."
        if mages:
            text += f" It sees {'Merlin and Morgana, in either order,' if mages[1:] else 'Merlin'} in {_seats(mages)}."
        state.narrate(text, to=[seat])
    _next_stage(state, board)


def moved(state: State, before: Board, board: Board, cards: Sequence[tuple[bool, ...]]) -> None:
    """Tell of the move that led from `before` to `board`."""
    if before.phase == "propose":
        state.narrate(f"Seat {board.leader} proposes {_seats(board.team)}.", moment=_moment(board))
        return
    if before.phase == "vote":
        _voted(state, board)
    elif before.phase == "quest":
        for seat in before.team:
            state.narrate(f"Seat {seat} plays {FAIL if cards[seat][-1] else SUCCESS}.", to=[seat])
        quest, won = board.quests[-1], len(board.quests) - board.quests_lost
        result = f"Quest {len(board.quests)} {'fails' if quest.lost else 'succeeds'}"
        score = f"Score: Good {won}, Evil {board.quests_lost}."
        text = f"{result}, with {quest.fails or 'no'} fail card{'' if quest.fails == 1 else 's'}. {score}"
        state.narrate(text, lost=quest.lost, fails=quest.fails)
    _next_stage(state, board)


def shot(state: State, board: Board, shooter: int, target: int) -> None:
    """With talk a guess is still to come, and the shot would give two roles away."""
    text = f"Seat {shooter} shoots seat {target}, {state.roles[target].title()}."
    state.narrate(text, to=[shooter] if board.rules.talk else None)


def revealed(state: State) -> None:
    state.narrate(f"The roles were: {_roles(state)}.")


def _voted(state: State, board: Board) -> None:
    leader, team, ballots, sent = board.proposals[-1]
    approvers = [seat for seat, approved in enumerate(ballots) if approved]
    others = [seat for seat, approved in enumerate(ballots) if not approved]
    verdict = (
        "is approved" if len(approvers) > len(others) else "goes as the fifth regardless" if sent else "is rejected"
    )
    text = (
        f"The team {verdict}, {len(approvers)} to {len(others)}. For: {_seats(approvers)}. Against: {_seats(others)}."
    )
    vote = {"quest": len(board.quests) + 1, "leader": leader, "team": team, "ballots": ballots, "sent": sent}
    state.narrate(text, moment=_moment(board) * sent, vote=vote)


def _next_stage(state: State, board: Board) -> None:
    if board.ending:
        state.narrate(_ENDINGS[board.ending] + ("" if board.rules.talk else f" The roles were: {_roles(state)}."))
    elif board.phase == "assassinate":
        state.narrate("Three quests have succeeded, so Evil has one shot at Merlin.", moment=_moment(board))
    elif board.phase == "propose":
        stage = f"Quest {len(board.quests) + 1}, team {board.rejections + 1} of {MAX_PROPOSALS}"
        stakes = " It takes two fails to sink this quest." if board.threshold == 2 else ""
        state.narrate(f"{stage}: seat {board.leader} picks {board.team_size}.{stakes}", moment=_moment(board))


def question(known: Knowledge) -> str:
    board = known.board
    if known.aside == "speak":
        return "Say something to the table, such as 'B is Evil.'"
    if known.aside:
        return f"Before the roles are shown, name the {board.rules.evil} seats that you take to be Evil."
    if board.phase == "propose":
        return f"You lead. Name {board.team_size} seats for the quest. You are seat {known.sight.seat}."
    if board.phase == "vote":
        return f"Do you approve of {_seats(board.team)}? Answer {APPROVE} or {REJECT}."
    if board.phase == "quest":
        return f"You are on the quest. Play {SUCCESS}" + (
            f" or {FAIL}." if known.is_evil else ": Good has no other card."
        )
    return f"Which of {_seats(known.unmarked)} is Merlin?"
