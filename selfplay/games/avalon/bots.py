"""Scripted players. They reason about seats, and so play the same game in either view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from random import Random

from selfplay.core.decision import Decision
from selfplay.core.forms import Choice
from selfplay.games.avalon import compact
from selfplay.games.avalon.brief import CLASS_ORDER, seat_classes, standings
from selfplay.games.avalon.forms import APPROVE, FAIL, REJECT, SUCCESS
from selfplay.games.avalon.listening import beliefs, insight
from selfplay.games.avalon.rules import QUESTS_TO_WIN, Knowledge, Quest, Rules, Team, servant_in
from selfplay.games.avalon.talk import ACCUSE, NOTHING, TRUST, Record, placements, records_heard, sentence
from selfplay.games.avalon.transcript import names

SPEAKS = 0.5
"""The chance of making a claim is the same for all, so that it betrays no role."""
SHARPNESS = 1.5
"""At 1 a Merlin who gives Evil away wins as often as a silent one, and far above it he can never afford a hint."""

Records = tuple[Record, ...]


@lru_cache(maxsize=16384)
def _likeliest_good_teams(rules: Rules, seat: int, quests: tuple[Quest, ...], heard: Records) -> tuple[Team, ...]:
    weights = beliefs(rules, seat, quests, heard).items()
    teams = combinations(range(rules.players), rules.team_size(len(quests)))
    support = {team: sum(weight for evil, weight in weights if evil.isdisjoint(team)) for team in teams}
    most = max(support.values())
    best = [team for team, count in support.items() if count == most]
    unfailed = [set(quest.team) for quest in quests if not quest.fails]
    trusted = max(unfailed, key=len) if unfailed else set()
    inside = [team for team in best if trusted.issuperset(team)]
    around = [team for team in best if trusted.issubset(team)]
    return tuple(inside or around or best)


def _favourite_teams(known: Knowledge, heard: Records) -> Sequence[Team]:
    (seat, role, evil, _), board = known.sight, known.board
    if role != "merlin" and not known.is_evil:
        return _likeliest_good_teams(board.rules, seat, board.quests, heard)
    allies = min(board.threshold - 1, len(evil)) if known.is_evil else 0
    return [
        tuple(sorted((seat, *accomplices, *rest)))
        for accomplices in combinations(evil, allies)
        for rest in combinations(known.unmarked, board.team_size - 1 - allies)
    ]


def _approves(known: Knowledge, heard: Records) -> bool:
    board = known.board
    if known.is_evil:
        return known.evil_aboard(board.team) >= board.threshold
    if known.sight.role == "merlin":
        return known.evil_aboard(board.team) == 0
    return board.team in _favourite_teams(known, heard)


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


def _likeliest_evil(known: Knowledge, heard: Records) -> list[Team]:
    """A Servant's guess is the placement that has most seats right on average."""
    weights = beliefs(known.board.rules, known.sight.seat, known.board.quests, heard)
    support = {
        tuple(sorted(guess)): sum(weight * len(guess & evil) for evil, weight in weights.items()) for guess in weights
    }
    return [team for team, count in support.items() if count == max(support.values())]


def _target(known: Knowledge, suspects: Team, rng: Random) -> int:
    """Draw the target by its insight. Always shooting the best informed would let a Servant's one guess save Merlin."""
    odds = insight(known)
    return rng.choices(suspects, [odds[seat] ** SHARPNESS for seat in suspects])[0]


def _table_is_misled(known: Knowledge) -> bool:
    """Tell whether Evil needs one more quest, and every other Good seat may send it a team to fail."""
    board = known.board
    if board.quests_lost < QUESTS_TO_WIN - 1 or board.phase != "propose":
        return False
    servants = (known._replace(sight=servant_in(seat)) for seat in known.unmarked)
    return all(any(map(known.evil_aboard, _favourite_teams(s, records_heard(s)))) for s in servants)


def _claim(known: Knowledge, rng: Random) -> tuple[str, int | None]:
    """Every seat says what the quests prove if it is Good itself. Merlin gives more away only to save the match."""
    if known.sight.role == "merlin" and known.sight.evil and _table_is_misled(known):
        return ACCUSE, rng.choice(known.sight.evil)
    if rng.random() >= SPEAKS:
        return NOTHING, None
    fitting = placements(known.board.rules, servant_in(known.sight.seat), known.board.quests)
    others = [seat for seat in range(known.board.rules.players) if seat != known.sight.seat and fitting]
    proven: list[tuple[str, int | None]] = [(ACCUSE, s) for s in others if all(s in evil for evil in fitting)]
    proven += [(TRUST, seat) for seat in others if not any(seat in evil for evil in fitting)]
    return rng.choice(proven or [(NOTHING, None)])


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


def one_of(decision: Decision, candidates: Sequence[Team], seed: int) -> str:
    """Draw one of the sets of seats, and name it as the view wants."""
    known: Knowledge = decision.knowledge
    if isinstance(decision.form, Choice) and decision.form.classes:
        return _next_pick(known, candidates, Random(seed))
    team = Random(seed).choice(candidates)
    return compact.names(known, team) if known.board.rules.relative_names else names(team)


@dataclass(frozen=True)
class NaiveBot:
    """Plays as AvalonBench's naive players do: by default it ignores ballots and talk."""

    suspects: Callable[[Knowledge], Team] = _anyone
    good_approves_fifth: bool = False
    talks: bool = False

    def __call__(self, decision: Decision, seed: int) -> str:
        known: Knowledge = decision.knowledge
        phase, heard = known.aside or known.board.phase, records_heard(known) if self.talks else ()
        if phase == "speak":
            return _statement(decision, *(_claim(known, Random(seed)) if self.talks else (NOTHING, None)))
        if phase == "vote":
            yields = self.good_approves_fifth and known.board.last_proposal and not known.is_evil
            return APPROVE if yields or _approves(known, heard) else REJECT
        if phase == "quest":
            return FAIL if _fails(known) else SUCCESS
        if phase == "assassinate":
            candidates: Sequence[Team] = [(seat,) for seat in self.suspects(known)]
            if self.talks:
                candidates = [(_target(known, self.suspects(known), Random(seed)),)]
        else:
            candidates = (_favourite_teams if phase == "propose" else _likeliest_evil)(known, heard)
        return one_of(decision, candidates, seed)


BOTS = {
    "naive": NaiveBot(),
    "yielding": NaiveBot(good_approves_fifth=True),
    "vote_reader": NaiveBot(suspects=_never_fooled),
    "talker": NaiveBot(talks=True),
}
