"""Scripted players. They reason about seats, and so play the same game in either view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from random import Random

from selfplay.core.forms import Choice
from selfplay.core.game import Decision
from selfplay.games.avalon.brief import CLASS_ORDER, seat_classes, standings
from selfplay.games.avalon.forms import APPROVE, FAIL, REJECT, SUCCESS
from selfplay.games.avalon.rules import Knowledge, Quest, Rules, Team
from selfplay.games.avalon.transcript import names


@lru_cache(maxsize=16384)
def _likeliest_good_teams(rules: Rules, seat: int, quests: tuple[Quest, ...]) -> tuple[Team, ...]:
    """A Servant's best teams, given every placement of Evil that fits the fails shown."""
    others = [other for other in range(rules.players) if other != seat]
    placements = [
        evil
        for evil in map(set, combinations(others, rules.evil))
        if all(len(evil.intersection(quest.team)) >= quest.fails for quest in quests)
    ]
    teams = combinations(range(rules.players), rules.team_size(len(quests)))
    support = {team: sum(evil.isdisjoint(team) for evil in placements) for team in teams}
    most = max(support.values())
    best = [team for team, count in support.items() if count == most]
    unfailed = [set(quest.team) for quest in quests if not quest.fails]
    trusted = max(unfailed, key=len) if unfailed else set()
    inside = [team for team in best if trusted.issuperset(team)]
    around = [team for team in best if trusted.issubset(team)]
    return tuple(inside or around or best)


def _favourite_teams(known: Knowledge) -> Sequence[Team]:
    (seat, role, evil, _), board = known.sight, known.board
    if role != "merlin" and not known.is_evil:
        return _likeliest_good_teams(board.rules, seat, board.quests)
    allies = min(board.threshold - 1, len(evil)) if known.is_evil else 0
    return [
        tuple(sorted((seat, *accomplices, *rest)))
        for accomplices in combinations(evil, allies)
        for rest in combinations(known.unmarked, board.team_size - 1 - allies)
    ]


def _approves(known: Knowledge) -> bool:
    board = known.board
    if known.is_evil:
        return known.evil_aboard(board.team) >= board.threshold
    if known.sight.role == "merlin":
        return known.evil_aboard(board.team) == 0
    return board.team in _favourite_teams(known)


def _fails(known: Knowledge) -> bool:
    aboard = known.evil_aboard(known.board.team)
    leaves_it_to_the_assassin = known.sight.role != "assassin" and aboard == known.board.rules.evil == 2
    return known.is_evil and aboard >= known.board.threshold and not leaves_it_to_the_assassin


def _anyone(known: Knowledge) -> Team:
    return known.unmarked


def _never_fooled(known: Knowledge) -> Team:
    return tuple(seat for seat in known.unmarked if not known.evil_teams_approved(seat)) or known.unmarked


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
    """Plays as AvalonBench's naive players do: it never talks, and by default reads nothing into ballots."""

    suspects: Callable[[Knowledge], Team] = _anyone
    good_approves_fifth: bool = False

    def __call__(self, decision: Decision, seed: int) -> str:
        known: Knowledge = decision.knowledge
        phase = known.board.phase
        if phase == "vote":
            yields = self.good_approves_fifth and known.board.last_proposal and not known.is_evil
            return APPROVE if yields or _approves(known) else REJECT
        if phase == "quest":
            return FAIL if _fails(known) else SUCCESS
        candidates = _favourite_teams(known) if phase == "propose" else [(seat,) for seat in self.suspects(known)]
        if isinstance(decision.form, Choice) and decision.form.classes:
            return _next_pick(known, candidates, Random(seed))
        return names(Random(seed).choice(candidates))


BOTS = {
    "naive": NaiveBot(),
    "yielding": NaiveBot(good_approves_fifth=True),
    "vote_reader": NaiveBot(suspects=_never_fooled),
}
