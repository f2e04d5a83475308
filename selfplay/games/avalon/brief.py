"""The brief view: a digest for one decision, with seats replaced by classes relative to the reader.

A brief lists and counts facts that the seat knows; it holds no advice. Every distinct brief is paid for in
tokens at every step, so what varies most comes last, and a fact is left out unless play needs it.
"""

from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from types import MappingProxyType

from selfplay.core.decision import Messages, chat
from selfplay.core.forms import Choice
from selfplay.games.avalon.rules import Board, Knowledge, Quest, Rules, Sight, Team
from selfplay.games.avalon.talk import ACCUSE, NOTHING, TRUST, accused_seats

RECORDS = ("won", "new", "lost")
RECORD_LEGEND = "Seats: won (a quest), new (no quest), lost (every quest), again (repeats a lost team)."
BACKER_LEGEND = "A backer voted for a lost team without being on it."
ACCUSED_LEGEND = "An accused seat is on either side of an open accusation, or has been proved wrong."
_STANDINGS = tuple(f"{mark}{record}" for record in RECORDS for mark in ("", "accused-"))
CLASS_ORDER = ("me", "mage", *_STANDINGS, "again", "backer", "never", "other", "ally", "evil")

Classes = Mapping[str, Team]
_NOBODY = frozenset[int]()


@lru_cache(maxsize=4096)
def _records(quests: tuple[Quest, ...], players: int) -> tuple[str, ...]:
    results = [[quest.lost for quest in quests if seat in quest.team] for seat in range(players)]
    return tuple("new" if not lost else "lost" if all(lost) else "won" for lost in results)


def _reads_records(known: Knowledge) -> bool:
    """Servants and Percival are shown no Evil seat, so quest records are all that they have to go by."""
    return known.sight.role in ("servant", "percival")


def _repeats_lost_team(known: Knowledge, team: Team) -> bool:
    members = {known.sight.seat, *team}
    return any(quest.lost and members.issuperset(quest.team) for quest in known.board.quests)


def _backers(known: Knowledge) -> frozenset[int]:
    board = known.board
    if not (board.rules.brief_shows_backers and board.quests_lost):
        return _NOBODY
    sent = (proposal for proposal in board.proposals if proposal.sent)
    lost = [proposal for proposal, quest in zip(sent, board.quests, strict=False) if quest.lost]
    backers = {seat for _, team, ballots, _ in lost for seat, yes in enumerate(ballots) if yes and seat not in team}
    return frozenset(backers - {known.sight.seat})


def standings(known: Knowledge) -> list[str]:
    """Each seat's class, before regard to any team."""
    seat, _, evil, mages = known.sight
    players = known.board.rules.players
    labels = list(_records(known.board.quests, players)) if _reads_records(known) else ["other"] * players
    for accused in accused_seats(known) if known.talk and _reads_records(known) else ():
        labels[accused] = f"accused-{labels[accused]}"  # talk must not be able to hide a seat's record
    for other in evil:
        labels[other] = "ally" if known.is_evil else "evil"
    for other in mages:
        labels[other] = "mage"
    labels[seat] = "me"
    return labels


def _in_order(labels: Iterable[str]) -> list[str]:
    return sorted(labels, key=CLASS_ORDER.index)


def seat_classes(known: Knowledge) -> Classes:
    """The seats that can be picked now, for a team, a claim or a guess, or by the Assassin, by class."""
    board = known.board
    if board.phase == "propose" and not (known.aside or known.talk):
        backers = _backers(known) if known.picked and _reads_records(known) else _NOBODY
        return _classes_by_quests(known.sight, board.rules, board.quests, known.picked, backers)
    return _classes(known, _backers(known))


@lru_cache(maxsize=16384)
def _classes_by_quests(
    sight: Sight, rules: Rules, quests: tuple[Quest, ...], picked: Team, backers: frozenset[int]
) -> Classes:
    """Each pick asks for its classes several times, and most picks depend on no more than this."""
    return MappingProxyType(_classes(Knowledge(sight, Board(rules, sight.seat, quests=quests), picked=picked), backers))


