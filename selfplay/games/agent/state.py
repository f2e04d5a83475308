"""One match of an agent: each completion that it asks for is a decision, and what it returns is the pay."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from copy import deepcopy
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from selfplay.core.decision import Decision
from selfplay.core.episode import Reply, Turn
from selfplay.core.schemas import Json
from selfplay.core.state import CONTEXT_LIMIT, SKIPPED, Ending, Source, State
from selfplay.data.row import Row
from selfplay.games.agent.errors import is_a_bug, mixes_loops, short_traceback
from selfplay.games.agent.program import Result
from selfplay.games.agent.session import BLOCKED, CROSSED, OUT_OF_TIME, OpenRequest, Session
from selfplay.games.conversation.parts import number
from selfplay.games.conversation.rewards import MAX_REWARD
from selfplay.support.errors import SelfplayError, raised_at, unknown
from selfplay.support.terminal import printable

if TYPE_CHECKING:
    from selfplay.games.agent.game import AgentGame

FINISHED, FAILED = Ending("finished"), Ending("agent_failed")
_SHARED_CLIENT = (
    "sent a request to another match's base_url. A client belongs to one match: make it from `base_url` and pass it "
    "on, and keep it in no global, as set_default_openai_client does"
)


class AgentState(State):
    """The agent starts when the match is first asked what it waits for."""

    game: "AgentGame"

    def __init__(self, game: "AgentGame", row: Row) -> None:
        super().__init__(game, game.options.roles)
        self.row, self.scored = row, False
        self.is_broken = False
        """The failure is the program's own: it returned no reward, or lacks a name or a column."""
        self._given: dict[str, Any] = {}
        self.paid: dict[str, float] = {}
        self._session: Session | None = None
        self._due: list[OpenRequest] = []
        self._asked: dict[Decision, OpenRequest] = {}
        self._turns: list[tuple[OpenRequest, Reply]] = []

    def waiting(self) -> Future[Any] | None:
        if self.ending or self._pending:
            return None
        if self._session is None:
            self._given = deepcopy(dict(self.row.columns))
            self._session = Session(self.game.program, self._given, self.game.options)
        new, news = self._session.take()
        self._due += new
        if self._due:
            return None
        if self._session.outcome is None:
            return news
        outcome = self._session.outcome
        self.close()
        self._conclude(outcome)
        return None

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._session, self._due = None, []

    def ask(self) -> Sequence[Decision]:
        self._asked = {
            Decision(due.seat, self.roles[due.seat], due.asked.form, due.asked, attrgetter("messages")): due
            for due in self._due
            for _ in range(due.asked.n)
        }
        return list(self._asked)

    def survives(self, decision: Decision, reply: Reply) -> bool:
        """The agent gets an error and is paid as usual, or a match that goes badly could escape by growing long."""
        return reply.overlong or reply.refused

    def apply_turns(self, turns: Sequence[Turn]) -> None:
        """Every reply is passed on as it is, for the agent to judge."""
        if not self._session:
            raise SelfplayError("the match is over and takes no more replies")
        replies: dict[OpenRequest, list[Reply]] = {}
        for decision, reply in turns:
            replies.setdefault(self._asked[decision], []).append(reply)
            self._turns.append((self._asked[decision], reply))
            self.answered[decision.seat] += 1
        self._pending, self._due = None, [request for request in self._due if request not in replies]
        for request, given in replies.items():
            self._session.answer(request, given)

    def apply(self, replies: Mapping[int, str]) -> None:
        """One reply for each seat answers only its last request. Any others stay due."""
        asked = [(decision, self._asked[decision]) for decision in self.decisions()]
        last = {decision.seat: request for decision, request in asked}
        if replies.keys() != last.keys():
            raise SelfplayError(f"expected one string from each of the seats {list(last)}, got {dict(replies)!r:.200}")
        self.apply_turns([Turn(d, Reply(replies[d.seat])) for d, request in asked if request is last[d.seat]])

    def advance(self, moves: Mapping[int, str | None]) -> None:
        self.apply({seat: move or "" for seat, move in moves.items()})

    def _conclude(self, outcome: Result | Ending) -> None:
        if outcome is CROSSED or outcome is BLOCKED:
            self.ending, problem = outcome, _SHARED_CLIENT if outcome is CROSSED else self._blocked()
            raise SelfplayError(f"the agent {self.game.program.name} {problem}")
        self.unheard = frozenset(index for index, (request, _) in enumerate(self._turns) if not request.delivered)
        heard = [(request.seat, reply) for request, reply in self._turns if request.delivered]
        self.answered = [sum(seat == own and not reply.failure for seat, reply in heard) for own in self.seats]
        if any(self.answered):
            self._book(outcome)
        elif any(reply.overlong for _, reply in heard):  # the row is too long, which no reply caused
            self.ending = CONTEXT_LIMIT
        elif isinstance(outcome, Result) and outcome.error is None:
            self.ending = SKIPPED
        else:
            self.ending = FAILED
            lead = f"the agent {self.game.program.name} failed on {self.row.where} before it had any reply"
            if isinstance(outcome, Ending):
                raise SelfplayError(f"{lead}: {self._overran(outcome)}")
            raise SelfplayError(printable(f"{lead}:\n{short_traceback(outcome.error)}"))

    def _book(self, outcome: Result | Ending) -> None:
        self.ending = FAILED
        if isinstance(outcome, Ending):
            self.ending, problem = outcome, self._overran(outcome)
        elif outcome.error:
            problem, self.is_broken = raised_at(outcome.error), is_a_bug(outcome.error, self._given)
            if self.game.program.is_async and not self.game.program.shares_loop and mixes_loops(outcome.error):
                raise SelfplayError(f"{problem}. If matches share an async client or lock, set env.shared_loop=true")
        else:
            try:
                self.paid, self.ending = self._by_role(outcome.value), FINISHED
                return
            except (ValueError, TypeError, OverflowError, RuntimeError) as error:
                problem, self.is_broken = str(error), True
        self.failure = printable(f"{self.game.program.name}, on {self.row.where}: {problem:.1000}")

    def _overran(self, ending: Ending) -> str:
        options = self.game.options
        if ending != OUT_OF_TIME:
            return f"it asked for more than env.max_requests={options.max_requests} completions"
        return f"it took more than env.agent_seconds={options.agent_seconds:g}"

    def _blocked(self) -> str:
        return (
            f"blocked the event loop that its matches share for over env.agent_seconds="
            f"{self.game.options.agent_seconds:g}. Move blocking calls to asyncio.to_thread, or set "
            "env.shared_loop=false if matches share no async client or lock"
        )

    def _by_role(self, value: Any) -> dict[str, float]:
        """One number pays every role alike."""
        asked = [role for role, count in zip(self.roles, self.answered, strict=True) if count]
        if not isinstance(value, Mapping):
            return dict.fromkeys(asked, number(value, MAX_REWARD))
        for role in value.keys() - set(self.roles):
            raise ValueError(f"it paid an {unknown('role', role, self.roles)}")
        for role in asked:
            if role not in value:
                raise ValueError(f"it asked the role '{role}', but returned no reward for it")
        return {role: number(value[role], MAX_REWARD) for role in asked}

    @property
    def seats(self) -> range:
        return range(len(self.roles))

    def payoffs(self) -> Sequence[float]:
        if self.done and not self.scored:
            self.game.score_wave([self])
        return [self.paid.get(role, 0.0) for role in self.roles]

    def takes_part(self, seat: int) -> bool:
        return self.answered[seat] > 0 or self.ending is None

    def metrics(self, seat: int) -> dict[str, float]:
        return {"completions": self.answered[seat]}

    def details(self) -> Json:
        seats = [seat for seat in self.seats if self.answered[seat]]
        failure = {"failed": seats, "broken": self.is_broken} if self.failure else {}
        return {"row": self.row.where, "seats": seats, **failure}

    def case_id(self) -> str:
        return self.game.data.key(self.row)

    def source(self) -> Source:
        return Source(self.row.where, self.row.columns, [(0, "") for _ in self.roles], in_steps=True)
