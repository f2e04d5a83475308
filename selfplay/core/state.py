"""The base class `State`: one match of a game, with how it ends and what it tells people."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from copy import copy, deepcopy
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from selfplay.core.decision import Decision
from selfplay.core.schemas import Json
from selfplay.support.errors import SelfplayError

if TYPE_CHECKING:
    from selfplay.core.episode import Reply, Turn
    from selfplay.core.game import Game

UNREADABLE_PENALTY = 0.5


class Ending(NamedTuple):
    """Why a match is over."""

    reason: str
    kind: Literal["terminated", "truncated", "discarded"] = "terminated"

    @property
    def counts(self) -> bool:
        """A match that was discarded, or cut off by a model's context, is neither trained on nor scored."""
        return self.kind != "discarded" and self != CONTEXT_LIMIT


CONTEXT_LIMIT = Ending("context_limit", "truncated")
SKIPPED = Ending("skipped", "discarded")
"""The reward does not apply to the row. This is no failure."""


class Event(NamedTuple):
    """Something that happened, in plain words for people. No model sees it."""

    turn: int
    """The number of decisions answered by then."""
    text: str
    seats: tuple[int, ...] | None = None
    """Only these seats and the referee learn of it. None stands for everyone."""
    moment: str = ""
    """The stage of the match that now begins, by which two replays are aligned."""
    data: Mapping[str, Any] = {}

    def reaches(self, seat: int | None) -> bool:
        """None stands for the referee."""
        return seat is None or self.seats is None or seat in self.seats


class Fact(NamedTuple):
    """Hidden information that a seat must infer. It is a training target, and never enters a prompt of play."""

    question: str
    options: tuple[str, ...]
    answer: str


class Source(NamedTuple):
    """The row of data that a match was dealt."""

    where: str
    columns: Mapping[str, Any]
    branches: Sequence[tuple[int, str]]
    """For each seat, the number of its attempt at the row, and its suite if it has one."""
    in_steps: bool = False
    """Whether a seat's replies are steps to one result, as an agent's are, even if they hold no tool call."""