def _classes(known: Knowledge, backers: frozenset[int]) -> Classes:
    if known.aside:
        labels = {s: label for s, label in enumerate(standings(known)) if label != "me" and s not in known.picked}
    elif known.board.phase == "assassinate":
        labels = {seat: "other" if known.evil_teams_approved(seat) else "never" for seat in known.unmarked}
    else:
        labels = {seat: label for seat, label in enumerate(standings(known)) if seat not in known.picked}
        for seat, label in labels.items() if _reads_records(known) else ():
            if label != "me" and not known.picked:
                labels[seat] = "other"  # the first pick only settles whether the leader goes
            elif label != "me" and _repeats_lost_team(known, (*known.picked, seat)):
                labels[seat] = "again"
            elif seat in backers:
                labels[seat] = "backer"
    classes: dict[str, Team] = dict.fromkeys(_in_order(set(labels.values())), ())
    for seat, label in labels.items():
        classes[label] += (seat,)
    return classes


def statement_classes(known: Knowledge) -> Classes:
    claims = {f"{kind} {name}": seats for kind in (ACCUSE, TRUST) for name, seats in seat_classes(known).items()}
    return {NOTHING: (), **claims}


@cache
def class_choice(names: tuple[str, ...]) -> Choice:
    return Choice(names, classes=True)


@cache
def _introduction(rules: Rules, role: str, by_record: bool) -> str:
    legend = f" {RECORD_LEGEND}" if by_record else ""
    legend += f" {BACKER_LEGEND}" if by_record and rules.brief_shows_backers else ""
    legend += f" {ACCUSED_LEGEND}" if by_record and rules.talk else ""
    return f"Avalon: {rules.players - rules.evil} Good, {rules.evil} Evil. You are {role.title()}.{legend}"


def _pick(known: Knowledge) -> str:
    menu = " ".join(seat_classes(known))
    if not _reads_records(known):
        return f"Add to your team one of: {menu}"
    labels = standings(known)
    return f"Team: {' '.join(_in_order(labels[seat] for seat in known.picked)) or 'empty'}. Add: {menu}"


def _vote(known: Knowledge) -> str:
    (seat, _, evil, _), board = known.sight, known.board
    text = "Vote yes or no."
    if board.last_proposal and not board.rules.fifth_team_forced:
        text += " Fifth team."
    text += " You are aboard" if seat in board.team else " You are left out"
    if not _reads_records(known):
        return f"{text}. {'Allies' if known.is_evil else 'Evil'} aboard: {sum(other in evil for other in board.team)}"
    if seat not in board.team:
        return text
    if _repeats_lost_team(known, board.team):
        return f"{text} a lost team again"
    if not _backers(known).isdisjoint(board.team):
        return f"{text} with a backer"
    labels = standings(known)
    aboard = _in_order(labels[other] for other in board.team if other != seat)
    left_out = _in_order(label for other, label in enumerate(labels) if other not in board.team)
    return f"{text}. Left out: {left_out[0]} or below. With you: {' '.join(aboard)}"


def _card(known: Knowledge) -> str:
    if not known.is_evil:
        return "Play your card: pass"
    allies, lost = known.evil_aboard(known.board.team) - 1, known.board.quests_lost
    return f"Play pass or fail. Allies aboard: {allies}. Quests failed: {lost}"


def _question(known: Knowledge) -> str:
    board = known.board
    if known.aside:
        asked = (
            f"Say {NOTHING}, or {ACCUSE} or {TRUST}" if known.aside == "speak" else "The match is over. Name as Evil"
        )
        return f"{asked} one of: {' '.join(seat_classes(known))}"
    if board.phase == "assassinate":
        menu = " ".join(name for name, seats in seat_classes(known).items() for _ in seats)
        return f"Shoot Merlin. Some seats never approved a team with Evil aboard. Targets: {menu}"
    stakes = "This quest takes two fails. " if board.threshold == 2 else ""
    return stakes + (_vote if board.phase == "vote" else _pick if board.phase == "propose" else _card)(known)


def render(known: Knowledge) -> Messages:
    return chat(_introduction(known.board.rules, known.sight.role, _reads_records(known)), _question(known))
