"""Whether a reply gives the gold answer. A reply that states several different answers never does."""

import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import accumulate

from selfplay.data.grading.symbolic import MAX_EXPRESSION, symbolically_equal
from selfplay.data.replies.answers import as_words, bare, gold_answer, marked_answers, stated_answers
from selfplay.data.replies.markup import MATH_SPAN, TEXT_COMMAND, visible
from selfplay.data.replies.numbers import normalise, numbers_in, numbers_stated, plain_value, simplify_numbers
from selfplay.data.replies.prose import NO_CONTEXT, Context, contains, inside_a_rival, lists_only, mentions, states
from selfplay.data.replies.scales import SCALE
from selfplay.data.replies.worked import alters, doubts_a_number, gives_up, result_of
from selfplay.support.errors import SelfplayError

_LABEL = re.compile(r"0\d+|\d+([-/.:])\d+(\1\d+)+|\d+:\d\d|\d+-\d+|[A-Za-z]+\d\w*")
"""Codes, dates, times and ranges have digits, but no value."""
_FORMULA = re.compile(
    r"[\\^=<>+*\u00d7·√π∞±≤≥≠]|^\d+!|(?<![a-z])(pi|sqrt|sin|cos|tan|log|ln)\b"
    r"|\d(?![gmslh]\b)[a-z]\b|(?<![a-z'\u2019])[a-z] ?[-/] ?\d|\d ?[-/] ?[a-z]\b"
)
_ASKS_IN_SCALE = re.compile(rf"(?:how many|\bin|多少|几|何|сколько|\b\u0432)({SCALE})", re.IGNORECASE)
_FRACTION = re.compile(r"^(-?)\\[dt]?frac\{(\d+)\}\{([1-9]\d*)\}$")
_UNFINISHED = re.compile(r"[\d})] ?(?:[-+*\u00d7·]|\\times|\\cdot|\\div) ?(?! ?10 ?\^)(?:[\d(]|\\d?frac)")
_WORD = re.compile(r"(?<![\\A-Za-z])(?!(?:sqrt|sin|cos|tan|log|exp)\b)[A-Za-z]{3,}|[\u0400-\u1cff\u3040-\ud7af]")
_QUANTITY = re.compile(
    r"(.*\d)(?: \([a-z][a-z /]+\)| ?[\u0400-\u04ff]{2,}| ?(?![年月日号])[\u4e00-\u9fff]{1,2}"
    r"| (?![ap]m\b|pi\b)[a-z]{2,}(?:[ /][a-z]+)?| [gmslh](?:/s)?| ?(?:[kcm][gm]|°[CF]?))"
)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!)|Err:\d{3}")
_ACCOUNTANTS_MINUS = re.compile(r"[$€£]?\([$€£]?\d+(\.\d+)?\)|\([$€£][\d,.]+\)|\(\d+(,\d{3})+\.\d\d\)|\d[\d,.]*-")
_DECIMAL_COMMA = re.compile(
    r"-?[$€£]? ?-?(\d+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+|\d{1,3}([. ']\d{3})+,\d+|\d{1,3}(\.\d{3}){2})"
    r"([eE][-+]?\d+)? ?([%€$£]|[^\W\d]+)?"
)
_MONTH = r"(?P<month>(?:jan|febr)uary|march|april|may|june|july|august|(?:septem|octo|novem|decem)ber)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?:,? (?P<year>\d{3,4}))?"
_DATES = [re.compile(form + _YEAR, re.IGNORECASE) for form in (f"{_DAY} (?:of )?{_MONTH}", f"{_MONTH} {_DAY}")]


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


def is_right(reply: str, gold: object, context: Context = NO_CONTEXT) -> bool:
    """Grade by value if the gold answer is a number, a quantity or a formula, and else as text."""
    return gives_one_of(reply, [gold_answer(gold)], context)


def gives_one_of(reply: str, golds: Sequence[str], context: Context = NO_CONTEXT) -> bool:
    """Say whether all that the reply puts forward is one of several acceptable answers."""
    expected = list(filter(None, map(bare, golds)))
    if any(exact_match(reply, answer) for answer in expected):
        return True
    texts = [answer for answer in expected if not _is_in_digits(answer)]
    texts += [other for text in texts for other in _spellings(text, context.question)]
    values = [answer for answer in expected if _has_value(answer)]

    def is_one(answer: str, marked: bool) -> bool:
        if states(answer, texts, context) or (len(expected) > 1 and lists_only(answer, expected)):
            return True
        return any(_gives_value(answer, value, context, marked) for value in values)

    return _holds_for_all(reply, is_one)


def has_answer(reply: str, golds: Sequence[str], context: Context = NO_CONTEXT) -> bool:
    """Say whether the reply has an acceptable answer as it is written, and neither denies it nor guesses others."""
    texts = [gold for gold in golds if not _is_in_digits(bare(gold))]

    def has_one(answer: str, marked: bool) -> bool:
        numbers = [bare(gold) for gold in golds if gold not in texts and contains(answer, bare(gold))]
        return mentions(answer, texts, context) or any(_gives_value(answer, n, context, marked) for n in numbers)

    return any(as_words(visible(reply)) == as_words(gold) for gold in golds) or _holds_for_all(reply, has_one)


