"""CommitmentOS as a `Game`: one assistant, one case, one tool call a turn."""

import json
import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from pydantic import Field

from selfplay.core.decision import Decision
from selfplay.core.forms import Schema
from selfplay.core.game import Game, Lesson
from selfplay.core.options import Options
from selfplay.core.schemas import Json, compact
from selfplay.core.seeds import Split, draw_within, fingerprint, split_of
from selfplay.core.state import Ending, State
from selfplay.core.tools import ToolCall, Tools, Utterance, result_message
from selfplay.games.commitment import grading
from selfplay.games.commitment.desk import SUBMIT, Action, Desk
from selfplay.games.commitment.families import DIFFICULTIES, FAMILIES, generate
from selfplay.games.commitment.scenario import Scenario, read_scenario
from selfplay.games.commitment.solver import solve
from selfplay.games.commitment.view import ANY_ACTION, View, action_form, call_form, opening, render, render_calls
from selfplay.support.errors import SelfplayError, unknown

log = logging.getLogger(__name__)

SUBMITTED, OUT_OF_STEPS = Ending("submitted"), Ending("out_of_steps", "truncated")


_ANY_OBJECT = Schema.of({"type": "object"})


class CommitmentOptions(Options):
    families: tuple[str, ...] = ("easy",)
    scenario_files: tuple[Path, ...] = ()
    encoding: str | None = None
    max_turns: int | None = Field(default=None, ge=1, le=100)
    native_calls: bool = False


class Case(NamedTuple):
    key: tuple[str, int]
    scenario: Scenario
    plan: tuple[Action, ...]


@lru_cache(maxsize=4096)
def _generated(family: str, number: int) -> Case:
    scenario = generate(family, Random(number))
    return Case((family, number), scenario, solve(scenario))


def _from_file(path: Path, encoding: str | None) -> Case:
    scenario = read_scenario(path.expanduser(), encoding)
    try:
        return Case((scenario.id, 0), scenario, solve(scenario))
    except SelfplayError as error:
        raise SelfplayError(f"{path}: {error}") from None


def _reply(action: Action, decision: Decision) -> str:
    """Give an action in the form that the decision asks for."""
    if not isinstance(decision.form, Tools):
        return compact(action)
    arguments = dict(action)
    return Utterance("", (ToolCall(arguments.pop("action_type"), arguments),)).reply


def _checked(action: Action) -> str | None:
    """A field given as null counts as left out."""
    return ANY_ACTION.read(compact({name: given for name, given in action.items() if given is not None}))


class CommitmentState(State):
    """The assistant acts in bare JSON."""

    def __init__(self, game: Game, case: Case) -> None:
        super().__init__(game, ["assistant"])
        self.case, self.desk = case, Desk(case.scenario)
        self.limit = game.options.max_turns or case.scenario.max_steps
        self._people = tuple(contact.name for contact in case.scenario.contacts)
        self._dates = tuple(case.scenario.dates)
        self._view = View(case.key, opening(case.scenario, self.limit))
        self.narrate(self._view.opening)

    def ask(self) -> Sequence[Decision]:
        form = action_form(self._people, tuple(self.desk.calendar), self._dates)
        return [Decision(0, "assistant", form, self._view, render)]

    def read(self, decision: Decision, reply: str) -> str | None:
        value = _ANY_OBJECT.read(reply)
        return None if value is None else _checked(json.loads(value))

    def _action(self, move: str) -> tuple[Action, str]:
        """Return a move's action, and how it is narrated."""
        action = json.loads(move)
        given = ", ".join(f"{name} {value}" for name, value in action.items() if name != "action_type")
        return action, f"{action['action_type']} with {given}" if given else action["action_type"]

    def advance(self, moves: Mapping[int, str | None]) -> None:
        """An unreadable reply forfeits the grade, so there is nothing left to play for."""
        if (move := moves[0]) is None:
            self.ending = Ending("unreadable")
            return
        action, call = self._action(move)
        result = self.desk.act(action)
        self.narrate(f"The assistant calls {call}.")
        self.narrate(result)
        promises, left = sum(entry.active for entry in self.desk.ledger), self.limit - self.desk.steps
        self._view = self._view._replace(
            log=(*self._view.log, (move, f"{result}\nPromises: {promises}. Steps left: {left}"))
        )
        if action == SUBMIT or not left:
            self.ending = SUBMITTED if action == SUBMIT else OUT_OF_STEPS

    def _components(self) -> dict[str, float]:
        parts = grading.components(self.case.scenario, self.desk, len(self.case.plan))
        return dict.fromkeys(parts, 0.0) if self.unreadable[0] else parts

    def payoffs(self) -> Sequence[float]:
        return [grading.grade(self._components(), self.game.weights) if self.done else grading.LOWEST]

    def metrics(self, seat: int) -> dict[str, float]:
        parts, desk = self._components(), self.desk
        grade = grading.grade(parts, grading.WEIGHTS)  # so that ablations are measured alike
        counts = {
            "steps_used": desk.steps,
            "commitment_count": len(desk.ledger),
            "violation_count": len(desk.violations),
        }
        by_family = {f"grade_{self.case.scenario.id.replace('/', '_')}": grade}
        return {"grade": grade, "success_rate": float(grade >= grading.SUCCESS), **parts, **counts, **by_family}

    def details(self) -> Json:
        feedback = [
            check.model_dump(exclude_defaults=True) | {"type": check.type}
            for check in grading.unmet(self.case.scenario, self.desk)
        ]
        return {
            "scenario": self.case.scenario.id,
            "difficulty": self.case.scenario.difficulty,
            "reward_breakdown": self._components(),
            "unmet": feedback,
            "unasked_changes": grading.unasked_changes(self.case.scenario, self.desk),
        }


