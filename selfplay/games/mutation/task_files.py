"""Loads and splits tasks from a user's rows."""

import json
import logging
import re
from collections import namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple

from selfplay.core.seeds import Split, derive, fingerprint
from selfplay.data.answers import MARKER, gold_answer
from selfplay.data.choices import gold_options
from selfplay.data.fields import CHOICES, CONTEXTS, INPUTS, fold
from selfplay.data.files import pick_fields
from selfplay.data.grading import check_gold
from selfplay.data.numbers import plain_value
from selfplay.data.rows import SPLITS, Row
from selfplay.data.sources import read_tables
from selfplay.data.splits import by_split_column
from selfplay.data.tasks import options_of, unshown_fields, whole_task
from selfplay.games.mutation.grading import final_answer
from selfplay.games.mutation.tasks import Task, count_tokens, split_of
from selfplay.support.errors import SelfplayError

log = logging.getLogger(__name__)

_SENTENCE_END = re.compile(r"(?<=[.?!])(?<!Mr\.)(?<!Mrs\.)(?<!Ms\.)(?<!Dr\.)(?<!\b[A-Z]\.) (?= *[A-Z])")
_MISSING = ("nan", "na", "n/a", "<na>", "null")
_CHOICE_COLUMN = re.compile(r"(option|choice|ending|op|sol)[ _]?[a-j\d]|(answer[ _]?)?[a-j]")
_ASK_FOR_A_LETTER = "\n\nGive the letter of the right choice."

# Stored runs hold a fingerprint of the repr of exactly these fields.
_Fingerprinted = namedtuple("Task", "sentences answer level asked solution")  # type: ignore[name-match]


class FileTask(NamedTuple):
    task: Task
    row: Row
    split: Split
    """This is "train" unless the source gave the row another split."""


@dataclass(frozen=True)
class TaskReader:
    question: str = "question"
    answer: str = "answer"
    encoding: str | None = None
    max_task_tokens: int = 600
    whole_task: bool = True
    """Whether a task includes its row's context and choices."""
    any_gold: bool = False
    """Whether a user's grader reads the answers, so that they need not make sense to ours."""
    all_columns: bool = True
    """Stored runs know their tasks by their text, which some had without the rarer spellings or a `split` column."""

    def read(self, source: Path) -> dict[str, FileTask]:
        """Return each distinct task under its text, in the source's order. A held-out split wins a repeated one."""
        fields = (self.question, self.answer)
        keep_text = ["csv"] if self.any_gold else ["csv", "json"]
        tables = read_tables(str(source), self.encoding, fields=fields, keep_text=keep_text)
        given = {
            split: [Row(values, table.where(index)) for table in group for index, values in enumerate(table.rows)]
            for split, group in tables.items()
        }
        if self.all_columns:
            given = by_split_column(given, lambda reason: log.warning("warning: a row is set aside. %s", reason))
        rows = [(split, row) for split in reversed(SPLITS) for row in given.get(split, ())]
        names = list({name: None for _, row in rows for name in row})
        others = unshown_fields(names if self.all_columns else filter(_is_plainly_named, names), fields)
        omitted = "" if self.whole_task else ", ".join(others)
        if omitted:
            log.warning("%s: the tasks leave out %s; env.whole_task=true shows them", source, omitted)
        tasks = [self._task(row, others if self.whole_task else ()) for _, row in rows]
        if not self.any_gold:
            _refuse_missing_numbers([(row.where, task.answer) for task, (_, row) in zip(tasks, rows, strict=True)])
        letters = iter(
            gold_options([(r.where, t.answer, t.options) for t, (_, r) in zip(tasks, rows, strict=True) if t.options])
        )
        found: dict[str, FileTask] = {}
        for task, (split, row) in zip(tasks, rows, strict=True):
            if task.options:
                letter = ascii_uppercase[next(letters)]
                task = task._replace(answer=letter, solution=letter)
            first = found.setdefault(task.text, FileTask(task, row, split))
            if first.task.answer != task.answer:
                hint = f"; env.whole_task=true would add {omitted} to it" if omitted else ""
                raise SelfplayError(f"{row.where}: this question has another answer at {first.row.where}{hint}")
        return found

    def _task(self, row: Row, shown: Sequence[str]) -> Task:
        text, solution = self._texts(row)
        row.question = text
        options: list[str] = []
        if shown:
            names = {*map(fold, shown)}
            parts = Row({name: row[name] for name in row if fold(name) in names} | {self.question: text}, row.where)
            options = options_of(parts)
            text = _tidy(whole_task(parts, self.question)) + (_ASK_FOR_A_LETTER if options else "")
        if not (gold := gold_answer(solution)):
            raise SelfplayError(f"{row.where}: nothing follows {MARKER} in '{self.answer}'")
        if not (self.any_gold or options):
            check_gold(solution, row.where)
        if len(text) > 8 * self.max_task_tokens or count_tokens(text) > self.max_task_tokens:
            raise SelfplayError(f"{row.where}: the question is longer than env.max_task_tokens={self.max_task_tokens}")
        return Task(tuple(_SENTENCE_END.split(text)), gold, solution=solution, options=tuple(options))

    def _texts(self, row: Row) -> list[str]:
        question, answer = pick_fields(row, (self.question, self.answer), row.where)
        if self.any_gold and isinstance(answer, list | dict):
            answer = json.dumps(answer, ensure_ascii=False, default=str)
        for field, value in ((self.question, question), (self.answer, answer)):
            if isinstance(value, list | dict | bytes | None) or not str(value).strip():
                raise SelfplayError(f"{row.where}: '{field}' must be text or a number, and not empty")
        return [_tidy(str(value)) for value in (question, answer)]


def _is_plainly_named(name: str) -> bool:
    return fold(name) in (*CONTEXTS, *INPUTS, *CHOICES) or _CHOICE_COLUMN.fullmatch(fold(name)) is not None


def _refuse_missing_numbers(golds: Sequence[tuple[str, str]]) -> None:
    """NaN can be the answer to a question, but among nothing but numbers it marks one that was lost."""
    marked = [(where, gold) for where, gold in golds if gold.casefold() in _MISSING]
    others = [gold for _, gold in golds if gold.casefold() not in _MISSING] if marked else []
    if others and all(plain_value(gold) is not None for gold in others):
        where, gold = marked[0]
        raise SelfplayError(f"{where}: the answer {gold} marks a missing number; mend it, or delete the row")


def _tidy(text: str) -> str:
    return text.strip().replace("\r\n", "\n").replace("\xa0", " ")


def split_tasks(source: Path, tasks: Mapping[str, FileTask]) -> dict[Split, list[Task]]:
    """Keep the splits that the source gave, and take the others out of its training tasks by their text."""
    given = {found.split for found in tasks.values()}
    splits: dict[Split, list[Task]] = {split: [] for split in SPLITS}
    for text in sorted(tasks, key=derive):  # so that the first few are a fair sample
        task, _, split = tasks[text]
        if split == "train" and (by_text := split_of(task.sentences)) not in given:
            split = by_text
        splits[split].append(task)
    if not (splits["train"] and splits["test"]):
        raise SelfplayError(f"{source} has {len(tasks)} distinct tasks: too few to train on some and test on others")
    return splits


def describe(splits: Mapping[Split, Sequence[Task]]) -> str:
    """Name the tasks by their number and a fingerprint of what was written, whatever gold is now read from it."""
    written = {
        split: [_Fingerprinted(task.sentences, final_answer(task.solution), *task[2:5]) for task in tasks]
        for split, tasks in splits.items()
    }
    return f"{sum(map(len, splits.values())):,} tasks from a file ({fingerprint(written)})"
