"""Numbers in text, and whether a reply gives the gold answer."""

import re
import unicodedata
from fractions import Fraction

MARKER = "####"

_SMALL = (
    "zero one two three four five six seven eight nine ten "
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = (
    *_SMALL.split(),
    *(tens + (f"-{unit}" if unit != "zero" else "") for tens in _TENS.split() for unit in _SMALL.split()[:10]),
    "one hundred",
)
_SCALES = "hundred|thousand|million|billion"  # numbers without a value, so that "5 million" is not 5
_DIGITS = r"(?:(?<![\w.])-\$?)?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+/\d+|\d*\.\d+|\d+)"
_NUMBER = re.compile(rf"{_DIGITS}|\b(?:{'|'.join(sorted(NUMBER_WORDS, key=len, reverse=True))}|{_SCALES})\b", re.ASCII)
_NUMERIC_GOLD = re.compile(rf"[$€£]? ?\+?{_DIGITS} ?[%€]?\.?")
_MAX_DIGITS = 200
_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{FRACTION SLASH}": "/"})


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).translate(_SIGNS)
    return re.sub(
        r"(?<=ty) (?=(one|two|three|four|five|six|seven|eight|nine)\b)", "-", " ".join(text.casefold().split())
    )


def _value(number: str) -> Fraction | None:
    if number in NUMBER_WORDS:
        return Fraction(NUMBER_WORDS.index(number))
    if number.isalpha() or len(number) > _MAX_DIGITS or re.search(r"/0+$", number):
        return None
    return Fraction(number.replace(",", "").replace("$", ""))


def numbers_in(text: str) -> list[Fraction | None]:
    """In digits or in words. None stands for one without a value."""
    return [_value(number) for number in _NUMBER.findall(_plain(text))]


def final_answer(text: str) -> str:
    return text.rpartition(MARKER)[2].strip()


def is_right(reply: str, gold: str) -> bool:
    answer = final_answer(reply)
    if _NUMERIC_GOLD.fullmatch(_plain(gold)) and None not in (value := numbers_in(gold)):
        return numbers_in(re.sub(r"\b(each|every|the|that|this|no) one\b", "", _plain(answer))) == value
    return _plain(answer).replace(" ", "") == _plain(gold).replace(" ", "")
