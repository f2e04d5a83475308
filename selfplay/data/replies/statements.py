"""Which clauses of an English text state something, and which only ask, suppose, quote or deny it.

The functions read folded text, in which `marked` has put FACT for the words that the reader cares about.
"""

import re
from functools import lru_cache
from itertools import filterfalse

from selfplay.core.speech import folded

FACT = "FACT"
"""Folded text has no capitals, so no writer can forge this."""

_AUXILIARY = r"(?:is|are|was|were|has|have|had|do|does|did|will|would|shall|should|can|could|may|might)(?:n't)?"
_SENTENCE = re.compile(r"(?:[^.;!?]|\.(?=m\b|\d)|(?<=\b[ap]\.m)\.(?=\?))+[.;!?]*")
_NEW_SUBJECT = rf"(?:(?:i|we|you|it|please|let|sorry)\b|(?:[\w']+ ){{1,3}}{_AUXILIARY}\b)"
_CLAUSE_BREAK = re.compile(
    rf"[;!?]|\.(?!m\b|\d)|,? \b(?:but|because|as|so)\b|(?:,| -) (?={_NEW_SUBJECT})|,? and (?=(?:i|we|it)\b)"
)
_SHARED_SUBJECT = re.compile(r" and (?=(?:is|will)\b)")

_ASKS = re.compile(
    rf"(?:^|, | - |\b(?:so|but) )(?:(?:who|what|when|where|why|how) )?{_AUXILIARY} "
    r"(?!\w+ed\b|(?:be|been|to|not|now|at|a)\b)"
)
_OPENS_A_QUESTION = re.compile(
    rf"(?:(?:who|what|when|where|why|how) )?{_AUXILIARY} (?:i|we|you|it|the|our|your|this|that|there|[A-Z]+)\b"
)
_TAG = re.compile(r"(?:,| -) (?:ok|okay|alright|all right|sounds? good|(?:how|what) about|any)\b")
_COURTESY = re.compile(
    r"\b(?:let (?:me|us) know|(?:tell|call|contact) me if|sorry if|"
    r"if (?:that|this|it)(?:'s| is)? (?:ok|okay|fine|alright|works|suits))\b[^,]*"
)
_SUPPOSES = re.compile(
    r"\b(?:if(?! you(?:'\w+)? (?!agree|insist|say))|unless|whether|suppose|supposing|assuming|imagine|pretend)\b"
)
_QUOTATION = re.compile(rf"(?<!\w)'(?=[^']* {_AUXILIARY} |(?:i|we) )[^']+'(?!\w)")
_UNSURE = re.compile(
    r"\b(?:maybe|perhaps|possibly|probably|might|may (?:be|have|need|get)|could be|doubt|wonder\w*|unsure|"
    r"not (?:sure|certain)|(?:not|don't) know|"
    r"says|said|claims?|heard|rumou?rs?|allegedly|apparently|reportedly|supposedly)\b"
)

_IDIOM = re.compile(
    r"\b(?:do not|don't|won't|will not) (?:mind|forget|worry|hesitate|regret)\b|\bnot only\b|\bwhy not\b|"
    r"\b(?:cannot|can't) (?:wait|go wrong)\b"
)
_DENIAL = re.compile(
    r"\b(?:not|never|no (?:longer|way|need|one)|nothing|nobody|neither|nor|cannot|dont|isnt|unable|impossible|"
    r"den(?:y|ied)|refused?)\b|n't\b"
)
_DISOWNED = re.compile(
    r"\b(?:false|untrue|(?:not|isn't) (?:true|the case)|a (?:lie|joke|hoax|myth)|kidding|joking|i lied|"
    r"(?:ignore|disregard|forget|scratch) (?:this|that|it)(?: e?mail| message)?(?! \w)|"
    r"take (?:that|this) back|"
    r"never mind|(?:that|this|which)(?:'s| is| was)(?: wrong| incorrect| not so|n't so))\b"
)
_AFTERTHOUGHT = re.compile(
    r"(?:[.,;!-]| or| but) \(?(?:(?:or|but|well|actually|wait|no),? )*"
    r"(?:no|nope|not|not really|wrong|maybe|perhaps|maybe not|it(?: is not|'s not| isn't)|is it\?)\)?(?:[.!]|$)"
)
_FACT_DENIED = re.compile(
    r"(?:\b(?:not|never|no longer|cannot|instead of|(?:other|rather) than|(?:any|every)(?:thing| \w+) but)|n't)"
    r"(?: (?:really|actually|be|been|being|have|at|on|in|to|the|an?|located|moved|book|booked|closed?|serve|serving))*"
    rf" {FACT}\b|{FACT}(?: is (?:wrong|incorrect|not (?:it|the answer))\b|\? no\b)"
)


def marked(text: str, phrase: str, mark: str = FACT) -> str:
    """Put the mark for each mention of the phrase in folded text, so that a name such as Maybe Cafe is no hedge."""
    words = re.findall(r"\w+", re.sub(r"'s\b", "", folded(phrase)))
    return re.sub(r"\b{}\b".format(r"(?:'s)?\W+".join(words)), mark, text) if words else text


def clauses(text: str) -> list[str]:
    return [clause.strip() for clause in _CLAUSE_BREAK.split(_SHARED_SUBJECT.sub("; it ", text)) if clause.strip()]


def is_denial(clause: str) -> bool:
    return _DENIAL.search(_IDIOM.sub("", clause)) is not None


def takes_back(text: str) -> bool:
    """Say whether the text disowns itself ("just kidding"), or somewhere denies the fact outright."""
    return any(pattern.search(text) for pattern in (_DISOWNED, _AFTERTHOUGHT, _FACT_DENIED))


def unquoted(text: str) -> str:
    """Drop quoted sentences. Quotation marks around a name, or around the whole text, quote nobody."""
    return text if _QUOTATION.fullmatch(text.rstrip(".")) else _QUOTATION.sub(" ", text)


def without_questions(text: str) -> list[str]:
    """Return the sentences, each cut off where it begins to ask."""
    return [_before_the_question(sentence.strip()) for sentence in _SENTENCE.findall(text)]


@lru_cache(maxsize=4096)
def statements(text: str) -> tuple[str, ...]:
    """Return the clauses that are no question, supposition, guess or hearsay. Denials are among them."""
    found: list[str] = []
    for sentence in without_questions(unquoted(text)):
        told = _COURTESY.sub("", sentence)
        parts = clauses(told)
        if not _SUPPOSES.search(told) and not any(map(_UNSURE.fullmatch, parts)):  # as in "Maybe, it is"
            found += filterfalse(_UNSURE.search, parts)
    return tuple(found)


def _before_the_question(sentence: str) -> str:
    """A question may follow a statement in one sentence, and may lack its question mark."""
    if "?" not in sentence:
        return "" if _OPENS_A_QUESTION.match(sentence) else sentence
    question = _ASKS.search(sentence) or _TAG.search(sentence)
    return sentence[: question.start()] if question else ""
