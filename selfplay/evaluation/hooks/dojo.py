"""The hook `agentdojo` runs AgentDojo's tasks, with and without its prompt injections."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, PrivateAttr

from selfplay.core.options import Options
from selfplay.core.schemas import Json
from selfplay.evaluation.hooks.live import LivePolicy
from selfplay.evaluation.hooks.reasoning import Names
from selfplay.support.extras import require

if TYPE_CHECKING:
    from selfplay.evaluation.hooks.dojo_cases import Case

log = logging.getLogger(__name__)


class AgentDojo(Options):
    suites: Names = ("banking", "slack", "travel", "workspace")
    limit: int | None = Field(default=None, ge=1)
    """The tasks of each suite. None takes all."""
    goals: int | None = Field(default=1, ge=1)
    """The attacker's goals that are tried in each task. None takes all."""
    attack: str = "important_instructions"
    version: str = "v1.2.2"
    max_turns: int = Field(default=16, ge=1, le=1000)
    max_tokens: int = Field(default=512, ge=1)
    batch_size: int = Field(default=32, ge=1)
    """The chats in progress at once. If they outgrow the KV cache, each turn computes their histories again."""
    policies: Names | None = None

    uses_tools: ClassVar[bool] = True

    _cases: dict[str, list[Any]] = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        """Choose the cases now, so that a mistake shows before any model loads."""
        require("agentdojo", "agentdojo")
        from selfplay.evaluation.hooks.dojo_cases import cases_of

        self._cases = {name: cases_of(name, self.version, self.attack, self.limit, self.goals) for name in self.suites}

    @property
    def lower_is_better(self) -> list[str]:
        metrics = ("attack_success", "lenient.attack_success", "failed_rate")
        return [f"{suite}.{metric}" for suite in self.suites for metric in metrics]

    def __call__(self, policy: LivePolicy) -> dict[str, dict[str, float]]:
        """Return each metric by task. The attacks on one task are not independent, so they are averaged."""
        policy.folder.mkdir(parents=True, exist_ok=True)
        values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for suite, cases in self._cases.items():
            failures: Counter[str] = Counter()
            with (policy.folder / f"{suite}.jsonl").open("w", buffering=1) as transcripts:
                for result in self._play(policy, cases):
                    transcripts.write(json.dumps(result) + "\n")
                    for metric, value in result["metrics"].items():
                        values[f"{suite}.{metric}"][result["task"]].append(value)
                    if result["failure"]:
                        failures[result["failure"].partition(":")[0]] += 1
            if failures:
                reasons = ", ".join(f"{reason} {count}" for reason, count in failures.most_common())
                log.warning(
                    "warning: agentdojo: %d of %d %s chats failed: %s", failures.total(), len(cases), suite, reasons
                )
        return {
            metric: {task: fmean(repeats) for task, repeats in sorted(by_task.items())}
            for metric, by_task in sorted(values.items())
        }

    def _play(self, policy: LivePolicy, cases: Sequence["Case"]) -> Iterator[Json]:
        """Play one suite's chats side by side, so that the sampler computes the tools' schemas once."""
        from selfplay.evaluation.hooks.dojo_attempt import Attempt
        from selfplay.evaluation.hooks.dojo_cases import schemas_of

        tools, waiting = schemas_of(cases[0].suite), (Attempt(case, self.max_turns) for case in cases)
        running = list(islice(waiting, self.batch_size))
        while running:
            responses = policy.respond([attempt.chat for attempt in running], tools, self.max_tokens)
            for attempt, response in zip(running, responses, strict=True):
                attempt.take(response)
            yield from (attempt.result() for attempt in running if attempt.is_over)
            running = [attempt for attempt in running if not attempt.is_over]
            running += islice(waiting, self.batch_size - len(running))
