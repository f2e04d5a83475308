"""Tasks: generated from templates, or read from the researcher's file."""

import re
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from selfplay.core import seeds
from selfplay.core.datafiles import read_records
from selfplay.core.errors import SelfplayError
from selfplay.core.seeds import Split
from selfplay.games.mutation.grading import MARKER, final_answer

NAMES = ("Mia", "Tom", "Eva", "Tim", "Ava", "Sam", "Pam", "Ben", "Ken", "Leo", "Amy", "Max", "Dan", "Ann", "Joe", "Liz")
TEST_NAMES = ("Jim", "Kim", "Ron", "Don", "Sue", "Ted", "Ned", "Ian", "Meg", "Bob")
ITEMS = ("pen", "cup", "hat", "book", "coin", "card", "ball", "key", "egg", "ring")
COUNTS = (range(2, 10), range(21), range(101))
"""At each level."""

_SENTENCE_END = re.compile(r"(?<=[.?!])(?<!Mr\.)(?<!Mrs\.)(?<!Ms\.)(?<!Dr\.)(?<!\b[A-Z]\.) (?= *[A-Z])")
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d{1,2}|\d{4,})")


class Task(NamedTuple):
    sentences: tuple[str, ...]
    answer: str
    level: int | None = None
    """None for a task from a file."""
    asked: tuple[str, str] = ("", "")
    """Of a generated task: whose count of which item."""
    solution: str = ""

    @property
    def text(self) -> str:
        return " ".join(self.sentences)

    @property
    def name_pool(self) -> tuple[str, ...]:
        return TEST_NAMES if self.asked[0] in TEST_NAMES else NAMES


def count_tokens(text: str) -> int:
    """The game knows no tokenizer. It counts digits, marks and runs of up to eight letters, which is near most."""
    return len(re.findall(r"[A-Za-z]{1,8}|\S", text))


def split_of(sentences: Sequence[str]) -> Split:
    """By content, whatever the order, letter case and spacing."""
    return seeds.split_of(*sorted("".join(sentence.casefold().split()) for sentence in sentences))


def amount(count: int | str, item: str) -> str:
    return f"{count} {item}{'s' * (str(count) != '1')}"


def generate(level: int, rng: Random, split: Split) -> Task:
    names = TEST_NAMES if split == "test" else NAMES
    return seeds.draw_within(split, lambda: _any_task(level, rng, names), lambda task: split_of(task.sentences))


def _any_task(level: int, rng: Random, names: Sequence[str]) -> Task:
    people, item, most = rng.sample(names, 3), rng.choice(ITEMS), COUNTS[level][-1]
    counts = dict(zip(people, rng.sample(COUNTS[level], 3), strict=True))
    sentences = [f"{'At first ' * bool(level)}{who} has {amount(count, item)}." for who, count in counts.items()]
    if level == 1:
        who = rng.choice(people)
        change = rng.choice([after - counts[who] for after in COUNTS[level] if after != counts[who]])
        counts[who] += change
        sentences.append(f"Then {who} {'gains' if change > 0 else 'loses'} {amount(abs(change), item)}.")
    for _ in range(rng.randint(2, 4) if level == 2 else 0):
        giver, taker = rng.choice([(a, b) for a in people for b in people if a != b and counts[a] and counts[b] < most])
        moved = rng.randint(1, min(counts[giver], most - counts[taker]))
        counts[giver], counts[taker] = counts[giver] - moved, counts[taker] + moved
        sentences.append(f"Then {giver} gives {amount(moved, item)} to {taker}.")
    who = rng.choice(people)
    question = f"How many {item}s does {who} have{' in the end' * bool(level)}?"
    return Task((*sentences, question), str(counts[who]), level, (who, item))


def read_tasks(path: Path, question: str, answer: str, encoding: str | None, max_tokens: int) -> list[Task]:
    """Each distinct task once, in the file's order."""
    tasks: dict[str, tuple[Task, str]] = {}
    for where, values in read_records(path, (question, answer), encoding):
        for field, value in zip((question, answer), values, strict=True):
            if not isinstance(value, str | bool) or not str(value).strip():
                raise SelfplayError(f"{where}: '{field}' must be text or a number, and not empty")
        text, solution = (str(value).strip().replace("\r\n", "\n").replace("\xa0", " ") for value in values)
        gold = final_answer(solution)
        if not gold:
            raise SelfplayError(f"{where}: nothing follows {MARKER} in '{answer}'")
        if _DECIMAL_COMMA.fullmatch(gold):
            raise SelfplayError(
                f"{where}: the answer {gold:.40} is ambiguous; use a decimal point, or a space in a list"
            )
        if len(text) > 8 * max_tokens or count_tokens(text) > max_tokens:
            raise SelfplayError(f"{where}: the question is longer than env.max_task_tokens={max_tokens}")
        task = Task(tuple(_SENTENCE_END.split(text)), gold, solution=solution)
        first, first_place = tasks.setdefault(text, (task, where))
        if first.answer != gold:
            raise SelfplayError(f"{where}: this question has another answer at {first_place}")
    return [task for task, _ in tasks.values()]
