"""One match: the mutator's move, the checker's verdicts on free text, and the user's attempts."""

from collections.abc import Hashable, Mapping, Sequence
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING, Literal, NamedTuple

from selfplay.core.decision import Decision
from selfplay.core.forms import Choice, Form, Text
from selfplay.core.schemas import Json
from selfplay.core.state import Ending, State
from selfplay.games.mutation import review
from selfplay.games.mutation.moves import Edit
from selfplay.games.mutation.operators import Void
from selfplay.games.mutation.rewards import pay
from selfplay.games.mutation.tasks import Task
from selfplay.games.mutation.views import LETTERS, Desk, Question, render_desk, render_question, shortcut_scores

if TYPE_CHECKING:
    from selfplay.games.mutation.game import Mutation

CHECKERS, CHECKERS_NEEDED = 3, 2
EDITED, CLEAN, RANDOM = "edited", "clean", "random"

Turns = tuple[str, ...]


class Deal(NamedTuple):
    task: Task
    kind: Literal["probe", "fresh", "set", "exam", "demonstration"]
    """probe: the mutator is paid, from attempts at its edit and at the clean task. fresh: the user practises on the
    mutator's edit. set: it practises on `task` as it is. exam: one attempt at the edit, the clean task and each of
    `suites`. demonstration: a move and one clean attempt, to imitate."""
    menu: tuple[str, ...] = ()
    suites: Mapping[str, Turns] = {}


