"""The brief view: a digest for one decision, with seats replaced by classes relative to the reader.

A brief lists and counts facts that the seat knows; it holds no advice. Every distinct brief is paid for in
tokens at every step, so what varies most comes last, and a fact is left out unless play needs it.
"""

from collections.abc import Mapping
from functools import cache, lru_cache

from selfplay.core.forms import Choice
from selfplay.core.game import Messages
from selfplay.games.avalon.rules import Knowledge, Quest, Rules, Team

# A seat's quest record, from fewest lost quests to most.
RECORDS = ("clean", "new", "mixed", "lost", "twice")
RECORD_LEGEND = "Quest records: clean (only won), new (none), mixed (won and lost), lost (one lost), twice (two lost)."
APPROVALS = ("never", "once", "often")

Classes = Mapping[str, Team]


@lru_cache(maxsize=4096)
def _records(quests: tuple[Quest, ...], players: int) -> tuple[int, ...]:
    """Each seat's index into RECORDS."""
    records = []
    for seat in range(players):
        results = [quest.lost for quest in quests if seat in quest.team]
        lost, won = sum(results), not all(results)
        records.append(4 if lost > 1 else 2 * lost + (not won))
    return tuple(records)


def _classes(labels: Mapping[int, str], order: tuple[str, ...]) -> Classes:
    return {
        name: tuple(seat for seat, label in labels.items() if label == name)
        for name in order
        if name in labels.values()
    }


def _reads_records(known: Knowledge) -> bool:
    """Servants and Percival are shown no Evil seat, so quest records are all that they have to go by."""
    return known.sight.role in ("servant", "percival")


def seat_classes(known: Knowledge) -> Classes:
    """The seats that can be picked now, for a team or by the Assassin, by class."""
    (seat, _, evil, mages), board = known.sight, known.board
    if board.phase == "assassinate":
        return _classes({s: APPROVALS[min(known.evil_teams_approved(s), 2)] for s in known.unmarked}, APPROVALS)
    records = _records(board.quests, board.rules.players)
    by_record, marked = _reads_records(known), "ally" if known.is_evil else "evil"

    def label(other: int) -> str:
        if other == seat:
            return "me"
        if other in evil:
            return marked
        if other in mages:
            return "mage"
        return RECORDS[records[other]] if by_record else "other"

    free = (other for other in range(board.rules.players) if other not in known.picked)
    return _classes({other: label(other) for other in free}, ("me", "mage", *RECORDS, "other", marked))


@cache
def class_choice(names: tuple[str, ...]) -> Choice:
    return Choice(names, classes=True)


@cache
def _introduction(rules: Rules, role: str, by_record: bool) -> str:
    legend = f" {RECORD_LEGEND}" if by_record else ""
    return f"Avalon: {rules.players - rules.evil} Good, {rules.evil} Evil. You are {role.title()}.{legend}"


def _vote(known: Knowledge) -> str:
    (seat, _, evil, mages), board = known.sight, known.board
    text = "Vote yes or no."
    if board.last_proposal and not board.rules.fifth_team_forced:
        text += " Fifth team."
    text += " You are aboard." if seat in board.team else " You are left out."
    if not _reads_records(known):
        return f"{text} {'Allies' if known.is_evil else 'Evil'} aboard: {sum(s in evil for s in board.team)}"
    if mages:
        text += f" Mages aboard: {sum(s in mages for s in board.team)}."
    records = _records(board.quests, board.rules.players)
    aboard = max(records[s] for s in board.team if s != seat)
    left_out = min(record for s, record in enumerate(records) if s != seat and s not in board.team)
    return f"{text} Worst other aboard, best other left out: {RECORDS[aboard]}, {RECORDS[left_out]}"


def _card(known: Knowledge) -> str:
    if not known.is_evil:
        return "Play your card: pass"
    allies, lost = known.evil_aboard(known.board.team) - 1, known.board.quests_lost
    return f"Play pass or fail. Allies aboard: {allies}. Quests failed: {lost}"


def _question(known: Knowledge) -> str:
    board = known.board
    if board.phase == "assassinate":
        names = " ".join(seat_classes(known))
        return f"Shoot Merlin. Pick a seat by how often it approved a team with Evil aboard: {names}"
    stakes = "This quest takes two fails. " if board.threshold == 2 else ""
    if board.phase == "propose":
        return f"{stakes}Add to your team one of: {' '.join(seat_classes(known))}"
    return stakes + (_vote(known) if board.phase == "vote" else _card(known))


def render(known: Knowledge) -> Messages:
    return [
        {"role": "system", "content": _introduction(known.board.rules, known.sight.role, _reads_records(known))},
        {"role": "user", "content": _question(known)},
    ]
