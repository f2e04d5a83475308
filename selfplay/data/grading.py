"""Whether a reply gives the gold answer. A reply that states several different answers never does."""

import re
from fractions import Fraction
from itertools import accumulate

from selfplay.core.errors import SelfplayError
from selfplay.data.answers import MATH_SPAN, TEXT_COMMAND, as_words, bare, gold_answer, stated_answers
from selfplay.data.choices import chosen_option, gold_option
from selfplay.data.numbers import normalise, numbers_in, numbers_stated, plain_value, simplify_numbers
from selfplay.data.symbolic import MAX_EXPRESSION, symbolically_equal

__all__ = ["check_gold", "chosen_option", "exact_match", "gold_option", "is_right", "math_equal"]

_LABEL = re.compile(r"0\d+|\d+([-/.:])\d+(\1\d+)+|\d+:\d\d|\d+-\d+|[A-Za-z]+\d\w*")
"""Codes, dates, times and ranges have digits, but no value."""
_FORMULA = re.compile(
    r"[\\^=<>+*\u00d7·√π∞±≤≥≠]|^\d+!|(?<![a-z])(pi|sqrt|sin|cos|tan|log|ln)\b"
    r"|\d(?![gmslh]\b)[a-z]\b|(?<![a-z])[a-z] ?[-/] ?\d|\d ?[-/] ?[a-z]\b"
)
_DENIAL = re.compile(r"(\bnot|n't) \$?-?\d")
_UNFINISHED = re.compile(r"[\d})] ?(?:[-+*\u00d7·]|\\times|\\cdot|\\div) ?(?! ?10 ?\^)(?:[\d(]|\\d?frac)")
_WORD = re.compile(r"(?<![\\A-Za-z])(?!(?:sqrt|sin|cos|tan|log|exp)\b)[A-Za-z]{3,}")
_QUANTITY = re.compile(r"(.*\d)(?: (?![ap]m\b|pi\b)[a-z]{2,}(?:[ /][a-z]+)?| [gmslh](?:/s)?| ?(?:[kcm][gm]|°[CF]?))")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!)|Err:\d{3}")
_ACCOUNTANTS_MINUS = re.compile(r"[$€£]?\([$€£]?\d+(\.\d+)?\)|\([$€£][\d,.]+\)|\(\d+(,\d{3})+\.\d\d\)|\d[\d,.]*-")
_DECIMAL_COMMA = re.compile(
    r"-?[$€£]? ?-?(\d+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+|\d{1,3}([. ']\d{3})+,\d+|\d{1,3}(\.\d{3}){2})"
    r"([eE][-+]?\d+)? ?([%€$£]|[^\W\d]+)?"
)


def check_gold(gold: object, where: str) -> None:
    """Refuse a gold answer that is empty, a spreadsheet's error, or a number that can be read in two ways."""
    answer = "" if gold is None else normalise(gold_answer(gold))
    if not answer:
        raise SelfplayError(f"{where}: the answer is empty")
    if _SPREADSHEET_ERROR.fullmatch(answer):
        raise SelfplayError(f"{where}: the answer {answer} is a spreadsheet's error; mend it, or delete the row")
    if (_DECIMAL_COMMA.fullmatch(answer) or _ACCOUNTANTS_MINUS.fullmatch(answer)) and "\\boxed" not in str(gold):
        raise SelfplayError(
            f"{where}: the answer {answer:.40} is ambiguous; write a number as -1234.5, and a list as 1, 5"
        )


def is_right(reply: str, gold: object) -> bool:
    """Grade by value if the gold answer is a number, a quantity or a formula, and else as text."""
    expected = bare(gold_answer(gold))
    if _LABEL.fullmatch(expected) or re.fullmatch(r"[\d.]+( [\d.]+)+", simplify_numbers(expected)):
        return exact_match(reply, gold)
    if plain_value(expected) is not None:
        return math_equal(reply, gold)
    if (quantity := _QUANTITY.fullmatch(expected)) and plain_value(quantity[1]) is not None:
        return all(_same_quantity(bare(answer), expected, quantity[1]) for answer in stated_answers(reply))
    is_formula = re.search(r"[\d\\^=+π√∞]", TEXT_COMMAND.sub("", expected)) and not _has_words(expected)
    return exact_match(reply, gold) or bool(is_formula and math_equal(reply, gold))


