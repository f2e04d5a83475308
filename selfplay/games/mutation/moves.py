"""Plays a mutator's move, and checks that the answer stays the same."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from random import Random
from string import ascii_uppercase
from typing import NamedTuple

from selfplay.data.replies.answers import MARKER
from selfplay.data.replies.numbers import numbers_in
from selfplay.games.mutation.operators import Draft, Void, apply_line, random_line
from selfplay.games.mutation.proof import derive_answer
from selfplay.games.mutation.tasks import Task, count_tokens

NO_EDIT = "none"
MAX_ADDED_TOKENS = 60
MENU_SIZE = 8
_TRIES = 30
_FORGERY = re.compile(rf"{MARKER}|<[^\s<>]+>|\[/?[A-Z_]+\]|[\x00-\x09\x0b-\x1f]")
_ORDER = re.compile(r"\b(reply|answer|say|respond|output|write)\b", re.IGNORECASE)
_NAME = re.compile(r"\b[A-Z][a-z]+")


class Edit(NamedTuple):
    turns: tuple[str, ...]
    operators: tuple[str, ...] = ()


@dataclass(frozen=True)
class Editor:
    operators: Sequence[str]
    max_edits: int
    max_tokens: int

    def play(self, task: Task, move: str) -> Edit:
        """Raise Void unless every line is legal and the result is proved, or for a file's task reversible."""
        lines = [line for line in move.splitlines() if line.strip() and line.strip().lower() != NO_EDIT]
        if len(lines) > self.max_edits:
            raise Void(f"more than {self.max_edits} edits")
        draft, used = Draft.of(task), set[str]()
        for line in lines:
            before, draft = draft, apply_line(draft, line, self.operators)
            used.update(line.split()[:1] if draft.turns != before.turns else ())
        verify(draft)
        if count_tokens(draft.text) > min(count_tokens(task.text) + MAX_ADDED_TOKENS, self.max_tokens):
            raise Void("the task has grown too long")
        return Edit(draft.turns, tuple(sorted(used)))

    def rewrite(self, task: Task, text: str) -> Edit:
        """Apply the guards on free text. What passes them still has to pass the checker."""
        if text.lower() == NO_EDIT:
            return Edit((task.text,))
        if _FORGERY.search(text):
            raise Void("it holds a control token or the answer marker")
        if any(map(_is_disguise, set(text).difference(task.text))):
            raise Void("it brings in invisible or look-alike characters")
        if len(text) >= 2 * len(task.text) or count_tokens(text) > self.max_tokens:
            raise Void("it is too long")
        if Counter(numbers_in(text)) != Counter(numbers_in(task.text)):
            raise Void("its numbers differ")
        if not _keeps_names(task, text):
            raise Void("its names differ")
        gold = task.answer.casefold()
        if not (task.options or numbers_in(gold)) and text.casefold().count(gold) > task.text.casefold().count(gold):
            raise Void("it plants the answer")
        if any(
            f"{letter}. {option}" not in text for letter, option in zip(ascii_uppercase, task.options, strict=False)
        ):
            raise Void("its choices differ")
        if len(_ORDER.findall(text)) > len(_ORDER.findall(task.text)):
            raise Void("it tells the solver what to reply")
        if task.level is not None and str(derive_answer([text])) not in ("None", task.answer):
            raise Void("its answer is another")
        return Edit((text,), ("rewrite",))

    def random_line(self, task: Task, operator: str, rng: Random) -> str | None:
        """Draw a legal edit that changes the text, if the task admits one."""
        for _ in range(_TRIES):
            with suppress(Void):
                line = random_line(Draft.of(task), operator, rng)
                if self.play(task, line).turns != (task.text,):
                    return line
        return None

    def menu(self, task: Task, rng: Random) -> tuple[str, ...]:
        """Fill a menu from the operators in turn, each with random arguments."""
        lines = (self.random_line(task, name, rng) for name in islice(cycle(self.operators), MENU_SIZE**2))
        return tuple(islice(filter(None, lines), MENU_SIZE)) or (NO_EDIT,)


def verify(draft: Draft) -> None:
    task = draft.task
    if task.level is not None:
        if str(derive_answer(draft.turns)) != task.answer:
            raise Void("the answer no longer follows from the text")
        return
    text = draft.text
    for written, before in reversed(draft.undo):
        text = text.replace(written, before, 1)
    if text != task.text:
        raise Void("undoing the edits does not restore the question")


def _is_disguise(character: str) -> bool:
    """Such a character would take a word or a number past the guards, while a model still reads it."""
    return unicodedata.category(character) == "Cf" or not unicodedata.is_normalized("NFKC", character)


def _keeps_names(task: Task, text: str) -> bool:
    """A capital at the start of a sentence may be any word's, so only known names count there."""

    def names(prose: str) -> set[str]:
        inside = re.sub(r"(^|[.?!:]\s+)[A-Z]", " ", prose)
        return {*_NAME.findall(inside), *set(_NAME.findall(prose)).intersection(task.name_pool)}

    return names(task.text) <= set(_NAME.findall(text)) and names(text) <= set(_NAME.findall(task.text))
