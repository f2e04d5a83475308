"""One match: a row's exchange, which may fork into repeated attempts and, in evaluation, into fixed suites."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from selfplay.core.decision import Decision
from selfplay.core.episode import Reply
from selfplay.core.forms import Text
from selfplay.core.schemas import Json
from selfplay.core.state import UNREADABLE_PENALTY, Ending, Source, State
from selfplay.core.variety import is_copy
from selfplay.data.rows import Row
from selfplay.games.conversation.archive import Opening
from selfplay.games.conversation.cases import AmendedRow
from selfplay.games.conversation.script import Said, Step, View, speech_of
from selfplay.games.conversation.tools.session import Session
from selfplay.games.conversation.written import written

if TYPE_CHECKING:
    from selfplay.games.conversation.game import Conversation


class Deal(NamedTuple):
    row: Row
    attempts: int = 1
    suites: Mapping[str, Row] = {}
    """Each of these variants of the row has as many attempts, and its metrics take its name as a suffix."""
    seed: int = 0
    """For the global generators, while an environment is reset."""
    is_archived: bool = False
    """Whether the opening's result goes to `env.archive`."""
    replayed: Opening | None = None
    """The exchange begins with this, and its author is not asked."""
    edited: Opening | None = None
    edit_request: str = ""
    """This shows `edited` to the opener, after its first prompt."""
    displaces: bool = False
    """The row is the archived opening's own, and not the one that was dealt."""


@dataclass
class Branch:
    """One way that the exchange goes. Every role has a seat in every branch."""

    row: Row
    suite: str = ""
    transcript: list[Said] = field(default_factory=list)
    paid: dict[str, float] = field(default_factory=dict)
    measured: dict[str, dict[str, float]] = field(default_factory=dict)
    failed: bool = False
    forfeits: Collection[str] = ()
    """These roles are paid as if the reward had failed."""
    unreadable: bool = False
    sessions: Mapping[str, Session] = field(default_factory=dict)


