"""Tells from their names which of a row's columns belong to its task.

Only listed words count, with listed words around them, so `ContextString` is shown and `answer_context` is not.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from selfplay.data.fields import CHOICES, CONTEXTS, INPUTS, squash

_BEFORE = "additional|background|extra|flores|given|input|problem|question|reading|retrieved|source|sql|task|user"
_AFTER = "s|content|data|document|info|information|list|paragraph|passage|str|string|text"

_INSTRUCTIONS = ("instruction", "taskdescription")
_CONTEXTS = (*CONTEXTS, "stories", "ctx", "document", "dialogue", "scenario", "schema", "sourcetext")
_INPUTS = (*INPUTS, "sentence1", "sentence2")
_CHOICES = (*CHOICES, "answeroptions", "choicelist", "optionlist", "multiplechoicetargets")
_SYSTEM = re.compile(r"system|(system|sys|developer)(prompt|message|msg|instruction|content|text)(s|text|string)?")
_PREFILL = re.compile(r"(assistant|response|reply)?prefill|(assistant|response|reply)prefix")
_CHOICE_COLUMN = re.compile(r"(option|choice|ending|op|opt|sol|mcanswer)[a-j\d]|(answer)?[a-j]")


class Columns(NamedTuple):
    """The names of the columns that hold each part of a task, in the order in which they are shown."""

    system: list[str]
    instructions: list[str]
    contexts: list[str]
    inputs: list[str]
    choices: list[str]
    """Each of these holds all the choices."""
    single_choices: list[str]
    prefills: list[str]


@lru_cache(maxsize=256)
def columns_among(names: tuple[str, ...]) -> Columns:
    """Sort names into parts. A file's rows share their names, so this runs once for all of them."""
    ordered = sorted(names, key=squash)
    instructions = _spellings(_INSTRUCTIONS, ordered)
    contexts = _spellings(_CONTEXTS, ordered)
    return Columns(
        system=[name for name in ordered if _SYSTEM.fullmatch(squash(name))],
        instructions=instructions,
        contexts=contexts,
        # Beside a programming problem, `inputs` are those of its hidden tests.
        inputs=[name for name in _spellings(_INPUTS, ordered) if name not in contexts and squash(name) != "inputs"],
        choices=_spellings(_CHOICES, ordered),
        single_choices=[name for name in names if _CHOICE_COLUMN.fullmatch(squash(name))],
        prefills=[name for name in ordered if _PREFILL.fullmatch(squash(name))],
    )


def choice_series(names: Sequence[str]) -> list[str]:
    """Find columns such as A, B, C or option_1, option_2. Bare `a` and `b` are more often a sum's operands."""
    series: dict[str, dict[str, str]] = {}
    for name in names:
        series.setdefault(squash(name)[:-1], {})[squash(name)[-1]] = name
    for prefix, columns in series.items():
        labels = "".join(sorted(columns))
        in_order = any(order.startswith(labels) for order in ("abcdefghij", "0123456789", "123456789"))
        if in_order and len(labels) >= (2 if prefix else 4):
            return [columns[label] for label in labels]
    return []


def _spellings(words: Sequence[str], names: Sequence[str]) -> list[str]:
    patterns = [f"({_BEFORE})?{squash(word)}({_AFTER})?" for word in words]
    return list(dict.fromkeys(name for pattern in patterns for name in names if re.fullmatch(pattern, squash(name))))
