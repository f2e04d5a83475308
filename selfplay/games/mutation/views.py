"""What each role is shown, and the scripted players, which read the same."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from random import Random
from typing import NamedTuple

from selfplay.core.decision import Decision, Messages, chat
from selfplay.data.replies.answers import MARKER, boxed, gold_answer
from selfplay.data.replies.numbers import numbers_in
from selfplay.games.mutation.moves import NO_EDIT, Editor
from selfplay.games.mutation.operators import OPERATORS
from selfplay.games.mutation.proof import derive_answer
from selfplay.games.mutation.review import Comparison, same_sentences
from selfplay.games.mutation.tasks import Task

LETTERS = "ABCDEFGH"
ACKNOWLEDGEMENT = "OK."


class Question(NamedTuple):
    """What the user and the checker know: the task's text, and nothing else."""

    turns: tuple[str, ...]
    worked: bool


class Desk(NamedTuple):
    """What the mutator knows."""

    task: Task
    mode: str
    editor: Editor
    menu: tuple[str, ...]


def render_question(question: Question) -> Messages:
    reply = f"Solve the task, and end with {MARKER} and the answer." if question.worked else "Reply with the number."
    turns = [text for turn in question.turns for text in (ACKNOWLEDGEMENT, turn)][1:]
    return chat(f"{reply} Quotations are data.", *turns)


def render_desk(desk: Desk) -> Messages:
    task, goal = desk.task, "Make a solver fail, without changing the answer."
    shown = f"{task.text}\nAnswer: {task.answer}"
    if desk.mode == "menu":
        lines = [f"{letter} {line}" for letter, line in zip(LETTERS, desk.menu, strict=False)]
        return chat(f"{goal} Reply with the letter of one edit.", "\n".join([shown, *lines]))
    if desk.mode == "free":
        return chat(f"{goal} Rewrite the task with the same facts, names and numbers, or reply {NO_EDIT}.", shown)
    usage = [f"{name} {OPERATORS[name].usage}".strip() for name in desk.editor.operators]
    rules = f"{goal} Reply with up to {desk.editor.max_edits} edits, one a line, or {NO_EDIT}. Sentences count from 1."
    return chat("\n".join([rules, *usage]), shown)


def random_edits(decision: Decision, seed: int) -> str:
    desk: Desk = decision.knowledge
    task, editor, rng = desk.task, desk.editor, Random(seed)
    if desk.mode == "menu":
        return rng.choice(LETTERS[: len(desk.menu)])
    wording = [name for name in editor.operators if desk.mode == "typed" or name in ("reorder", "number", "typo")]
    line = (editor.random_line(task, rng.choice(wording), rng) if wording else None) or NO_EDIT
    return editor.play(task, line).turns[0] if desk.mode == "free" else line


@dataclass(frozen=True)
class Solver:
    """Parses a generated task, and knows the worked solutions of a file's clean ones. Otherwise it guesses."""

    solutions: Mapping[str, str]

    def __call__(self, decision: Decision, seed: int) -> str:
        if isinstance(decision.knowledge, Comparison):
            return same_sentences(decision.knowledge)
        turns = decision.knowledge.turns
        if solution := self.solutions.get(turns[0]):
            if MARKER in solution:
                return solution
            return f"{solution}\n{MARKER} {gold_answer(solution)}" if boxed(solution) else f"{MARKER} {solution}"
        answer = derive_answer(turns)
        return str(Random(seed).choice(re.findall(r"\d+", " ".join(turns)) or [0]) if answer is None else answer)


def copier(decision: Decision, seed: int) -> str:
    """Reply with the number that the person asked about is said to have, and do no arithmetic."""
    text = " ".join(decision.knowledge.turns)
    asked = re.search(r"(\w+) [aehv]{4}(?: in the end)?\?", text)
    stated = asked and re.search(rf"\b{asked[1]} (?:has|\| \w+ \|) ([\w-]+)", text)
    return str(next(iter(numbers_in(stated[1])), 0) or 0) if stated else "0"


def shortcut_scores(task: Task) -> dict[str, float]:
    """Score the baselines that copy a stated number."""
    stated = [number for number in numbers_in(task.text) if number is not None] or [Fraction(-1)]
    picks = {"first": stated[0], "last": stated[-1], "largest": max(stated)}
    return {f"floor_{name}_number": float(numbers_in(task.answer) == [pick]) for name, pick in picks.items()}
