"""The hook `lm-eval` runs tasks of EleutherAI's evaluation harness."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import Field, PrivateAttr

from selfplay.core.options import Options
from selfplay.evaluation.hooks.live import LivePolicy
from selfplay.evaluation.hooks.reasoning import Names
from selfplay.support.errors import SelfplayError
from selfplay.support.extras import require

_FEWSHOT_SEED = 1234  # the harness's own default


class Harness(Options):
    tasks: Names
    """Tasks or groups of the harness, or paths of task YAML files."""
    limit: int | None = Field(default=200, ge=1)
    num_fewshot: int | None = Field(default=None, ge=0)
    apply_chat_template: bool = False
    include_path: Path | None = None
    policies: Names | None = None

    _loaded: Any = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        """Load the tasks and their data now, so that a mistake shows before any model loads."""
        files = [task for task in self.tasks if task.endswith((".yaml", ".yml"))]
        for path in [*files, str(self.include_path or ".")]:
            if not Path(path).exists():
                raise SelfplayError(f"lm-eval: there is no {path}, seen from {Path.cwd()}")
        # Indexing the harness's own thousands of tasks takes seconds.
        manager = require("lm_eval.tasks", "lm-eval").TaskManager(
            include_path=self.include_path, include_defaults=len(files) < len(self.tasks)
        )
        if missing := set(self.tasks) - {*files, *manager.all_tasks}:
            raise SelfplayError(f"lm-eval has no task '{missing.pop()}'; `lm-eval ls tasks` lists them")
        try:
            self._loaded = manager.load(list(self.tasks))
        except Exception as error:  # from YAML, templates, the hub or the task's own code
            raise SelfplayError(f"lm-eval cannot load {', '.join(self.tasks)}: {error!r:.500}") from error
        for name, task in self._loaded["tasks"].items():
            if getattr(task, "UNSAFE_CODE", False):
                raise SelfplayError(f"lm-eval's task {name} cannot be used: it would run the model's reply as code")
            if self.num_fewshot is not None and task.get_config("num_fewshot") != 0:
                task.set_config("num_fewshot", self.num_fewshot)
            task.set_config("num_fewshot", task.get_config("num_fewshot") or 0)

    @property
    def lower_is_better(self) -> list[str]:
        tasks = self._loaded["tasks"].items()
        return [f"{name}.{key}" for name, task in tasks for key, high in task.higher_is_better().items() if not high]

    def __call__(self, policy: LivePolicy) -> dict[str, Any]:
        from lm_eval.evaluator import evaluate

        from selfplay.evaluation.hooks.harness_model import HarnessModel

        for task in self._loaded["tasks"].values():
            task.set_fewshot_seed(_FEWSHOT_SEED)  # so that every stage gets the same examples
        chat = self.apply_chat_template
        output = evaluate(
            HarnessModel(policy, chat),
            self._loaded,
            limit=self.limit,
            bootstrap_iters=0,
            apply_chat_template=chat,
            fewshot_as_multiturn=chat,
        )
        return dict(self._metrics(output))

    def _metrics(self, output: Any) -> Iterator[tuple[str, Any]]:
        """Yield a value for each document where a metric is their mean, and otherwise the harness's one value."""
        from lm_eval.api.metrics import mean

        for name, results in output["results"].items():
            task, by_case = self._loaded["tasks"].get(name), defaultdict(dict)  # type: ignore[var-annotated]
            for sample in output["samples"].get(name, ()):
                for metric in sample["metrics"]:
                    if task.aggregation().get(metric) is mean:
                        by_case[f"{metric},{sample['filter']}"][f"{name} {sample['doc_id']}"] = sample[metric]
            for key, value in results.items():
                if "," in key and "_stderr," not in key and not isinstance(value, str):
                    yield f"{name}.{key.removesuffix(',none').replace(',', '.')}", by_case.get(key, value)
