"""Finds the result with which a worked solution ends, where nothing marks it as the answer."""

import re
from collections.abc import Sequence
from fractions import Fraction

from selfplay.data.replies.corrections import last_correction
from selfplay.data.replies.markup import EMPHASIS, MATH_SPAN, without_markdown
from selfplay.data.replies.numbers import NUMBER_WORDS, normalise, numbers_in, numbers_stated, simplify_numbers
from selfplay.data.replies.prose import GOLD, denies_or_hedges
from selfplay.data.replies.wording import AND, BECAUSE, IS, MAYBE, OR, SO

MAX_SENTENCE = 1000

_DISPLAY = re.compile(r"\$\$[^$]+\$\$|\\\[(?:(?!\\[][]).)+\\\]", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[MD][rs]\.)(?<!Mrs\.) +(?![a-z])|(?<=\d\.) +")
_STEP_NUMBER = re.compile(r"(?m)^ *\d{1,2}[.)] +(?=\S)")
_VALUE = re.compile(r"\d|\\[A-Za-z]|[π√∞]")
_NUMBER = re.compile(r"(?:(?<![\w)])-\$?)?(?:\d+(?:[.,/]\d+)*|\.\d+)(?: ?%)?")
_LEADS_WITH_VALUE = re.compile(r"[-$€£(\\*` ]*(?:\d|\\)")
_ASIDE = re.compile(
    rf"<<[^<>]*>>|(?<=\S) \((?!{OR}|{MAYBE})[^()]*(?:[^\W\d]{{3}}|\d ?[-+*/x\u00d7] ?\$?\d)[^()]*\)(?! ?[-+*/=])|"
    r",? (?:and )?not \$?-?\d[\d.,]*$"
)
_EXPLANATION = re.compile(r"(?i)\W*(?:(?:this|that)(?: is|'s) because|explanation\W*:)")
_CONCLUDES = re.compile(rf"(?i)(?:{SO}|, (?:making|giving|leaving|earning|totall?ing|for a total))(?=.*\d)")
_WITH_UNIT = re.compile(r"(.+?[^\W\d]) (?:for|from|in|after|over|at|on|with) \D*\d")
_REASON = re.compile(rf",? {BECAUSE}|, (?:as|which)\b")
_LISTED = re.compile(
    rf"\d\W{{0,4}}(?:[,;]\s|\s|{AND}|{OR}|\bto\b)\W{{0,4}}\d|\d ?[-+*\u00d7÷^<>] ?\$?\d|[<>≤≥±]|"
    rf"\d (\w+),? (?:{AND} )?\W?[\d.]+ \1\b"
)
_SECOND_THOUGHT = re.compile(
    rf"\W*(?:{OR}|(?:but |it )*{MAYBE}|(?:no|wait|actually)\b|.*\b(?:is|was) (?:wrong|incorrect))"
)
_PLAIN_REASON = re.compile(rf"(?:,? {BECAUSE}|, as\b)(?!.*(?:{OR}|\b(?:but|wrong|incorrect)\b)).*")
_GIVES_UP = re.compile(
    r"\bi(?: am|['\u2019]m)? (?:can ?not|can['\u2019]t|unable to|not able to|do not|don['\u2019]t) "
    r"(?:determine|answer|solve|tell|know|work (?:\w+ )?out)\b|(?:not enough|insufficient) information|"
    r"(?:not|n['\u2019]t|impossible to|unable to|no way to) (?:determine|know|find|give) (?:the|an) answer|"
    r"(?:answer|question|problem) can(?: ?not|['\u2019]t) be (?:determined|answered|solved)"
)
_GOES_ON_ANYWAY = re.compile(rf"{SO}|\b(?:guess|think|assum\w+|let|estimate)\b|=")
_DURATION = re.compile(r"(?i)(?:^| )(?:after|in|over|for|within) \d+ (?:second|minute|hour|day|week|month|year)s?\b")
_ASKS_FOR_TIME = re.compile(
    r"(?i)how (?:long|old|soon)|\b(?:time|when)\b[^.,]*\?|"
    r"(?:many|number of)(?: \w+)? (?:second|minute|hour|day|week|month|year)s"
)
_ANY_NUMBER = re.compile(rf"{_NUMBER.pattern}|\b(?:{'|'.join(reversed(NUMBER_WORDS))})\b")
_PART = r"(?:half|halves|thirds?|quarters?|(?:four|fif|six|seven|eigh|nin|ten)ths?)"
_WORKED_ON_BEFORE = re.compile(
    rf"\b(?:(?:{_PART}|square|cube|root|reciprocal|opposite|multiple) of|half|twice|thrice|double|triple)(?: the)? \W?$"
)
_WORKED_ON_AFTER = re.compile(
    rf" (?:squared|cubed|factorial|doubled|tripled|halved)(?! [a-z]+s\b| feet)\b|(?: [a-z]+)? and (?:an?|one) {_PART}\b"
    rf"| (?:plus|minus|times|(?:divided|multiplied) by) \$?(?:{_ANY_NUMBER.pattern})"
)
_BOUNDS = {
    rf"(?:\bat least|(?:^|{IS} )(?:over|above))": r"least|minim|smallest|fewest|\bneed|\bmust\b|requir",
    rf"(?:\bat most|(?:^|{IS} )(?:under|below|up to))": r"\bmost\b|maxim|largest|greatest|\bcan\b|\bcould\b",
}
"""A bound is the answer only to a question that asks for one."""