class MutationState(State):
    game: "Mutation"

    def __init__(self, game: "Mutation", deal: Deal, seed: int = 0) -> None:
        super().__init__(game, game.roles)
        self.deal, self._seed = deal, seed
        self._comparisons: dict[int, review.Comparison] = {}
        self.move: str | None = None
        self.edit, self.void = Edit((deal.task.text,)), ""
        self.shown: dict[int, tuple[str, Turns]] = {}
        """What each seat that has been asked a question was asked."""
        self.right: dict[int, float] = {}
        self._due: Sequence[int] = [0]
        self.narrate(f"The task: {deal.task.text}", to=[0])
        self.narrate(f"Its answer is {deal.task.answer}.", to=())
        if deal.kind == "set":
            self._ask_users([(name, turns) for name, turns in deal.suites.items() for _ in range(game.attempts)])

    def ask(self) -> Sequence[Decision]:
        game, task = self.game, self.deal.task
        if self._due == [0]:
            form: Form = Choice(tuple(LETTERS[: len(self.deal.menu)])) if game.mode == "menu" else Text()
            desk = Desk(task._replace(solution=""), game.mode, game.editor, self.deal.menu)
            return [Decision(0, "mutator", form, desk, render_desk)]
        if self._comparisons:
            return [
                Decision(seat, "checker", review.VERDICT, comparison, review.render_comparison)
                for seat, comparison in self._comparisons.items()
            ]
        form = game.answer_form(task)
        return [
            Decision(seat, self.roles[seat], form, Question(self.shown[seat][1], task.level is None), render_question)
            for seat in self._due
        ]

    def advance(self, moves: Mapping[int, str | None]) -> None:
        if 0 in moves:
            self._play(moves[0])
            return
        if self._comparisons:
            self._review([moves[seat] for seat in self._comparisons])
            return
        self.right |= {seat: self.game.grade(move or "", self.deal.task) for seat, move in moves.items()}
        if self.roles[self._due[0]] == "user":
            self.ending = Ending("void" if self.void else "answered")
            shares = ", ".join(f"{name} {share:.0%}" for name, share in self._accuracies().items())
            self.narrate(f"The user's share right, by version of the task: {shares}.", to=())
            return
        if sum(self.right.values()) < CHECKERS_NEEDED:
            self._void("the checker did not reach the answer")
            self._set_attempts()
        else:  # that proves little, since a checker that skims reaches the old answer whatever was changed
            comparisons = review.comparisons(self.deal.task.text, self.edit.turns[0], Random(self._seed))
            self._comparisons = dict(zip(self._due, comparisons, strict=True))

    def _review(self, verdicts: Sequence[str | None]) -> None:
        self._comparisons = {}
        if reason := review.objection(verdicts):
            self._void(reason)
        self._set_attempts()

    def _play(self, move: str | None) -> None:
        game, task = self.game, self.deal.task
        self.move = self.deal.menu[LETTERS.index(move)] if move and game.mode == "menu" else move or ""
        try:
            if move is None:
                raise Void("it is unreadable")
            self.edit = (game.editor.rewrite if game.mode == "free" else game.editor.play)(task, self.move)
        except Void as reason:
            self._void(str(reason))
        if self.changed:
            how = "rewrites it" if game.mode == "free" else f"plays `{'; '.join(self.move.splitlines())}`"
            self.narrate(f"The mutator {how}: {' / '.join(self.edit.turns)}", to=[0])
        if game.mode == "free" and self.changed:
            self._due = range(game.seats - CHECKERS, game.seats)
            self.shown |= dict.fromkeys(self._due, ("check", self.edit.turns))
        else:
            self._set_attempts()

    def _void(self, reason: str) -> None:
        self.edit, self.void = Edit((self.deal.task.text,)), reason
        self.narrate(f"The move is void: {reason}.", to=[0])

    @property
    def changed(self) -> bool:
        return self.edit.turns != (self.deal.task.text,)

    def _set_attempts(self) -> None:
        """After a void move, whatever the user is asked is the clean task."""
        kind, attempts = self.deal.kind, self.game.attempts
        edited, clean = (EDITED, self.edit.turns), (CLEAN, (self.deal.task.text,))
        if kind == "probe" and self.void:
            self.ending = Ending("void")
        elif kind == "exam":
            self._ask_users([edited, clean, *self.deal.suites.items()])
        elif kind == "demonstration":
            self._ask_users([clean])
        else:
            self._ask_users([edited] * attempts + ([clean] * attempts if kind == "probe" else []))

    def _ask_users(self, questions: Sequence[tuple[str, Turns]]) -> None:
        self._due = range(1, 1 + len(questions))
        self.shown |= dict(zip(self._due, questions, strict=True))

    def _accuracies(self) -> dict[str, float]:
        results: dict[str, list[float]] = {}
        for seat, right in self.right.items():
            if self.roles[seat] == "user":
                results.setdefault(self.shown[seat][0], []).append(right)
        return {name: fmean(grades) for name, grades in results.items()}

    def payoffs(self) -> Sequence[float]:
        shares = self._accuracies()
        is_paid = self.changed and {CLEAN, EDITED} <= shares.keys()
        earned = pay(self.game.reward, shares[CLEAN], shares[EDITED]) if is_paid else 0.0
        paid = [self.right.get(seat, 0.0) if role == "user" else 0.0 for seat, role in enumerate(self.roles)]
        return [self.game.weights["void"] if self.void else earned, *paid[1:]]

    def takes_part(self, seat: int) -> bool:
        return self.answered[seat] > 0

    def peers(self, seat: int) -> Hashable:
        return self.shown[seat][1] if seat in self.shown else seat

    def metrics(self, seat: int) -> dict[str, float]:
        shares, game = self._accuracies(), self.game
        named = {"accuracy" if name == EDITED else f"accuracy_{name}": share for name, share in shares.items()}
        if self.roles[seat] == "mutator":
            used = {f"operator_{name}": float(name in self.edit.operators) for name in game.editor.operators}
            kept = {key: named[key] for key in ("accuracy", "accuracy_random") if key in named}
            return kept | {"void_rate": float(bool(self.void))} | (used if game.mode != "free" else {})
        if seat != 1 or not shares:  # one seat speaks for all of the user's
            return {}
        if self.deal.kind != "exam":
            return named | {"mixed_rate": float(0 < next(iter(shares.values())) < 1)}
        for label, names in (("trained", game.editor.operators), ("held_out", game.held_out_operators)):
            if found := [shares[name] for name in names if name in shares]:
                named[f"accuracy_{label}_operators"] = fmean(found)
        return named | {"accuracy_under_every_edit": float(min(shares.values()) == 1)} | shortcut_scores(self.deal.task)

    def details(self) -> Json:
        if self.move is None:
            return {}
        shares, task = self._accuracies(), self.deal.task
        facts = {"move": self.move, "operators": self.edit.operators, "void": self.void, "changed": self.changed}
        paid_from = {name: shares[name] for name in (EDITED, CLEAN) if name in shares and not self.unreadable[0]}
        facts |= {"task": task.text} if task.level is None or self.game.options.grader else {}
        return facts | paid_from | {"turns": self.edit.turns, "answer": task.answer, "level": task.level}
