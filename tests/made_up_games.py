"""Games with features that no built-in one has. `install` puts one in Kuhn poker's place."""

from random import Random

from selfplay.core.decision import Decision
from selfplay.core.forms import Choice
from selfplay.core.game import Game
from selfplay.core.state import Ending, State
from selfplay.games.kuhn.game import Kuhn


def install(monkeypatch, game):
    monkeypatch.setattr("selfplay.games.kuhn.GAME", game)


class _ErrandState(State):
    def __init__(self, game, wishes):
        super().__init__(game, ["runner"])
        self.wishes, self.paid = list(wishes), 0

    def ask(self):
        left = len(self.wishes)  # without it, no value head could know what is still to be paid

        def render(wish):
            return [{"role": "user", "content": wish * 9 + "-=#"[left - 1] * 9}]

        return [Decision(0, "runner", Choice(("a", "b")), self.wishes[0], render)]

    def advance(self, moves):
        self.paid += moves[0] != self.wishes.pop(0)
        self.ending = None if self.wishes else Ending("done")

    def payoffs(self):
        return [self.paid]


class Errand(Game):
    """Three times, name the letter that was not shown and be paid for it."""

    name, seats, max_turns, payoff_range, pays_per_turn = "kuhn", 1, 3, (0, 3), True
    policies = {"runner": "player"}  # noqa: RUF012

    def deal(self, rng: Random, split):
        return rng.choices("ab", k=3)

    def begin(self, deal, seed):
        return _ErrandState(self, deal)


class School(Kuhn):
    """Kuhn poker with levels and scenarios, which change nothing but are noted."""

    levels, scenarios = ("easy", "medium", "hard"), ("x", "y", "z")

    def __init__(self, **options):
        super().__init__(**options)
        self.lessons = []

    def deal_lesson(self, rng, split, lesson):
        self.lessons.append((lesson.level, lesson.scenario))
        return self.deal(rng, split)


class _PenniesState(State):
    won = 0

    def ask(self):
        return [
            Decision(seat, role, Choice(("h", "t")), role, lambda role: [{"role": "user", "content": role}])
            for seat, role in enumerate(self.roles)
        ]

    def advance(self, moves):
        self.won, self.ending = 1 if moves[0] == moves[1] else -1, Ending("showdown")

    def payoffs(self):
        return [self.won, -self.won]


class Pennies(Kuhn):
    """Both seats show a coin at once, and the first wins if they match."""

    def deals(self):
        return [()]

    def begin(self, deal, seed):
        return _PenniesState(self, ("first", "second"))
