"""Two players take one or two stones in turn, and whoever takes the last one wins."""

from pydantic import Field

from selfplay import Choice, Decision, Ending, Game, Options, State, chat

TAKE = Choice(("1", "2"))


def render(stones):
    return chat("Take 1 or 2 stones. Whoever takes the last one wins.", f"Stones left: {stones}")


class NimState(State):
    def __init__(self, game, stones):
        super().__init__(game, roles=["first", "second"])
        self.stones, self.seat = stones, 0

    def ask(self):
        # The fourth argument is all that the seat may know. Bots read it, and `render` makes the prompt from it.
        return [Decision(self.seat, self.roles[self.seat], TAKE, self.stones, render)]

    def advance(self, moves):
        self.stones -= int(moves[self.seat] or 1)  # None is an unreadable reply, which is penalised for you
        if self.stones <= 0:
            self.ending = Ending("last_stone")
        else:
            self.seat = 1 - self.seat

    def payoffs(self):
        return [(1 if seat == self.seat else -1) * self.done for seat in range(2)]

    def metrics(self, seat):
        return {"win_rate": float(self.returns()[seat] == 1)}


class NimOptions(Options):
    most_stones: int = Field(default=8, ge=3, le=100)


class Nim(Game):
    name = "nim"
    options_type = NimOptions
    seats = 2
    payoff_range = (-1, 1)
    max_turns = 100
    headline = "win_rate"
    headline_play = "greedy"

    def __init__(self, **options):
        super().__init__(**options)
        self.policies = {"first": "player", "second": "player"}  # by role: one adapter plays both
        self.bots = {"perfect": lambda decision, seed: str(decision.knowledge % 3 or 1)}

    def deal(self, rng, split):
        return rng.randint(3, self.options.most_stones)

    def begin(self, deal, seed):
        return NimState(self, deal)


GAME = Nim
