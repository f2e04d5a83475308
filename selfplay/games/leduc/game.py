"""Leduc poker has six cards and two rounds of betting. It is 24 times Kuhn's size, and still solved exactly."""

from collections.abc import Mapping, Sequence
from itertools import product
from random import Random
from typing import NamedTuple, Self

from selfplay.core.decision import Decision, Messages, chat
from selfplay.core.forms import Choice
from selfplay.core.game import Game
from selfplay.core.seeds import Split
from selfplay.core.state import Ending, State

CARDS = ("Jack", "Queen", "King")
FOLD, CALL, RAISE = "fold", "call", "raise"
RAISE_SIZES, MAX_RAISES = (2, 4), 2
RULES = (
    "Leduc poker: two each of Jack < Queen < King, one card each, ante 1. Raises are 2, then 4 once the board card is "
    "shown, two a round. A pair with the board wins, else the higher card. To check, call."
)
_FORMS = (Choice((CALL, RAISE)), Choice((FOLD, CALL, RAISE)), Choice((FOLD, CALL)))
"""The form goes by the round's raises so far."""

Deal = tuple[int, int, int]
"""These are the ranks of the two hands and of the board card. Suits never matter."""


class Hand(NamedTuple):
    """A seat knows this."""

    card: int
    rounds: tuple[tuple[str, ...], ...]
    board: int | None


def _render(hand: Hand) -> Messages:
    """The seat's own card comes last, so that the three prompts of a situation share all else."""
    first, *second = (" ".join(moves) or "none" for moves in hand.rounds)
    board = "" if hand.board is None else f" Board: {CARDS[hand.board]}. Moves: {second[0]}."
    return chat(RULES, f"Moves: {first}.{board} Your card: {CARDS[hand.card]}")


class LeducState(State):
    def __init__(self, game: Game, cards: Deal) -> None:
        super().__init__(game, ("first", "second"))
        self.cards, self.stakes = cards, [1, 1]
        self.rounds: list[tuple[str, ...]] = [()]
        self.winner: int | None = None
        for seat in (0, 1):
            self.narrate(f"Seat {seat} antes 1 and is dealt a {CARDS[cards[seat]]}.", to=[seat], moment="first round")

    def ask(self) -> Sequence[Decision]:
        seat = len(self.rounds[-1]) % 2
        hand = Hand(self.cards[seat], tuple(self.rounds), self.cards[2] if self.rounds[1:] else None)
        return [Decision(seat, self.roles[seat], _FORMS[self.rounds[-1].count(RAISE)], hand, _render)]

    def advance(self, moves: Mapping[int, str | None]) -> None:
        ((seat, move),) = moves.items()
        move, facing_raise = move or CALL, RAISE in self.rounds[-1]
        self.rounds[-1] += (move,)
        if move != FOLD:
            self.stakes[seat] = self.stakes[1 - seat] + (move == RAISE) * RAISE_SIZES[len(self.rounds) - 1]
        verb = "checks" if move == CALL and not facing_raise else f"{move}s"
        self.narrate(f"Seat {seat} {verb}. The pot is {sum(self.stakes)}.")
        if move == FOLD:
            self._end("fold", 1 - seat)
        elif move == CALL and self.rounds[-1][1:] and self.rounds[1:]:
            first, second = ((card == self.cards[2], card) for card in self.cards[:2])
            self.narrate(f"Seat 0 shows a {CARDS[self.cards[0]]}, and seat 1 a {CARDS[self.cards[1]]}.")
            self._end("showdown", None if first == second else int(second > first))
        elif move == CALL and self.rounds[-1][1:]:
            self.rounds.append(())
            self.narrate(f"The board card is a {CARDS[self.cards[2]]}.", moment="second round")

    def _end(self, reason: str, winner: int | None) -> None:
        self.ending, self.winner = Ending(reason), winner
        self.narrate("The pot is split." if winner is None else f"Seat {winner} wins {self.stakes[1 - winner]}.")

    def question(self, decision: Decision) -> str:
        return f"It costs {max(self.stakes) - self.stakes[decision.seat]} to call. What do you do?"

    def payoffs(self) -> Sequence[float]:
        won = 0 if self.winner is None else self.stakes[1] if self.winner == 0 else -self.stakes[0]
        return won, -won

    def copy(self) -> Self:
        other = self.shallow_copy()
        other._pending = None
        return other

    def resample(self, seat: int, seed: int) -> State:
        seen, other = [seat, 2] if self.rounds[1:] else [seat], self.copy()
        other.cards = Random(seed).choice([deal for deal in Leduc.DEALS if all(deal[i] == self.cards[i] for i in seen)])
        return other


class Leduc(Game):
    # Three different ranks are dealt twice as often as a pair, and no rank thrice.
    DEALS = tuple((a, b, c) for a, b, c in product(range(3), repeat=3) for _ in range(len({a, b, c}) - 1))

    name = "leduc"
    seats = 2
    policies: Mapping[str, str] = {"first": "player", "second": "player"}
    payoff_range = (-13.0, 13.0)
    max_turns = 2 * (2 + MAX_RAISES)
    endings = ("fold", "showdown")
    headline = "exploitability"
    rules_in_short = RULES

    def deal(self, rng: Random, split: Split) -> Deal:
        return rng.choice(self.DEALS)

    def deals(self) -> Sequence[Deal]:
        return self.DEALS

    def begin(self, deal: Deal, seed: int) -> State:
        return LeducState(self, deal)
