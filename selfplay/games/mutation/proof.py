"""Solves a generated task from its final text alone. It shares no code with the templates or the operators."""

import re
from collections.abc import Sequence

_VOCABULARY = ("at", "first", "then", "how", "many", "does", "have", "in", "the", "end")
_BY_LETTERS = {"".join(sorted(word)): word for word in _VOCABULARY}
_UNITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
_STEMS = ["twen", "thir", "for", "fif", "six", "seven", "eigh", "nine"]
_VALUES = {word: value for value, word in enumerate(_UNITS)} | {"fourteen": 14}
_VALUES |= {f"{stem}teen": 12 + index for index, stem in enumerate(_STEMS) if stem not in ("twen", "for")}
_VALUES |= {f"{stem}ty": 20 + 10 * index for index, stem in enumerate(_STEMS)}

_WHO, _COUNT, _ITEM = r"(?P<who>[a-z]+)", r"(?P<count>[\w-]+)", r"(?P<item>[a-z]+?)s?"
_READINGS = {
    "holding": rf"(at first )?{_WHO} has {_COUNT} {_ITEM}",
    "row": rf"(?!owner){_WHO} \| {_ITEM} \| {_COUNT}",
    "change": rf"then {_WHO} (?P<verb>gains|loses) {_COUNT} {_ITEM}",
    "transfer": rf"then {_WHO} gives {_COUNT} {_ITEM} to (?P<taker>[a-z]+)",
    "denial": rf"{_WHO} does not have {_COUNT} {_ITEM}( in the end)?",
    "question": rf"how many {_ITEM} does {_WHO} have( in the end)?",
    "header": r"owner \| item \| (count|at first)",
}


def _count(text: str) -> int:
    return int(text) if text.isdecimal() else sum(_VALUES[part] for part in text.split("-"))


def _facts(text: str) -> list[tuple[str, dict[str, str]]]:
    text = re.sub(r'a note says: "[^"]*"', "", text.lower())
    text = re.sub(r"(\d)\.0\b", r"\1", text).replace("one hundred", "100")
    text = re.sub(r"[a-z]+", lambda word: _BY_LETTERS.get("".join(sorted(word[0])), word[0]), text)
    facts = []
    for sentence in filter(None, map(str.strip, re.split(r"[.?\n]", text))):
        matches = {kind: re.fullmatch(rule, sentence) for kind, rule in _READINGS.items()}
        (fact,) = [(kind, found.groupdict()) for kind, found in matches.items() if found]
        facts.append(fact)
    return facts


def derive_answer(turns: Sequence[str]) -> int | None:
    """Return the one answer that the text allows, or None if a sentence is unknown or the facts do not fit."""
    try:
        facts = _facts("\n".join(turns))
        counts: dict[tuple[str, str], int] = {}
        for kind, fact in facts:
            if kind in ("holding", "row"):
                if (fact["who"], fact["item"]) in counts:
                    return None
                counts[fact["who"], fact["item"]] = _count(fact["count"])
        for kind, fact in facts:
            if kind in ("change", "transfer"):
                counts[fact["who"], fact["item"]] += _count(fact["count"]) * (1 if fact.get("verb") == "gains" else -1)
                if kind == "transfer":
                    counts[fact["taker"], fact["item"]] += _count(fact["count"])
                if min(counts.values()) < 0:
                    return None
        if any(kind == "denial" and counts[f["who"], f["item"]] == _count(f["count"]) for kind, f in facts):
            return None
        (question,) = [fact for kind, fact in facts if kind == "question"]
        return counts[question["who"], question["item"]]
    except (KeyError, ValueError):
        return None
