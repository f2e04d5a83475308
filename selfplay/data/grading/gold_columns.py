"""Reads a column of golds in one way, which is decided from all its rows together."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random
from typing import Any, Literal, NamedTuple

from selfplay.data.fields import CHATS, QUESTIONS
from selfplay.data.grading.choice_columns import Naming, naming_of, right_options
from selfplay.data.grading.golds import gold_column, is_empty, short_answer, unwrapped, usual_column, value_at
from selfplay.data.grading.matching import check_gold, is_right
from selfplay.data.prompting.marking import text_of
from selfplay.data.prompting.tasks import options_of
from selfplay.data.readers.cells import structure_in
from selfplay.data.readers.typed import ClassLabel
from selfplay.data.replies.answers import bare
from selfplay.data.replies.numbers import plain_value
from selfplay.data.replies.prose import MAX_RIVAL_WORDS, Context, Phrases, contains, phrase_words
from selfplay.data.rows import Row
from selfplay.support.errors import SelfplayError, unknown

ROWS_READ = 5000
"""The size of the sample from which a column's reading is decided."""
LISTS_READ = 50
MAX_CLASSES = 100

Lists = Literal["any", "all", "ordered"]
"""A list holds acceptable answers, or is the answer in any order, or is the answer in its own order."""

_ASKS_FOR_ORDER = re.compile(
    r"(?i)\b(?:sort|order|arrange|revers|ascending|descending|alphabetical|sequence)|排序|сортир"
)
_ASKS_FOR_ALL = re.compile(
    r"(?i)\b(?:roots|solutions|solve|zeros|zeroes|factors|divisors|eigenvalues|any order|"
    r"(?:list|name|find|give|extract) "
    r"(?:all|every|the (?:two|three|four|five))|^list)\b|корни|решите|方程|所有"
)
_ASKS_FOR_A_CODE = re.compile(r"(?i)\b(?:code|zip|pin|id|binary|bits?|phone|serial|pad\w*|leading zero\w*|string)\b")
_NO_NUMBER = frozenset({"nan", "na", "n/a", "<na>", "null", "?", "-"})
_NO_LABEL = frozenset({"-1", "-1.0", "-100", "?", "hidden", "unknown", "n/a"})


class Gold(NamedTuple):
    answers: tuple[str, ...] = ()
    """The acceptable answers."""
    structure: Any = None
    """Replaces `answers` if the answer is a list or a mapping."""
    solution: str = ""
    """The gold's whole text, if it holds more than the answer."""


