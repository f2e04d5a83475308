"""Avalon with talk: a round of statements before each proposal and the assassination, and a guess at the end."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from selfplay.core.decision import Decision
from selfplay.core.forms import Form, Text
from selfplay.core.speech import quoted, spoken
from selfplay.core.state import Ending
from selfplay.games.avalon import brief, narration, transcript
from selfplay.games.avalon.rules import EVIL_ROLES, SEAT_NAMES, Knowledge, Statement, Team
from selfplay.games.avalon.state import AvalonState, Deal
from selfplay.games.avalon.talk import NOTHING, sentence

if TYPE_CHECKING:
    from selfplay.games.avalon.game import Avalon

GUESSERS = ("servant", "percival")


class TalkingState(AvalonState):
    def __init__(self, game: "Avalon", deal: Deal, seed: int) -> None:
        super().__init__(game, deal, seed)
        self.talk: tuple[Statement, ...] = ()
        self._guesses: dict[int, Team] = {}

    def knowledge(self, seat: int) -> Knowledge:
        return super().knowledge(seat)._replace(talk=self.talk)

    @property
    def _speaker(self) -> int | None:
        board, seats = self.board, self.game.seats
        spoke = sum(statement.occasion == len(board.proposals) for statement in self.talk[-seats:])
        due = board.phase in ("propose", "assassinate") and not board.ending and spoke < seats
        return (board.leader + spoke) % seats if due else None

    @property
    def _guessers(self) -> list[int]:
        """Once the match is decided, and before any role is shown."""
        seats = [seat for seat, role in enumerate(self.roles) if role in GUESSERS and self.board.ending]
        return [seat for seat in seats if len(self._guesses.get(seat, ())) < self.board.rules.evil]

    def ask(self) -> Sequence[Decision]:
        if (seat := self._speaker) is not None:
            known = self.knowledge(seat)._replace(aside="speak")
            form = brief.class_choice(tuple(brief.statement_classes(known))) if self._by_class(seat) else Text()
            return [Decision(seat, self.roles[seat], form, known, self.game.render)]
        guessing = [self.knowledge(s)._replace(aside="guess", picked=self._guesses.get(s, ())) for s in self._guessers]
        asked = [
            Decision(known.sight.seat, known.sight.role, self._guess_form(known), known, self.game.render)
            for known in guessing
        ]
        return asked or super().ask()

    def _guess_form(self, known: Knowledge) -> Form:
        if self._by_class(known.sight.seat):
            return self._seats_form(known)
        return self._seats_choice(known, known.unmarked, self.board.rules.evil)

    def read(self, decision: Decision, reply: str) -> str | None:
        if decision.knowledge.aside != "speak":
            return super().read(decision, reply)
        if (option := decision.form.read(reply)) is None or not self._by_class(decision.seat):
            return option and spoken(option)
        if option == NOTHING:
            return sentence(NOTHING)
        seat = self._member(option, reply, brief.statement_classes(decision.knowledge)[option])
        return None if seat is None else sentence(option.split()[0], seat)

    def advance(self, moves: Mapping[int, str | None]) -> None:
        if (seat := self._speaker) is not None:
            self.talk += (Statement(len(self.board.proposals), seat, moves[seat] or sentence(NOTHING)),)
            self.narrate(quoted(f"Seat {seat} ({SEAT_NAMES[seat]})", self.talk[-1].text))
        elif self.board.ending:
            for seat, move in moves.items():
                named = self._guesses.get(seat, ()) + transcript.seats_named(move or "")
                self._guesses[seat] = named if move else (seat,) * self.board.rules.evil
        else:
            super().advance(moves)
        self.ending = Ending(self.board.ending) if self.board.ending and not self._guessers else None
        if self.ending:
            narration.revealed(self)

    def metrics(self, seat: int) -> dict[str, float]:
        if seat not in self._guesses:
            return super().metrics(seat)
        right = [(role in EVIL_ROLES) == (other in self._guesses[seat]) for other, role in enumerate(self.roles)]
        accuracy = 0.0 if self.unreadable[seat] else sum(right) / len(right)
        floor = 1 - self.board.rules.evil / len(right)  # for calling everyone Good
        return super().metrics(seat) | {"side_guess_accuracy": accuracy, "side_guess_floor": floor}
