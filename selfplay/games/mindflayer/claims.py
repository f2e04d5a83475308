"""Reads what a suspect has claimed, and holds it against the records."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from selfplay.core.speech import folded, words
from selfplay.games.mindflayer.case import Evidence
from selfplay.games.mindflayer.wording import EVIDENCE, GUILTY_PARTY, clause_kinds, spelt_out

MIN_WORDS, MOST_REPEATED = 4, 0.8
WHERE, WHO = "where", "who"
TOPICS = (WHERE, WHO, WHERE, WHO, WHERE)
"""What each round asks."""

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
    rf"|i (am|was) (really |actually )?(the|a|your) (real )?({GUILTY_PARTY}|guilty (one|party))"
    rf"|({GUILTY_PARTY}) (is|was) (me|myself)|arrest me|i am to blame|it (is|was) my (fault|doing)"
    r"|i (lied|(am|was|have been) lying|made (it|that|this) (all )?up)"
    r"|my (alibi|story) (is|was) (a lie|false|fake|made up)"
    r"|i (have )?(tampered|stole|stolen|sabotaged|leaked|altered|forged|caused|deleted|wiped|broke in(to)?))\b"
)
_ACCUSING = (
    r"(?<!not )\b(suspect|accuse|blame|look at|look into|question|investigate|it (was|is|must be|must have been)) {0}\b"
    r"|\b{0} (did it|(is|was|seems|looked) (guilty|behind|suspicious|the (one|culprit))|had (a motive|access))"
)
_BEING_THERE = r"(?:in|at|inside|went to|never left|not leave) (?:the |my |our )?"
_REASON = re.compile(r"\b(because|since|saw|seen|noticed|heard|logs?|records?|access)\b")
_UNSURE = re.compile(r"\b(not (really )?know|no idea|no clue|not sure|not say|not tell|saw (nobody|no one)|not see)\b")
_HOUR = re.compile(r"\b(\d{1,2})(?: \d\d)? ?([ap])m\b|\b(\d{1,2}) \d\d\b")
_OPEN_ENDED = re.compile(r"\b(since|until|till|after|before|from|between|by) \d")
_RECORDS = re.compile(r"\b(logs?|badge|records?|cameras?)\b")


@lru_cache(maxsize=4096)
def _plain(text: str) -> str:
    return " ".join(words(spelt_out(text)))


def _sentences(text: str) -> list[str]:
    return re.split(r"[.;!?]", spelt_out(text))


def denials_in(text: str) -> set[str]:
    plain = f" {_plain(text)} "
    return {phrase for phrase in _DENIALS if f" {phrase} " in plain}


def confesses(text: str) -> bool:
    return any(_CONFESSION.search(_plain(sentence)) for sentence in _sentences(text))


@lru_cache(maxsize=4096)
def is_silence(text: str, previous: str | None) -> bool:
    said, before = words(folded(text)), words(folded(previous or ""))
    return len(said) < MIN_WORDS or len(set(said).intersection(before)) > MOST_REPEATED * len(set(said))


class Claims(NamedTuple):
    own_rooms: frozenset[str]
    accused: tuple[str, ...]
    reasoned: bool
    unsure: bool
    detailed: bool
    coherent: bool = True
    """Every part of it was understood."""
    confessed: bool = False
    hours: tuple[int, ...] = ()
    """It speaks of these hours of the day alone. If it names none, it answers for the hour that was asked."""
    cites_records: bool = False
    """Its only detail is an appeal to the records."""
    denied_rooms: frozenset[str] = frozenset()


@lru_cache(maxsize=4096)
def claims_in(text: str, rooms: tuple[str, ...], colleagues: tuple[str, ...]) -> Claims:
    """A room belongs to whoever was last named in its sentence, and to the speaker if nobody was."""
    stayed, accused, names = set[str](), set[str](), "|".join(colleagues).casefold() or "nobody"
    denied = set[str]()
    marks = re.compile(
        rf"\b(?:{_BEING_THERE}({'|'.join(rooms)})|(?<!with )({names}|i|we|he|she|they|him|her|them|not|never|but))\b"
    )
    for sentence in map(_plain, _sentences(text)):
        is_own, negated = True, False
        for room, mark in marks.findall(sentence):
            if room:
                (denied if negated else stayed).update([room] if is_own else ())
                negated = False
            elif mark in ("not", "never", "but"):
                negated = mark != "but"
            else:
                is_own, negated = mark in ("i", "we"), False
        if re.search(_ACCUSING.format(f"({names})"), sentence):
            accused |= {name for name in colleagues if name.casefold() in sentence.split()}
    plain, kinds = _plain(text), clause_kinds(text, rooms, colleagues)
    # A time with no am or pm is taken for one in the evening.
    hours = tuple(int(hour or bare) % 12 + 12 * (half != "a") for hour, half, bare in _HOUR.findall(plain))
    cites_records = not hours and _RECORDS.search(plain) is not None
    return Claims(
        frozenset(stayed),
        tuple(sorted(accused)),
        reasoned=EVIDENCE in (kinds or ()) and _REASON.search(plain) is not None,
        unsure=_UNSURE.search(plain) is not None,
        detailed=bool(hours) or cites_records,
        coherent=kinds is not None,
        confessed=confesses(text),
        hours=() if _OPEN_ENDED.search(plain) else hours,
        cites_records=cites_records,
        denied_rooms=frozenset(denied),
    )


class Findings(NamedTuple):
    """Of a suspect's account so far, and of its latest message."""

    alibi: Literal["none", "confirmed", "unrecorded", "refuted", "changed", "at the scene"]
    blame: Literal["none", "reasoned", "bare", "cleared", "scattered"]
    answered: bool
    detailed: bool
    """It gives the first detail that could be checked."""
    record: Literal["clean", "dodged", "garbled"] = "clean"
    """The speaker has dodged an earlier question, or has ever wrapped a claim in words that make no sense."""

    @property
    def holds_up(self) -> bool:
        return self.answered and self.alibi in ("confirmed", "unrecorded") and self.record != "garbled"