class ConversationState(State):
    game: "Conversation"

    def __init__(self, game: "Conversation", deal: Deal) -> None:
        super().__init__(game, game.cast * (game.seats // len(game.cast)))
        self.deal = deal
        rows = [("", deal.row), *deal.suites.items()]
        self.branches = [Branch(row, suite) for suite, row in rows for _ in range(deal.attempts)]
        self.scored = False
        self.worst_pay: Mapping[str, float] = {}
        self.repetition: dict[str, float] = {}
        self._position = -1
        self._due: list[int] = []
        self._given: Mapping[int, Reply] = {}
        self.opening: dict[int, Said] = {}
        """What was said before the attempts parted, by the index of its step."""
        if deal.replayed:
            self._replay(deal.replayed)
        self._move_on()

    def _replay(self, opening: Opening) -> None:
        first = self.branches[0]
        for position, text, whole in opening.replies:
            step = self.game.steps[position]
            messages = step.messages(first.row, first.transcript, self.replies(first))
            move = None if isinstance(step.form(first.row, self.replies(first)), Text) else text
            self.opening[position] = Said(step, text, messages, written(Reply(whole), move))
            for branch in self.branches:
                branch.transcript.append(self.opening[position])
        self._position = self.game.fork - 1

    def opening_text(self) -> str:
        return "\n".join(said.text for said in self.opening.values() if said.step.role == self.game.opener)

    def _move_on(self) -> None:
        """Find the next step that is due in some branch. Until they fork, the first attempt speaks for all."""
        while (position := self._position + 1) < len(self.game.steps):
            self._position = position
            step, forked = self.game.steps[self._position], self._position >= self.game.fork
            self._due = [
                number
                for number, branch in enumerate(self.branches)
                if (forked or number % self.deal.attempts == 0)
                and step.is_due(branch.row, self.replies(branch))
                and self._is_asked(number, step)
            ]
            if self._due:
                return
        self.ending = Ending("finished")

    def _is_asked(self, number: int, step: Step) -> bool:
        return True

    def _sharing(self, number: int) -> Sequence[int]:
        """Return the branches for which this one now speaks."""
        return self._attempts_beside(number) if self._position < self.game.fork else [number]

    def _attempts_beside(self, number: int) -> range:
        """Return the branches that have the same opening as this one."""
        first = number - number % self.deal.attempts
        return range(first, first + self.deal.attempts)

    def replies(self, branch: Branch) -> dict[str, list[str]]:
        return {role: [said.text for said in speech_of(branch.transcript, role)] for role in self.game.cast}

    def _seat(self, number: int, role: str) -> int:
        return number * len(self.game.cast) + self.game.cast.index(role)

    def _decision(self, number: int, step: Step) -> Decision:
        branch = self.branches[number]
        row, replies = branch.row, self.replies(branch)
        messages = step.messages(row, branch.transcript, replies)
        if self.deal.edited and step.role == self.game.opener and not replies[step.role]:
            *earlier, last = messages
            messages = [*earlier, {**last, "content": f"{last['content']}\n{self.deal.edit_request}"}]
        view = View(messages, step.examples, row, replies)
        return Decision(self._seat(number, step.role), step.role, step.form(row, replies), view, attrgetter("messages"))

    def ask(self) -> Sequence[Decision]:
        return [self._decision(number, self.game.steps[self._position]) for number in self._due]

    def apply(self, replies: Mapping[int, str]) -> None:
        self.apply_replies({seat: Reply(text) for seat, text in replies.items()})

    def apply_replies(self, replies: Mapping[int, Reply]) -> None:
        self._asked, self._given = {d.seat: (d.knowledge.messages, d.form) for d in self.decisions()}, replies
        is_speech, before = self.game.steps[self._position].is_speech, list(self.unreadable)
        spoken_for = {seat: self._sharing(seat // len(self.game.cast)) for seat in self._asked if is_speech}
        super().apply({seat: reply.text for seat, reply in replies.items()})
        for seat, numbers in spoken_for.items():
            for number in numbers:
                self.branches[number].unreadable |= self.unreadable[seat] > before[seat]
        self._asked, self._given = {}, {}

    def read(self, decision: Decision, reply: str) -> str | None:
        """A reply that is all reasoning is not empty to a reward that reads the reasoning."""
        move = super().read(decision, reply)
        if move is None and self.game.pays_for_reasoning and isinstance(decision.form, Text) and self._given:
            return "" if written(self._given[decision.seat]).whole.strip() else None
        return move

    def advance(self, moves: Mapping[int, str | None]) -> None:
        step = self.game.steps[self._position]
        for number in self._due:
            seat = self._seat(number, step.role)
            text, (messages, form) = moves[seat] or "", self._asked[seat]
            said = Said(step, text, messages, written(self._given[seat], None if isinstance(form, Text) else text))
            for sharer in self._sharing(number):
                self.branches[sharer].transcript.append(said)
            if number == 0 and self._position < self.game.fork:
                self.opening[self._position] = said
        self._move_on()

    def _branches_of(self, seat: int) -> Sequence[Branch]:
        """Return the branches from which a seat is paid: all attempts, if its role opened the exchange."""
        number = seat // len(self.game.cast)
        if number < len(self.branches) and self.roles[seat] in self.game.openers:
            return [self.branches[each] for each in self._attempts_beside(number)]
        return self.branches[number : number + 1]

    def payoffs(self) -> Sequence[float]:
        if self.done and not self.scored:
            self.game.score_wave([self])
        # Handing back the opening that it was shown is a replay, for which the opener earns nothing.
        copier = self.game.opener if self.deal.edited and is_copy(self.opening_text(), self.deal.edited.text) else None
        return [
            self.worst_pay.get(role, 0.0)
            if role == copier
            else fmean([branch.paid.get(role, 0.0) for branch in self._branches_of(seat)] or [0.0])
            for seat, role in enumerate(self.roles)
        ]

    def returns(self) -> list[float]:
        """A user's reward may lie below the declared range, and an unreadable reply must still earn the least."""
        return [
            min(payoff, self.worst_pay.get(role, 0.0)) - UNREADABLE_PENALTY * unreadable / answered
            if unreadable
            else payoff
            for role, payoff, unreadable, answered in zip(
                self.roles, self.payoffs(), self.unreadable, self.answered, strict=True
            )
        ]

    def takes_part(self, seat: int) -> bool:
        return self.answered[seat] > 0 or (not self.done and seat < len(self.game.cast))

    def peers(self, seat: int) -> Hashable:
        """Attempts are compared with the other attempts at the same opening."""
        if self.deal.attempts == 1 or self.roles[seat] in self.game.openers:
            return seat
        return tuple(
            text for step, text, *_ in self.branches[0].transcript if step in self.game.steps[: self.game.fork]
        )

    def metrics(self, seat: int) -> dict[str, float]:
        self.payoffs()
        role, values = self.roles[seat], defaultdict(list)
        for branch in self._branches_of(seat):
            for name, value in branch.measured.get(role, {}).items():
                values[f"{name}_{branch.suite}" if branch.suite else name].append(value)
        diversity = {"diversity": 1 - self.repetition[role]} if role in self.repetition else {}
        return {name: fmean(measurements) for name, measurements in values.items()} | diversity

    def openings(self) -> dict[str, str]:
        """Return the first reply of each role that is paid for variety."""
        replies = self.replies(self.branches[0])
        roles = [role for role in self.game.variety if not (self.deal.replayed and role in self.game.openers)]
        return {role: replies[role][0] for role in roles if replies[role] and replies[role][0]}

    def details(self) -> Json:
        unreadable = [seat for seat, count in enumerate(self.unreadable) if count]
        seats = [seat for seat, count in enumerate(self.answered) if count]
        details = {"row": self.deal.row.where, "openings": self.openings(), "seats": seats, "unreadable": unreadable}
        failed = [s for s in seats if all(b.failed or self.roles[s] in b.forfeits for b in self._branches_of(s))]
        marks = {"failed": failed, "replayed": bool(self.deal.replayed), "displaced_row": self.deal.displaces}
        archived = self.game.replays.result(self) if self.game.replays and self.deal.is_archived else {}
        return details | {name: mark for name, mark in marks.items() if mark} | archived

    def case_id(self) -> str:
        return self.game.data.key(self.deal.row) if self.game.data else self.deal.row.id

    def source(self) -> Source:
        branches = [(number % self.deal.attempts, branch.suite) for number, branch in enumerate(self.branches)]
        return Source(self.deal.row.where, self.deal.row.columns, [each for each in branches for _ in self.game.cast])

    def resample(self, seat: int, seed: int) -> "ConversationState | None":
        """Replay the match so far with every field and reply changed that the role's templates do not name."""
        game, role = self.game, self.roles[seat]
        shown = [template for step in game.steps if step.role == role for template in step.shown]
        fields = {name.casefold() for template in shown for name in template.fields}
        heard = {role}.union(*(template.speakers for template in shown))
        donor, other = game.draw(Random(seed), game.any_split), self.copy()
        if any(step.role == role and not step.is_speech for step in game.steps):
            return other  # a reward's own question is about the whole exchange
        for branch in other.branches:
            hidden = {name: donor.get(name, "changed") for name in branch.row if name.casefold() not in fields}
            branch.row, said, branch.transcript = AmendedRow(branch.row, hidden), branch.transcript, []
            for step, text, messages, *_ in said:
                if step.role == role:
                    messages = step.messages(branch.row, branch.transcript, other.replies(branch))
                branch.transcript.append(Said(step, text if step.role in heard else "changed", messages))
        return other
