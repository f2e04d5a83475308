"""Rows from reasoning-gym's generators, and their scores."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from selfplay.core.errors import SelfplayError, unknown
from selfplay.core.extras import require
from selfplay.data.answers import stated_answers

GYM = "reasoning-gym:"

_EVALUATES = re.compile(r"(?<![\w.])(eval|exec)\(|parse_expr|sympify")


@cache
def _generator_types(name: str) -> tuple[Any, Any]:
    known = require("reasoning_gym.factory", "reasoning-gym").DATASETS
    if name not in known:
        raise SelfplayError(unknown("reasoning-gym dataset", name, known))
    if _EVALUATES.search(inspect.getsource(known[name][0].score_answer)):
        raise SelfplayError(f"{GYM}{name} cannot be used: its scorer would run the model's reply as code")
    return known[name]


def gym_rows(name: str, options: Mapping[str, Any]) -> Callable[[int], dict[str, Any]]:
    """Return a function from a seed to a row with a `question`, an `answer` and `metadata`."""
    generator_type, config_type = _generator_types(name)
    try:
        generator = generator_type(config=config_type(**{**options, "seed": 0, "size": 2**32}))
    except (TypeError, ValueError, AssertionError) as error:
        raise SelfplayError(f"the options of {GYM}{name}: {error}") from None

    def make(seed: int) -> dict[str, Any]:
        entry = generator[seed]
        entry["metadata"].pop("source_index", None)  # or equal tasks would differ in content
        return entry

    return make


@cache
def _scorer(name: str) -> Callable[..., float]:
    generator_type, config_type = _generator_types(name)
    return generator_type(config=config_type(seed=0)).score_answer


def score_reasoning_gym(row: Mapping[str, Any], reply: str) -> float:
    """Score the reply's final answer from 0 to 1, by the rule of the generator that made the row."""
    answers = set(stated_answers(reply))
    return float(_scorer(row["metadata"]["source_dataset"])(answers.pop(), dict(row))) if len(answers) == 1 else 0.0