@dataclass(frozen=True)
class GoldColumn:
    """How a gold column is read. A field that is None is decided for each row alone."""

    field: str | None = None
    lists: Lists | None = None
    naming: Naming | None = None
    cells_hold_lists: bool = False
    """Whether "[0, 1]" is a list, and not an interval."""
    pads_numbers: bool = False
    """Whether 033 is the number 33, and not a code."""
    commas_list: bool = False
    """Whether 1,8 is two values, as it is among formulas."""
    placeholders: frozenset[str] = frozenset()
    """The values that mark a missing gold."""
    known: tuple[str, ...] = ()
    """The answers in the sampled rows."""

    def _unwrapped(self, row: Row) -> tuple[Any, bool]:
        field = self.field or gold_column(row) or "answer"
        try:
            value, lists_aliases = unwrapped(value_at(row, field))
        except KeyError:
            raise SelfplayError(
                f"{row.where}: {unknown('field', field, row)}. Name the one that holds the answer, as in "
                "'env.reward={name:answer,field:NAME}', or a function, as in env.reward=pay.py:score"
            ) from None
        return value, lists_aliases or field.endswith((".text", "aliases"))

    def _listed(self, value: Any) -> Any:
        """Read a cell's text as a list if it has quoted items, or if the column is one of lists."""
        found = structure_in(value)
        has_texts = isinstance(found, list) and found and all(isinstance(item, str) for item in found)
        return found if has_texts or self.cells_hold_lists else value

    def _labelled(self, row: Row) -> tuple[Any, bool]:
        value, lists_aliases = self._unwrapped(row)
        if is_empty(value):
            raise SelfplayError(f"{row.where}: the answer is empty")
        if self.placeholders and str(value).strip().casefold() in self.placeholders:
            raise SelfplayError(f"{row.where}: the answer {value} stands for a missing one")
        return self._listed(value), lists_aliases

    def read(self, row: Row) -> Gold:
        """Raise a SelfplayError if the row has no gold, or one that could be misread."""
        value, lists_aliases = self._labelled(row)
        if isinstance(value, list) and (self.lists or ("any" if lists_aliases else _kind_of([(row, value)]))) == "any":
            return self._alternatives(value, row.where)
        if isinstance(value, list | Mapping):
            return Gold(structure=value)
        answers, text = self._answers(value, row.where), str(value).strip()
        return Gold(answers, solution=text if short_answer(text) != text else "")

    def is_ordered(self, row: Row) -> bool:
        return (self.lists or _kind_of([(row, self._labelled(row)[0])])) != "all"

    def _alternatives(self, values: Sequence[Any], where: str) -> Gold:
        answers: list[str] = []
        fault = SelfplayError(f"{where}: the answer is empty")
        for value in values:
            try:
                for item in value if isinstance(value, list) else [value]:
                    answers += () if is_empty(item) else self._answers(item, where)
            except SelfplayError as error:
                fault = error
        if not answers:
            raise fault
        return Gold(tuple(dict.fromkeys(answers)))

    def _answers(self, value: Any, where: str) -> tuple[str, ...]:
        if isinstance(value, ClassLabel):
            return (str(value),) if any(name.isdecimal() for name in value.names) else (str(value), repr(value))
        if isinstance(value, bool) or (isinstance(value, str) and value in ("True", "False", "true", "false")):
            return str(value), "yes" if str(value).lower() == "true" else "no"
        if type(value) is float and value.is_integer() and abs(value) < 2**53:
            return str(int(value)), str(value)
        answer = short_answer(str(value))
        if self.commas_list and re.fullmatch(r"-?\d+,\d+", bare(answer)) and plain_value(bare(answer)) is None:
            return bare(answer).replace(",", ", "), answer
        check_gold(value if "\\boxed" in str(value) else answer, where)
        if self.pads_numbers and re.fullmatch(r"0\d+", answer):
            return answer, str(int(answer))
        return (answer,)

    def options(self, row: Row, options: Sequence[str]) -> frozenset[int]:
        """Return the index of the right option. There are several where the question asks for all that apply."""
        return right_options(row, self._labelled(row)[0], options, self.naming)

    @cached_property
    def _rivals(self) -> Phrases:
        return Phrases(phrase for phrase in map(phrase_words, self.known) if len(phrase) <= MAX_RIVAL_WORDS)

    @cached_property
    def _is_closed(self) -> bool:
        return len({*self.known}) <= min(MAX_CLASSES, len(self.known) / 2)

    def context(self, row: Row) -> Context:
        return Context(question_of(row), self._rivals, self._is_closed)

    def fitted(self, rows: Sequence[Row], with_choices: bool) -> "GoldColumn":
        """Decide what was left open. Rows that cannot be read have no say."""
        sample = rows if len(rows) <= ROWS_READ else [rows[i] for i in Random(0).sample(range(len(rows)), ROWS_READ)]
        column = replace(self, field=self.field or usual_column(sample))
        found = [(row, *gold) for row, gold in _readable(sample, column._unwrapped) if not is_empty(gold[0])]
        column = replace(column, placeholders=_placeholders([(row, value) for row, value, _ in found]))
        found = [gold for gold in found if str(gold[1]).strip().casefold() not in column.placeholders]
        cells = [value for _, value, _ in found if isinstance(value, str)]
        column = replace(
            column,
            cells_hold_lists=_most([isinstance(structure_in(cell), list) for cell in cells]),
            pads_numbers=_pads_numbers([(row, str(value).strip()) for row, value, _ in found]),
            commas_list=sum("\\" in str(value) for _, value, _ in found) > len(found) / 20,
        )
        golds = [(row, column._listed(value)) for row, value, _ in found]
        lists = [(row, value) for row, value in golds if isinstance(value, list)]
        if lists and not column.lists:
            column = replace(column, lists="any" if _most([named for *_, named in found]) else _kind_of(lists))
        if with_choices and not column.naming:
            options = {id(row): listed for row, listed in _readable(sample, options_of)}
            questions = [(row, value, options[id(row)]) for row, value in golds if options.get(id(row))]
            column = replace(column, naming=naming_of(questions, column.field or ""))
        return replace(column, known=tuple(text for _, gold in _readable(sample, column.read) for text in gold.answers))