class State(ABC):
    """One match. A game implements `ask`, `advance` and `payoffs`, and sets `ending`; callers use the rest."""

    people: frozenset[int] = frozenset()
    """The seats of people, to whom the game may offer moves in plainer terms than to a model."""
    failure: str = ""
    """Why the reward function could not score the match, which then got the lowest reward."""
    unheard: frozenset[int] = frozenset()
    """The turns whose replies reached nobody, since the asker had hung up. They are left out of the record."""

    def __init__(self, game: "Game", roles: Sequence[str]) -> None:
        self.game = game
        self.roles = tuple(roles)
        self.ending: Ending | None = None
        self.answered = [0] * len(roles)
        self.unreadable = [0] * len(roles)
        self.unreadable_turns: list[int] = []
        self.narration: list[Event] = []
        self._pending: Sequence[Decision] | None = None

    @abstractmethod
    def ask(self) -> Sequence[Decision]:
        """Return the decisions that are due. Several seats decide at once, unseen by each other."""

    @abstractmethod
    def advance(self, moves: Mapping[int, str | None]) -> None:
        """Play each seat's reply as its form read it. For None, play a fallback that betrays nothing."""

    @abstractmethod
    def payoffs(self) -> Sequence[float]:
        """Return each seat's reward from the rules so far."""

    def read(self, decision: Decision, reply: str) -> str | None:
        """Return the move that `advance` gets for a reply."""
        return decision.form.read(reply)

    def survives(self, decision: Decision, reply: "Reply") -> bool:
        """Say whether play goes on after a player's failure. Long replies must not escape a judge's verdict."""
        return reply.overlong and decision.role in self.game.judges

    def metrics(self, seat: int) -> dict[str, float]:
        """Measure a finished match. These figures never enter a reward."""
        return {}

    def details(self) -> Json:
        """Return facts about a finished match that are not numbers, for the record and for `Game.settle`."""
        return {}

    def peers(self, seat: int) -> Hashable:
        """Within a group, credit compares the seats of one role for which this is equal."""
        return seat

    def case_id(self) -> str | None:
        """Name the row of data that was dealt. Matches on one row count as one case in an interval."""
        return None

    def source(self) -> Source | None:
        """Return the row that was dealt, in a game that `keeps_completions`."""
        return None

    def takes_part(self, seat: int) -> bool:
        """Return False for a seat that this match did not need. It is then neither trained nor measured."""
        return True

    def resample(self, seat: int, seed: int) -> "State | None":
        """Return a copy in which whatever `seat` cannot know is drawn again, or None if the game hides nothing."""
        return None

    def seat_person(self, seat: int) -> None:
        self.people, self._pending = self.people | {seat}, None

    def narrate(self, text: str, to: Iterable[int] | None = None, moment: str = "", **data: Any) -> None:
        """Tell everyone what has happened, or only the seats in `to`. With `to=()` the referee alone is told."""
        self.narration.append(Event(sum(self.answered), text, to if to is None else tuple(to), moment, data))

    def question(self, decision: Decision) -> str | None:
        """Put a decision to a person who has followed the narration. With None, they read the model's prompt."""
        return None

    def facts(self, seat: int) -> Sequence[Fact]:
        """Return what `algorithm.auxiliary` teaches `seat` to infer from the decision that it is asked now."""
        return ()

    def fork(self, seed: int) -> Self:
        """Return a copy to play out. Override this to draw its later chance from `seed`, or to copy faster."""
        return self.copy()

    def waiting(self) -> Future[Any] | None:
        """Return the outside work that the match waits for, such as a tool. It must end within a limit of its own.

        This never blocks. It is asked again and again: it starts the work, and takes in the result once that is there.
        """
        return None

    def close(self) -> None:
        """Stop any outside work, since the match is over or abandoned."""
        return None

    @property
    def done(self) -> bool:
        while self.ending is None and (work := self.waiting()):
            wait([work])
        return self.ending is not None

    def decisions(self) -> Sequence[Decision]:
        if self._pending is None:
            self._pending, ablation = () if self.done else self.ask(), self.game.ablation
            if ablation.prompts or ablation.reword:
                for decision in self._pending:
                    policy = self.game.policies[decision.role]
                    decision.render = ablation.rendering(decision.render, decision.role, policy)
        return self._pending

    def apply(self, replies: Mapping[int, str]) -> None:
        """Answer every pending decision. An unreadable reply is counted and play goes on."""
        decisions = self.decisions()
        if not decisions:
            raise SelfplayError("the match is over and takes no more replies")
        if len(replies) != len(decisions) or not all(isinstance(replies.get(d.seat), str) for d in decisions):
            seats = [decision.seat for decision in decisions]
            raise SelfplayError(f"expected one string from each of the seats {seats}, got {dict(replies)!r:.200}")
        moves = {}
        for decision in decisions:
            moves[decision.seat] = move = self.read(decision, replies[decision.seat])
            if move is None:
                self.unreadable_turns.append(sum(self.answered))
                self.unreadable[decision.seat] += 1
            self.answered[decision.seat] += 1
        self._pending = None
        self.advance(moves)

    def apply_replies(self, replies: Mapping[int, "Reply"]) -> None:
        """Apply players' whole replies. A game whose rewards need the reasoning or the tokens takes them here."""
        self.apply({seat: reply.text for seat, reply in replies.items()})

    def apply_turns(self, turns: Sequence["Turn"]) -> None:
        """Apply replies with their decisions. A game that asks one seat several things at once takes them here."""
        self.apply_replies({decision.seat: reply for decision, reply in turns})

    def returns(self) -> list[float]:
        """Return each seat's reward. One unreadable reply forfeits the payoff, so a fallback's luck never pays."""
        worst = self.game.payoff_range[0]
        return [
            worst - UNREADABLE_PENALTY * unreadable / answered if unreadable else float(payoff)
            for payoff, unreadable, answered in zip(self.payoffs(), self.unreadable, self.answered, strict=True)
        ]

    def copy(self) -> Self:
        return deepcopy(self, {id(self.game): self.game, id(self._pending): None})

    def shallow_copy(self) -> Self:
        """Copy a state quickly, which is right if its lists, sets and dicts hold only immutable values."""
        other = copy(self)
        vars(other).update({key: copy(part) for key, part in vars(self).items() if isinstance(part, list | set | dict)})
        return other