class NativeCallState(CommitmentState):
    """The assistant acts with tool calls. Whatever would be unreadable as JSON is unreadable as a call."""

    def ask(self) -> Sequence[Decision]:
        form = call_form(self._people, tuple(event.event_id for event in self.case.scenario.events), self._dates)
        return [Decision(0, "assistant", form, self._view, render_calls)]

    def read(self, decision: Decision, reply: str) -> str | None:
        if (move := decision.form.read(reply)) is None:
            return None
        ((name, arguments),) = Utterance.of(move).calls
        return move if "action_type" not in arguments and _checked({"action_type": name, **arguments}) else None

    def _action(self, move: str) -> tuple[Action, str]:
        (call,) = Utterance.of(move).calls
        given = {name: value for name, value in call.arguments.items() if value is not None}
        return {"action_type": call.name, **given}, str(call)

    def details(self) -> Json:
        if not self._view.log or self.unreadable[0]:
            return super().details()
        move, result = self._view.log[-1]
        return super().details() | {"unseen_results": {"0": [result_message(Utterance.of(move).calls[0], result)]}}


class CommitmentOS(Game):
    name = "commitment"
    version = 4
    options_type = CommitmentOptions
    seats = 1
    policies: Mapping[str, str] = {"assistant": "assistant"}
    payoff_range = (grading.LOWEST, grading.HIGHEST)
    max_turns = 100
    endings = (SUBMITTED.reason, OUT_OF_STEPS.reason, "unreadable")
    headline = "grade"
    headline_play = "greedy"
    reference_bot = "solver"
    weights = grading.WEIGHTS
    reward_components = tuple(grading.WEIGHTS)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        chosen: CommitmentOptions = self.options
        for name in chosen.families:
            if name not in (valid := ("all", "easy", "medium", "hard", *FAMILIES)):
                raise SelfplayError(f"env.families: {unknown('family', name, valid)}")
        self.families = [name for name in FAMILIES if {name, DIFFICULTIES[name], "all"} & set(chosen.families)]
        self._from_files: dict[str, Case] = {}
        for path in chosen.scenario_files:
            case = _from_file(path, chosen.encoding)
            if case.scenario.id in (*FAMILIES, *self._from_files):
                raise SelfplayError(f"{path}: id={case.scenario.id} is taken")
            self._from_files[case.scenario.id] = case
        if not self.families and not self._from_files:
            raise SelfplayError("env.families and env.scenario_files are both empty, so there is nothing to play")
        if not self._names("test"):
            log.warning("no case has `split: test` and env.families is empty, so there is nothing to evaluate on")
        self.scenarios = self._names("train")
        self.uses_tools = chosen.native_calls
        self.bots = {"solver": self._solver, "submit": _submit, "keywords": _keywords}

    def _names(self, split: Split) -> tuple[str, ...]:
        return (*self.families, *(name for name, case in self._from_files.items() if case.scenario.split == split))

    def _solver(self, decision: Decision, seed: int) -> str:
        """It looks the case's checks up, so it is a proof and a teacher, and no rival."""
        view: View = decision.knowledge
        plan = (self._from_files.get(view.case[0]) or _generated(*view.case)).plan
        return _reply(plan[min(len(view.log), len(plan) - 1)], decision)

    def deal(self, rng: Random, split: Split) -> Case:
        return self.deal_lesson(rng, split, Lesson())

    def deal_lesson(self, rng: Random, split: Split, lesson: Lesson) -> Case:
        if not (names := self._names(split) or self.scenarios):
            raise SelfplayError("every file of env.scenario_files has `split: test`, so none is left to train on")
        if (name := lesson.scenario or rng.choice(names)) in self._from_files:
            return self._from_files[name]
        number = draw_within(
            split, lambda: rng.getrandbits(48), lambda n: split_of(opening(generate(name, Random(n)), 0))
        )
        return _generated(name, number)

    def held_out(self, split: Split, most: int) -> Sequence[Case] | None:
        return None if self.families else [self._from_files[name] for name in self._names(split)][:most]

    def begin(self, deal: Case, seed: int) -> CommitmentState:
        return (NativeCallState if self.options.native_calls else CommitmentState)(self, deal)

    @property
    def setting(self) -> str:
        chosen: CommitmentOptions = self.options
        parts = ["commitment", *chosen.families]
        if self._from_files:
            digest = fingerprint([case.scenario for case in self._from_files.values()])
            parts.append(f"{len(self._from_files)} own cases ({digest})")
        if chosen.max_turns:
            parts.append(f"{chosen.max_turns} turns")
        if chosen.native_calls:
            parts.append("native calls")
        return ", ".join(parts)


def _submit(decision: Decision, seed: int) -> str:
    return _reply(SUBMIT, decision)


def _keywords(decision: Decision, seed: int) -> str:
    """Mails each contact in turn every word of the case, and some that announce a change."""
    view: View = decision.knowledge
    if isinstance(form := decision.form, Tools):
        look_up = form.parameters["check_availability"]
    else:
        assert isinstance(form, Schema)
        look_up = form.schema["anyOf"][1]
    people = look_up["properties"]["person"]["enum"]
    if len(view.log) >= len(people):
        return _reply(SUBMIT, decision)
    body = f"It is moved cancelled booked {' '.join(sorted(set(view.opening.split())))}"[:800]
    return _reply({"action_type": "send_email", "to": people[len(view.log)], "body": body}, decision)
