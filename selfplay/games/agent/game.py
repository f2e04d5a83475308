"""An agent that runs itself: a user's program plays each row against our server, and returns the reward."""

import logging
from collections.abc import Sequence
from functools import cached_property
from random import Random
from typing import Any

from selfplay.core.decision import Messages
from selfplay.core.game import Lesson, Outcome
from selfplay.core.plugins import Plugin
from selfplay.core.seeds import Split
from selfplay.core.state import SKIPPED, State
from selfplay.data.rows import SPLITS, Dataset, Row
from selfplay.games.agent import sums
from selfplay.games.agent.options import AgentOptions
from selfplay.games.agent.program import Program, keeps_async_objects
from selfplay.games.agent.reading import AgentReading
from selfplay.games.agent.rehearsal import rehearse
from selfplay.games.agent.state import AgentState
from selfplay.games.conversation.failures import FailureTally
from selfplay.games.conversation.lowest_return import lowest_return
from selfplay.games.conversation.rewards import MAX_REWARD
from selfplay.games.conversation.row_game import RowGame
from selfplay.support.errors import SelfplayError

REHEARSALS = 4
ROWS_UNASKED = 16
QUOTED_WORDS = 3
"""A chat that quotes a held-out question of at least so many words counts as that question."""

log = logging.getLogger(__name__)


class AgentGame(RowGame):
    """If the agent fails, every role that it had asked gets the worst pay.

    One role's text can crash the program on another's turn, so any rule that picks a culprit would pay for crashing.
    """

    name = "agent"
    options_type = AgentOptions
    options: AgentOptions
    data: Dataset
    payoff_range = (0.0, 1.0)
    bounded = False
    can_fork = False
    uses_tools = True
    runs_a_program = True
    fixes_failure_pay = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        settings = self.options
        if (settings.data is None) != (settings.agent is None):
            raise SelfplayError(
                "env=agent needs both rows and an agent, as in env.data=rows.csv env.agent=agent.py:run"
            )
        self.seats, self.policies = len(settings.roles), {role: role for role in settings.roles}
        self.untaught = frozenset(settings.roles)
        self.max_turns, self.patience = settings.max_requests + 1, settings.patience
        self.program = Program(settings.agent or f"{sums.__name__}:run")
        self.plugins["agent"] = self.program.function
        self.plugins["worst rewards"] = self._lowest = Plugin()
        self.plugins["held-out failures"] = self._fixed = Plugin()
        self._held_out_rows, self._has_warned = set[str](), False
        self._worst = min(settings.worst, lowest_return(self.program.function) or settings.worst)
        advice = "If the reward can go lower than it has so far, or than 0, set env.worst"
        self._failures = FailureTally(settings.max_failures, "the agent", advice)
        self._unasked, self._any_asked = set[str](), False
        try:
            self.load(settings.data or f"{sums.__name__}:row", AgentReading(settings.shown))
        except SelfplayError as error:
            if "distinct prompts" in str(error):
                raise SelfplayError(f"{error}, or name the columns that the agent shows in env.shown") from None
            raise
        self._rehearse()

    def _rehearse(self) -> None:
        """One match shows what the agent keeps, and a few at once whether they share a client."""
        program, shared = self.program, self.options.shared_loop
        first, *others = (self.begin(self.deal(Random(seed), self.any_split), 0) for seed in range(REHEARSALS))
        program.shares_loop = program.is_async and shared is not False
        rehearse([first], 0)
        if shared is None:
            program.shares_loop = program.is_async and keeps_async_objects()
        rehearse(others, self.patience)
        self._note_lowest([first, *others])

    def deal(self, rng: Random, split: Split) -> Row:
        return self.data.draw(rng, split)

    def deal_lesson(self, rng: Random, split: Split, lesson: Lesson) -> Row:
        if lesson.pool is None or lesson.row is None:
            return self.deal(rng, split)
        return self.pools[lesson.pool][lesson.row]

    def held_out(self, split: Split, most: int) -> Sequence[Row]:
        rows = self.data.held_out(split, most)
        self._held_out_rows.update(row.id for row in rows)
        return rows

    def holds_out(self, prompt: Messages) -> bool:
        """The agent may put words of its own around a row's question."""
        asked = [message for message in prompt if message["role"] == "user"]
        text = " ".join(word for message in asked for word in message["content"].casefold().split())
        quotes = any(question in text for question in self._held_out_questions)
        return quotes or any(map(super().holds_out, (prompt, *([message] for message in asked))))

    @cached_property
    def _held_out_questions(self) -> set[str]:
        train, *held_out = (
            {" ".join(row.question.casefold().split()) for row in self.data.rows(split) or ()} for split in SPLITS
        )
        return {text for text in set.union(*held_out) - train if len(text.split()) >= QUOTED_WORDS}

    def begin(self, deal: Row, seed: int) -> AgentState:
        return AgentState(self, deal)

    def score_wave(self, states: Sequence[State]) -> None:
        wave = [state for state in states if isinstance(state, AgentState) and not state.scored]
        for state in wave:
            state.scored = True
        self._note_lowest(wave)
        self._check_asked(wave)
        counted = [state for state in wave if state.ending and state.ending.counts]
        for state in counted:
            if state.failure:
                state.paid = {role: self._failure_pay(state, role) for role in state.roles}
        if self.counts_failures:
            self._failures.record((state.row, state) for state in counted)

    def _check_asked(self, wave: Sequence[AgentState]) -> None:
        """A match without a completion is skipped. An agent that never asks is using some other server."""
        self._any_asked |= any(state.ending != SKIPPED for state in wave)
        self._unasked.update(() if self._any_asked else (state.row.id for state in wave))
        if len(self._unasked) >= ROWS_UNASKED and not self._any_asked:
            problem = f"had no completion from its base_url on any of the first {len(self._unasked)} rows"
            raise SelfplayError(f"the agent {self.program.name} {problem}")

    def _note_lowest(self, wave: Sequence[AgentState]) -> None:
        for role, pay in (paid for state in wave for paid in state.paid.items()):
            if pay < self._worst_pay(role):
                self._lowest.state[role] = pay
            if pay < self._fixed.state.get(role, pay) and not self._has_warned:
                self._has_warned = True
                problem = f"the agent returned {pay:g}, but a held-out failure gets {self._fixed.state[role]:g}"
                log.warning("warning: %s in every round. Set env.worst to the lowest reward", problem)

    def _failure_pay(self, state: AgentState, role: str) -> float:
        """Held-out failures all get what the first one got, or a fall in that pay would pass for the policy's."""
        worst = self._worst_pay(role)
        return self._fixed.state.setdefault(role, worst) if state.row.id in self._held_out_rows else worst

    def _worst_pay(self, role: str) -> float:
        return self._lowest.state.get(role, self._worst)

    def settle(self, outcomes: Sequence[Outcome]) -> list[list[float]]:
        """Keep a failure the lowest, though another wave or rank was paid less than its own had seen."""
        returns = [list(outcome.returns) for outcome in outcomes]
        for seat in range(self.seats):
            lowest = min((o.returns[seat] for o in outcomes if seat in o.details["seats"]), default=0.0)
            for paid, outcome in zip(returns, outcomes, strict=True):
                if seat in outcome.details.get("failed", ()):
                    paid[seat] = lowest
        return returns

    @property
    def return_range(self) -> tuple[float, float]:
        return -MAX_REWARD, MAX_REWARD

    @cached_property
    def setting(self) -> str:
        return f"{self.name}, {self.data.description}"
