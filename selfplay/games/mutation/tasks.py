"""What a task is, and the templates that generate one."""

import re
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from selfplay.core import seeds
from selfplay.core.seeds import Split

NAMES = ("Mia", "Tom", "Eva", "Tim", "Ava", "Sam", "Pam", "Ben", "Ken", "Leo", "Amy", "Max", "Dan", "Ann", "Joe", "Liz")
TEST_NAMES = ("Jim", "Kim", "Ron", "Don", "Sue", "Ted", "Ned", "Ian", "Meg", "Bob")
ITEMS = ("pen", "cup", "hat", "book", "coin", "card", "ball", "key", "egg", "ring")
COUNTS = (range(2, 10), range(21), range(101))
"""The range of counts at each level."""


class Task(NamedTuple):
    sentences: tuple[str, ...]
    answer: str
    level: int | None = None
    """None for a task from a file."""
    asked: tuple[str, str] = ("", "")
    """Of a generated task: whose count of which item."""
    solution: str = ""
    options: tuple[str, ...] = ()
    """A multiple-choice task has these, and a letter as its answer."""

    @property
    def text(self) -> str:
        return " ".join(self.sentences)

    @property
    def name_pool(self) -> tuple[str, ...]:
        return TEST_NAMES if self.asked[0] in TEST_NAMES else NAMES


def count_tokens(text: str) -> int:
    """Estimate tokens without a tokenizer, by counting digits, marks and runs of up to eight letters."""
    return len(re.findall(r"[A-Za-z]{1,8}|\S", text))


def split_of(sentences: Sequence[str]) -> Split:
    """Assign a split by content, whatever the order, letter case and spacing."""
    return seeds.split_of(*sorted("".join(sentence.casefold().split()) for sentence in sentences))


def amount(count: int | str, item: str) -> str:
    return f"1 {item}" if str(count) == "1" else f"{count} {item}s"


def generate(level: int, rng: Random, split: Split) -> Task:
    names = TEST_NAMES if split == "test" else NAMES
    return seeds.draw_within(split, lambda: _any_task(level, rng, names), lambda task: split_of(task.sentences))


def _any_task(level: int, rng: Random, names: Sequence[str]) -> Task:
    people, item, most = rng.sample(names, 3), rng.choice(ITEMS), COUNTS[level][-1]
    counts = dict(zip(people, rng.sample(COUNTS[level], 3), strict=True))
    at_first, in_the_end = ("At first ", " in the end") if level else ("", "")
    sentences = [f"{at_first}{who} has {amount(count, item)}." for who, count in counts.items()]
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
    if level != 1:  # there it is whoever gained or lost, since the others' counts can be copied
        who = rng.choice(people)
    question = f"How many {item}s does {who} have{in_the_end}?"
    return Task((*sentences, question), str(counts[who]), level, (who, item))
