"""Finds where a reply takes back an answer that it has given, or puts another in its place."""

import re

from selfplay.data.replies.wording import SO

_HESITATES = (
    r"(?:wait|hmm+|oops|whoops|sorry|apologies|actually|no(?=\W*[,.!]|\W+wait)|hold on|on second thoughts?|"
    r"on reflection|my (?:mistake|bad))\b\W{0,4}"
)
_START = r"(?<=[.!?,;:(}\n—])[ *_]{0,4}(?:(?:but|oh|ah|or)\W{1,3})?"
_IT_IS = r"(?:it|that|this|(?:the|my) (?:\w+ )?(?:answer|result|total))(?:['\u2019]s| is| was| (?:should|must) be)"
_WRONG = r"(?:wrong|incorrect|a mistake|not (?:quite )?(?:right|correct)|(?:is ?n['\u2019]t|can['\u2019]t be) right)"
_THAT_IS_WRONG = rf"(?:{_IT_IS}|that|this) {_WRONG}"
_OUTRIGHT = re.compile(
    rf"{_START}(?:{_HESITATES}){{0,3}}(?:I meant?(?: to (?:say|write))?\b|(?:correction|edit)\**:|make that\b|"
    r"let me correct (?:that|this|myself)\b|rather,|(?<=or )rather\b|the (?:real|actual|right|true) answer is\b)",
    re.IGNORECASE,
)
_HESITANT = re.compile(
    rf"{_START}(?:(?:{_HESITATES}){{1,3}}(?:(?:I think )?{_IT_IS}(?: actually| really)?\b|"
    rf"(?=(?:\$?-?\d[\d.,]*|(?<=, )(?-i:[A-Z]\w*(?: [A-Z]\w*){{0,3}}))\W*(?:\n|\Z)))|"
    rf"{_IT_IS} (?:actually|really)\b)",
    re.IGNORECASE,
)
_ADMITS = re.compile(
    rf"{_START}(?:(?:{_HESITATES}){{1,3}}{_THAT_IS_WRONG}|"
    rf"(?:{_HESITATES}){{0,3}}(?:scratch that|I take (?:that|it) back|"
    r"I (?:was wrong|made an? (?:mistake|error)|mis(?:read|counted|calculated)|forgot(?! to (?:say|mention)))))"
    r"(?![^.\n]{0,80}\b(?:earlier|previous\w*|before|at first|initially))",
    re.IGNORECASE,
)
# Further on, "this is wrong" is usually said of another option.
_NEXT_SENTENCE_DENIES = re.compile(rf"[^.\n]*(?:\.\d[^.\n]*)?[.\n]\W*(?:but )?{_THAT_IS_WRONG}", re.IGNORECASE)
_RECONSIDERS = re.compile(rf"(?is){_START}{_HESITATES}")
_ANOTHER_NUMBER = re.compile(
    rf"(?i){_START}{_HESITATES}(?![^.\n]{{0,200}}(?:=|check|verif|\blet\b|\bif\b))([^.\n\d]{{0,100}}\d.{{0,100}})"
)
_CONCLUSION = re.compile(rf"(?i)(?<=[.!?\n])\s?{SO}[^=\n]{{0,200}}\d[^=\n]{{0,200}}\Z")
_SENTENCE = re.compile(r"(?:[:,\s]|\*+(?=\s))*(.*?)(?:[.!?](?=\s+(?![a-z]))(?<!\b[A-Z][a-z]\.)|\n|\Z)")
_LEADS_WITH_A_NAME = re.compile(r"[\W_]*(?:\d|[A-Z]|(?<=\\)[a-z])")
_REMARK = re.compile(
    r"(?i)\W*(?:an?|not|in|as|also|quite|very|so|just|therefore|thus|indeed|the same|"
    r"correct|right|fine|ok|okay|valid|exact|unique|simple|easy|obvious|consistent|reasonable|\w+ed)\b"
)


def is_an_answer(text: str) -> bool:
    """Tell the "307" or "Bern" after a passing "it is" from a remark, such as "a simple sum" or "correct"."""
    return bool(_LEADS_WITH_A_NAME.match(text) or (0 < len(text.split()) <= 3 and not _REMARK.match(text)))


def replacements(text: str) -> list[tuple[int, str]]:
    """Return each answer that words such as "Sorry, I meant" or "Actually, it is" bring in, with where they stand."""
    found = []
    for cues in (_OUTRIGHT, _HESITANT):
        for cue in cues.finditer(text):
            said = _SENTENCE.match(text[cue.end() : cue.end() + 300])
            is_correction = "correction" in cue[0].casefold()
            if said and said[1] and (is_correction or is_an_answer(said[1])):
                found.append((cue.start(), said[1]))
    return sorted(found)


def afterthoughts(answer: str, text: str) -> list[str]:
    """Return what stands against an answer in the text from there on: other answers, and words that take it back."""
    found = [other for _, other in replacements(text)]
    if admitted := _ADMITS.search(text) or _NEXT_SENTENCE_DENIES.match(text):
        found.append(f"not {admitted[0].strip()}")
    if not any(map(str.isdigit, answer)):  # beside a text, a number is only a detail
        return found
    found += _ANOTHER_NUMBER.findall(text)
    if (pause := _RECONSIDERS.search(text)) and (conclusion := _CONCLUSION.search(text.rstrip(), pause.end())):
        found.append(conclusion[0].strip())
    return found


def last_correction(text: str) -> int | None:
    """Return where the text last corrects itself, if it does."""
    places = [place for place, _ in replacements(text)] + [found.start() for found in _ADMITS.finditer(text)]
    return max(places, default=None)
