"""Rows from reasoning-gym's generators, and their scores."""

import ast
import inspect
import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

from selfplay.core.seeds import fingerprint
from selfplay.data.grading.matching import is_right
from selfplay.data.replies.answers import bare, stated_answers
from selfplay.data.replies.numbers import plain_value
from selfplay.support.errors import SelfplayError, unknown
from selfplay.support.extras import require

GYM = "reasoning-gym:"

_EVALUATES = re.compile(r"(?<![\w.])(eval|exec)\(|parse_expr|sympify")
_EXAMPLES = ("possible_answer", "example_answer", "example_correct_answer")
_SUM = (ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div)
_LITERAL = (ast.Expression, ast.Constant, ast.UnaryOp, ast.USub)


def _generator(name: str, options: Mapping[str, Any], seed: int = 0) -> Any:
    known = require("reasoning_gym.factory", "reasoning-gym").DATASETS
    if name not in known:
        raise SelfplayError(unknown("reasoning-gym dataset", name, known))
    generator_type, config_type = known[name]
    try:
        return generator_type(config=config_type(**{**options, "seed": seed, "size": 1}))
    except (TypeError, ValueError, AssertionError) as error:
        raise SelfplayError(f"the options of {GYM}{name}: {error}") from None


def gym_rows(name: str, options: Mapping[str, Any]) -> Callable[[int], dict[str, Any]]:
    """Return a function from a seed to a row with a `question`, an `answer` and `metadata`."""
    generator = _generator(name, options)

    def make(seed: int) -> dict[str, Any]:
        try:
            entry = generator[seed]
        except IndexError:  # a few generators prepare all their rows in advance
            entry = _generator(name, options, seed)[0]
        metadata = {key: value for key, value in entry["metadata"].items() if key != "source_index"}
        return entry | {"metadata": metadata | ({"source_options": dict(options)} if options else {})}

    return make


def gym_description(source: str, options: Mapping[str, Any]) -> str:
    """Name the rows by what determines them, since some generators order their sets anew in each process."""
    return f"{source} rows ({fingerprint((version('reasoning-gym'), sorted(options.items())))})"


@cache
def _scorer(name: str, options: str) -> tuple[Callable[..., float], bool]:
    score = _generator(name, json.loads(options)).score_answer
    return score, bool(_EVALUATES.search(inspect.getsource(score)))


def _is_inert(answer: str) -> bool:
    """Say whether the text is only a short sum of numbers, or a list of digits: no name, call or power."""
    if len(answer) > 2000 or not re.fullmatch(r"[-+*/()\[\], 0-9]+", answer):
        return False
    try:
        nodes = list(ast.walk(ast.parse(answer, mode="eval")))
    except (SyntaxError, RecursionError, MemoryError):
        return False
    return any(all(isinstance(node, _LITERAL + more) for node in nodes) for more in (_SUM, (ast.List, ast.Load)))


def own_answer(row: Mapping[str, Any]) -> str | None:
    """Return an answer that the generator knows to be right. A puzzle with many solutions keeps one in its metadata."""
    for answer in (row["answer"], *map(row["metadata"].get, _EXAMPLES)):
        if answer is not None:
            return answer if isinstance(answer, str) else json.dumps(answer, default=str)
    return None


def score_reasoning_gym(row: Mapping[str, Any], reply: str) -> float:
    """Score the reply's final answer from 0 to 1, by the rule of the generator that made the row.

    Some of those rules call `eval`. They are shown only inert text, and any other must equal the row's own answer.
    """
    metadata, gold, answers = row["metadata"], row["answer"], set(stated_answers(reply))
    score, evaluates = _scorer(metadata["source_dataset"], json.dumps(metadata.get("source_options", {})))
    # Some rules reject their own answer, or want the outer spaces that it has.
    if (known := own_answer(row)) is not None and answers == {known.strip()}:
        return 1.0
    is_number = plain_value(str(gold)) is not None
    if is_number and is_right(reply, gold):
        return 1.0
    answer = answers.pop()
    if answers or (is_number and plain_value(answer) is None):
        return 0.0
    if evaluates and not _is_inert(answer):
        return float(gold is not None and is_right(reply, gold))
    try:
        paid = float(score(answer, dict(row)))
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError):  # it could not read the answer
        return 0.0
    if paid < 1 and bare(answer) == gold:  # Markdown or a full stop around it
        return 1.0
    # The usual rule pays a part for any text that holds the answer, and so for a list of guesses.
    return 0.0 if paid < 1 and gold and str(gold) in answer else paid
