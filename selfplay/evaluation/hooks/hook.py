"""Loads the hooks that a config names, and turns what they return into estimates."""

import inspect
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from selfplay.config.sections import one_or_several
from selfplay.core.plugins import Spec, load_callable, name_and_options
from selfplay.evaluation.hooks.dojo import AgentDojo
from selfplay.evaluation.hooks.harness import Harness
from selfplay.evaluation.hooks.live import LivePolicy
from selfplay.evaluation.hooks.reasoning import ReasoningGym
from selfplay.evaluation.intervals import Estimate, Sample, exactly, over_cases
from selfplay.support.errors import SelfplayError, raised_at

BUILT_IN = {"agentdojo": AgentDojo, "lm-eval": Harness, "reasoning-gym": ReasoningGym}
MAX_METRICS = 1000


@dataclass(frozen=True)
class Hook:
    label: str
    """The prefix of the hook's metric names."""
    setting: str
    """The hook's name and options, which two runs must share to be compared."""
    function: Any

    def declared(self, attribute: str) -> Sequence[str] | None:
        """Read `policies` or `lower_is_better`, also from a function to which options were bound."""
        return one_or_several(getattr(getattr(self.function, "func", self.function), attribute, None))

    def __call__(self, policy: LivePolicy) -> dict[str, Estimate]:
        try:
            returned = self.function(policy)
        except (Exception, SystemExit) as error:
            raise SelfplayError(f"the hook {self.label} failed: {raised_at(error)}") from error
        try:
            if not isinstance(returned, Mapping) or len(returned) > MAX_METRICS:
                raise ValueError(f"it must return a dict of at most {MAX_METRICS:,} metrics, not {returned!r:.80}")
            return {f"{self.label}.{_name(key)}": self._estimate(key, value) for key, value in returned.items()}
        except ValueError as error:
            raise SelfplayError(f"the hook {self.label}{_source(self.function)}: {error}") from None

    def _estimate(self, metric: str, values: Any) -> Estimate:
        values = values.tolist() if hasattr(values, "tolist") else values
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            return exactly(_number(metric, values))
        by_case = values.items() if isinstance(values, Mapping) else enumerate(values)
        samples = [
            Sample(self.label, index, str(case), _number(metric, value)) for index, (case, value) in enumerate(by_case)
        ]
        if not samples:
            raise ValueError(f"its metric {metric} has no values")
        return over_cases(samples)


def load_hooks(specs: Sequence[Spec], key: str = "evaluation.hooks") -> list[Hook]:
    hooks: list[Hook] = []
    for spec in specs:
        name, options = name_and_options(spec, key)
        function = load_callable(BUILT_IN, spec, "hook")
        try:
            inspect.signature(function).bind(None)
        except TypeError as error:
            raise SelfplayError(
                f"the hook {name}{_source(function)} must take the policy, and otherwise only its options: {error}"
            ) from None
        label = stem = re.split(r"[:/\\]", name)[-1].removesuffix(".py")
        while any(hook.label == label for hook in hooks):
            label = f"{stem}-{len(hooks) + 1}"
        setting = f"{stem} {json.dumps(options, sort_keys=True, default=str)}" if options else stem
        hooks.append(Hook(label, setting, function))
    return hooks


def _name(metric: object) -> str:
    """Validate a metric's name, and replace slashes, which would make it a table in the report."""
    if not (isinstance(metric, str) and metric.isprintable() and 0 < len(metric) <= 200):
        raise ValueError(f"a metric's name must be a line of 1 to 200 characters, not {metric!r:.80}")
    return metric.replace("/", ".")


def _number(metric: str, value: Any) -> float:
    if not hasattr(value, "__float__") or getattr(value, "ndim", False) or not math.isfinite(value):
        raise ValueError(f"its metric {metric} must be a finite number, or a list or dict of them, not {value!r:.80}")
    return float(value)


def _source(function: Any) -> str:
    function = getattr(function, "func", function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
