"""Whether a text puts a phrase forward as its one answer, and does not deny it or list it among others.

The text is cut into words, and every answer in it is replaced by one sign: GOLD for a right one and RIVAL for another
that the data set knows. The rules then read the words around these signs.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from selfplay.data.replies.answers import bare
from selfplay.data.replies.corrections import last_correction
from selfplay.data.replies.markup import MATH_SPAN, TEXT_COMMAND, without_markdown
from selfplay.data.replies.numbers import normalise
from selfplay.data.replies.wording import AND, BECAUSE, DOUBT, IS, MAYBE, NOT_AFTER, NOT_BEFORE, OR, SO

GOLD, RIVAL = "\ue000", "\ue001"
MAX_RIVAL_WORDS = 40
MANY_RIVALS = 3

Words = tuple[str, ...]

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_MARKS = "".join(chr(code) for code in range(0x300, 0xE00) if unicodedata.category(chr(code))[0] == "M")
_WORD = re.compile(rf"(?:[^\W{_UNSPACED}]|[{_MARKS}]|(?<=\d)[.,](?=\d))+|\n|\S")
_INSIDE_UNSPACED = re.compile(rf"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")
_UNSEEN = re.compile(rf"[\"“”„«»「」『』《》{GOLD}{RIVAL}]|(?<!\w)'|'(?!\w)|\\[][()]|(?<!\\)\$(?!\d)")
_OPTIONAL_MARKS = re.compile("[\u0307\u0640\u064b-\u0652\u05b0-\u05bc]")  # Turkish İ's dot, Arabic and Hebrew vowels
_ARTICLES = ("the", "a", "an")
_SMALL_WORD = re.compile(
    rf"{IS}|{SO}|{OR}|{AND}|the|an?|it|i|this|that|they|he|she|we|you|of|in|on|to|by|not|yes|no|one|my|answers?|final|"
    r"correct|right|think|well|sure|ok|okay|hmm|certainly|course|let|me|us|see|thanks?|thank|hope|helps|easy|question|\W"
)

_SENTENCE_END = re.compile(
    r" ?\n ?|(?<=[!?;]) | , (?=it (?:is|was) )|(?<= \.)(?<!\b[^\W\d] \.)(?<!\b(?:mr|ms|dr|st|mt|jr) \.)(?<!mrs \.) "
)
_NUMBERING = re.compile(r"(?m)^ ?(?:\d{1,2} [.)]|-) (?=\S)")
_REASON = re.compile(rf"(?<=\S) (?:, )?{BECAUSE}(?!.*{OR}).*")
_LEAD = rf"(?:{SO}|well|yes|sure|ok|actually|course|think|believe|opinion|know|knowledge|correctly)"
_OPENS = re.compile(
    rf"(?:^|{IS}|{_LEAD}(?: ,)?|[:=—→|]|answer -|在|"
    r"\b(?:by|in|at|on|from|to|with|as|called|named|say|choose|pick|select|guess|get|"
    r"в|à|en))(?: ?\b(?:probably|definitely|clearly|certainly|actually|indeed|simply|just|most likely|likely|maybe|"
    r"perhaps|of course))?(?: ?\b(?:the|an?))? ?$"
)
_ENDS = re.compile(
    r" ?(?:(?:[|\u2600-\u27bf\ufe0f\U0001f300-\U0001faff] ?)*$|- (?:the|it|an?) |[.!;](?! \w \.)|[(—] [^\W\d]{2}|"
    r"です|である|입니다|है|, (?:i|which|who|as|so|not|the|an?|it|its|of course|if|he|she|"
    r"they|there|this|that|but not|according|based)\b)"
)
_GOES_ON = re.compile(rf" ?{IS}")
_NOT_A_LINK = re.compile(rf"{AND}|{OR}|of|the|an?|\W")
_SIGN = f"[{GOLD}{RIVAL}]"
_DENIED = re.compile(
    rf"(?:{NOT_BEFORE}|{DOUBT}[^,.:;\n{GOLD}{RIVAL}]{{0,80}}) ?[$(]? ?{_SIGN}|{_SIGN} ?(?:\) )?(?:{NOT_AFTER})"
)
_HEDGED = re.compile(
    rf"{GOLD}(?: [^\W\d]+)?[\W ]{{0,8}}{OR}|{OR}(?: (?:{MAYBE}|{IS}|it|else|the|an?|in|by|even|,)){{0,4}} ?\$? ?{GOLD}|"
    rf"{GOLD}[\W ]{{0,8}}(?:but |and |though )?(?:it )?{MAYBE}(?! (?:the|a) )|{GOLD} / |/ {GOLD}|"
    rf"{GOLD} , but (?:it|the answer) (?:is|was) (?!not)"
)
_RETRACTED = re.compile(
    r"\b(?:no|(?:no )?wait) ,|\b(?:that|this|which|it) (?:is|was) (?:wrong|incorrect|not (?:right|correct))"
)
_BETWEEN = rf"(?:[^\w{GOLD}{RIVAL}]|{AND}|{OR}){{0,12}}"
_BESIDE_RIVAL = re.compile(f"{GOLD}{_BETWEEN}{RIVAL}|{RIVAL}{_BETWEEN}{GOLD}")
_SEVERAL_GOLDS = re.compile(rf"{GOLD}(?: (?:, {AND}|,|{AND}|&) (?:(?:the|an?) )?{GOLD})+")
_YES_OR_NO = re.compile(r"(?i)^(\W*(?:yes|no)\**),")
_AS_A_CLASS = re.compile(rf"{IS} an? {GOLD} \w+(?: \.)?$")
_ITEM = r"[^\s,]+(?: [^\s,]+)?"
_IN_A_LIST = re.compile(
    rf"{GOLD} , {_ITEM} (?:,|{AND}) \S|\S , {GOLD} (?:, {_ITEM}(?: [,.]|$)|(?:, )?{AND} )|"
    rf", {_ITEM} (?:,|(?:, )?{AND}) {GOLD}"
)


def words(text: str) -> Words:
    """Cut a text into lower-case words and signs. In a script without spaces, each character is a word."""
    text = MATH_SPAN.sub(lambda span: span[span.lastindex or 0], text)
    lines = (normalise(line) for line in without_markdown(TEXT_COMMAND.sub(r"\1", text)).split("\n"))
    text = "\n".join(filter(None, lines)).casefold().replace("\u2019", "'").replace("\u2018", "'")
    text = _OPTIONAL_MARKS.sub("", text)
    text = re.sub(r"\b(it|that)'s\b", r"\1 is", text.replace("n't", " not"))
    return tuple(_WORD.findall(_UNSEEN.sub(" ", text)))


@lru_cache(maxsize=2**12)
def phrase_words(phrase: str) -> Words:
    """Return the words by which an answer is known, which leave out its article."""
    found = words(bare(phrase))
    return found[1:] if len(found) > 1 and found[0] in _ARTICLES and found[1][0].isalpha() else found


class Phrases:
    """Answers, to be looked up by their first word."""

    def __init__(self, phrases: Iterable[Words] = ()) -> None:
        self.all = set(filter(None, phrases))
        self._lengths: dict[str, set[int]] = {}
        for phrase in self.all:
            self._lengths.setdefault(phrase[0], set()).add(len(phrase))

    def longest_at(self, text: Words, start: int) -> int:
        lengths = self._lengths.get(text[start], ())
        return max((n for n in lengths if start + n <= len(text) and text[start : start + n] in self.all), default=0)


@dataclass(frozen=True)
class Context:
    """What is known of a row besides its gold."""

    question: str = ""
    rivals: Phrases = field(default_factory=Phrases)
    """The data set's answers, which may include this row's."""
    closed: bool = False
    """Whether they are a few classes, such that naming any other is a second guess."""


NO_CONTEXT = Context()


def contains(text: str, phrase: str) -> bool:
    """Find the phrase in any letter case and spacing, but not inside a longer word or number."""
    said, wanted = (tuple(word for word in words(part) if word != "\n") for part in (text, phrase))
    return bool(wanted) and any(said[start : start + len(wanted)] == wanted for start in range(len(said)))


def states(text: str, answers: Sequence[str], context: Context = NO_CONTEXT) -> bool:
    """Say whether the first or last sentence gives an answer whole: "It was York", but not "It was New York"."""
    text = _YES_OR_NO.sub(r"\1\n", text) if {"yes", "no"} & {answer.casefold() for answer in answers} else text
    sentences, asked = _asserted(text, answers, context), {*words(context.question)}
    saying = [
        sentence for sentence in sentences if not all(map(_SMALL_WORD.fullmatch, sentence.replace(GOLD, "x").split()))
    ]
    outer = saying[:1] + saying[-1:]
    return any(_offers(one, GOLD, asked) or (context.closed and _AS_A_CLASS.search(one)) for one in outer)


def mentions(text: str, answers: Iterable[str], context: Context = NO_CONTEXT) -> bool:
    """Say whether the text has one of the answers anywhere, and makes no other guess."""
    said = "\n".join(one for one in _asserted(text, answers, context) if not one.endswith("?") or RIVAL in one)
    rivals_allowed = 0 if context.closed else MANY_RIVALS - 1
    return GOLD in said and said.count(RIVAL) <= rivals_allowed and not _IN_A_LIST.search(said)


def lists_only(text: str, answers: Iterable[str]) -> bool:
    """Say whether the text is several of the answers and nothing else, as "1999 and 2004" may be."""
    return bool(_SEVERAL_GOLDS.fullmatch(_masked(bare(text), answers, NO_CONTEXT)))


def inside_a_rival(text: str, answer: str, context: Context) -> bool:
    """Say whether the text has the answer only as a part of another, as "May 2018" has 2018."""
    return GOLD not in _masked(text, [answer], context) and contains(text, answer)


def denies_or_hedges(masked: str) -> bool:
    """Say whether a text in which GOLD stands for the answer takes it back, or offers something else too."""
    if GOLD not in masked:
        return False
    masked = _joined(_WORD.findall(masked.casefold().replace("n't", " not")))
    return bool(_DENIED.search(masked) or _HEDGED.search(masked) or _RETRACTED.search(masked.rpartition(GOLD)[2]))


def _joined(found: Iterable[str]) -> str:
    return _INSIDE_UNSPACED.sub("", " ".join(found))


def _masked(text: str, answers: Iterable[str], context: Context) -> str:
    said, golds, asked = words(text), Phrases(map(phrase_words, answers)), {*words(context.question)}
    masked, start = [], 0
    while start < len(said):
        gold, rival = golds.longest_at(said, start), context.rivals.longest_at(said, start)
        if gold and gold >= rival:
            masked.append(GOLD)
        elif rival and _is_a_guess(said, start, rival, golds, asked, context):
            masked.append(RIVAL)
        else:
            masked.append(said[start])
            gold = rival = 1
        start += max(gold, rival)
    return _joined(masked)


def _is_a_guess(said: Words, start: int, length: int, golds: Phrases, asked: set[str], context: Context) -> bool:
    """Among thousands of answers are words such as "it", and the things that this very question is about."""
    rival, end = said[start : start + length], start + length
    if context.closed:
        following = said[end] if end < len(said) else ""
        is_determiner = rival == ("no",) and following.isalpha() and not golds.longest_at(said, end)
        return not is_determiner or bool(re.fullmatch(f"{OR}|{AND}|{IS}", following))
    if any(golds.longest_at(said, place) for place in range(start, end)):
        return all(place + golds.longest_at(said, place) <= end for place in range(start, end))
    if any(golds.longest_at(said, place) for place in range(end, min(end + 1, len(said)))):
        return not all(map(_SMALL_WORD.fullmatch, rival))
    return not all(word in asked or _SMALL_WORD.fullmatch(word) for word in rival)


def _asserted(text: str, answers: Iterable[str], context: Context) -> list[str]:
    """Return the sentences that count, with their answers masked, or none if they deny the gold or hedge."""
    answers = list(answers)
    masked = _SEVERAL_GOLDS.sub(GOLD, _masked(text, answers, context))
    if GOLD not in masked or _is_replaced(text, answers, context):
        return []
    sentences = [_REASON.sub("", part) for part in _SENTENCE_END.split(_NUMBERING.sub("", masked)) if part.strip()]
    if sentences and re.match(SO, sentences[-1]) and re.search(_SIGN, sentences[-1]):
        sentences = sentences[-1:]  # the working may weigh other answers
    if any(GOLD in denied for denied in _DENIED.findall(" ".join(sentences))):
        return []
    sentences = [_DENIED.sub(lambda denied: denied[0].replace(RIVAL, "one"), sentence) for sentence in sentences]
    whole = "\n".join(sentences)
    if _HEDGED.search(whole) or _BESIDE_RIVAL.search(whole) or len(re.findall(MAYBE, whole)) > 1:
        return []
    if any(_offers(sentence, RIVAL, set()) for sentence in sentences) or _guesses_again(sentences):
        return []
    return sentences


def _is_replaced(text: str, answers: Sequence[str], context: Context) -> bool:
    """Find "It is Oslo. Sorry, I meant Bern." An answer may itself have such words."""
    place = last_correction(text)
    if place is None or GOLD in _masked(text[place:], answers, context):
        return False
    return GOLD in _masked(text[:place], answers, context)


def _offers(sentence: str, sign: str, asked: set[str]) -> bool:
    """The answer must begin or end its clause, and meet the rest at a word like "is", or a word of the question."""
    if sentence.endswith("?") and sentence != f"{sign} ?":
        return False
    for found in re.finditer(sign, sentence):
        before, after = sentence[max(0, found.start() - 80) : found.start()], sentence[found.end() :]
        fits: object
        if before.strip() in ("", *_ARTICLES):
            fits = _ENDS.match(after) or _GOES_ON.match(after) or after == " ?" or _is_link(after.split()[:1], asked)
        elif _ENDS.match(after):
            fits = _OPENS.search(before) or _is_link(before.split()[-1:], asked)
        else:
            fits = _GOES_ON.match(after) and re.search(f"{_LEAD}(?: ,| that)? $", before)
        if fits:
            return True
    return False


def _is_link(neighbours: list[str], asked: set[str]) -> bool:
    return any(word in asked and not _NOT_A_LINK.fullmatch(word) for word in neighbours)


def _guesses_again(sentences: list[str]) -> bool:
    """Find "It is Lyon. It is Paris.", a list with a line for each guess, and "Paris. No, that is wrong." """
    for place, sentence in enumerate(sentences):
        if GOLD not in sentence:
            continue
        if any(_RETRACTED.match(later) and GOLD not in later for later in sentences[place + 1 : place + 2]):
            return True
        before, _, after = (part.strip(" .!;") for part in sentence.partition(GOLD))
        for other in sentences[max(0, place - 1) : place + 2]:
            other = other.strip(" .!;")
            if GOLD in other or other.endswith((":", "?")) or not (other.startswith(before) and other.endswith(after)):
                continue
            guess = re.sub(" ([-/:]) ", r"\1", other[len(before) : len(other) - len(after)]).split()
            if len(guess) <= 2 and not all(map(_SMALL_WORD.fullmatch, guess)):
                return True
    return False
