"""The mutation game as a `Game`: what each kind of group is dealt."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from random import Random
from types import MappingProxyType
from typing import Any

from selfplay.core.bots import by_role, random_bot
from selfplay.core.forms import Choice, Form, Text
from selfplay.core.game import Game, Lesson, Outcome
from selfplay.core.plugins import Spec, load_callable, name_and_options
from selfplay.core.schemas import Json
from selfplay.core.seeds import Split, derive
from selfplay.data.kept_splits import new_record, recorded_splits
from selfplay.data.row import prompt_id
from selfplay.games.mutation import rewards
from selfplay.games.mutation.grading import UserGrader, solves
from selfplay.games.mutation.moves import Editor
from selfplay.games.mutation.operators import OPERATORS
from selfplay.games.mutation.options import MutationOptions
from selfplay.games.mutation.state import CHECKERS, CLEAN, RANDOM, Deal, MutationState
from selfplay.games.mutation.task_files import FileTask, describe, read_tasks, split_tasks
from selfplay.games.mutation.tasks import COUNTS, Task, generate
from selfplay.games.mutation.views import Solver, copier, random_edits
from selfplay.support.errors import SelfplayError

REMEMBERED_EDITS = 500
_REMEMBERED = ("answer", "level", "task")
_USER_DIET = ("fresh", "clean", "fresh", "earlier")


@cache
def _listed_answers(level: int) -> Choice:
    return Choice(tuple(map(str, range(COUNTS[level].stop))))


class Mutation(Game):
    name = "mutation"
    version = 2
    options_type = MutationOptions
    weights = rewards.WEIGHTS
    max_turns = 4
    endings = ("answered", "void")
    headline = "accuracy"
    lower_is_better = MappingProxyType({"mutator": ("accuracy", "accuracy_random", "void_rate")})
    verdict_metrics = MappingProxyType({"user": ("accuracy_clean", "accuracy_under_every_edit")})
    headline_play = "greedy"
    reference_bot = "solver"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        chosen: MutationOptions = self.options
        self.payoff_range = (min(0.0, self.weights["void"]), max(1.0, self.weights["void"]))
        self.mode, self.attempts = chosen.mode, chosen.attempts
        self.reward = "frontier" if chosen.mode == "free" else chosen.reward
        usable = [name for name, operator in OPERATORS.items() if operator.on_files or not chosen.tasks]
        self.held_out_operators = tuple(name for name in usable if name in chosen.held_out)
        self.editor = Editor(
            tuple(n for n in usable if n not in chosen.held_out), chosen.max_edits, chosen.max_task_tokens
        )
        if not self.editor.operators:
            raise SelfplayError(f"env.held_out leaves none of the operators {', '.join(usable)} to train on")
        self._examiner = Editor(tuple(usable), 1, chosen.max_task_tokens)
        self._grader = self._load_grader(chosen.grader) if chosen.grader else None
        self._from_file: dict[str, FileTask] = {}
        self.file_tasks = self._read_tasks(chosen.tasks) if chosen.tasks else {}
        self.splits_rows = bool(chosen.tasks)
        self.levels = () if chosen.tasks else ("0", "1", "2")
        users = max(2 * chosen.attempts, 3 + len(OPERATORS))
        checkers = CHECKERS if chosen.mode == "free" else 0
        self.roles = ("mutator", *["user"] * users, *["checker"] * checkers)
        self.seats = len(self.roles)
        self.policies = {role: role for role in self.roles}
        if chosen.mode == "free":
            self.officials = {"checker": "base"}
            self.version = 3  # type: ignore[misc]  # only this mode has changed since version 2
        if chosen.tasks:
            self.version = 4  # type: ignore[misc]  # and the grading of a file's tasks
        solver = Solver({task.text: task.solution for task in self.file_tasks.get("train", ())})
        self.bots = {
            "solver": by_role({"mutator": random_edits}, solver),
            "random_edits": by_role({"mutator": random_edits}, random_bot),
            "copier": by_role({"mutator": random_edits, "user": copier}, solver),
        }

    def _load_grader(self, spec: Spec) -> UserGrader:
        self.plugins["grader"] = function = load_callable({}, spec, "grader")
        return UserGrader(name_and_options(spec)[0], function)

    def _read_tasks(self, source: Path) -> dict[Split, list[Task]]:
        self._from_file = read_tasks(source, self.options)
        splits = split_tasks(source, self._from_file)
        self._contents = describe(splits)
        return splits

    def split_record(self) -> Json:
        cases = {
            split: [(prompt_id([task.text]), self._from_file[task.text].row.question) for task in tasks]
            for split, tasks in self.file_tasks.items()
        }
        return new_record(str(self.options.tasks), cases)

    def keep_splits(self, records: Sequence[Json]) -> None:
        source, texts = str(self.options.tasks), list(self._from_file)
        for record in records:
            if "train" in record:
                splits = recorded_splits(source, record, (([prompt_id([text])], [text]) for text in texts))
                trained = {text for text, found in zip(texts, splits, strict=True) if "train" in found}
                for split in ("validation", "test"):
                    self.file_tasks[split] = [task for task in self.file_tasks[split] if task.text not in trained]
        if not self.file_tasks["test"]:
            raise SelfplayError(f"every test task of {source} has been trained on, so none is held out")

    def grade(self, reply: str, task: Task) -> float:
        """Return how right the reply is, from 0 to 1."""
        if self._grader is None:
            return float(solves(reply, task))
        found = self._from_file.get(task.text)
        return self._grader(reply, task, found.row if found else None)

    def answer_form(self, task: Task) -> Form:
        return Text() if task.level is None or self.options.answers == "written" else _listed_answers(task.level)

    def _task(self, rng: Random, split: Split, level: str | None = None) -> Task:
        if self.file_tasks:
            return rng.choice(self.file_tasks[split] or self.file_tasks["train"])
        return generate(int(level or self.options.level), rng, split)

    def _with_menu(self, task: Task, kind: Any, rng: Random) -> Deal:
        return Deal(task, kind, self.editor.menu(task, rng) if self.mode == "menu" else ())

    def _exam(self, task: Task, split: Split) -> Deal:
        """The suites depend on the task alone. Held-out operators have no say in which round is best."""
        rng = Random(derive("suites", task.text))
        deal = self._with_menu(task, "exam", rng)
        names = self._examiner.operators if split == "test" else self.editor.operators
        lines = {name: self._examiner.random_line(task, name, rng) for name in names}
        lines[RANDOM] = rng.choice(deal.menu or self.editor.menu(task, rng))
        suites = {name: self._examiner.play(task, line).turns for name, line in lines.items() if line}
        return deal._replace(suites=suites)

    def deal(self, rng: Random, split: Split) -> Deal:
        task = self._task(rng, split)
        return self._with_menu(task, "probe", rng) if split == "train" else self._exam(task, split)

    def held_out(self, split: Split, most: int) -> Sequence[Deal] | None:
        return [self._exam(task, split) for task in self.file_tasks[split][:most]] if self.file_tasks else None

    def deal_lesson(self, rng: Random, split: Split, lesson: Lesson) -> Deal:
        task, diet = self._task(rng, split, lesson.level), _USER_DIET[lesson.place % len(_USER_DIET)]
        if lesson.warm_start:
            return self._with_menu(task, "demonstration", rng)
        if lesson.learner != "user" or diet == "fresh":
            return self._with_menu(task, "fresh" if lesson.learner == "user" else "probe", rng)
        if diet == "earlier" and lesson.memory:
            turns, answer, level, *text = rng.choice(lesson.memory)
            earlier = self._from_file[text[0]].task if text and level is None else Task(tuple(text), answer, level)
            return Deal(earlier, "set", suites={"earlier": tuple(turns)})
        return Deal(task, "set", suites={CLEAN: (task.text,)})

    def begin(self, deal: Deal, seed: int) -> MutationState:
        return MutationState(self, deal, seed)

    def settle(self, outcomes: Sequence[Outcome]) -> list[list[float]]:
        return rewards.settle(self.reward, outcomes, self.weights)

    def remember(self, memory: Any, outcomes: Sequence[Outcome]) -> Any:
        edits = {details["turns"]: details for _, _, details in outcomes if details.get("changed")}
        new = [[list(turns), *(edit[key] for key in _REMEMBERED if key in edit)] for turns, edit in edits.items()]
        return [*(memory or ()), *new][-REMEMBERED_EDITS:]

    @property
    def setting(self) -> str:
        tasks = self._contents if self.file_tasks else f"level {self.options.level}"
        guarantee = "judged" if self.mode == "free" else "reversible" if self.file_tasks else "proved"
        answers = "written" if self.file_tasks or self.options.answers == "written" else "listed"
        return f"mutation, {tasks}, {self.mode} mode, {answers} answers, {guarantee}"
