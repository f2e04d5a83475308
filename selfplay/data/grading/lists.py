"""Grades an answer that is itself a list or a mapping, such as an equation's roots or a sorted list."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from selfplay.data.grading.matching import is_right
from selfplay.data.readers.cells import structure_in
from selfplay.data.replies.answers import as_words, bare, stated_answers
from selfplay.data.replies.markup import without_markdown
from selfplay.data.replies.wording import AND, IS, MAYBE, NOT_BEFORE

_LEAD_IN = re.compile(rf"(?is).*(?:{IS}|: |:\n)")
_NOT_ASSERTED = re.compile(rf"(?i){NOT_BEFORE}|n't|{MAYBE}")
_BETWEEN_ITEMS = re.compile(rf"(?:[,;\n\uff0c、]|{AND}|\bor(?= \$?[a-z] ?=))(?![^()]*\))")
_VARIABLE = re.compile(r"^[a-z](?:_?\{?\d\}?)? ?= ?")


def written(gold: Any) -> str:
    """Write a list as a person would, and anything deeper as JSON."""
    is_flat = isinstance(gold, list) and gold and not any(isinstance(item, list | Mapping | None) for item in gold)
    if is_flat and all(re.fullmatch(r"[-\w./ ]*\w", str(item)) and not re.search(AND, str(item)) for item in gold):
        return ", ".join(map(str, gold))
    return json.dumps(gold, ensure_ascii=False, default=str)


def gives_structure(reply: str, gold: Any, ordered: bool) -> bool:
    """Say whether the reply gives every item of the gold, and no other."""
    return all(any(_same(said, gold, ordered) for said in _readings(answer)) for answer in stated_answers(reply))


def _readings(answer: str) -> list[Any]:
    """Read the answer whole, and also from where its sentence leads up to it, as in "The roots are 2 and 3"."""
    texts = [without_markdown(answer)]
    if (lead_in := _LEAD_IN.match(texts[0])) and not _NOT_ASSERTED.search(lead_in[0].rpartition(". ")[2]):
        texts.append(texts[0][lead_in.end() :])
    readings: list[Any] = []
    for text in (text.strip().removesuffix(".") for text in texts):
        if isinstance(found := structure_in(bare(text)), list | Mapping):
            readings.append(found)
        inner = re.sub(r"^\\?[\[({]|\\?[\])}]$", "", text.strip("$")) if re.match(r"\$?\\?[\[({]", text) else text
        for listed in dict.fromkeys([text, inner]):
            items = [item.strip(" $") for item in _BETWEEN_ITEMS.split(listed) if item.strip(" $")]
            readings += [[_VARIABLE.sub("", item) for item in items], re.findall(r"[^\s,]+", listed)]
    return readings


def _same(said: Any, gold: Any, ordered: bool) -> bool:
    if isinstance(gold, Mapping):
        if not isinstance(said, Mapping):
            return False
        given, wanted = ({str(key): value for key, value in side.items() if value is not None} for side in (said, gold))
        return given.keys() == wanted.keys() and all(_same(given[key], wanted[key], ordered) for key in wanted)
    if isinstance(gold, list | tuple):
        return isinstance(said, list | tuple) and len(said) == len(gold) and _same_items(said, gold, ordered)
    if isinstance(said, list | tuple | Mapping):
        return False
    said, gold = str(said), str(gold)
    # Words around an item would let one item stand for several guesses.
    return as_words(said) == as_words(gold) or (not re.search(r"(?<![\\\w])[^\W\d]{2}", said) and is_right(said, gold))


def _same_items(said: Sequence[Any], gold: Sequence[Any], ordered: bool) -> bool:
    if ordered:
        return all(_same(item, wanted, True) for item, wanted in zip(said, gold, strict=True))
    left = list(said)
    for wanted in gold:
        place = next((place for place, item in enumerate(left) if _same(item, wanted, True)), None)
        if place is None:
            return False
        del left[place]
    return True
