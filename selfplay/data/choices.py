"""Which option of a multiple-choice question a reply picks, and which one is right."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from selfplay.core.errors import SelfplayError
from selfplay.data.answers import TEXT_COMMAND, as_words, bare, gold_answer, stated_answers

_LETTER = re.compile(r"(?:(?i:option|choice) )?(?:\(([A-Za-z])\)|([A-Za-z])(?:[).:]|$|(?= is correct)))\s*(.*)")
_OTHER_LETTER = re.compile(r"(?<![\w'])([B-HJ-Z]|[AI](?! (?!or\b|and\b|is\b)[a-z])|[a-z](?=\)))(?![\w'])")


def chosen_option(reply: str, options: Sequence[object]) -> int | None:
    """Return the index of the one option that the reply names by its letter or its text, or None."""
    chosen = {_option_in(answer, options) for answer in stated_answers(reply)}
    return chosen.pop() if len(chosen) == 1 else None


def _option_in(answer: str, options: Sequence[object]) -> int | None:
    answer, texts = bare(TEXT_COMMAND.sub(r"\1", answer).replace("**", "")), [as_words(str(item)) for item in options]
    by_text = texts.index(as_words(answer)) if texts.count(as_words(answer)) == 1 else None
    named = _LETTER.fullmatch(answer)
    if not named or (by_text is not None and answer not in ascii_uppercase):  # "E. coli" is no letter
        return by_text
    letter, rest = (named[1] or named[2]).upper(), as_words(named[3])
    if (index := ascii_uppercase.index(letter)) >= len(options):
        return by_text
    others = {*map(str.upper, _OTHER_LETTER.findall(named[3]))} & {*ascii_uppercase[: len(options)]} - {letter}
    return index if rest == texts[index] or not (others or (rest and rest in texts)) else None


def _readings(gold: object, options: Sequence[object]) -> tuple[int | None, ...]:
    """Return what the gold means as a letter or text, as an index from 0, and as a place from 1."""
    text = gold_answer(gold)
    number = int(float(text)) if re.fullmatch(r"[0-9]{1,2}(\.0)?", text) else -1
    return _option_in(text, options), *(index if 0 <= index < len(options) else None for index in (number, number - 1))


def gold_option(gold: object, options: Sequence[object]) -> int:
    """Return the index of the right option, which `gold` gives as an index from 0, a letter or the option's text."""
    named, index, _ = _readings(gold, options)
    if type(gold) is int and index is not None:
        return index
    if named is not None and index not in (None, named):
        raise SelfplayError(f"the answer {gold} is ambiguous among the choices, as a text and an index; use a letter")
    if (found := index if named is None else named) is None:
        raise SelfplayError(
            f"the answer {gold!r:.60} is none of the {len(options)} choices; give a letter, an index from 0 or its text"
        )
    return found


def gold_options(questions: Sequence[tuple[str, object, Sequence[object]]]) -> list[int]:
    """Read a whole column of (where, gold, options) in the one way that fits every row of it.

    A single row cannot tell whether 2 is a choice's text, the third choice or the second.
    """
    columns = zip(*(_readings(gold, options) for _, gold, options in questions), strict=True)
    fitting = {way: column for way, column in enumerate(columns) if None not in column}
    if fitting and (0 not in fitting or len({*fitting.values()}) == 1):
        return [index or 0 for index in fitting[min(fitting)]]
    found = []
    for where, gold, options in questions:
        try:
            found.append(gold_option(str(gold), options))
        except SelfplayError as error:
            raise SelfplayError(f"{where}: {error}") from None
    return found
