"""Loads and splits tasks from a user's rows."""

import json
import logging
import re
from collections import namedtuple
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any, NamedTuple

from selfplay.core.seeds import Split, derive, fingerprint
from selfplay.data.fields import CHOICES, CONTEXTS, INPUTS, fold
from selfplay.data.grading.choice_columns import gold_options
from selfplay.data.grading.matching import check_gold
from selfplay.data.prompting.tasks import options_of, unshown_fields, whole_task
from selfplay.data.readers.files import missing_field
from selfplay.data.readers.sources import read_tables
from selfplay.data.replies.answers import MARKER, gold_answer
from selfplay.data.replies.numbers import plain_value
from selfplay.data.rows import SPLITS, Row
from selfplay.data.splits import by_split_column
from selfplay.games.mutation.grading import final_answer
from selfplay.games.mutation.options import MutationOptions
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


def read_tasks(source: Path, options: MutationOptions) -> dict[str, FileTask]:
    """Return each distinct task under its text, in the source's order. A held-out split wins a repeated one.

    If a user's grader reads the answers, they need not make sense to ours.
    """
    fields = (options.question, options.answer)
    keep_text = ["csv"] if options.grader else ["csv", "json"]
    tables = read_tables(str(source), options.encoding, fields=fields, keep_text=keep_text)
    given = {
        split: [Row(values, table.where(index)) for table in group for index, values in enumerate(table.rows)]
        for split, group in tables.items()
    }
    if options.all_columns:
        given = by_split_column(given, lambda reason: log.warning("warning: a row is set aside. %s", reason))
    rows = [(split, row) for split in reversed(SPLITS) for row in given.get(split, ())]
    names = list({name: None for _, row in rows for name in row})
    others = unshown_fields(names if options.all_columns else filter(_is_plainly_named, names), fields)
    omitted = "" if options.whole_task else ", ".join(others)
    if omitted:
        log.warning("%s: the tasks leave out %s; env.whole_task=true shows them", source, omitted)
    tasks = [_task(row, others if options.whole_task else (), options) for _, row in rows]
    if not options.grader:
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


def _task(row: Row, shown: Sequence[str], options: MutationOptions) -> Task:
    text, solution = _texts(row, options)
    row.question = text
    choices: list[str] = []
    if shown:
        names = {*map(fold, shown)}
        parts = Row({name: row[name] for name in row if fold(name) in names} | {options.question: text}, row.where)
        choices = options_of(parts)
        text = _tidy(whole_task(parts, options.question)) + (_ASK_FOR_A_LETTER if choices else "")
    if not (gold := gold_answer(solution)):
        raise SelfplayError(f"{row.where}: nothing follows {MARKER} in '{options.answer}'")
    if not (options.grader or choices):
        check_gold(solution, row.where)
    if len(text) > 8 * options.max_task_tokens or count_tokens(text) > options.max_task_tokens:
        raise SelfplayError(f"{row.where}: the question is longer than env.max_task_tokens={options.max_task_tokens}")
    return Task(tuple(_SENTENCE_END.split(text)), gold, solution=solution, options=tuple(choices))


def _texts(row: Row, options: MutationOptions) -> list[str]:
    question, answer = _cell(row, options.question), _cell(row, options.answer)
    if options.grader and isinstance(answer, list | dict):
        answer = json.dumps(answer, ensure_ascii=False, default=str)
    for field, value in ((options.question, question), (options.answer, answer)):
        if isinstance(value, list | dict | bytes | None) or not str(value).strip():
            raise SelfplayError(f"{row.where}: '{field}' must be text or a number, and not empty")
    return [_tidy(str(value)) for value in (question, answer)]


def _cell(row: Row, field: str) -> Any:
    """Return the field, whatever its letter case. It must be there exactly once."""
    found = [row[name] for name in row if fold(name) == fold(field)]
    if not found:
        raise missing_field(row.where, field, row)
    if len(found) > 1:
        raise SelfplayError(f"{row.where}: the field '{field}' appears twice")
    return found[0]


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
