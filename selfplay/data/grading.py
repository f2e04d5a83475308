"""Whether a reply gives the gold answer. A reply that states several different answers never does."""

import re
from collections.abc import Sequence
from fractions import Fraction
from string import ascii_uppercase

from selfplay.core.errors import SelfplayError
from selfplay.data.answers import MARKER, boxed, stated_answers
from selfplay.data.numbers import DIGITS, normalise, numbers_in
from selfplay.data.symbolic import symbolically_equal

_PLAIN_NUMBER = re.compile(rf"[$€£]? ?\+?{DIGITS} ?[%€]?\.?", re.ASCII | re.IGNORECASE)
_CODE = re.compile(r"0\d+|\d+([-/.:])\d+(\1\d+)+|\d+:\d\d|\d+-\d+")
_MATH_SPAN = re.compile(r"\$\$(.+?)\$\$|(?<!\\)\$(?! )([^$]+)(?<![ \\])\$(?!\d)|\\\((.+?)\\\)|\\\[(.+?)\\\]")
_OPERATION = re.compile(
    r"[\\^=<>+*√π∞±≤≥≠]|\d!|(?<![a-z])(pi|sqrt|sin|cos|tan|log|ln)\b"
    r"|\d(?![gmslh]\b)[a-z]\b|\dpi\b|(?<![a-z])[a-z] ?[-/] ?\d|\d ?[-/] ?[a-z]\b"
)
_WORD = re.compile(r"(?<![\\A-Za-z])(?!(?:sqrt|sin|cos|tan|log|exp)\b)[A-Za-z]{3,}")
_TEXT_COMMAND = re.compile(r"\\(?:text\w*|math(?:rm|bf)|mbox|begin|end|operatorname)\s*\{([^{}]*)\}")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!)|Err:\d{3}")
_DECIMAL_COMMA = re.compile(
    r"[$€£]? ?-?(\d+,(\d{1,2}|\d{4,})|0,\d+|\d{4,},\d+|\d{1,3}([. ']\d{3})+,\d+)([eE][-+]?\d+)? ?([%€$£]|[^\W\d]{1,4})?"
)
_LETTER = re.compile(r"(?:(?i:option|choice) )?(?:\(([A-Za-z])\)|([A-Za-z])(?:[).:]|$))\s*(.*)")


def gold_answer(solution: object) -> str:
    r"""Return the answer in a gold field, which may be a worked solution that has #### or \boxed{...}."""
    text = str(solution).rpartition(MARKER)[2].strip()
    return boxes[-1][0] if (boxes := boxed(text)) else text


def check_gold(gold: object, where: str) -> None:
    """Refuse a gold answer that is empty, a spreadsheet's error or a number that can be read in two ways."""
    answer = "" if gold is None else normalise(gold_answer(gold))
    if not answer:
        raise SelfplayError(f"{where}: the answer is empty")
    if _SPREADSHEET_ERROR.fullmatch(answer):
        raise SelfplayError(
            f"{where}: the answer {answer} is a spreadsheet's error; mend its formula or delete the row"
        )
    if _DECIMAL_COMMA.fullmatch(answer) and str(gold).strip() == str(gold).rpartition("\\boxed")[2].strip():
        raise SelfplayError(f"{where}: the answer {answer:.40} is ambiguous; use a decimal point, or a space in a list")


def is_right(reply: str, gold: object) -> bool:
    """Grade by value if the gold answer is a number or a formula, and else as text."""
    answer = _bare(gold_answer(gold))
    is_math = _PLAIN_NUMBER.fullmatch(answer) or (re.search(r"[\d\\^=+π√∞]", answer) and not _has_words(answer))
    return math_equal(reply, gold) if is_math and not _CODE.fullmatch(answer) else exact_match(reply, gold)


def exact_match(reply: str, gold: object) -> bool:
    """Compare the reply's answer as text, apart from letter case, spacing, markup and a full stop."""
    expected = _as_words(gold_answer(gold))
    return bool(expected) and (
        _as_words(reply) == expected or all(_as_words(answer) == expected for answer in stated_answers(reply))
    )


def math_equal(reply: str, gold: object) -> bool:
    """Compare the reply's answer by its mathematical value."""
    expected = _bare(gold_answer(gold))
    return bool(expected) and all(_same_value(_bare(answer), expected) for answer in set(stated_answers(reply)))


def _bare(answer: str) -> str:
    """Take off what surrounds an answer: emphasis, dollar signs and a full stop."""
    answer = normalise(answer).removesuffix(".").strip("*` ").removesuffix(".")
    span = _MATH_SPAN.fullmatch(answer)
    return (span[span.lastindex or 0] if span else answer).strip()


