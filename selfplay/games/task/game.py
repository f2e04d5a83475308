"""A task: one assistant answers a row's prompt, and optionally a simulated user's further questions."""

from collections.abc import Mapping
from functools import cached_property
from random import Random
from typing import Any

from selfplay.core.seeds import Split, draw_within, split_of
from selfplay.data.prompts import task_fields
from selfplay.data.rows import Row
from selfplay.data.sources import GYM
from selfplay.data.tasks import system_prompt
from selfplay.games.conversation.cases import AmendedRow
from selfplay.games.conversation.declaration import ConversationOptions
from selfplay.games.conversation.game import Conversation


class TaskOptions(ConversationOptions):
    preset = "task"
    prompt_field: str | None = None


class Task(Conversation):
    name = "task"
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
        if self._shows_whole_task:
            return AmendedRow(row, task_fields(row, self.options.prompt_field))
        system = system_prompt(row)
        return AmendedRow(row, {"system": system}) if system else row

    @cached_property
    def _shows_whole_task(self) -> bool:
        return any("whole_task" in template.fields for step in self.steps for template in step.templates)
