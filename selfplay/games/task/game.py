"""A task: one assistant answers a row's prompt, and optionally a simulated user's further questions."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from random import Random
from typing import Any

from selfplay.core.decision import Messages
from selfplay.core.plugins import Spec
from selfplay.core.seeds import Split, draw_within, split_of
from selfplay.data.gym import GYM
from selfplay.data.prompting.prompts import last_of_user, task_fields
from selfplay.data.prompting.tasks import system_prompt
from selfplay.data.rows import Row, seed_within
from selfplay.games.conversation.cases import AmendedRow
from selfplay.games.conversation.declaration import ConversationOptions, ToolsSpec
from selfplay.games.conversation.game import Conversation
from selfplay.games.conversation.graders import Grader
from selfplay.games.conversation.parts import Function
from selfplay.support.errors import SelfplayError


class TaskOptions(ConversationOptions):
    preset = "task"
    prompt_field: str | None = None
    tool_history: bool = True
    tools: ToolsSpec | None = None

    def tool_specs(self) -> dict[str, tuple[str, ToolsSpec]]:
        specs = super().tool_specs()
        if not self.tools:
            return specs
        role = next((name for name, role in self.roles.items() if role.player is None), "assistant")
        if role in specs:
            raise SelfplayError(f"env.tools and {specs[role][0]} name the tools of one role; give only one of them")
        return {role: ("env.tools", self.tools), **specs}


class Task(Conversation):
    name = "task"
    version = 2
    options_type = TaskOptions
    options: TaskOptions

    def generate(self, rng: Random, split: Split) -> Mapping[str, Any]:
        if self.tools.resets:  # the environment makes up the task
            return {"seed": seed_within(split, rng)}

        def draw() -> tuple[int, int]:
            return rng.randrange(1, 50), rng.randrange(1, 50)

        first, second = draw_within(split, draw, lambda pair: split_of(*map(str, sorted(pair))))
        question = f"What is {first} + {second}? Reply with only the number."
        return {"question": question, "whole_task": question, "answer": str(first + second)}

    def default_reward(self) -> Spec | Sequence[Spec]:
        if self.tools.pays:
            return []
        return "reasoning_gym" if (self.options.data or "").startswith(GYM) else "answer"

    def draw(self, rng: Random, split: Split) -> Row:
        if self.data is None and self.tools.resets:
            return self.dealt(self.prepared(Row(self.generate(rng, split), "a generated task")))
        return super().draw(rng, split)

    def prepared(self, row: Row) -> Row:
        if not self._shows_whole_task:
            system = system_prompt(row)
            return AmendedRow(row, {}, for_templates={"system": system}) if system else row
        fields = task_fields(row, self.options.prompt_field, self.tools.resets, self.options.tool_history)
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
            fields = {"whole_task": _instructed(row["whole_task"], instruction)}
            return AmendedRow(row, {}, fields | ({"marking_instruction": instruction} if self.tools else {}))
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
    asked = last_of_user(task)
    return [*task[:asked], task[asked] | {"content": f"{task[asked]['content']}\n\n{instruction}"}, *task[asked + 1 :]]