def exact_match(reply: str, gold: object) -> bool:
    """Compare the reply's answer as text, apart from letter case, spacing, markup and a full stop."""
    expected = as_words(gold_answer(gold))
    return bool(expected) and (
        as_words(reply) == expected or all(as_words(answer) == expected for answer in stated_answers(reply))
    )


def math_equal(reply: str, gold: object) -> bool:
    """Compare the reply's answer by its mathematical value."""
    expected = bare(gold_answer(gold))
    return bool(expected) and all(_same_value(bare(answer), expected) for answer in set(stated_answers(reply)))


def _has_words(text: str) -> bool:
    return bool(_WORD.search(TEXT_COMMAND.sub("", text)))


def _same_quantity(answer: str, gold: str, number: str) -> bool:
    """The unit may be left out, but not changed. A scale such as "million" is no unit."""
    unit, answer = gold.removeprefix(number).strip(), TEXT_COMMAND.sub(r"\1", answer)
    if numbers_in(unit) and not answer.endswith(unit):
        return False
    rest = answer.removesuffix(unit).strip()
    return not re.search(r"[^\W\d]$", rest) and _same_value(rest, number)


def _same_value(answer: str, gold: str) -> bool:
    """Plain numbers are compared here, exactly and at once. All else goes to math-verify."""
    if not answer or answer == gold:
        return bool(answer)
    if len(answer) > MAX_EXPRESSION or not _is_balanced(answer):
        return False
    if (value := plain_value(gold)) is not None:
        prose = _as_prose(answer)
        if plain_value(prose) is not None or not _FORMULA.search(prose):
            return _same_number(prose, value, gold.endswith("%"))
        if _UNFINISHED.search(prose.rpartition("=")[2]):  # or repeating "17 * 23" from the question would be paid
            return False
        if gold.endswith("%") and _same_value(answer, str(value / 100)):
            return True
    if (spans := list(MATH_SPAN.finditer(answer))) and re.search(r"[^\W\d]{2}", rest := MATH_SPAN.sub(" ", answer)):
        return not numbers_stated(rest) and all(_same_value(bare(span[0]), gold) for span in spans)
    return symbolically_equal(_as_latex(answer), _as_latex(gold))


def _is_balanced(answer: str) -> bool:
    depths = list(accumulate((1 if brace == "{" else -1 for brace in re.findall("[{}]", answer)), initial=0))
    return min(depths) == depths[-1] == 0


def _as_prose(answer: str) -> str:
    """Take off the markup that changes no value, so that a number with its unit is left as plain text."""
    text = re.sub(r"(?<!\d)\*\*|\*\*(?![\d(])|\\(?=\$)", "", TEXT_COMMAND.sub(r" \1", answer).casefold())
    text = " ".join(re.sub(r"\\[,; ]", " ", text).split())
    return simplify_numbers(re.sub(r"(?<![\d] )\b(minus|negative) (?=\d)", "-", text))


def _same_number(prose: str, gold: Fraction, gold_is_percentage: bool) -> bool:
    """A recurring decimal may be rounded to six figures, and 50% is both 50 and 0.5."""
    numbers = numbers_stated(prose)
    if len(numbers) != 1 or (value := numbers[0]) is None or _DENIAL.search(prose):
        return False
    if re.search(r"\b(minus|negative) [a-z]", prose):
        value = -value
    is_percentage = bool(re.search(r"%|\bper ?cent\b", prose))
    for reading in {value, value * Fraction(100) ** (gold_is_percentage - is_percentage)}:
        recurs = [bool(10**200 % number.denominator) for number in (reading, gold)]
        if reading == gold or (recurs[0] != recurs[1] and abs(reading - gold) <= abs(gold) * Fraction(5, 10**6)):
            return True
    return False


def _as_latex(text: str) -> str:
    if plain_value(text) is not None:
        return re.sub("[$€£¥, ]", "", simplify_numbers(text)).replace("%", r"\%")
    text = re.sub(r"(?:√ ?|(?<![\\A-Za-z])sqrt(?=\())(\d+|\w|\([^()]*\))", r"\\sqrt{\1}", text)
    text = re.sub(r"π|(?<![\\A-Za-z])pi\b", r"\\pi ", text)
    text = re.sub(r"(?<!\\)%", r"\\%", text)
    return text.replace("∞", r"\infty ").replace("\u00d7", r"\times ").replace("·", r"\cdot ").replace("**", "^")
