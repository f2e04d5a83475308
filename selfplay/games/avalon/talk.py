"""The claims in table talk, and each speaker's record of them, as the bots and the brief read them."""

import re
from collections.abc import Iterable, Set
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from selfplay.core.speech import spoken
from selfplay.games.avalon.rules import EVIL_ROLES, SEAT_NAMES, Knowledge, Quest, Rules, Sight, Statement, servant_in

ACCUSE, TRUST, NOTHING = "accuse", "trust", "nothing"

_SEAT = rf"(?-i:([{SEAT_NAMES}]))\b(?! (?:am|was|have|will|can|do)\b)"
_CLAIMS = (
    (rf"\b{_SEAT} is(?:n't| not)? (?:evil|lying|a traitor)\b|\b(?:suspect|accuse|distrust) {_SEAT}", 1),
    (rf"\b{_SEAT} is(?:n't| not)? (?:good|loyal)\b|\b(?:trust|vouch for) {_SEAT}", -1),
)
_NEGATION = re.compile(r"\b(not|never|no longer|cannot)\b|n't\b", re.IGNORECASE)

Placement = frozenset[int]
"""The seats of all of Evil, in one of the ways that it may sit."""


def sentence(kind: str, seat: int | None = None) -> str:
    return (
        "I have nothing to add." if seat is None else f"{SEAT_NAMES[seat]} is {'Evil' if kind == ACCUSE else 'Good'}."
    )


@lru_cache(maxsize=4096)
def claims_in(text: str) -> dict[int, int]:
    """Return 1 for each seat that `text` accuses and -1 for each that it vouches for, in time linear in its length."""
    claims = {}
    for clause in re.split(r"[,.;!?]| but | and ", spoken(text, len(text))):
        polarity = -1 if _NEGATION.search(clause) else 1
        for rule, sign in _CLAIMS:
            for found in re.findall(rule, clause, re.IGNORECASE):
                claims[SEAT_NAMES.index("".join(found))] = polarity * sign
    return claims


class Record(NamedTuple):
    """This is all that one speaker has claimed. A retraction adds to it and erases nothing."""

    speaker: int
    accused: frozenset[int] = frozenset()
    trusted: frozenset[int] = frozenset()

    def after(self, text: str, players: int) -> "Record":
        claims = [(seat, sign) for seat, sign in claims_in(text).items() if seat < players]
        accused, trusted = ({seat for seat, sign in claims if sign == wanted} for wanted in (1, -1))
        return Record(self.speaker, self.accused | accused, self.trusted | trusted)

    def is_true(self, evil: Set[int]) -> bool:
        return self.accused <= evil and self.trusted.isdisjoint(evil)


def records_heard(known: Knowledge) -> tuple[Record, ...]:
    """Return the record of each other seat that has made a claim."""
    return tuple(r for r in _records(known.talk, known.board.rules.players) if r.speaker != known.sight.seat)


@lru_cache(maxsize=1024)
def _records(talk: tuple[Statement, ...], players: int) -> tuple[Record, ...]:
    records = [Record(seat) for seat in range(players)]
    for _, seat, text in talk:
        if claims_in(text):
            records[seat] = records[seat].after(text, players)
    return tuple(record for record in records if record.accused or record.trusted)


@lru_cache(maxsize=4096)
def placements(rules: Rules, sight: Sight, quests: tuple[Quest, ...]) -> tuple[Placement, ...]:
    """List where Evil may sit, by what the seat was shown and the fails on the quests."""
    return tuple(
        evil
        for evil in map(frozenset, combinations(range(rules.players), rules.evil))
        if (sight.seat in evil) == (sight.role in EVIL_ROLES)
        and evil.issuperset(sight.evil)
        and len(evil.intersection(sight.mages)) == len(sight.mages[1:])
        and all(len(evil.intersection(quest.team)) >= quest.fails for quest in quests)
    )


def mistaken(records: Iterable[Record], evil: Placement) -> int:
    """Count the speakers who, if Evil sits so, are Good and yet have said something false."""
    return sum(record.speaker not in evil and not record.is_true(evil) for record in records)


def accused_seats(known: Knowledge) -> frozenset[int]:
    """Return both sides of each open accusation, but only the accuser if the quests or its own words refute it."""
    return _accused_seats(known.board.rules, known.sight.seat, known.board.quests, records_heard(known))


@lru_cache(maxsize=4096)
def _accused_seats(rules: Rules, seat: int, quests: tuple[Quest, ...], records: tuple[Record, ...]) -> frozenset[int]:
    seats: set[int] = set()
    for record in records:
        if_good = [evil for evil in placements(rules, servant_in(seat), quests) if record.speaker not in evil]
        if not any(map(record.is_true, if_good)):
            seats.add(record.speaker)
        elif unproven := {about for about in record.accused for evil in if_good if about not in evil}:
            seats |= {record.speaker, *unproven}
    return frozenset(seats)
