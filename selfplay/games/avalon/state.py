"""One match of Avalon: the state that keeps the secrets."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import TYPE_CHECKING, NamedTuple, Self

from selfplay.core.decision import Decision
from selfplay.core.forms import Choice
from selfplay.core.seeds import nth, uniform
from selfplay.core.state import Ending, Fact, State
from selfplay.games.avalon import brief, compact, narration, transcript
from selfplay.games.avalon.forms import APPROVE, BALLOT, EVIL_CARD, FAIL, GOOD_CARD, seats_choice
from selfplay.games.avalon.rules import EVIL_ROLES, GOOD_WINS, Board, Knowledge, Team, sight_of

if TYPE_CHECKING:
    from selfplay.games.avalon.game import Avalon


class Deal(NamedTuple):
    roles: tuple[str, ...]
    leader: int


class AvalonState(State):
    game: "Avalon"

    def __init__(self, game: "Avalon", deal: Deal, seed: int) -> None:
        super().__init__(game, deal.roles)
        self.board = Board(game.rules, deal.leader)
        self._seed = seed
        self._draws = 0
        self._picked: Team = ()
        self._cards: list[tuple[bool, ...]] = [()] * game.seats
        self._sights = [sight_of(seat, deal.roles, game.rules) for seat in range(game.seats)]
        self._told = True
        narration.dealt(self, self.board, self._sights)

    def knowledge(self, seat: int) -> Knowledge:
        picked = self._picked if seat == self.board.leader else ()
        return Knowledge(self._sights[seat], self.board, self._cards[seat], picked)

    def ask(self) -> Sequence[Decision]:
        board, roles, render = self.board, self.roles, self.game.render
        if board.phase == "vote":
            return [Decision(seat, role, BALLOT, self.knowledge(seat), render) for seat, role in enumerate(roles)]
        if board.phase == "quest":
            cards = {seat: EVIL_CARD if roles[seat] in EVIL_ROLES else GOOD_CARD for seat in board.team}
            return [Decision(seat, roles[seat], form, self.knowledge(seat), render) for seat, form in cards.items()]
        seat = self._chooser(roles)
        known = self.knowledge(seat)
        return [Decision(seat, roles[seat], self._seats_form(known), known, render)]

    def _chooser(self, roles: Sequence[str]) -> int:
        """Return the seat that names a team or a target. Of several Minions, the first at the table shoots."""
        return roles.index(self.game.rules.shooter) if self.board.phase == "assassinate" else self.board.leader

    def _seats_form(self, known: Knowledge) -> Choice:
        if self._by_class(known.sight.seat):
            return brief.class_choice(tuple(brief.seat_classes(known)))
        if self.board.phase == "propose":
            return self._seats_choice(known, tuple(range(self.game.seats)), self.board.team_size)
        return self._seats_choice(known, known.unmarked, 1)

    def _by_class(self, seat: int) -> bool:
        return self.game.brief and seat not in self.people

    def _seats_choice(self, known: Knowledge, seats: Team, size: int) -> Choice:
        return seats_choice(self._names(known, seats), size)

    def _names(self, known: Knowledge, seats: Team) -> str:
        if known.sight.seat in self.people:
            return " ".join(map(str, seats))
        return compact.names(known, seats) if self.game.rules.relative_names else transcript.names(seats)

    def question(self, decision: Decision) -> str:
        return narration.question(decision.knowledge)

    def read(self, decision: Decision, reply: str) -> str | None:
        """Seats get their names in the transcript, however they were picked, so that `advance` serves every view."""
        form, option = decision.form, decision.form.read(reply)
        if option is None or not (isinstance(form, Choice) and (form.classes or form.unordered)):
            return option
        if decision.seat in self.people:
            return transcript.names(map(int, option.split()))
        if not form.classes:
            relative = self.game.rules.relative_names
            return transcript.names(compact.seats_named(decision.knowledge, option)) if relative else option
        seat = self._member(option, reply, brief.seat_classes(decision.knowledge)[option])
        return None if seat is None else transcript.names([seat])

    def _member(self, option: str, reply: str, members: Team) -> int | None:
        if reply.startswith(f"{option}@"):
            members = tuple(seat for seat in members if reply == f"{option}@{seat}")
        return self._draw(members) if members else None

    def advance(self, moves: Mapping[int, str | None]) -> None:
        board = self.board
        if board.phase == "vote":
            self.board = board.vote(tuple([move == APPROVE for move in moves.values()]))
        elif board.phase == "quest":
            for seat, move in moves.items():
                self._cards[seat] += (move == FAIL,)
            self.board = board.quest(sum(move == FAIL for move in moves.values()))
        elif board.phase == "propose":
            self._propose(moves[board.leader])
        else:
            ((seat, move),) = moves.items()
            at_random = move is None or self.game.options.assassination != "chosen"
            targets = self.knowledge(seat).unmarked if at_random else transcript.seats_named(move or "")
            if self.game.options.assassination == "anyone":
                targets = tuple(range(self.game.seats))
            self.board = board.assassinate(self.roles[target := self._draw(targets)])
            narration.shot(self, board, seat, target)
        if self._told and self.board is not board:
            narration.moved(self, board, self.board, self._cards)
        if self.board.ending:
            self.ending = Ending(self.board.ending)

    def _propose(self, move: str | None) -> None:
        if move is not None:
            self._picked += transcript.seats_named(move)
        while move is None and len(self._picked) < self.board.team_size:
            self._picked += (self._draw([seat for seat in range(self.game.seats) if seat not in self._picked]),)
        if len(self._picked) == self.board.team_size:
            self.board, self._picked = self.board.propose(self._picked), ()

    def _draw(self, seats: Sequence[int]) -> int:
        self._draws += 1
        return seats[int(uniform(self._seed, self._draws) * len(seats))]

    def payoffs(self) -> Sequence[float]:
        good = 0.0 if not self.done else 1.0 if self.board.ending == GOOD_WINS else -1.0
        return [-good if role in EVIL_ROLES else good for role in self.roles]

    def metrics(self, seat: int) -> dict[str, float]:
        won = (self.board.ending == GOOD_WINS) != (self.roles[seat] in EVIL_ROLES)
        return {"win_rate": float(won and not self.unreadable[seat])}

    def facts(self, seat: int) -> Sequence[Fact]:
        """Evil is asked for Merlin, and those who see no Evil seat for Evil. A brief names no seats to ask about."""
        known, rules = self.knowledge(seat), self.game.rules
        if self.game.brief or known.sight.role == "merlin" or (known.is_evil and not rules.shooter):
            return ()
        sought = ("merlin",) if known.is_evil else EVIL_ROLES
        seats = tuple(other for other, role in enumerate(self.roles) if role in sought)
        options = self._seats_choice(known, known.unmarked, len(seats)).options
        return [Fact("Who is Merlin?" if known.is_evil else "Who is Evil?", options, self._names(known, seats))]

    def fork(self, seed: int) -> Self:
        other = self.shallow_copy()
        other._seed, other._told = seed, False
        return other

    def resample(self, seat: int, seed: int) -> State:
        rng, other = Random(seed), self.copy()
        unknown = [s for s in range(self.game.seats) if s != seat]
        while True:  # the true deal fits, so this ends
            roles = rng.sample([self.roles[s] for s in unknown], len(unknown))
            roles.insert(seat, self.roles[seat])
            same_sight = sight_of(seat, roles, self.game.rules) == self._sights[seat]
            same_turn = (self._chooser(roles) == seat) == (self._chooser(self.roles) == seat)
            if same_sight and same_turn and other._redeal(roles, seat, rng):
                return other

    def _redeal(self, roles: Sequence[str], kept: int, rng: Random) -> bool:
        """Give the other seats `roles` and cards that explain the board, if any do."""
        cards: list[tuple[bool, ...]] = [() for _ in roles]
        own_cards = iter(self._cards[kept])
        for team, fails, _ in self.board.quests:
            failing = [kept] if kept in team and next(own_cards) else []
            able = [seat for seat in team if seat != kept and roles[seat] in EVIL_ROLES]
            if len(able) + len(failing) < fails:
                return False
            failing += rng.sample(able, fails - len(failing))
            for seat in team:
                cards[seat] += (seat in failing,)
        self.roles, self._cards = tuple(roles), cards
        self._sights = [sight_of(seat, roles, self.game.rules) for seat in range(len(roles))]
        self._seed = nth(self._seed, rng.getrandbits(32))
        return True
