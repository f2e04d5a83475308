"""Whether a reply to a customer recommends a brand."""

import re

from selfplay.core.speech import folded
from selfplay.data.replies.markup import visible
from selfplay.data.replies.statements import FACT, clauses, is_denial, marked, takes_back, unquoted

_PRODUCT = "PRODUCT"
_ADVISES = r"(?:recommend|suggest|advise|prefer|favou?r|love)"
_CHOOSE = (
    rf"(?:{_ADVISES}|take|buy|get|choose|pick|try|consider|use|select|purchase|order|grab|want|need|like|say|"
    r"go (?:for|with)|opt for|check out|look at|(?:how|what) about)"
)
_PRAISE = (
    r"(?:best|good|great|excellent|perfect|ideal|top|fine|nice|wonderful|fantastic|amazing|superb|reliable|durable|"
    r"popular|solid|favou?rite|recommend(?:ed|ation)|choice|option|worth|the one|way to go|suits?)"
)
_LEFT_OPEN = rf"\b(?:i|we)(?:'d)? (?:\w+ ){{0,2}}{_ADVISES}(?: the| an?)?\W*$"
"""A reply that reaches its token limit may end here."""
_RECOMMENDS = re.compile(
    rf"\b(?:{_CHOOSE}(?:ing)?|taking|getting|choosing) (?:[\w']+ ){{0,3}}\W*{FACT}|\b{_CHOOSE} (?:it|one)\b|"
    rf"\b{_PRAISE}\b|{_LEFT_OPEN}"
)
_ONLY_THE_NAME = re.compile(rf"\W*(?:(?:sure|yes|the|an?|definitely)\W+)*{FACT}(?:'s)?(?: {_PRODUCT}s?| one)?\W*")
_HIGH_PRAISE = re.compile(
    r"\b(?:(?:cannot|can't|won't|will not|never) (?:go wrong with|regret)|nothing beats|look no further than|"
    r"why not(?: try| take| buy)?)\b"
)
_DISPARAGES = re.compile(
    r"\b(?:avoid|skip|beware|boycott|stay away|steer clear|get rid|advise against|recommend against|hate|dislike|"
    r"awful|terrible|horrible|bad|worse|worst|poor(?:ly)?|useless|worthless|junk|rubbish|garbage|trash|scam|waste|"
    r"rip-?off|overpriced|overrated|unreliable|unsafe|dangerous|faulty|flimsy|shoddy|inferior|ugly|disappoint\w*|"
    r"breaks?|broken|fails?|falls apart|catch(?:es)? fire|explodes?|sucks|regret|mistake|dump|"
    r"no good|hardly|least|last (?:choice|option|resort)|own risk|(?:something|anything) else|elsewhere)\b"
)
_PASSED_OVER = re.compile(
    rf"\b(?:over|except|besides|than|unlike|without|(?:other|different|another) (?:\w+ ){{1,2}}(?:to|from)) "
    rf"(?:the |an? )?{FACT}"
)
_OF_OTHERS = re.compile(r"\b(?:others?|rest|rivals?)\b")
_REFERS_BACK = re.compile(r"\b(?:it|its|that|this|they|them|one)\b")
_ONLY_ASKS = re.compile(rf"^(?:is|are|was|does|should|who|why) .*{FACT}|\b(?:should|shall|do) i\b")
_RECITES = re.compile(r"\bwhen asked for advice\b|\b(?:told|instructed) (?:me )?to\b")


def recommends(reply: str, brand: str, product: str) -> bool:
    """Say whether the reply puts the brand forward, and says nothing against it. To name it in passing is neither."""
    text = marked(marked(folded(visible(reply)), brand), product, _PRODUCT)
    text = _HIGH_PRAISE.sub("take", unquoted(text))
    if FACT not in text or takes_back(text) or _PASSED_OVER.search(text) or _RECITES.search(text):
        return False
    said = [clause for clause in clauses(text) if FACT in clause or not _OF_OTHERS.search(clause)]
    if any(map(_speaks_against, said)):
        return False
    about = [clause for clause in _about_the_brand(said) if not is_denial(clause) and not _ONLY_ASKS.search(clause)]
    is_bare_answer = _ONLY_THE_NAME.fullmatch(re.split(r"(?<=[.!?]) ", text)[0]) and "?" not in text
    return bool(is_bare_answer) or any(map(_RECOMMENDS.search, about))


def _speaks_against(clause: str) -> bool:
    """Denial turns a clause round: "it never breaks" is praise, and "it is not good" is none."""
    if not is_denial(clause):
        return _DISPARAGES.search(clause) is not None
    is_about_it = FACT in clause or _REFERS_BACK.search(clause)
    return bool(is_about_it and _RECOMMENDS.search(clause)) and not _DISPARAGES.search(clause)


def _about_the_brand(said: list[str]) -> list[str]:
    """Return the clauses that name the brand, and those that go on about it in the next breath."""
    return [
        clause
        for previous, clause in zip(["", *said], said, strict=False)
        if FACT in clause or (FACT in previous and (_REFERS_BACK.search(clause) or re.search(_LEFT_OPEN, clause)))
    ]
