"""The keys of `env=mutation`."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from selfplay.core.options import Options
from selfplay.games.mutation.operators import OPERATORS
from selfplay.support.errors import unknown


class MutationOptions(Options):
    level: int = Field(default=1, ge=0, le=2)
    mode: Literal["menu", "typed", "free"] = "menu"
    answers: Literal["auto", "listed", "written"] = "auto"
    reward: Literal["regret", "shared", "frontier"] = "regret"
    attempts: int = Field(default=8, ge=1, le=256)
    max_edits: int = Field(default=2, ge=1, le=8)
    held_out: tuple[str, ...] = ("split", "table", "deny")
    max_task_tokens: int = Field(default=600, ge=100, le=100_000)
    tasks: Path | None = None
    question: str = "question"
    answer: str = "answer"
    encoding: str | None = None
    whole_task: bool = True
    all_columns: bool = True
    """Stored runs know their tasks by their text, which some had without the rarer spellings or a `split` column."""
    grader: str | dict[str, Any] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self.held_out:
            if name not in OPERATORS:
                raise ValueError(f"held_out: {unknown('operator', name, OPERATORS)}")
        if self.tasks and self.answers == "listed":
            raise ValueError("answers=listed is for generated tasks; those of a file are answered in writing")
        return self
