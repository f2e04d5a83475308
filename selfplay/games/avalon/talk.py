"""The claims in table talk, as the bots and the brief read them."""

import re
from collections import Counter
from functools import lru_cache

from selfplay.games.avalon.rules import SEAT_NAMES, Knowledge, Statement

ACCUSE, TRUST, NOTHING = "accuse", "trust", "nothing"

_SEAT = rf"(?-i:([{SEAT_NAMES}]))\b(?! (?:am|was|have|will|can|do)\b)"
_CLAIMS = (
    (rf"\b{_SEAT} is(?:n't| not)? (?:evil|lying|a traitor)\b|\b(?:suspect|accuse|distrust) {_SEAT}", 1),
    (rf"\b{_SEAT} is(?:n't| not)? (?:good|loyal)\b|\b(?:trust|vouch for) {_SEAT}", -1),
)
_NEGATION = re.compile(r"\b(not|never|no longer|cannot)\b|n't\b", re.IGNORECASE)


def sentence(kind: str, seat: int | None = None) -> str:
    return (
        "I have nothing to add." if seat is None else f"{SEAT_NAMES[seat]} is {'Evil' if kind == ACCUSE else 'Good'}."
    )


@lru_cache(maxsize=4096)
def claims_in(text: str) -> dict[int, int]:
    """By seat: 1 for an accusation, -1 for a word in its favour."""
    return {
        SEAT_NAMES.index("".join(found)): -sign if _NEGATION.search(clause) else sign
        for clause in re.split(r"[,.;!?]| but | and ", text)
        for rule, sign in _CLAIMS
        for found in re.findall(rule, clause, re.IGNORECASE)
    }


def stances(talk: tuple[Statement, ...]) -> dict[tuple[int, int], int]:
    """Each speaker's latest word on each other seat. Saying it again adds nothing."""
    return {(own.seat, about): sign for own in talk for about, sign in claims_in(own.text).items() if about != own.seat}


def most_accused(known: Knowledge) -> int | None:
    return _most_accused(known.talk, known.sight.seat, known.board.rules.players) if known.talk else None


@lru_cache(maxsize=1024)
def _most_accused(talk: tuple[Statement, ...], listener: int, players: int) -> int | None:
    """The one seat that the others accuse most, net of those who vouch for it. The listener's accusers do not count."""
    said, scores = stances(talk), Counter[int]()
    for (speaker, about), sign in said.items():
        if listener not in (speaker, about) and about < players and said.get((speaker, listener)) != 1:
            scores[about] += sign
    (seat, most), (_, second), *_ = [*scores.most_common(2), (None, 0), (None, 0)]
    return seat if most > max(second, 0) else None