def question_of(row: Row) -> str:
    """Return the row's question without its passage, whose words could make any answer look asked for."""
    asked = next(filter(None, (text_of(row.get(name)) for name in (*QUESTIONS, *CHATS, "input"))), "")
    return "\n".join(filter(None, [text_of(row.get("body")), asked])) or text_of(row.get("whole_task"))


def _readable(rows: Sequence[Row], read: Callable[[Row], Any]) -> list[tuple[Row, Any]]:
    found = []
    for row in rows:
        with suppress(SelfplayError):
            found.append((row, read(row)))
    return found


def _most(votes: Sequence[object]) -> bool:
    return sum(map(bool, votes)) > len(votes) / 2


def _kind_of(lists: Sequence[tuple[Row, Any]]) -> Lists:
    """Lists of one item say nothing, but a few long ones among very many of them are aliases."""
    longer = [(row, value) for row, value in lists if isinstance(value, list) and len(value) != 1]
    read = [(question_of(row), value) for row, value in longer if value][:LISTS_READ]
    if len(longer) < len(lists) / 10 or not _most([_is_the_answer(question, value) for question, value in read]):
        return "any"
    in_any_order = [_ASKS_FOR_ALL.search(text) and not _ASKS_FOR_ORDER.search(text) for text, _ in read]
    return "all" if _most(in_any_order) else "ordered"


def _is_the_answer(question: str, items: Sequence[Any]) -> bool:
    """Aliases are texts, or one value written in several ways. They are not all taken from the question."""
    if any(isinstance(item, list | Mapping | bool) for item in items) or _ASKS_FOR_ALL.search(question):
        return not _are_one_value(items)
    texts = [str(item) for item in items if item is not None]
    if all(re.search(r"\d", text) and not re.search(r"(?<![\\\w])[^\W\d]{2}", text) for text in texts):
        return not _are_one_value(texts)
    distinct = {*map(phrase_words, texts)}
    if len(distinct) < 2 or any(contains(texts[0], text) or contains(text, texts[0]) for text in texts[1:]):
        return False
    return all(contains(question, text) for text in texts)


def _are_one_value(items: Sequence[Any]) -> bool:
    return all(not isinstance(item, list | Mapping) and is_right(str(item), items[0]) for item in items[1:])


def _pads_numbers(golds: Sequence[tuple[Row, str]]) -> bool:
    """Contests pad their answers to three digits. Longer ones, and those of only 0 and 1, are codes."""
    padded = [(row, text) for row, text in golds if re.fullmatch(r"0\d+", text)]
    if not padded or not _most([text.isdecimal() and len(text) <= 4 for _, text in golds]):
        return False
    is_binary = all(not text.strip("01") for _, text in golds)
    return not is_binary and not _most([_ASKS_FOR_A_CODE.search(question_of(row)) for row, _ in padded])


def _placeholders(golds: Sequence[tuple[Row, Any]]) -> frozenset[str]:
    """Find "n/a" among numbers, and a gold such as -1 that fills one file or split and occurs in no other."""
    parts: dict[tuple[str, str], set[str]] = {}
    for row, value in golds:
        part = row.where.rpartition(", ")[0], str(row.get("split"))
        if value != []:
            parts.setdefault(part, set()).add(str(value).strip().casefold())
    labelled = {text for texts in parts.values() if not texts <= _NO_LABEL for text in texts}
    found = {text for texts in parts.values() for text in texts} - labelled if labelled else set()
    others = labelled - _NO_NUMBER
    if len(others) > 2 and all(plain_value(text) is not None for text in others):
        found |= _NO_NUMBER
    return frozenset(found)