def gives_up(text: str) -> bool:
    """Say whether the text takes its number back or says that it has none, and does not go on to find one."""
    if (place := last_correction(text)) is not None and _VALUE.search(text[:place]) and not _VALUE.search(text[place:]):
        return True
    _, *after = _GIVES_UP.split(text.casefold())
    return bool(after) and not _GOES_ON_ANYWAY.search(after[-1])


def alters(text: str, value: Fraction, question: str, marked: bool) -> bool:
    """Say whether the text has the value only as the start of another, as in "half of 300" or "at least 300"."""
    bounds = [f"{bound} \\W?$" for bound, asked in _BOUNDS.items() if not re.search(asked, question.casefold())]
    sentences = _sentences(text)
    for sentence in sentences if marked else reversed(sentences):
        said = simplify_numbers(without_markdown(sentence).casefold())
        found = [number for number in _ANY_NUMBER.finditer(said) if numbers_in(number[0]) == [value]]
        if found:
            return all(_is_altered(number, bounds, question) for number in found)
    return False


def _is_altered(number: re.Match[str], bounds: Sequence[str], question: str) -> bool:
    if number.string.startswith(" dozen", number.end()) and "dozen" not in question.casefold():
        return True
    before = number.string[max(0, number.start() - 40) : number.start()]
    is_worked_on = _WORKED_ON_BEFORE.search(before) or _WORKED_ON_AFTER.match(number.string, number.end())
    return bool(is_worked_on) or any(re.search(bound, before) for bound in bounds)


def doubts_a_number(text: str) -> bool:
    """Say whether the text denies a number or a formula, or offers something beside it with "or"."""
    text = MATH_SPAN.sub(lambda span: f" {GOLD} " if _VALUE.search(span[0]) else " x ", text)
    return denies_or_hedges(_NUMBER.sub(f" {GOLD} ", text))


def result_of(text: str, question: str = "", marked: bool = False) -> str | None:
    """Return the one number or formula that the text concludes with, or None if it has none or hedges.

    A `marked` text follows a mark such as "Answer:", so its result comes first and the reasons after it.
    """
    sentences = _sentences(text)
    valued = [place for place, sentence in enumerate(sentences) if _VALUE.search(sentence)]
    if not valued or gives_up(text):
        return None
    explained = next((place for place, sentence in enumerate(sentences) if _EXPLANATION.match(sentence)), 0)
    valued = [place for place in valued if place < explained] or valued
    leads = marked and _LEADS_WITH_VALUE.match(sentences[0])
    place = 0 if leads else valued[-1]
    sentence = sentences[place]
    if sentence.endswith("?") or len(sentence) > MAX_SENTENCE or _has_other_guesses(sentences, place):
        return None
    sentence = _ASIDE.sub("", sentence.rstrip(".!"))
    claim = _REASON.split(sentence)[0]
    # A reason may deny other numbers: "300, since she does not keep the other 7".
    if doubts_a_number(without_markdown(_PLAIN_REASON.sub("", sentence) if _VALUE.search(claim) else sentence)):
        return None
    if (corrected := last_correction(sentence)) is not None and _VALUE.search(sentence[:corrected]):
        return None
    claim = claim if _VALUE.search(claim) else sentence
    if re.search(MAYBE, sentence.casefold()) and len(_NUMBER.findall(sentence)) > 1:
        return None
    claim = _CONCLUDES.split(claim)[-1].strip(", ")
    if leads and not re.search(f"[,;=]\\s|{AND}", claim) and (first := _WITH_UNIT.match(without_markdown(claim))):
        return first[1]
    known = [question, " ".join([question, *sentences[:place]])]
    if (result := _result_in(claim, known)) is not None or not question or _ASKS_FOR_TIME.search(question):
        return result
    timeless = _DURATION.sub("", claim, count=1)  # of "300 apples after 3 days", only the 300 can have been asked for
    return _result_in(timeless, known) if timeless != claim and len(numbers_stated(timeless)) == 1 else None


