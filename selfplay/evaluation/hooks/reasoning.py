"""The hook `reasoning-gym` asks generated questions, and scores the replies by each generator's own rule."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PrivateAttr

from selfplay.config.sections import one_or_several
from selfplay.core.options import Options
from selfplay.data.gym import GYM, score_reasoning_gym
from selfplay.data.rows import Row, load_rows
from selfplay.evaluation.hooks.live import LivePolicy

Names = Annotated[tuple[str, ...], BeforeValidator(one_or_several), Field(min_length=1)]


class ReasoningGym(Options):
    """Asks questions of the test split, which training on `reasoning-gym:NAME` never sees."""

    tasks: Names
    limit: int = Field(default=100, ge=1, le=100_000)
    max_tokens: int = Field(default=64, ge=1)
    system: str | None = None
    options: Mapping[str, Any] = {}
    """Passed to each generator."""
    policies: Names | None = None

    _rows: dict[str, list[Row]] = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        sources = {task: load_rows(GYM + task, options=self.options) for task in self.tasks}
        self._rows = {task: rows.held_out("test", self.limit) for task, rows in sources.items()}

    def __call__(self, policy: LivePolicy) -> dict[str, dict[str, float]]:
        system = [{"role": "system", "content": self.system}] if self.system else []
        scores = {}
        for task, rows in self._rows.items():
            chats = [[*system, {"role": "user", "content": row["question"]}] for row in rows]
            answered = zip(rows, policy.generate(chats, self.max_tokens), strict=True)
            scores[task] = {row.id: score_reasoning_gym(row, reply) for row, reply in answered}
        return scores
