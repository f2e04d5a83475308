"""Exact values of numbers as people write them, in digits or in words."""

import re
import unicodedata
from fractions import Fraction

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
DIGITS = (
    r"(?:(?<![\w.])-[$€£]?)?"
    r"(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|(?:\d+ )?\d+/\d+|(?:\d*\.\d+|\d+)(?:e[-+]?\d{1,3}(?!\d))?)"
)
_NUMBER = re.compile(rf"{DIGITS}|\b(?:{'|'.join(sorted(NUMBER_WORDS, key=len, reverse=True))}|{_SCALES})\b", re.ASCII)
_MAX_DIGITS = 200
_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{FRACTION SLASH}": "/"})


def normalise(text: str) -> str:
    """Write digits, signs and spaces in one way. 1½ becomes 1 1/2, and 5² becomes 5^{2}."""
    if not text.isascii():
        text = re.sub("(?<=[0-9])(?=[¼-¾⅐-⅞])", " ", text)
        text = unicodedata.normalize("NFKC", re.sub("[⁰¹²³⁴-⁹⁻]+", r"^{\g<0>}", text)).translate(_SIGNS)
    return " ".join(text.split())


def _value(number: str) -> Fraction | None:
    if number in NUMBER_WORDS:
        return Fraction(NUMBER_WORDS.index(number))
    if number.isalpha() or len(number) > _MAX_DIGITS or re.search(r"/0+$", number):
        return None
    size = sum(map(Fraction, re.sub("[,$€£]", "", number.removeprefix("-")).split()), Fraction())
    return -size if number.startswith("-") else size


def numbers_in(text: str) -> list[Fraction | None]:
    """Return the value of each number in the text, with None for one that has none."""
    text = re.sub(r"(?<=ty) (?=(one|two|three|four|five|six|seven|eight|nine)\b)", "-", normalise(text).casefold())
    return [_value(number) for number in _NUMBER.findall(text)]
