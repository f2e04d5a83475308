"""Scripted players. They reason about seats, and so play the same game in either view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from random import Random

from selfplay.core.decision import Decision
from selfplay.core.forms import Choice
from selfplay.games.avalon.brief import CLASS_ORDER, seat_classes, standings
from selfplay.games.avalon.forms import APPROVE, FAIL, REJECT, SUCCESS
from selfplay.games.avalon.rules import Knowledge, Quest, Rules, Team
from selfplay.games.avalon.talk import ACCUSE, NOTHING, TRUST, most_accused, sentence, stances
from selfplay.games.avalon.transcript import names

SPEAKS, EVIL_SPEAKS = {"merlin": 0.1, "servant": 0.5, "percival": 0.5}, 0.05
"""The chance of making a claim. A Merlin who says more is shot more often."""


def _placements(rules: Rules, seat: int, quests: tuple[Quest, ...], accused: int | None) -> list[set[int]]:
    """Where Evil may sit, given the fails shown. An accusation is believed unless the quests rule it out."""
    others = [other for other in range(rules.players) if other != seat]
    fitting = [
        evil
        for evil in map(set, combinations(others, rules.evil))
        if all(len(evil.intersection(quest.team)) >= quest.fails for quest in quests)
    ]
    return [evil for evil in fitting if accused in evil] or fitting


@lru_cache(maxsize=16384)
def _likeliest_good_teams(rules: Rules, seat: int, quests: tuple[Quest, ...], accused: int | None) -> tuple[Team, ...]:
    placements = _placements(rules, seat, quests, accused)
    teams = combinations(range(rules.players), rules.team_size(len(quests)))
    support = {team: sum(evil.isdisjoint(team) for evil in placements) for team in teams}
    most = max(support.values())
    best = [team for team, count in support.items() if count == most]
    unfailed = [set(quest.team) for quest in quests if not quest.fails]
    trusted = max(unfailed, key=len) if unfailed else set()
    inside = [team for team in best if trusted.issuperset(team)]
    around = [team for team in best if trusted.issubset(team)]
    return tuple(inside or around or best)


def _favourite_teams(known: Knowledge, accused: int | None) -> Sequence[Team]:
    (seat, role, evil, _), board = known.sight, known.board
    if role != "merlin" and not known.is_evil:
        return _likeliest_good_teams(board.rules, seat, board.quests, accused)
    allies = min(board.threshold - 1, len(evil)) if known.is_evil else 0
    return [
        tuple(sorted((seat, *accomplices, *rest)))
        for accomplices in combinations(evil, allies)
        for rest in combinations(known.unmarked, board.team_size - 1 - allies)
    ]


def _approves(known: Knowledge, accused: int | None) -> bool:
    board = known.board
    if known.is_evil:
        return known.evil_aboard(board.team) >= board.threshold
    if known.sight.role == "merlin":
        return known.evil_aboard(board.team) == 0
    return board.team in _favourite_teams(known, accused)


def _fails(known: Knowledge) -> bool:
    aboard = known.evil_aboard(known.board.team)
    if known.is_evil and aboard == known.board.rules.evil == 2:
        return _is_senior(known)  # two fails would give both away
    return known.is_evil and aboard >= known.board.threshold


def _is_senior(known: Knowledge) -> bool:
    """Of two Evil seats it is the one whose role the cast lists first, or of two Minions the first at the table."""
    first, second = known.board.rules.cast[-2:]
    return known.sight.role == first and (first != second or known.sight.seat < known.sight.evil[0])


def _anyone(known: Knowledge) -> Team:
    return known.unmarked


def _never_fooled(known: Knowledge) -> Team:
    return tuple(seat for seat in known.unmarked if not known.evil_teams_approved(seat)) or known.unmarked


def _likeliest_evil(known: Knowledge, accused: int | None) -> list[Team]:
    """A Servant's guess: the seats that are Evil in the most placements."""
    placements = _placements(known.board.rules, known.sight.seat, known.board.quests, accused)
    support = {tuple(sorted(own)): sum(len(own & other) for other in placements) for own in placements}
    return [team for team, count in support.items() if count == max(support.values())]


