"""The rules of Avalon on immutable values: the public board, and what each role sees."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

EVIL_COUNT = {5: 2, 6: 2, 7: 3, 8: 3, 9: 3, 10: 4}
TEAM_SIZES = {
    5: (2, 3, 2, 3, 3),
    6: (2, 3, 4, 3, 4),
    7: (2, 3, 3, 4, 4),
    8: (3, 4, 4, 5, 5),
    9: (3, 4, 4, 5, 5),
    10: (3, 4, 4, 5, 5),
}
GOOD_ROLES = ("merlin", "percival", "servant")
EVIL_ROLES = ("assassin", "morgana", "mordred", "oberon", "minion")
QUESTS_TO_WIN = 3
MAX_PROPOSALS = 5
SEAT_NAMES = "ABCDEFGHIJ"  # letters, because many tokenizers spend two tokens on a space and a digit

GOOD_WINS, EVIL_QUESTS, EVIL_ASSASSINATION, EVIL_REJECTIONS = ENDINGS = (
    "good_quests",
    "evil_quests",
    "evil_assassination",
    "evil_rejections",
)

Team = tuple[int, ...]
Phase = Literal["propose", "vote", "quest", "assassinate"]


class Rules(NamedTuple):
    cast: tuple[str, ...]
    """The roles in play, in a fixed order that says nothing about seats."""
    fifth_team_forced: bool
    merlin_sees_oberon: bool
    brief_shows_backers: bool = False
    talk: bool = False
    shooter: str | None = "assassin"
    """This role shoots at Merlin. It is None in a cast without him."""
    relative_names: bool = False
    """Each seat names the others from where it sits, as the compact view does."""

    @property
    def players(self) -> int:
        return len(self.cast)

    @property
    def evil(self) -> int:
        return EVIL_COUNT[len(self.cast)]

    def team_size(self, quest: int) -> int:
        return TEAM_SIZES[len(self.cast)][quest]

    def threshold(self, quest: int) -> int:
        """The number of fail cards that sinks a quest, counted from 0."""
        return 2 if quest == 3 and len(self.cast) >= 7 else 1


def cast_for(players: int, special: Sequence[str], shooter: str | None = "assassin") -> tuple[str, ...]:
    """Merlin plays if there is a `shooter`. Servants and Minions fill the seats that are left."""
    cards = {*special, "merlin", shooter} if shooter else set(special)
    good, evil = ([role for role in side if role in cards] for side in (GOOD_ROLES, EVIL_ROLES))
    servants = players - EVIL_COUNT[players] - len(good)
    return (*good, *["servant"] * servants, *evil, *["minion"] * (EVIL_COUNT[players] - len(evil)))


class Proposal(NamedTuple):
    leader: int
    team: Team
    ballots: tuple[bool, ...]
    sent: bool


class Quest(NamedTuple):
    team: Team
    fails: int
    lost: bool


class Board(NamedTuple):
    """Everything public. Each move returns the next board."""

    rules: Rules
    leader: int
    phase: Phase = "propose"
    team: Team = ()
    rejections: int = 0
    proposals: tuple[Proposal, ...] = ()
    quests: tuple[Quest, ...] = ()
    ending: str | None = None

    @property
    def team_size(self) -> int:
        return self.rules.team_size(len(self.quests))

    @property
    def threshold(self) -> int:
        return self.rules.threshold(len(self.quests))

    @property
    def quests_lost(self) -> int:
        return sum(quest.lost for quest in self.quests)

    @property
    def last_proposal(self) -> bool:
        return self.rejections == MAX_PROPOSALS - 1

    def propose(self, team: Sequence[int]) -> "Board":
        return self._replace(phase="vote", team=tuple(sorted(team)))

    def vote(self, ballots: tuple[bool, ...]) -> "Board":
        sent = 2 * sum(ballots) > len(ballots) or (self.last_proposal and self.rules.fifth_team_forced)
        proposals = (*self.proposals, Proposal(self.leader, self.team, ballots, sent))
        leader = (self.leader + 1) % len(ballots)
        if sent:
            return Board(self.rules, leader, "quest", self.team, 0, proposals, self.quests)
        ending = EVIL_REJECTIONS if self.last_proposal else None
        return Board(self.rules, leader, "propose", (), self.rejections + 1, proposals, self.quests, ending)

    def quest(self, fails: int) -> "Board":
        quests = (*self.quests, Quest(self.team, fails, fails >= self.threshold))
        lost = sum(quest.lost for quest in quests)
        won = len(quests) - lost == QUESTS_TO_WIN
        phase: Phase = "assassinate" if won and self.rules.shooter else "propose"
        ending = EVIL_QUESTS if lost == QUESTS_TO_WIN else GOOD_WINS if won and not self.rules.shooter else None
        return Board(self.rules, self.leader, phase, (), 0, self.proposals, quests, ending)

    def assassinate(self, target_role: str) -> "Board":
        return self._replace(ending=EVIL_ASSASSINATION if target_role == "merlin" else GOOD_WINS)


class Sight(NamedTuple):
    """What a seat learns at the deal. Seats are in table order, which says nothing about roles."""

    seat: int
    role: str
    evil: Team
    """Other seats that it knows to be Evil."""
    mages: Team
    """For Percival: Merlin and Morgana, unlabelled."""


def servant_in(seat: int) -> Sight:
    return Sight(seat, "servant", (), ())


def sight_of(seat: int, roles: Sequence[str], rules: Rules) -> Sight:
    def others(*shown: str) -> Team:
        return tuple(other for other, role in enumerate(roles) if role in shown and other != seat)

    role = roles[seat]
    if role == "merlin":
        seen = ("assassin", "minion", "morgana", *(["oberon"] if rules.merlin_sees_oberon else []))
        return Sight(seat, role, others(*seen), ())
    if role == "percival":
        return Sight(seat, role, (), others("merlin", "morgana"))
    if role in ("servant", "oberon"):
        return Sight(seat, role, (), ())
    return Sight(seat, role, others("assassin", "minion", "morgana", "mordred"), ())


class Statement(NamedTuple):
    occasion: int
    """How many proposals had been voted on."""
    seat: int
    text: str


class Knowledge(NamedTuple):
    """All that a seat may know. Views and bots get this, never the state."""

    sight: Sight
    board: Board
    cards: tuple[bool, ...] = ()
    """Its own quest cards so far; True is a fail."""
    picked: Team = ()
    """The members that it has picked for the team it is putting together, or for its guess."""
    talk: tuple[Statement, ...] = ()
    aside: Literal["speak", "guess"] | None = None
    """What it is asked, if that is no move on the board."""

    @property
    def is_evil(self) -> bool:
        return self.sight.role in EVIL_ROLES

    @property
    def unmarked(self) -> Team:
        """The other seats that it does not know to be Evil, which are also the targets of its shot."""
        seat, _, evil, _ = self.sight
        return tuple(other for other in range(self.board.rules.players) if other != seat and other not in evil)

    def evil_aboard(self, team: Team) -> int:
        """How many of `team` it knows to be Evil, itself included."""
        seat, _, evil, _ = self.sight
        return sum(member in evil for member in team) + (seat in team and self.is_evil)

    def evil_teams_approved(self, seat: int) -> int:
        """How often `seat` approved a team that this seat knows to have had Evil aboard."""
        return sum(p.ballots[seat] and self.evil_aboard(p.team) > 0 for p in self.board.proposals)