def exact_match(reply: str, gold: object) -> bool:
    """Compare the reply's answer as text, apart from letter case, spacing, markup and a full stop."""
    expected = as_words(gold_answer(gold))
    return bool(expected) and (
        as_words(visible(reply)) == expected or all(as_words(answer) == expected for answer in stated_answers(reply))
    )


def math_equal(reply: str, gold: object, context: Context = NO_CONTEXT) -> bool:
    """Compare the reply's answer by its mathematical value."""
    expected = bare(gold_answer(gold))

    def is_equal(answer: str, marked: bool) -> bool:
        if not _is_in_digits(expected) and states(answer, [expected], context):
            return True
        return _gives_value(answer, expected, context, marked)

    return bool(expected) and _holds_for_all(reply, is_equal)


def _holds_for_all(reply: str, test: Callable[[str, bool], bool]) -> bool:
    """Put each answer that the reply marks to the test, or else the whole reply."""
    marked = marked_answers(reply)
    return all(test(answer, bool(marked)) for answer in dict.fromkeys(marked or stated_answers(reply)))


def _spellings(gold: str, question: str) -> list[str]:
    """Return a date with its day and month in either order, and a list of the question's words with commas."""
    if date := _DATES[0].fullmatch(gold) or _DATES[1].fullmatch(gold):
        return _dates(int(date["day"]), date["month"], date["year"])
    items = gold.split()
    if len(items) > 1 and {*items} <= {word.strip(",.;:?[]") for word in question.split()}:
        first, last = ", ".join(items[:-1]), items[-1]
        return [f"{first}, {last}", f"{first}, and {last}", f"{first} and {last}"]
    return []


def _dates(day: int, month: str, year: str | None) -> list[str]:
    ordinal = f"{day}{'th' if 10 < day < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(day % 10, 'th')}"
    dates = [f"{day} {month}", f"{month} {day}", f"{ordinal} {month}", f"{ordinal} of {month}", f"{month} {ordinal}"]
    return [f"{date}{comma} {year}" for date in dates for comma in ("", ",")] if year else dates


def _is_label(gold: str) -> bool:
    return bool(_LABEL.fullmatch(gold) or re.fullmatch(r"[\d.]+( [\d.]+)+", simplify_numbers(gold)))


def _is_number(gold: str) -> bool:
    return not _is_label(gold) and plain_value(gold) is not None


def _is_in_digits(gold: str) -> bool:
    """Any other gold, 十二 among them, is also looked for as text."""
    return _is_number(gold) and any(map(str.isdigit, gold))


def _quantity(gold: str) -> tuple[str, str] | None:
    """Split "5 km" or "9 (apples)" into the number and its unit."""
    found = _QUANTITY.fullmatch(gold)
    if not found or plain_value(found[1]) is None or plain_value(gold) is not None:
        return None
    return found[1], gold.removeprefix(found[1]).strip(" ()")


def _has_value(gold: str) -> bool:
    if _is_label(gold):
        return False
    is_formula = re.search(r"[\d\\^=+π√∞]", TEXT_COMMAND.sub("", gold)) and not _has_words(gold)
    return bool(is_formula or _is_number(gold) or _quantity(gold))


def _gives_value(answer: str, gold: str, context: Context, marked: bool) -> bool:
    """Compare the answer as a whole, and then the result with which it ends."""
    if scale := _ASKS_IN_SCALE.search(context.question):  # asked "how many million", 5 million is 5
        unscaled = re.sub(rf"(?<=\d) ?{re.escape(scale[1].strip().removesuffix('s'))}s?", " ", answer)
        if unscaled != answer and _gives_value(unscaled, gold, NO_CONTEXT, marked):
            return True
    if (
        gold.isdecimal()
        and not re.search(rf"(?<!\w){gold} ?[^\W\d]|=", answer)
        and inside_a_rival(answer, gold, context)
    ):
        return False
    quantity, gold = _quantity(gold), _FRACTION.sub(r"\1\2/\3", gold)
    value = plain_value(quantity[0] if quantity else gold)
    if gives_up(answer) or (value is not None and alters(answer, value, context.question, marked)):
        return False

    def is_same(text: str) -> bool:
        return _same_quantity(bare(text), *quantity) if quantity else _same_value(bare(text), gold)

    result = result_of(answer, context.question, marked)
    return (result is not None and is_same(result)) or is_same(answer)


def _has_words(text: str) -> bool:
    return bool(_WORD.search(TEXT_COMMAND.sub("", text)))


def _same_quantity(answer: str, number: str, unit: str) -> bool:
    """The unit may be left out, but not changed."""
    answer = TEXT_COMMAND.sub(r"\1", answer)
    if doubts_a_number(answer) or (numbers_in(unit) and not answer.endswith(unit)):
        return False
    rest = re.sub(
        rf"(?i)(?<=\d) ?\(?{re.escape(unit.removesuffix('s') or unit)}s?(?![\w/^])\)?(?: \D*)?$", "", answer
    ).strip()
    return not re.search(r"[^\W\d]\)?$", rest) and _same_value(rest, number)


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
        if doubts_a_number(answer):
            return False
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
    if len(numbers) == 2:  # much of the world writes 3,5 for 3.5
        numbers = numbers_stated(re.sub(r"(?<=\d),(?=\d)", ".", prose))
    if len(numbers) != 1 or (value := numbers[0]) is None or doubts_a_number(prose):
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
