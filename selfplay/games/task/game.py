"""A task: one assistant answers a row's prompt, and optionally a simulated user's further questions."""

from collections.abc import Mapping
from functools import cached_property
from random import Random
from typing import Any

from selfplay.core.decision import Messages
from selfplay.core.seeds import Split, draw_within, split_of
from selfplay.data.gym import GYM
from selfplay.data.prompting.prompts import task_fields
from selfplay.data.prompting.tasks import system_prompt
from selfplay.data.rows import Row
from selfplay.games.conversation.cases import AmendedRow
from selfplay.games.conversation.declaration import ConversationOptions
from selfplay.games.conversation.game import Conversation
from selfplay.games.conversation.graders import Grader
from selfplay.games.conversation.parts import Function


class TaskOptions(ConversationOptions):
    preset = "task"
    prompt_field: str | None = None


class Task(Conversation):
    name = "task"
    version = 2
    options_type = TaskOptions
    options: TaskOptions

    def generate(self, rng: Random, split: Split) -> Mapping[str, Any]:
        def draw() -> tuple[int, int]:
            return rng.randrange(1, 50), rng.randrange(1, 50)

        first, second = draw_within(split, draw, lambda pair: split_of(*map(str, sorted(pair))))
        question = f"What is {first} + {second}? Reply with only the number."
        return {"question": question, "whole_task": question, "answer": str(first + second)}

    def default_reward(self) -> str:
        return "reasoning_gym" if (self.options.data or "").startswith(GYM) else "answer"

    def prepared(self, row: Row) -> Row:
        if not self._shows_whole_task:
            system = system_prompt(row)
            return AmendedRow(row, {}, for_templates={"system": system}) if system else row
        fields = task_fields(row, self.options.prompt_field)
        gold = {"answer": fields.pop("answer")} if "answer" in fields else {}
        return AmendedRow(row, gold, for_templates=fields)

    def dealt(self, row: Row) -> Row:
        """A built-in grader gives the reply that a warm start imitates."""
        graders = self._graders(row)
        example = next(filter(None, (grader.example(row) for grader in graders)), row.get("answer"))
        return AmendedRow(self.shown(row), {}, for_templates={} if example is None else {"right_reply": example})

    def shown(self, row: Row) -> Row:
        """A built-in grader says how to mark the answer."""
        instruction = next(filter(None, (grader.instruction(row) for grader in self._graders(row))), "")
        if instruction and self.options.data and self._shows_whole_task:
            return AmendedRow(row, {}, for_templates={"whole_task": _instructed(row["whole_task"], instruction)})
        return row

    def _graders(self, row: Row) -> list[Grader]:
        paying = [part for part in self.parts if isinstance(part, Function) and part.weight > 0 and part.may_apply(row)]
        return [part.function for part in paying if isinstance(part.function, Grader)]

    @cached_property
    def _shows_whole_task(self) -> bool:
        return any("whole_task" in template.fields for step in self.steps for template in step.templates)


def _instructed(task: str | Messages, instruction: str) -> str | Messages:
    if isinstance(task, str):
        return f"{task}\n\n{instruction}"
    *earlier, last = task
    return [*earlier, last | {"content": f"{last['content']}\n\n{instruction}"}]