def _sentences(text: str) -> list[str]:
    text = _DISPLAY.sub(lambda display: " ".join(display[0].split()), text)
    if len(_STEP_NUMBER.findall(text)) > 1:
        text = _STEP_NUMBER.sub("", text)
    lines = map(normalise, text.replace("{,}", ",").replace("\\$", "$").split("\n"))
    return [sentence for line in lines for sentence in _SENTENCE_END.split(line) if sentence]


def _has_other_guesses(sentences: list[str], place: int) -> bool:
    plain = [without_markdown(sentence).casefold().rstrip(".!?") for sentence in sentences]
    chosen = plain[place]
    if re.match(OR, chosen) or any(map(_SECOND_THOUGHT.match, plain[place + 1 :])):
        return True
    if re.match(SO, chosen):
        return False
    for other in plain[max(0, place - 1) : place + 2]:
        numbers = _NUMBER.findall(other)
        if not numbers or numbers == _NUMBER.findall(chosen)[-1:] or other == chosen:
            continue
        is_alone = not _NUMBER.sub("", other, count=1).strip("$€£ -,;")
        is_parallel = len(numbers) == 1 and _NUMBER.sub("", other) == _NUMBER.sub("", chosen)
        if is_alone or is_parallel or re.search(MAYBE, other):
            return True
    return False


def _result_in(claim: str, known: Sequence[str]) -> str | None:
    """Among several numbers it is the one in bold, or the one after "is", or the one that a `known` text lacks."""
    stressed = {found[2] for found in EMPHASIS.finditer(claim) if _VALUE.search(found[2])}
    claim = without_markdown(claim)
    if "=" in claim:
        return _after_equals(claim, known)
    if re.search(r"\\[A-Za-z(\[]|[\^π√∞]", claim) or MATH_SPAN.search(claim):
        return _formula_in(claim)
    claim = simplify_numbers(claim)
    if len(numbers_stated(claim)) == 1:
        ending = re.split(IS, claim)[-1].strip()
        return ending if numbers_stated(ending) else claim
    if _LISTED.search(claim):
        return None
    if len(stressed) == 1:
        return stressed.pop()
    _, *after_is = re.split(f"{IS}(?= ?\\$?-?\\d)", claim)
    if len(after_is) > 1:
        return None
    if after_is and len(numbers_stated(after_is[0])) == 1 and not re.search(f"{AND}|,\\s", after_is[0]):
        return after_is[0]
    for given in ({*numbers_in(text)} for text in known):
        if given and len(new := {*numbers_stated(claim)} - given) == 1:
            return next((number for number in _NUMBER.findall(claim) if {*numbers_in(number)} == new), None)
    return None


def _after_equals(claim: str, known: Sequence[str]) -> str | None:
    """Of "2 + 3 = 5, and 5 * 2 = 10" it is the 10, but "x = 3, x = 4" names two."""
    steps = [step for step in re.split(f"[,;] |{AND}", claim) if _VALUE.search(step)]
    if len(steps) > 1 and "=" in steps[-1] and not re.search(r"\d.*=", steps[-1]):
        return None
    if spans := [span[span.lastindex or 0] for span in MATH_SPAN.finditer(claim) if span.end() > claim.rindex("=")]:
        return spans[0].rpartition("=")[2] if len(spans) == 1 else None
    return _result_in(claim.rpartition("=")[2].strip(), known)


def _formula_in(claim: str) -> str | None:
    """Of "the value of $x$ is $2\\pi$" it is what follows the "is"."""
    _, *after_is = re.split(f"{IS}:?|: ", claim)
    if sum(bool(_VALUE.search(part)) for part in after_is) > 1:
        return None
    return after_is[-1].strip() if after_is else claim
