"""A match in which a role's turn is a loop: it calls tools and reads their results, until it answers."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn

from selfplay.core.decision import Decision, Messages
from selfplay.core.episode import Reply
from selfplay.core.forms import MAX_REPLY_CHARACTERS, Text
from selfplay.core.schemas import Json
from selfplay.core.state import Ending
from selfplay.core.tools import Tools, Utterance
from selfplay.games.conversation.script import Said, Step, View
from selfplay.games.conversation.state import ConversationState, Deal
from selfplay.games.conversation.tools.turn import ToolTurn, with_opening
from selfplay.games.conversation.tools.worker import all_done
from selfplay.support.errors import SelfplayError

if TYPE_CHECKING:
    from selfplay.games.conversation.game import Conversation

CALL_LIMIT = Ending("call_limit", "truncated")
CONTEXT_FULL = Ending("calls_filled_the_context", "truncated")


@dataclass
class _Usage:
    calls: int = 0
    failed: int = 0
    limit: Ending | None = None
    """The limit that the seat has reached."""
    lost_turns: bool = False
    """The limit ended the match before later turns."""
    unseen: Messages = field(default_factory=list)


class ToolState(ConversationState):
    def __init__(self, game: "Conversation", deal: Deal) -> None:
        self._turns: dict[int, ToolTurn] = {}
        """The turn that is under way in each branch."""
        self._usage: dict[int, _Usage] = {}
        """By seat."""
        self._ended: dict[int, _Usage] = {}
        """For each branch that the limit has ended, the usage of the seat that reached it."""
        self._resets: list[Future[None]] | None = None
        self._work: Future[None] | None = None
        super().__init__(game, deal)

    def waiting(self) -> Future[Any] | None:
        if self._resets is None:  # only a match that is played gets instances
            self._resets = self._open_sessions()
            self._work = all_done(self._resets)
        if self._work and self._work.done():
            self._work = None
            while self._resets:
                self._resets.pop(0).result()
            for number in [number for number, turn in self._turns.items() if turn.pending]:
                self._take_results(number)
            if not self._due:
                self._move_on()
        return self._work

    def _open_sessions(self) -> list[Future[None]]:
        game = self.game
        later = {step.role for step in game.steps[game.fork :] if step.is_speech}
        for number, branch in enumerate(self.branches):
            first = self.branches[self._attempts_beside(number)[0]]  # which has no sessions yet, if it is this one
            shared = {role: each for role, each in first.sessions.items() if role not in later}
            branch.sessions = game.tools.sessions(branch.row, self.deal.seed, shared)
        sessions = dict.fromkeys(session for branch in self.branches for session in branch.sessions.values())
        return [session.start() for session in sessions]

    def close(self) -> None:
        """A finished match keeps its threads until its reward has been computed on them."""
        if self.scored or not (self.ending and self.ending.counts):
            for branch in self.branches:
                for session in branch.sessions.values():
                    session.close()

    def _decision(self, number: int, step: Step) -> Decision:
        branch = self.branches[number]
        if not (step.is_speech and step.role in branch.sessions):
            return super()._decision(number, step)
        row, replies, session = branch.row, self.replies(branch), branch.sessions[step.role]
        if number not in self._turns:
            messages = step.messages(row, branch.transcript, replies)
            if step.earlier(branch.transcript) is None:
                messages = with_opening(messages, session.opening, row)
            toolbox = self.game.tools.toolbox(step.role, row)
            self._turns[number] = ToolTurn(step, session, toolbox, messages, step.form(row, replies))
        turn = self._turns[number]
        view = View(turn.chat, step.examples, row, replies)
        return Decision(self._seat(number, step.role), step.role, turn.form, view, attrgetter("messages"))

    def survives(self, decision: Decision, reply: Reply) -> bool:
        """A match whose calls fill the context is scored, or one that goes badly could escape by growing long."""
        usage = self._usage.get(decision.seat)
        return super().survives(decision, reply) or (reply.overlong and bool(usage and usage.calls))

    def read(self, decision: Decision, reply: str) -> str | None:
        """Calls may have done the work, so a reward that looks at them needs no closing words."""
        move, form = super().read(decision, reply), decision.form
        if isinstance(form, Tools) and decision.seat in self._given and self._given[decision.seat].overlong:
            return ""
        if move is not None or not (isinstance(form, Tools) and isinstance(form.answer, Text)):
            return move
        has_called = self._turns[decision.seat // len(self.game.cast)].has_called
        if has_called and self.game.pays_for_calls and len(reply) <= MAX_REPLY_CHARACTERS:
            return ""
        return super().read(decision.with_form(form.answer), Utterance.of(reply).content)

    def advance(self, moves: Mapping[int, str | None]) -> None:
        if not self._turns:
            super().advance(moves)
            return
        for number, turn in list(self._turns.items()):
            seat = self._seat_in(number)
            said, usage = Utterance.of(moves[seat] or ""), self._usage.setdefault(seat, _Usage())
            if self._given[seat].overlong:
                self._end_branch(number, CONTEXT_FULL)
            elif said.calls:
                turn.call(self._given[seat], said, self.game.options.max_calls - usage.calls)
            else:
                self._end_turn(number, turn.answered(self._given[seat], said.content))
        if pending := [turn.pending for turn in self._turns.values() if turn.pending]:
            self._work = all_done(pending)
        else:
            self._move_on()

    def _seat_in(self, number: int) -> int:
        return self._seat(number, self.game.steps[self._position].role)

    def _take_results(self, number: int) -> None:
        turn, usage = self._turns[number], self._usage[self._seat_in(number)]
        results = turn.take_results()
        usage.calls += len(results)
        usage.failed += sum(result.failed for result in results)
        if turn.is_over_the_limit:
            usage.unseen = turn.chat[len(turn.chat) - len(results) :]
            self._end_branch(number, CALL_LIMIT)

    def _end_branch(self, number: int, limit: Ending) -> None:
        usage = self._usage[self._seat_in(number)]
        usage.limit = limit
        self._ended |= dict.fromkeys(self._sharing(number), usage)
        self._end_turn(number, self._turns[number].unanswered())

    def _end_turn(self, number: int, said: Said) -> None:
        for sharer in self._sharing(number):
            self.branches[sharer].transcript.append(said)
        del self._turns[number]
        self._due.remove(number)

    def _move_on(self) -> None:
        super()._move_on()
        if self.ending and self._ended:
            self.ending = next(iter(self._ended.values())).limit

    def _is_asked(self, number: int, step: Step) -> bool:
        """After the limit a branch's speakers count as silent, so that its judge and rewards find every reply."""
        if number not in self._ended or not step.is_speech:
            return True
        branch = self.branches[number]
        messages = step.messages(branch.row, branch.transcript, self.replies(branch))
        self._ended[number].lost_turns = True
        for sharer in self._sharing(number):
            self.branches[sharer].transcript.append(Said(step, "", messages, was_asked=False))
        return False

    def payoffs(self) -> Sequence[float]:
        """Ending a match early must not be a way to escape its later turns."""
        payoffs = list(super().payoffs())
        for seat, usage in self._usage.items():
            if usage.lost_turns:
                payoffs[seat] = min(payoffs[seat], self.worst_pay.get(self.roles[seat], 0.0))
        return payoffs

    def metrics(self, seat: int) -> dict[str, float]:
        if (usage := self._usage.get(seat)) is None:
            return super().metrics(seat)
        measured = {"tool_calls": float(usage.calls), "call_limit_rate": float(usage.limit is not None)}
        if usage.calls:
            measured["failed_call_rate"] = usage.failed / usage.calls
        suite = self.branches[seat // len(self.game.cast)].suite
        return super().metrics(seat) | {f"{name}_{suite}" if suite else name: n for name, n in measured.items()}

    def details(self) -> Json:
        unseen = {str(seat): usage.unseen for seat, usage in self._usage.items() if usage.unseen}
        return super().details() | ({"unseen_results": unseen} if unseen else {})

    def resample(self, seat: int, seed: int) -> None:
        return None

    def copy(self) -> NoReturn:
        raise SelfplayError("a match with tools cannot be copied, since their calls have effects")
