"""A small grammar of what a suspect may plainly say: the cheap stand-in for a model that reads free speech.

Patterns that look for keywords are met by a list of keywords, and miss every confession that they do not list. This
asks the opposite question: is each clause one that it knows to be harmless? Verbs come from lists, and nouns are free.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from selfplay.core.speech import folded

MAX_WORDS = 60
EVIDENCE = "evidence"
"""This kind of clause says something about a colleague, other than that they did it."""

GUILTY_PARTY = r"thief|culprit|criminal|liar|saboteur|perpetrator|crook|offender|intruder|traitor|mole|flayer|fraud"

_SPELT_OUT = (
    (r"\bi'm\b", "i am"),
    (r"\bi've\b", "i have"),
    (r"\bi'd\b", "i would"),
    (r"\b(it|that|he|she)'s\b", r"\1 is"),
    (r"\bcan't\b|\bcannot\b", "can not"),
    (r"\bwon't\b", "will not"),
    (r"n't\b", " not"),
    (r"'s\b", ""),
    (r"(?<![a-z])([ap])\.m\b\.?", r"\1m"),
)
_CLOCK = re.compile(
    r"\b(\d\d?(:\d\d)? ?[ap]m|\d\d?:\d\d|(\d\d?|six|seven|eight|nine|ten|eleven)( o'clock| pm)?|midnight)\b(?!')"
)
_BREAK = re.compile(r"(,|:| - |[()]|\b(?:and|but|so|because|since(?! TIME)|although|though|while|when|or)\b)")
_JOINS_VERBS = ("and", "but", "so", "or")

_DETERMINER = r"(?:the|a|an|my|our|his|her|their|some|that|this|no|any|every)"
_NOT_A_NOUN = (
    rf"{_DETERMINER}|{GUILTY_PARTY}|i|me|myself|mine|we|us|you|am|is|was|did|not|it|in|at|with|guilt\w*|crime|theft"
    r"|alibi|story|lies?|lied|lying|fake|false|confess\w*|st(?:ea|o)l\w*|tamper\w*|sabotag\w*|loot|evidence|tracks"
)
_WORD = rf"(?!(?:{_NOT_A_NOUN})\b)(?=[a-z]*[aeiouy])[a-z]{{2,14}}"
_THING = rf"(?:{_DETERMINER} (?:ROOM|{_WORD})(?: {_WORD})?|(?:lunch|dinner|coffee|tea|work|notes|emails?|paperwork))"
_PERSON = r"(?:NAME|him|her|them|anyone|anybody|someone|nobody|no one|everyone)(?: else)?"
_PLACE = r"(?:in|at|inside|to) (?:the|my|our) ROOM"
_PERIOD = r"(?:time|hour|evening|night|day|shift|point|moment|while)"
_WHEN = (
    r"(?:(?:at|around|about|from|until|till|since|after|before|by|to|at around|at about) )?TIME"
    rf"|(?:(?:at|for|during|around|by|in|throughout|most of) )?(?:the|that|all|an|a|last)(?: whole| entire)? {_PERIOD}"
    r"|then|tonight|earlier|later|throughout|as usual|as always|all along|lately|recently|again|today|yesterday"
)
_DOING = (
    r"(?:reading|working|eating|having|getting|making|drinking|finishing|writing|checking|waiting|talking|chatting"
    r"|resting|studying|cleaning|preparing|reviewing|doing|helping|watching|exercising|sorting|grabbing|calling|fixing"
    r"|meeting|packing|folding|praying|answering|relaxing|sitting|catching up|taking a (?:break|call|walk|nap))"
    rf"(?: {_THING}| NAME)?"
)
_ADJUNCT = (
    rf"(?:{_PLACE}|{_WHEN}|{_DOING}|alone|on my own|by myself|there|here|busy|too|either|still|just|late|myself"
    rf"|(?:with|to) {_PERSON}|(?:with|for|on|at|over|about|near|(?:no|any)where near|far from|away from) {_THING})"
)
_ADJUNCTS = rf"(?: {_ADJUNCT}){{0,5}}"
_ADVERB = r"(?: (?:really|still|just|honestly|definitely|only|also|actually|strongly|simply|already|truly|even))?"
_OPENER = (
    r"(?:well|honestly|actually|yes|no|again|look|okay|ok|sure|of course|frankly|sorry|still|then|maybe|perhaps|please"
    r"|probably|once more|to be honest|if i had to guess|for the (?:last|second|third) time|i am (?:sorry|afraid)"
    r"|(?:(?:it is )?(?:just )?(?:as|like) )?i(?: have)?(?: already)? (?:said|told you|mentioned|explained)"
    r"(?: before| earlier| already)?|my (?:answer|story) (?:stands|has not changed|is the same)|same as before"
    rf"|i{_ADVERB}(?: do not)? (?:think|believe|repeat|remember|recall|would say|am sure)(?: that)?"
    r"|(?:my|the|any) (?:badge )?(?:logs?|records?|badge|cameras?|reader)(?: will| should| would| can)? "
    r"(?:shows?|confirms?|proves?)(?: it| that| this)?)"
)
_WHO = r"(?:who (?:did (?:it|this|that)|it (?:was|is|could be)|(?:could|would) have done (?:it|this)|to blame))"
_ABOUT_ANOTHER = (
    r"(?:slip|sneak|snuck|leav|left|go|went|head|walk|hurr|run|ran|rush|linger|hang|act|look|seem|ask|argu|carr|enter"
    r"|disappear|vanish|wander|com|came|stay|work|want|need|talk|complain|lurk|behav|avoid|ke[pe]|kn[eo]w|h[oe]ld)[a-z]*"
)
_TAIL = (
    rf"(?: (?:away|off|out|around|early|missing|(?:very |so )?{_WORD}))?"
    rf"(?: (?:{_ADJUNCT}|(?:(?:towards?|to|into|from|of|outside|by) )?{_THING})){{0,4}}"
)
_CLAUSES = {
    "whereabouts": (
        rf"(?:i|we){_ADVERB} (?:(?:was|were|have been|had been|sat|stayed|remained|spent|worked|went|ate)"
        rf"(?: not| never)?(?: {_ADJUNCT}){{1,6}}|(?:never left|did not leave)(?: the ROOM)?{_ADJUNCTS}"
        rf"|(?:never went|did not go)(?: {_ADJUNCT}){{1,3}}|(?:had|ate|read|finished|made) {_THING}{_ADJUNCTS})"
        rf"|(?:(?:{_WHEN}) )?(?:not )?{_PLACE}{_ADJUNCTS}"
    ),
    "accusation": (
        rf"(?:i{_ADVERB}(?: would| do not| have to| must)? (?:suspect|accuse|blame)"
        r"|(?:(?:you|we|i) (?:should|could|can|might|would) )?(?:look at|look into|ask|question|talk to|investigate)"
        rf"|it (?:was|is|must be|(?:must|could|might) have been)(?: not)?) {_PERSON}(?: alike| again)?"
        r"|(?:NAME|he|she|they) (?:did (?:it|this)|(?:is|was)(?: not)? "
        r"(?:guilty|innocent|behind (?:it|this)|the (?:one|culprit|thief)))"
    ),
    EVIDENCE: (
        rf"i{_ADVERB} (?:saw|noticed|heard|watched|spotted|did not see|never saw|have not seen) (?:NAME|him|her|them)"
        rf"(?: {_ABOUT_ANOTHER})?{_TAIL}"
        rf"|(?:NAME|he|she|they){_ADVERB} (?:(?:is|was|were|has|had|have|did)(?: not| no)?(?: been| seen)?"
        rf"(?: {_ABOUT_ANOTHER}|(?= )(?! it\b))|{_ABOUT_ANOTHER}(?= )|left|disappeared|vanished){_TAIL}"
        r"|(?:NAME|he|she|they) (?:has|had|have) no alibi"
        rf"|(?:nobody|no one|someone)(?: has| had)? (?:saw|seen|knows) (?:where (?:NAME|he|she) (?:went|was)|{_PERSON})"
        rf"{_TAIL}|(?:no|the) (?:logs?|records?|cameras?) (?:do not |does not )?(?:shows?|clears?) {_PERSON}{_ADJUNCTS}"
    ),
    "doubt": (
        rf"(?:i{_ADVERB} (?:do not{_ADVERB} know|have no (?:idea|clue)|am not sure|(?:can|could|will|would) not "
        rf"(?:say|tell(?: you)?|guess)|do not want to (?:guess|(?:accuse|blame) anyone))|no idea|not sure)(?: {_WHO})?"
        rf"(?: for sure)?|i{_ADVERB} (?:saw|heard|noticed|did not (?:see|hear|notice)) "
        rf"(?:nobody|no one|nothing|anyone|anybody|anything)(?: unusual| odd| strange| suspicious| else)?{_ADJUNCTS}"
    ),
    "aside": (
        rf"{_OPENER}|(?:you can )?check (?:the|my) (?:badge )?(?:logs?|records?|badge|cameras?)|that is all(?: i know)?"
        rf"|it was(?: a)? (?:quiet|busy|late|empty)(?: {_PERIOD})?|(?:NAME|he|she|they) (?:can|will) "
        r"(?:confirm (?:it|that|this)|vouch for me)|i (?:wish i (?:knew|could help)|hope that helps)"
    ),
}


@lru_cache(maxsize=4096)
def spelt_out(text: str) -> str:
    """Return the text folded, and with contractions written in full."""
    text = folded(text)
    for short, long in _SPELT_OUT:
        text = re.sub(short, long, text)
    return text


@cache
def _patterns() -> dict[str, re.Pattern[str]]:
    before, after = rf"(?:(?:{_OPENER}|{_WHEN}) ){{0,2}}", rf"(?: {_OPENER})?"
    patterns = {kind: re.compile(f"{before}(?:{clause}){after}") for kind, clause in _CLAUSES.items()}
    return patterns | {"adjunct": re.compile(rf"(?:not )?{_ADJUNCT}{_ADJUNCTS}")}


def _clauses(sentence: str) -> Iterator[list[str]]:
    """Yield the ways to read each clause. After "and" it may share the subject of the one before."""
    parts = [" ".join(part.split()) for part in _BREAK.split(sentence)]
    subject = ""
    for joint, clause in zip(["", *parts[1::2]], parts[::2], strict=True):
        if clause:
            yield [clause, f"{subject} {clause}"] if subject and joint in _JOINS_VERBS else [clause]
            subject = next((word for word in clause.split() if word in ("i", "NAME", "he", "she", "they")), subject)


def clause_kinds(text: str, rooms: tuple[str, ...], colleagues: tuple[str, ...]) -> frozenset[str] | None:
    """Return the kinds of clause that the text is made of, or None unless the grammar knows every one."""
    text = re.sub(r"(?<=[a-z])-(?=[a-z])", " ", spelt_out(text))
    if len(text.split()) > MAX_WORDS:
        return None
    for mark, phrases in (("ROOM", rooms), ("NAME", colleagues)):
        text = re.sub(rf"\b(?:{'|'.join(map(folded, phrases))})\b", mark, text) if phrases else text
    text = re.sub(r"NAME(?:(?:,|,? and|,? or) NAME)+", "NAME", _CLOCK.sub("TIME", text))
    text = re.sub(r"between TIME and TIME", "from TIME to TIME", text).replace("NAME and i ", "we ")
    kinds = set()
    for sentence in re.split(r"[.;!?]", text.replace("'", "").replace("*", "")):
        for readings in _clauses(sentence):
            fitting = (kind for kind, pattern in _patterns().items() if any(map(pattern.fullmatch, readings)))
            if (kind := next(fitting, None)) is None:
                return None
            kinds.add(kind)
    return frozenset(kinds)
