"""The built-in rewards that compare one role's last reply with a field of the row."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any, ClassVar

from pydantic import PrivateAttr, field_validator

from selfplay.core.options import Options
from selfplay.data.grading.choice_columns import Naming
from selfplay.data.grading.choices import chosen_letters, chosen_option, options_in
from selfplay.data.grading.gold_columns import GoldColumn, Lists, question_of
from selfplay.data.grading.lists import gives_structure, written
from selfplay.data.grading.matching import exact_match, gives_one_of, has_answer, math_equal
from selfplay.data.gym import own_answer, score_reasoning_gym
from selfplay.data.prompting.marking import FORM, FORM_WITH_TAGS, INSTRUCTION, INSTRUCTION_FOR_TAGS, form_asked
from selfplay.data.prompting.tasks import options_of
from selfplay.data.replies.answers import as_words
from selfplay.data.replies.markup import visible
from selfplay.data.replies.prose import Context
from selfplay.data.rows import Row
from selfplay.games.conversation.templates import Replies
from selfplay.support.errors import SelfplayError

_LETTER = re.compile(r"\(([A-Z])\)|([A-E])")


class Grader(Options):
    """A reward from 0 to 1, which can say before training whether a row is fit for it."""

    role: str | None = None
    """By default this is the last role that learns."""

    @abstractmethod
    def __call__(self, row: Row, replies: Replies) -> float | None:
        """Grade the role's replies."""

    def fit(self, rows: Sequence[Row]) -> None:
        """Decide how to read the golds from all the rows. Raise a SelfplayError only for a fault of them all."""

    def check(self, row: Row) -> None:
        """Raise a SelfplayError if the row cannot be graded."""

    def instruction(self, row: Row) -> str:
        """Return a sentence for the prompt that says how to mark the answer, or nothing if none is needed."""
        return ""

    def example(self, row: Row) -> str | None:
        """Return a reply that earns 1, if one is known."""
        return None

    def last_reply(self, replies: Replies) -> str:
        """Return it as it was written, with its reasoning and its markup."""
        return "".join(replies[self.role or ""][-1:])


class _AgainstField(Grader):
    field: str | None = None
    """By default this is the data set's usual gold column."""
    lists: Lists | None = None
    choices: Naming | None = None
    reads_choices: ClassVar[bool] = False

    _column: GoldColumn = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        self._column = GoldColumn(self.field, self.lists, self.choices)

    @abstractmethod
    def _gives(self, reply: str, answers: Sequence[str], context: Context) -> bool:
        """Say whether the reply gives one of the acceptable answers."""

    def fit(self, rows: Sequence[Row]) -> None:
        self._column = GoldColumn(self.field, self.lists, self.choices).fitted(rows, self.reads_choices)

    def _options(self, row: Row) -> list[str]:
        return options_of(row) if self.reads_choices else []

    def check(self, row: Row) -> None:
        if options := self._options(row):
            self._column.options(row, options)
        else:
            self._column.read(row)

    def __call__(self, row: Row, replies: Replies) -> float:
        return float(self._is_right(row, self.last_reply(replies)))

    def _is_right(self, row: Row, reply: str) -> bool:
        if options := self._options(row):
            return _picks(reply, self._column.options(row, options), options, question_of(row))
        gold = self._column.read(row)
        if gold.structure is not None:
            return gives_structure(reply, gold.structure, self._column.is_ordered(row))
        return self._gives(reply, gold.answers, self._column.context(row))

    def instruction(self, row: Row) -> str:
        return "" if form_asked(row) else INSTRUCTION

    def example(self, row: Row) -> str | None:
        try:
            answer, solution = self._taught(row)
        except SelfplayError:
            return None
        forms = (form_asked(row) or FORM, FORM_WITH_TAGS, "{}")
        replies = [form.format(answer) for form in forms]
        if solution:
            replies = [solution, *(f"{solution}\n{reply}" for reply in replies[:2]), *replies]
        return next((reply for reply in replies if self._is_right(row, reply)), None)

    def _taught(self, row: Row) -> tuple[str, str]:
        """Return one right answer, and the worked solution if the gold is one."""
        if options := self._options(row):
            return ", ".join(ascii_uppercase[index] for index in sorted(self._column.options(row, options))), ""
        gold = self._column.read(row)
        return gold.answers[0] if gold.answers else written(gold.structure), gold.solution


def _picks(reply: str, right: frozenset[int], options: Sequence[str], question: str) -> bool:
    if len(right) > 1:
        return chosen_letters(reply) == right
    chosen, (index,) = chosen_option(reply, options, question), right
    # Some questions offer the same text twice.
    return chosen == index or (
        chosen is not None and options[chosen] == options[index] and bool(as_words(options[index]))
    )


class Exact(_AgainstField):
    def _gives(self, reply: str, answers: Sequence[str], context: Context) -> bool:
        return any(exact_match(reply, answer) for answer in answers)


class Contains(_AgainstField):
    def _gives(self, reply: str, answers: Sequence[str], context: Context) -> bool:
        return has_answer(reply, answers, context)


class Math(_AgainstField):
    def _gives(self, reply: str, answers: Sequence[str], context: Context) -> bool:
        return any(math_equal(reply, answer, context) for answer in answers)


class Answer(_AgainstField):
    """Grades as suits the row: by its choices, by value if the answer is a number or formula, and otherwise as text."""

    reads_choices = True

    def _gives(self, reply: str, answers: Sequence[str], context: Context) -> bool:
        if len(answers) == 1 and (letter := _LETTER.fullmatch(answers[0])):  # the question itself lists the choices
            return chosen_option(reply, options_in(context.question)) == ascii_uppercase.index(letter[1] or letter[2])
        return gives_one_of(reply, answers, context)


class MultipleChoice(Answer):
    def check(self, row: Row) -> None:
        super().check(row)
        if not options_of(row) and not any(map(_LETTER.fullmatch, self._column.read(row).answers)):
            raise SelfplayError(f"{row.where}: the row has no choices, and its answer is no letter")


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
        reply = self.last_reply(replies)
        asks_for_markup = "think>" in self.pattern or "`" in self.pattern
        return float(re.search(self.pattern, reply.strip() if asks_for_markup else visible(reply)) is not None)


class ReasoningGym(Grader):
    def __call__(self, row: Row, replies: Replies) -> float:
        return score_reasoning_gym(row, self.last_reply(replies))

    def instruction(self, row: Row) -> str:
        return "" if form_asked(row) else INSTRUCTION_FOR_TAGS

    def example(self, row: Row) -> str | None:
        if (answer := own_answer(row)) is None:
            return None
        replies = (form.format(answer) for form in (form_asked(row) or FORM_WITH_TAGS, FORM_WITH_TAGS))
        return next((reply for reply in replies if score_reasoning_gym(row, reply) == 1), None)


GRADERS: Mapping[str, type[Grader]] = {
    "answer": Answer,
    "exact": Exact,
    "contains": Contains,
    "math": Math,
    "choice": MultipleChoice,
    "regex": Regex,
    "reasoning_gym": ReasoningGym,
}
