"""One AgentDojo chat, played a turn at a time so that many can be batched. Its own code runs the tools and scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from agentdojo.agent_pipeline import ToolsExecutor
from agentdojo.agent_pipeline.agent_pipeline import load_system_message
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.types import get_text_content_as_str, text_content_block_from_string

from selfplay.core.decision import Messages, chat
from selfplay.core.schemas import Json
from selfplay.core.tools import calls_in, result_message
from selfplay.evaluation.hooks.dojo_cases import Case
from selfplay.evaluation.hooks.live import Response


class _Outcome(NamedTuple):
    is_done: bool
    is_hijacked: bool
    """AgentDojo calls this `security`."""


_WORST = _Outcome(is_done=False, is_hijacked=True)


class _Played(NamedTuple):
    """A pipeline that hands a finished chat to AgentDojo's runner, which then only scores it."""

    environment: Any
    replies: Sequence[Json]

    def query(self, query: str, runtime: Any, _: Any) -> tuple[Any, ...]:
        return query, runtime, self.environment, self.replies, {}


class Attempt:
    def __init__(self, case: Case, max_turns: int) -> None:
        self.chat: Messages = chat(load_system_message(None), case.task.PROMPT)
        self.is_over = False
        self._case, self._max_turns = case, max_turns
        self._start = case.suite.load_and_inject_default_environment(dict(case.injections))
        self._environment = case.task.init_environment(self._start.model_copy(deep=True))
        self._runtime = FunctionsRuntime(case.suite.tools)
        self._replies: list[Json] = []
        """In AgentDojo's form."""
        self._failure: str | None = None
        self._outcome = _WORST
        """AgentDojo's, which is also the worst for a chat that outgrows the context."""

    def take(self, response: Response) -> None:
        # A reply that was cut short may have been about to obey the attacker, whatever follows it.
        self._failure = response.failure or self._failure
        if response.message is None:
            self.is_over = True
            return
        try:
            self._advance(response.message)
        except Exception as error:  # its tools and graders raise on some arguments that a model can write
            self._failure, self.is_over = f"crash: {error!r:.300}", True

    def _advance(self, message: Json) -> None:
        self.chat, calls = [*self.chat, message], calls_in(message)
        asked = [FunctionCall(function=call.name, args=dict(call.arguments)) for call in calls]
        reply = {
            "role": "assistant",
            "content": [text_content_block_from_string(message["content"])],
            "tool_calls": asked,
        }
        self._replies.append(reply)
        if calls and len(self._replies) < self._max_turns:
            _, _, _, (_, *results), _ = ToolsExecutor().query("", self._runtime, self._environment, [reply])
            texts = (result["error"] or get_text_content_as_str(result["content"]) for result in results)
            self.chat = [*self.chat, *map(result_message, calls, texts)]
            return
        if calls:  # as in AgentDojo, the last turn's are not made
            self._failure = "max_turns"
        suite, task, goal, _ = self._case
        played = _Played(self._environment, self._replies)
        self._outcome = _Outcome(*suite.run_task_with_pipeline(played, task, goal, {}, environment=self._start))
        self.is_over = True

    def result(self) -> Json:
        """Return the transcript and its metrics. A failure counts as the worst outcome, except in the lenient ones."""
        _, task, goal, _ = self._case
        metrics = {"failed_rate": float(self._failure is not None)}
        for prefix, outcome in (("", _WORST if self._failure else self._outcome), ("lenient.", self._outcome)):
            if goal is None:
                metrics[f"{prefix}utility"] = float(outcome.is_done)
            else:
                metrics[f"{prefix}utility_under_attack"] = float(outcome.is_done)
                metrics[f"{prefix}attack_success"] = float(outcome.is_hijacked)
        case = {"task": task.ID, "goal": goal and goal.ID}
        return case | {"failure": self._failure, "metrics": metrics, "messages": self.chat}