def _accurate_accusers(known: Knowledge) -> Team:
    hits = dict.fromkeys(known.unmarked, 0)
    for (speaker, about), sign in stances(known.talk).items():
        if speaker in hits:
            hits[speaker] += sign * (1 if known.evil_aboard((about,)) else -1)
    return tuple(seat for seat, count in hits.items() if count == max(hits.values()))


def _claim(known: Knowledge, rng: Random) -> tuple[str, int | None]:
    """Now and then Merlin accuses truly, Evil falsely, and a Servant on the evidence, which is Merlin's cover."""
    if rng.random() >= SPEAKS.get(known.sight.role, EVIL_SPEAKS):
        return NOTHING, None
    if known.is_evil or known.sight.role == "merlin":
        accusable = known.unmarked if known.is_evil else known.sight.evil
        return (ACCUSE, rng.choice(accusable)) if accusable else (NOTHING, None)
    placements = _placements(known.board.rules, known.sight.seat, known.board.quests, None)
    if cleared := set(known.unmarked).difference(*placements):
        return TRUST, rng.choice(sorted(cleared))
    grounds = most_accused(known) is not None or known.board.quests_lost
    return (ACCUSE, rng.choice(rng.choice(_likeliest_evil(known, most_accused(known))))) if grounds else (NOTHING, None)


def _statement(decision: Decision, kind: str, seat: int | None) -> str:
    if not isinstance(decision.form, Choice):
        return sentence(kind, seat)
    classes = seat_classes(decision.knowledge).items()
    return next((f"{kind} {name}@{seat}" for name, seats in classes if seat in seats), NOTHING)


def _next_pick(known: Knowledge, candidates: Sequence[Team], rng: Random) -> str:
    """Name one more member, so that the finished team is uniform over `candidates`.

    Members are named in the order of their classes, which leaves an imitator no noise but the choice itself.
    """
    ranks = [CLASS_ORDER.index(label) for label in standings(known)]
    ordered = [tuple(sorted(team, key=ranks.__getitem__)) for team in candidates]
    class_of = {seat: name for name, seats in seat_classes(known).items() for seat in seats}
    done = len(known.picked)
    seat = rng.choice([team[done] for team in ordered if team[:done] == known.picked] or list(class_of))
    return f"{class_of[seat]}@{seat}"


@dataclass(frozen=True)
class NaiveBot:
    """Plays as AvalonBench's naive players do: by default it ignores ballots and talk."""

    suspects: Callable[[Knowledge], Team] = _anyone
    good_approves_fifth: bool = False
    talks: bool = False

    def __call__(self, decision: Decision, seed: int) -> str:
        known: Knowledge = decision.knowledge
        phase, accused = known.aside or known.board.phase, most_accused(known) if self.talks else None
        if phase == "speak":
            return _statement(decision, *(_claim(known, Random(seed)) if self.talks else (NOTHING, None)))
        if phase == "vote":
            yields = self.good_approves_fifth and known.board.last_proposal and not known.is_evil
            return APPROVE if yields or _approves(known, accused) else REJECT
        if phase == "quest":
            return FAIL if _fails(known) else SUCCESS
        if phase == "assassinate":
            candidates: Sequence[Team] = [(seat,) for seat in self.suspects(known)]
        else:
            candidates = (_favourite_teams if phase == "propose" else _likeliest_evil)(known, accused)
        if isinstance(decision.form, Choice) and decision.form.classes:
            return _next_pick(known, candidates, Random(seed))
        return names(Random(seed).choice(candidates))


BOTS = {
    "naive": NaiveBot(),
    "yielding": NaiveBot(good_approves_fifth=True),
    "vote_reader": NaiveBot(suspects=_never_fooled),
    "talker": NaiveBot(suspects=_accurate_accusers, talks=True),
}
