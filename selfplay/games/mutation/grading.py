"""How the user's and the checker's replies are graded."""

import inspect
from collections.abc import Callable
from numbers import Real
from typing import Any

from selfplay.core.plugins import blaming
from selfplay.data.grading.choices import chosen_option
from selfplay.data.grading.matching import is_right
from selfplay.data.replies.answers import MARKER
from selfplay.data.replies.numbers import numbers_stated
from selfplay.data.rows import Row
from selfplay.games.mutation.tasks import Task
from selfplay.support.errors import SelfplayError


def final_answer(text: str) -> str:
    return text.rpartition(MARKER)[2].strip()


def solves(reply: str, task: Task) -> bool:
    """A generated task needs its count as the only number after the last marker. A file's is graded by value."""
    if task.level is not None:
        return numbers_stated(final_answer(reply)) == [int(task.answer)]
    if task.options:
        return chosen_option(reply, task.options) == chosen_option(task.answer, task.options)
    return is_right(reply, task.answer)


class UserGrader:
    """Calls `grade(reply, answer)`, with `row=` if the function takes it, or else `score(row, replies)`."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        signature = inspect.signature(function)
        self._takes_replies, self._takes_row = ("replies" in signature.parameters), ("row" in signature.parameters)
        try:
            if inspect.iscoroutinefunction(function):
                raise TypeError("it is async")
            self._call(signature.bind, "", "", Row({}))
        except TypeError as error:
            raise SelfplayError(f"env.grader={name} must be a function of (reply, answer): {error}") from None

    def _call(self, function: Callable[..., Any], reply: str, answer: str, row: Row) -> Any:
        if self._takes_replies:
            return function(row, {"user": [reply]})
        return function(reply, answer, **({"row": row} if self._takes_row else {}))

    def __call__(self, reply: str, task: Task, row: Row | None) -> float:
        row = Row({"question": task.text, "answer": task.answer}, "a generated task") if row is None else row
        with blaming(f"env.grader={self._name}, on {row.where}"):
            grade = self._call(self._function, reply, task.answer, row)
        grade = grade.item() if getattr(grade, "shape", None) == () else grade  # as NumPy's truth values are
        if not (isinstance(grade, Real) and 0 <= float(grade) <= 1):
            raise SelfplayError(
                f"env.grader={self._name} returned {grade!r:.60} on {row.where}; it must be True, False or from 0 to 1"
            )
        return float(grade)
