"""Which option of a multiple-choice question a reply picks."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from selfplay.data.replies.answers import as_words, bare, stated_answers
from selfplay.data.replies.markup import TEXT_COMMAND, visible, without_markdown
from selfplay.data.replies.numbers import normalise, numbers_stated, plain_value
from selfplay.data.replies.prose import Context, Phrases, phrase_words, states
from selfplay.data.replies.wording import AND, IS
from selfplay.data.replies.worked import result_of

_LETTER = re.compile(r"(?:(?i:option|choice) )?(?:\(([A-Za-z])\)|([A-Za-z])(?:[).:]|$|(?= is correct)))\s*(.*)")
_OTHER_LETTER = re.compile(r"(?<![\w'])([B-HJ-Z]|[AI](?! (?!or\b|and\b|is\b)[a-z])|[a-z](?=\)))(?![\w'])")
_LETTER_IN_PROSE = re.compile(
    r"(?:(?i:option|choice|letter|вариант) |选项)?(?:\(([A-Za-z])\)|(?<![A-Za-z0-9'\\])"
    r"([B-HJ-Z]|[AI](?! (?!or\b|and\b|is\b|because\b|since\b)[a-z]))(?:\)|(?![A-Za-z0-9'])))"
)
_SPELLED = re.compile(r"\bchoice[A-Za-z]\b(?<!choices)")
_TAKEN_BACK = re.compile(
    r"(?i)\W*\w\W+(?:[^.]{0,60} )?(?:is|was|but) (?:wrong|incorrect|not (?:right|correct|the answer))\W*$"
)


def chosen_option(reply: str, options: Sequence[object], question: str = "") -> int | None:
    """Return the index of the one option that the reply names by its letter or its text, or None."""
    texts = [str(option) for option in options]
    chosen = {_option_in(answer, texts, question) for answer in stated_answers(reply)}
    if chosen == {None} and (whole := visible(reply)) in texts:  # an option's own text may hold "the answer is"
        return texts.index(whole)
    return chosen.pop() if len(chosen) == 1 else None


def chosen_letters(reply: str) -> frozenset[int]:
    """Return the options that a reply to "choose all that apply" names, as in "A and C" or "AC"."""
    chosen = set()
    for answer in stated_answers(reply):
        listed = re.sub(rf"^(?:(?!not|n't).)*{IS}", "", bare(TEXT_COMMAND.sub(r"\1", answer)))
        letters = re.sub(rf"{AND}|[\W_]", "", listed)
        chosen.add(frozenset(map(ascii_uppercase.index, letters) if re.fullmatch("[A-Z]+", letters) else ()))
    return chosen.pop() if len(chosen) == 1 else frozenset()


def options_in(question: str) -> list[str]:
    """Return a text for every letter: what a question's line such as "(B) blue" gives it, or else an empty one."""
    listed = dict(re.findall(r"(?m)^ ?\(?([A-Z])[).:] +(.+)", question))
    return [listed.get(letter, "") for letter in ascii_uppercase[: max(5, len(listed)) if listed else None]]


def _option_in(answer: str, options: Sequence[str], question: str) -> int | None:
    if (index := option_named(answer, options)) is not None:
        return None if _TAKEN_BACK.match(bare(answer)) and not _TAKEN_BACK.match(f"A {options[index]}") else index
    names = [_names(letter, _spelled(option)) for letter, option in zip(ascii_uppercase, options, strict=False)]
    context = Context(question, Phrases(phrase_words(name) for group in names for name in group), closed=True)
    spelled = _spelled(answer)
    stated = [index for index, group in enumerate(names) if states(spelled, group, context)]
    if stated or _SPELLED.search(spelled):
        is_one = len({options[index] for index in stated}) == 1 and (len(stated) == 1 or options[stated[0]])
        return stated[0] if is_one else None
    result = result_of(answer, question) or ""
    values = [plain_value(bare(option)) for option in options]
    numbers = numbers_stated(result) if not re.search(r"[\\^√π]", result) else []
    return values.index(numbers[0]) if len(numbers) == 1 and numbers[0] in {*values} - {None} else None


def _spelled(text: str) -> str:
    """Write each letter that names an option as a word of its own, which no article or pronoun can be taken for."""
    lines = (normalise(line) for line in without_markdown(TEXT_COMMAND.sub(r"\1", text)).split("\n"))
    return _LETTER_IN_PROSE.sub(lambda found: f" choice{found[found.lastindex or 0]} ", "\n".join(lines))


def _names(letter: str, text: str) -> list[str]:
    word = f"choice{letter}"
    both = [f"{word} {between} {text}" for between in ("", ".", ":", ",", "-")] + [f"{word} ({text})", f"{text} {word}"]
    return [word, text, *both] if text.strip() else [word]


def option_named(answer: str, options: Sequence[object]) -> int | None:
    """Read an answer that is an option's text, or that begins with its letter."""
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
