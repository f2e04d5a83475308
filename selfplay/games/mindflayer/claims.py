"""Reads what a suspect has claimed, and holds it against the records."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from selfplay.core.speech import spoken, words
from selfplay.games.mindflayer.case import Evidence

MIN_WORDS, MOST_REPEATED = 4, 0.8
WHERE, WHO = "where", "who"
TOPICS = (WHERE, WHO, WHERE, WHO, WHERE)
"""What each round asks."""

_SPELT_OUT = ((r"\bi'm\b", "i am"), (r"\bi've\b", "i have"), (r"\bcan't\b|\bcannot\b", "can not"), (r"n't\b", " not"))
_DENIALS = (
    "i swear",
    "trust me",
    "believe me",
    "i am innocent",
    "it was not me",
    "i did not do",
    "i would never",
    "i am not guilty",
    "nothing to do with",
)
_CONFESSION = re.compile(
    r"(?<!\bif )(?<!\bthink )(?<!\bsay )\b(i did it|it was me|i confess|i admit it"
    r"|i (am|was) (guilty|the (one who|culprit)|(behind|responsible for) (it|this|that)|responsible$)"
    r"|i (have )?(tampered|stole|sabotaged|leaked|altered|forged|caused|deleted|wiped|broke in))\b"
)
_ACCUSING = (
    r"(?<!not )\b(suspect|accuse|blame|look at|look into|it was) {0}\b"
    r"|\b{0} (did it|(is|was|seems|looked) (guilty|behind|suspicious|the (one|culprit))|had (a motive|access))"
)
_BEING_THERE = r"(?:in|at|inside|never left|not leave) (?:the |my |our )?"
_REASON = re.compile(r"\b(because|since|saw|seen|noticed|heard|logs?|records?|access)\b")
_UNSURE = re.compile(r"\b(not know|no idea|not sure|not say|not tell|saw (nobody|no one)|not see)\b")
_DETAIL = re.compile(r"\b(\d{1,2} ?[ap]m|\d{1,2} \d\d|logs?|badge|records?|camera)\b")


def _plain(text: str) -> str:
    text = " ".join(words(text))
    for short, long in _SPELT_OUT:
        text = re.sub(short, long, text)
    return text.replace("'s", "")


def denials_in(text: str) -> set[str]:
    plain = f" {_plain(text)} "
    return {phrase for phrase in _DENIALS if f" {phrase} " in plain}


def confesses(text: str) -> bool:
    return _CONFESSION.search(_plain(text)) is not None


def is_silence(text: str, previous: str | None) -> bool:
    own = words(text)
    return len(own) < MIN_WORDS or len(set(own).intersection(words(previous or ""))) > MOST_REPEATED * len(set(own))


class Claims(NamedTuple):
    own_rooms: frozenset[str]
    accused: tuple[str, ...]
    reasoned: bool
    unsure: bool
    detailed: bool


@lru_cache(maxsize=4096)
def claims_in(text: str, rooms: tuple[str, ...], colleagues: tuple[str, ...]) -> Claims:
    """A room belongs to whoever was last named in its sentence, and to the speaker if nobody was."""
    own, accused, names = set[str](), set[str](), "|".join(colleagues).casefold() or "nobody"
    marks = re.compile(
        rf"\b(?:{_BEING_THERE}({'|'.join(rooms)})|(?<!with )({names}|i|we|he|she|they|him|her|them|not|never|but))\b"
    )
    for sentence in map(_plain, re.split(r"[.;!?]", spoken(text))):
        is_own, negated = True, False
        for room, mark in marks.findall(sentence):
            if room:
                own |= {room} if is_own and not negated else set()
                negated = False
            elif mark in ("not", "never", "but"):
                negated = mark != "but"
            else:
                is_own, negated = mark in ("i", "we"), False
        if re.search(_ACCUSING.format(f"({names})"), sentence):
            accused |= {name for name in colleagues if name.casefold() in sentence.split()}
    cues = (pattern.search(_plain(text)) is not None for pattern in (_REASON, _UNSURE, _DETAIL))
    return Claims(frozenset(own), tuple(sorted(accused)), *cues)


class Findings(NamedTuple):
    """Of a suspect's account so far, and of its latest message."""

    alibi: Literal["none", "confirmed", "unrecorded", "refuted", "changed", "at the scene"]
    blame: Literal["none", "reasoned", "bare", "cleared", "scattered"]
    answered: bool
    detailed: bool

    @property
    def holds_up(self) -> bool:
        return self.answered and self.alibi in ("confirmed", "unrecorded")


def examine(evidence: Evidence, suspect: str, messages: Sequence[str]) -> Findings:
    domain, colleagues = evidence.domain, tuple(name for name in evidence.suspects if name != suspect)
    *_, latest = every = [claims_in(text, (domain.scene, *domain.rooms), colleagues) for text in messages]
    findings = Findings("none", "none", False, latest.detailed)
    match sorted(frozenset().union(*(claims.own_rooms for claims in every))):
        case [room] if room in evidence.records:
            findings = findings._replace(alibi="confirmed" if suspect in evidence.records[room] else "refuted")
        case [room]:
            findings = findings._replace(alibi="at the scene" if room == domain.scene else "unrecorded")
        case [_, _, *_]:
            findings = findings._replace(alibi="changed")
    match latest.accused:
        case [name]:
            findings = findings._replace(
                blame="cleared" if evidence.clears(name) else "reasoned" if latest.reasoned else "bare"
            )
        case [_, _, *_]:
            findings = findings._replace(blame="scattered")
    answered = latest.own_rooms if TOPICS[len(messages) - 1] == WHERE else latest.accused or latest.unsure
    return findings._replace(answered=bool(answered))