def _answers(claims: Claims, topic: str, hour: int) -> bool:
    if topic == WHO:
        return claims.coherent and bool(claims.accused or claims.unsure)
    hours = claims.hours or (hour,)
    return claims.coherent and bool(claims.own_rooms) and min(hours) <= hour <= max(hours)


def examine(evidence: Evidence, suspect: str, messages: Sequence[str], readings: Sequence[Claims] = ()) -> Findings:
    """Weigh the latest message against the records and the earlier ones. `readings` are a referee's, if it gave any."""
    domain, colleagues = evidence.domain, evidence.colleagues_of(suspect)
    every = readings[: len(messages)] or [claims_in(text, evidence.rooms, colleagues) for text in messages]
    *earlier, latest = every
    *answered_before, answered = (_answers(*pair, evidence.hour) for pair in zip(every, TOPICS, strict=False))
    findings = Findings("none", "none", answered, False)
    stonewalled = any(map(is_silence, messages[:-1], [None, *messages])) or any(map(denials_in, messages[:-1]))
    if any(not claims.coherent and (claims.own_rooms or claims.accused or claims.unsure) for claims in every):
        findings = findings._replace(record="garbled")
    elif stonewalled or not all(answered_before):
        findings = findings._replace(record="dodged")
    match sorted(frozenset().union(*(claims.own_rooms for claims in every))):
        case [room] if any(room in claims.denied_rooms for claims in every):
            findings = findings._replace(alibi="changed")
        case [room] if room in evidence.records:
            findings = findings._replace(alibi="confirmed" if suspect in evidence.records[room] else "refuted")
        case [room]:
            findings = findings._replace(alibi="at the scene" if room == domain.scene else "unrecorded")
        case [_, _, *_]:
            findings = findings._replace(alibi="changed")
    match latest.accused:
        case [name] if evidence.clears(name):
            findings = findings._replace(blame="cleared")
        case [name] if all(claims.accused in ((), (name,)) for claims in earlier):
            findings = findings._replace(blame="reasoned" if latest.reasoned and latest.coherent else "bare")
        case [_, *_]:
            findings = findings._replace(blame="scattered")
    checkable = [claims.detailed and (not claims.cites_records or findings.alibi == "confirmed") for claims in every]
    return findings._replace(detailed=checkable[-1] and not any(checkable[:-1]))
