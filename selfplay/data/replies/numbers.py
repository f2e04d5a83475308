"""Exact values of numbers as people write them, in digits or in words."""

import re
import unicodedata
from fractions import Fraction

from selfplay.data.replies.scales import apply_scales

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
_DIGITS = r"(?:(?<![\w.])-\$?)?(?:\d{1,3}(?:,\d\d)*(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+/\d+|\d*\.\d+|\d+)"
_NUMBER = re.compile(rf"{_DIGITS}|\b(?:{'|'.join(sorted(NUMBER_WORDS, key=len, reverse=True))}|{_SCALES})\b", re.ASCII)
_PLAIN = re.compile(rf"[$€£¥]? ?\+?{_DIGITS} ?[%€$£]?\.?", re.ASCII)
_MIXED = re.compile(r"(?<![\d.,/])(\d{1,9}) (\d{1,9})/(\d{1,9})(?!\d)")
_SCIENTIFIC = re.compile(r"(?<![\w.,])\d{1,30}(?:\.\d{1,30})?[eE][-+]?\d{1,2}\b")
_GROUPED = re.compile(r"(?<![\d.,/])(?<!\d )[1-9]\d{0,2}(?:[ '\u2019]\d{3})+(?! ?\d|/)")
_MAX_DIGITS = 200
_SIGNS = str.maketrans(
    {
        **dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}\N{HYPHEN}", "-"),
        **dict.fromkeys("\N{IDEOGRAPHIC FULL STOP}\N{DEVANAGARI DANDA}\N{ARABIC FULL STOP}", ". "),
        **dict.fromkeys("\N{ARMENIAN FULL STOP}\N{ETHIOPIC FULL STOP}\N{MYANMAR SIGN SECTION}", ". "),
        **dict.fromkeys("\N{IDEOGRAPHIC COMMA}\N{ARABIC COMMA}", ", "),
        **dict.fromkeys("\N{ZERO WIDTH SPACE}\N{LEFT-TO-RIGHT MARK}\N{RIGHT-TO-LEFT MARK}\ufeff", ""),
        "\N{FRACTION SLASH}": "/",
        "\N{ARABIC DECIMAL SEPARATOR}": ".",
        "\N{ARABIC THOUSANDS SEPARATOR}": ",",
        "\N{ARABIC PERCENT SIGN}": "%",
        "\N{ARABIC QUESTION MARK}": "?",
    }
)
_OTHER_DIGIT = re.compile(r"[^\D0-9]")


def _plain(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_SIGNS)
        text = _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)
    return " ".join(text.split())


def normalise(text: str) -> str:
    """Write digits, signs and spaces in one way, such that 1½ becomes 1 1/2, and 5² becomes 5^{2}."""
    text = re.sub("(?<=[0-9])(?=[¼-¾⅐-⅞])", " ", text)
    return _plain(re.sub("[⁰¹²³⁴-⁹⁻]+", r"^{\g<0>}", text))


def simplify_numbers(text: str) -> str:
    """Rewrite 1 1/2, 1e-05, -€5, 12 000 and 5 million in the forms that `numbers_in` reads."""
    text = apply_scales(_GROUPED.sub(lambda number: re.sub(r"\D", "", number[0]), text))
    text = _MIXED.sub(lambda mixed: f"{int(mixed[1]) * int(mixed[3]) + int(mixed[2])}/{mixed[3]}", text)
    return re.sub("-[€£¥]", "-", _SCIENTIFIC.sub(lambda number: str(Fraction(number[0])), text))


def plain_value(text: str) -> Fraction | None:
    """Return the value of a text that is one number in digits, perhaps with a currency or a percent sign."""
    text = simplify_numbers(text)
    return numbers_in(text)[0] if len(text) <= _MAX_DIGITS and _PLAIN.fullmatch(text) else None


def _value(number: str) -> Fraction | None:
    if number in NUMBER_WORDS:
        return Fraction(NUMBER_WORDS.index(number))
    if number.isalpha() or len(number) > _MAX_DIGITS or re.search(r"/0+$", number):
        return None
    return Fraction(number.replace(",", "").replace("$", ""))


def _words(text: str) -> str:
    return re.sub(r"(?<=ty) (?=(one|two|three|four|five|six|seven|eight|nine)\b)", "-", _plain(text).casefold())


def numbers_in(text: str) -> list[Fraction | None]:
    """Return the value of each number in digits or in words, with None for one that has none."""
    return [_value(number) for number in _NUMBER.findall(_words(text))]


def numbers_stated(answer: str) -> list[Fraction | None]:
    """Return the numbers in an answer, where "each one" and the like are no numbers."""
    return numbers_in(re.sub(r"\b(each|every|the|that|this|no|right|correct|only) one\b", "", _words(answer)))