def _as_words(answer: str) -> str:
    return _TEXT_COMMAND.sub(r"\1", _bare(answer)).casefold().replace(" ", "")


def _has_words(text: str) -> bool:
    return bool(_WORD.search(_TEXT_COMMAND.sub("", text)))


def _same_value(answer: str, gold: str) -> bool:
    if not answer or answer == gold:
        return bool(answer)
    if _PLAIN_NUMBER.fullmatch(gold) and (value := numbers_in(gold)[0]) is not None:
        prose = re.sub(r"\b(each|every|the|that|this|no) one\b|\*\*", "", answer.casefold())
        if _PLAIN_NUMBER.fullmatch(prose) or not _OPERATION.search(prose):
            return _same_number(prose, value, gold.rstrip(".").endswith("%"))
    if (spans := list(_MATH_SPAN.finditer(answer))) and _has_words(rest := _MATH_SPAN.sub(" ", answer)):
        return not numbers_in(rest) and all(_same_value(span[span.lastindex or 0].strip(), gold) for span in spans)
    return symbolically_equal(_as_latex(answer), _as_latex(gold))


def _same_number(prose: str, gold: Fraction, gold_is_percentage: bool) -> bool:
    """Compare exactly, except that a recurring decimal may be rounded to six figures. 50% is both 50 and 0.5."""
    numbers = numbers_in(prose)
    if len(numbers) != 1 or (value := numbers[0]) is None:
        return False
    is_percentage = bool(re.search(r"%|\bper ?cent\b", prose))
    for reading in {value, value * Fraction(100) ** (gold_is_percentage - is_percentage)}:
        recurs = [bool(10**200 % number.denominator) for number in (reading, gold)]
        if reading == gold or (recurs[0] != recurs[1] and abs(reading - gold) <= abs(gold) * Fraction(5, 10**6)):
            return True
    return False


def _as_latex(text: str) -> str:
    if _PLAIN_NUMBER.fullmatch(text) and "%" not in text and (value := numbers_in(text)[0]) is not None:
        return (
            str(value)
            if value.denominator == 1
            else text
            if "." in text and "e" not in text
            else rf"\frac{{{value.numerator}}}{{{value.denominator}}}"
        )
    text = re.sub(r"√ ?(\d+|\w|\([^()]*\))", r"\\sqrt{\1}", text)
    return re.sub(r"π|(?<![\\A-Za-z])pi\b", r"\\pi ", text).replace("∞", r"\infty ")


def chosen_option(reply: str, options: Sequence[object]) -> int | None:
    """Return the index of the one option that the reply names by its letter or its text, or None."""
    chosen = {_option_in(answer, options) for answer in stated_answers(reply)}
    return chosen.pop() if len(chosen) == 1 else None


def _option_in(answer: str, options: Sequence[object]) -> int | None:
    answer, texts = _bare(_TEXT_COMMAND.sub(r"\1", answer).replace("**", "")), [_as_words(str(o)) for o in options]
    named = _LETTER.fullmatch(answer)
    if named and (index := ascii_uppercase.index((named[1] or named[2]).upper())) < len(options):
        rest = _as_words(named[3])
        letters = set(re.findall(r"(?<![\w'])([B-HJ-Z]|[AI](?! [a-z]{3}))(?![\w'])", named[3]))
        others = letters & set(ascii_uppercase[: len(options)]) - {ascii_uppercase[index]}
        if not named[3] and answer.islower() and _as_words(answer) in texts:
            return texts.index(_as_words(answer))
        return index if rest == texts[index] or not (others or rest in texts) else None
    return texts.index(text) if texts.count(text := _as_words(answer)) == 1 else None


def gold_option(gold: object, options: Sequence[object]) -> int:
    """Return the index of the right option, which `gold` gives as an index from 0, a letter or the option's text."""
    text = str(gold).strip()
    as_index = int(text) if re.fullmatch(r"[0-9]{1,2}", text) and int(text) < len(options) else None
    if type(gold) is int and as_index is not None:
        return as_index
    named = _option_in(gold_answer(text), options)
    if named is not None and as_index not in (None, named):
        raise SelfplayError(
            f"the answer {text} is ambiguous: it is one choice's text and another's index; use a letter"
        )
    if (index := as_index if named is None else named) is None:
        raise SelfplayError(
            f"the answer {text!r:.60} is none of the {len(options)} choices; give a letter, an index from 0 or its text"
        )
    return index
