"""Kuhn poker: three cards, one bet, and small enough to solve exactly."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from random import Random
from typing import NamedTuple

from selfplay.core.bots import Bot, MixedBot
from selfplay.core.decision import Decision, Messages, chat
from selfplay.core.forms import Choice
from selfplay.core.game import Game
from selfplay.core.seeds import Split
from selfplay.core.state import Ending, State

CARDS = ("Jack", "Queen", "King")
MOVES = Choice(("p", "b"))
RULES = "Kuhn poker: Jack < Queen < King, one card each, ante 1. Reply p to check or fold, b to bet or call 1."
SITUATIONS = {"": "You start.", "p": "Rival checked.", "b": "Rival bet.", "pb": "You checked, rival bet."}

VERBS = {False: {"p": "checks", "b": "bets 1"}, True: {"p": "folds", "b": "calls"}}  # by whether it faces a bet

FOLDS = {"bp": 1.0, "pbp": -1.0}  # seat 0's payoff
SHOWDOWN_STAKES = {"pp": 1.0, "bb": 2.0, "pbb": 2.0}

# The chance of `b` with Jack, Queen and King, in the equilibrium whose first seat bluffs one time in six.
EQUILIBRIUM = {"": (1 / 6, 0, 1 / 2), "pb": (0, 1 / 2, 1), "p": (1 / 3, 0, 1), "b": (0, 1 / 3, 1)}


class Hand(NamedTuple):
    """What a seat knows."""

    card: int
    history: str


def _render(hand: Hand) -> Messages:
    return chat(RULES, f"{SITUATIONS[hand.history]} Your card: {CARDS[hand.card]}")


def _equilibrium(decision: Decision) -> tuple[float, float]:
    bet = EQUILIBRIUM[decision.knowledge.history][decision.knowledge.card]
    return 1 - bet, bet


class KuhnState(State):
    def __init__(self, game: Game, cards: tuple[int, int]) -> None:
        super().__init__(game, ("first", "second"))
        self.cards = cards
        self.history = ""
        for seat, card in enumerate(cards):
            self.narrate(f"Seat {seat} antes 1 and is dealt the {CARDS[card]}.", to=[seat])

    def ask(self) -> Sequence[Decision]:
        seat = len(self.history) % 2
        return [Decision(seat, self.roles[seat], MOVES, Hand(self.cards[seat], self.history), _render)]

    def advance(self, moves: Mapping[int, str | None]) -> None:
        seat, facing_bet = len(self.history) % 2, self.history.endswith("b")
        self.history += moves[seat] or "p"
        self.narrate(f"Seat {seat} {VERBS[facing_bet][self.history[-1]]}.")
        if self.history in FOLDS:
            self.ending = Ending("fold")
        elif self.history in SHOWDOWN_STAKES:
            self.ending = Ending("showdown")
            self.narrate(f"Seat 0 shows the {CARDS[self.cards[0]]}, and seat 1 the {CARDS[self.cards[1]]}.")
        if self.done:
            self.narrate(f"Seat {int(self.payoffs()[0] < 0)} wins {abs(self.payoffs()[0]):g}.")

    def question(self, decision: Decision) -> str:
        return "Play p to fold, or b to call 1." if self.history.endswith("b") else "Play p to check, or b to bet 1."

    def payoffs(self) -> Sequence[float]:
        higher = 1 if self.cards[0] > self.cards[1] else -1
        payoff = FOLDS.get(self.history) or higher * SHOWDOWN_STAKES.get(self.history, 0.0)
        return payoff, -payoff

    def resample(self, seat: int, seed: int) -> State:
        other = self.copy()
        other.cards = Random(seed).choice([cards for cards in Kuhn.DEALS if cards[seat] == self.cards[seat]])
        return other


class Kuhn(Game):
    DEALS = tuple(permutations(range(3), 2))

    name = "kuhn"
    seats = 2
    policies: Mapping[str, str] = {"first": "player", "second": "player"}
    payoff_range = (-2.0, 2.0)
    max_turns = 3
    endings = ("fold", "showdown")
    headline = "exploitability"
    rules_in_short = RULES
    bots: Mapping[str, Bot] = {"equilibrium": MixedBot(_equilibrium)}

    def deal(self, rng: Random, split: Split) -> tuple[int, int]:
        return rng.choice(self.DEALS)

    def deals(self) -> Sequence[tuple[int, int]]:
        return self.DEALS

    def begin(self, deal: tuple[int, int], seed: int) -> State:
        return KuhnState(self, deal)
