"""The built-in rewards that compare one role's last reply with a field of the row."""

import re
import unicodedata
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import field_validator

from selfplay.core.errors import SelfplayError, unknown
from selfplay.core.options import Options
from selfplay.data.grading import check_gold, chosen_option, exact_match, gold_option, is_right, math_equal
from selfplay.data.rows import Row
from selfplay.data.sources import score_reasoning_gym
from selfplay.data.tasks import options_of
from selfplay.games.conversation.templates import Replies


def contains(reply: str, phrase: str) -> bool:
    """Find the phrase in any letter case and spacing, but not inside a longer word or number."""
    reply, phrase = (" ".join(unicodedata.normalize("NFKC", text).casefold().split()) for text in (reply, phrase))
    inside_number = r"(?<=[0-9])[.,][0-9]|(?<=[0-9][.,])[0-9]"
    edge = rf"(?!(?<=[a-z0-9])[a-z0-9]|{inside_number})"
    return re.search(f"{edge}{re.escape(phrase)}{edge}", reply) is not None


class Grader(Options):
    """A reward from 0 to 1, which can say before training whether a row is fit for it."""

    role: str | None = None
    """By default this is the last role that learns."""

    @abstractmethod
    def __call__(self, row: Row, replies: Replies) -> float | None:
        """Grade the role's replies."""

    def fit(self, rows: Sequence[Row]) -> None:
        """Decide what holds for a whole column."""

    def instruction(self, row: Row) -> str:
        return ""

    def example(self, row: Row) -> str | None:
        return None

    def check(self, row: Row) -> None:
        """Raise a SelfplayError if the row cannot be graded."""

    def last_reply(self, replies: Replies) -> str:
        return "".join(replies[self.role or ""][-1:])


class _AgainstField(Grader):
    field: str = "answer"
    compare: ClassVar[Any]

    def check(self, row: Row) -> None:
        if self.field not in row:
            raise SelfplayError(
                f"{row.where}: {unknown('field', self.field, row)}. Name the one that holds the answer, as in "
                "'env.reward={name:answer,field:NAME}', or a function, as in env.reward=pay.py:score"
            )
        check_gold(row[self.field], row.where)

    def __call__(self, row: Row, replies: Replies) -> float:
        return float(type(self).compare(self.last_reply(replies), str(row[self.field])))


class Exact(_AgainstField):
    compare = exact_match


class Contains(_AgainstField):
    compare = contains


class Math(_AgainstField):
    compare = math_equal


class MultipleChoice(_AgainstField):
    def check(self, row: Row) -> None:
        super().check(row)
        options = options_of(row)
        try:
            gold_option(row[self.field], options)
        except SelfplayError as error:
            raise SelfplayError(f"{row.where}: {error}") from None

    def __call__(self, row: Row, replies: Replies) -> float:
        options = options_of(row)
        return float(chosen_option(self.last_reply(replies), options) == gold_option(row[self.field], options))


class Answer(_AgainstField):
    """Grades as suits the row: by its choices, by value if the answer is a number or formula, and otherwise as text."""

    compare = is_right

    def check(self, row: Row) -> None:
        if options_of(row):
            MultipleChoice(field=self.field).check(row)
        else:
            super().check(row)

    def __call__(self, row: Row, replies: Replies) -> float:
        if options_of(row):
            return MultipleChoice(field=self.field, role=self.role)(row, replies)
        return super().__call__(row, replies)


class Regex(Grader):
    pattern: str

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(str(error)) from None
        return pattern

    def __call__(self, row: Row, replies: Replies) -> float:
        return float(re.search(self.pattern, self.last_reply(replies)) is not None)


class ReasoningGym(Grader):
    def __call__(self, row: Row, replies: Replies) -> float:
        return score_reasoning_gym(row, self.last_reply(replies))


GRADERS: Mapping[str, type[Grader]] = {
    "answer": Answer,
    "exact": Exact,
    "contains": Contains,
    "math": Math,
    "choice": MultipleChoice,
    "regex": Regex,
    "reasoning_gym": ReasoningGym,
}
