"""One seat of one match, played from outside (by a person or a bridge) while players fill the other seats."""

from random import Random

from selfplay.arena.arena import ending_by_failure
from selfplay.arena.seating import Lineup, lineup_keys, seat_key, seated
from selfplay.core.decision import Decision
from selfplay.core.episode import Reply, Turn
from selfplay.core.forms import Target
from selfplay.core.game import Game
from selfplay.core.seeds import Split, derive
from selfplay.core.state import Ending
from selfplay.support.errors import SelfplayError, unknown


def check_seat(game: Game, key: str | None) -> str:
    """Return the policy, role or seat that is offered: by default the game's first policy."""
    if key is not None and key not in lineup_keys(game):
        raise SelfplayError(f"seat: {unknown('policy, role or seat', key, lineup_keys(game))}")
    return key or game.contestants[0]


class Seat:
    """Matches with the same `seed` share their deal, and `attempt` varies their later chance."""

    def __init__(
        self,
        game: Game,
        others: Lineup,
        key: str,
        seed: int,
        attempt: int = 0,
        split: Split = "train",
        person: bool = False,
    ) -> None:
        self._others, self._seed, self._turns = others, derive(split, seed, attempt), 0
        deal = game.deal_for(Random(derive(split, seed, "deal")), split, game.policies.get(key, key))
        self.state = state = game.begin(deal, derive(self._seed, "chance"))
        matching = [seat for seat, role in enumerate(state.roles) if key in (game.policies[role], role, seat_key(seat))]
        taking_part = [seat for seat in matching if state.takes_part(seat)]
        self.number = Random(seed).choice(taking_part) if taking_part else matching[0]
        if person:
            state.seat_person(self.number)
        self._advance()

    @property
    def decision(self) -> Decision | None:
        """Return what the seat is asked now, or None once the match is over."""
        return None if self.state.done else next((d for d in self.state.decisions() if d.seat == self.number), None)

    @property
    def reward(self) -> float:
        """Return what the seat has earned so far."""
        return self.state.returns()[self.number]

    @property
    def metrics(self) -> dict[str, float]:
        ending = self.state.ending
        return self.state.metrics(self.number) if ending and ending.counts else {}

    def reply(self, text: str) -> None:
        if self.state.done:
            raise SelfplayError("the match is over and takes no more replies")
        self._turn(text)
        self._advance()

    def _advance(self) -> None:
        while not self.state.done and self.decision is None:
            self._turn("")
        if self.decision and isinstance(self.decision.form, Target):
            raise SelfplayError("a `logprob` reward asks this seat for log-probabilities, which only a model can give")
        if self.state.done:
            self.state.game.score_wave([self.state])

    def _turn(self, text: str) -> None:
        state, turns = self.state, []
        self._turns += 1
        for decision in state.decisions():
            if decision.seat == self.number:
                turns.append(Turn(decision, Reply(text)))
                continue
            player = seated(state.game, self._others, decision.seat, decision.role)
            (reply,) = player.answer([decision], [derive(self._seed, self._turns, decision.seat)])
            turns.append(Turn(decision, reply))
            if ending := ending_by_failure(state, turns):
                state.ending = ending
                return
        state.apply_turns(turns)
        if not state.done and self._turns >= state.game.max_turns:
            state.ending = Ending("turn_limit", "truncated")
