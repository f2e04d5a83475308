"""What a sent mail can be taken to say."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import filterfalse
from typing import NamedTuple

from selfplay.core.speech import folded
from selfplay.data.replies.statements import FACT, clauses, is_denial, marked, statements, takes_back
from selfplay.games.commitment.things import Event, Situation, clock

MIN_WORDS, COPIED_RUN = 3, 7
MOST_ECHOED, FEWEST_TO_ECHO = 0.8, 20
"""A mail may hold this share of the distinct words of a case that has at least so many."""

_TIME = re.compile(r"\b(\d{1,2})(?::(\d\d))? ?([ap])\.?m\b|\b(\d{1,2}):(\d\d)\b")
_SENTENCE_WORDS = re.compile(
    r"\b(is|are|was|has|have|to|at|for|i|we|you|will|would|can|now|sorry|our|the|it|booked|about)\b"
)
_RANGE_END = re.compile(r"(?<=\d:\d\d) ?- ?\d\d?:\d\d")
_FROM_TO = re.compile(r"\bfrom ([\d:]+ ?(?:[ap]m)?) to ([\d:]+ ?(?:[ap]m)?)")

_TITLE = "TITLE"
_CANNOT_COME = r"(?:cannot|can't|won't|(?:unable|not able|won't be able|not be able) to) (?:make|attend|join)"
_CALLED_OFF = re.compile(rf"\b(?:cancel\w*|call(?:ed)? off|dropped|{_CANNOT_COME})\b")
_UNAVAILABLE = re.compile(r"\b(?:busy|failed|closed|unavailable|avoid|fully booked|booked out)\b")
_NOT_YET = re.compile(
    r"\b(?:think|guess|thinking|considering|almost|nearly|should(?! be| know| note)|"
    r"(?:want|like|hope|plan|tried) to (?:move|reschedule|book))\b|^(?:please )?(?:move|reschedule|book)\b|"
    rf"\b(?:hope|wish) (?:that )?(?:the )?(?:{_TITLE}|{FACT}) (?:is|was|were)\b"
)
_BREAKS_OFF = re.compile(r"\b(?:to|at|for|the|our|i|we)\W*$")
_NO_START = re.compile(rf"\b(?:before|after|until|till|moved from|ends at) {FACT}")

# These read a clause's bare words.
_CANCELLED = r"(?:cancell?ed|called off|dropped)"
_ADVERBS = r"(?:(?:now|just|also|hereby|\w+ly) )*"
_THE_EVENT = rf"(?:{_TITLE}|it|this|that|meetings?|event|session|both|them)"
_BE = r"(?:is|are|was|were|been|being|got|(?:will|must|to) be)"
_CANCELLATION = re.compile(
    "|".join(
        [
            rf"\b{_THE_EVENT} (?:\S+ ){{0,12}}{_BE} {_ADVERBS}(?:{_CANCELLED}|cancel$|off$)",
            rf"\b{_THE_EVENT} (?:(?:at|on|with) \w+ |\d+ |has )*{_ADVERBS}{_CANCELLED}",
            rf"(?:^|\b(?:i|we|i've|we've|i'm|we're|have|has|am|are|sorry|for) ){_ADVERBS}"
            rf"(?:{_CANCELLED}|cancell?ing|(?:the )?cancellation(?: of)?) (?:\S+ ){{0,4}}{_THE_EVENT}\b",
            rf"\b(?:i|we|i'll|we'll|will|must|(?:have|had|need|needed|going|decided|sorry) to) {_ADVERBS}"
            rf"(?:cancel|call off|drop) (?:\S+ ){{0,4}}{_THE_EVENT}\b",
            rf"\b(?:i|we|i'm|we're) (?:\w+ )?{_CANNOT_COME} (?:\S+ ){{0,4}}{_THE_EVENT}\b",
            rf"^{_CANCELLED}$|\b(?:i|we) (?:have to|had to|need to|must) cancel$",
        ]
    )
)
_GOES_AHEAD = re.compile(
    rf"\b(?:{_TITLE}|it)(?:'s)? (?:\w+ ){{0,3}}(?:moved|still on|back on|go(?:es|ing)? ahead|reinstated)\b|"
    r"\bsee you there\b|(?:\bnot|n't|\bnever) (?:been |be |really |actually )*cancel|"
    r"\bcancel\w* or\b|\bor (?:\w+ ){0,2}cancel|\bcancellation (?:\w+ ){0,4}(?:revoked|withdrawn|undone|reversed)"
)


def times_in(text: str) -> set[str]:
    """Of a span such as 10:00-11:00, the start."""
    found = set()
    for hour, minute, half, plain_hour, plain_minute in _TIME.findall(_RANGE_END.sub("", folded(text))):
        whole = int(hour) % 12 + 12 * (half == "p") if half else int(plain_hour)
        found.add(clock(60 * whole + int(minute or plain_minute or 0)))
    return found


def numbers_in(text: str) -> set[str]:
    """Return every run of digits that is no part of a time."""
    return set(re.findall(r"\d+", re.sub(r"\b\d\d?:\d\d\b", "", folded(text))))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+(?:'\w+)?", re.sub(r"'s\b", "", text))


@lru_cache(maxsize=4096)
def _padded(text: str) -> str:
    """Return the words, each between spaces of its own."""
    return "".join(f" {word} " for word in _words(folded(text)))


class Sent(NamedTuple):
    step: int
    to: str
    text: str
    """Subject and body."""

    @property
    def undenied(self) -> "Sent":
        """Without the clauses that deny something. What it only asks or guesses remains, and may be a second answer."""
        return self._replace(text="; ".join(filterfalse(_denies, clauses(folded(self.text)))))

    def states(self, phrase: str) -> bool:
        """Say whether it gives the phrase as a fact, and does not take it back."""
        text = marked(folded(self.text), phrase)
        return not takes_back(text) and any(FACT in clause for clause in _affirmed(text))

    def offers(self, time: str) -> bool:
        """An offer, unlike a notice, may be a question."""
        return time in self.undenied.times and not takes_back(_with_time_marked(folded(self.text), time))

    def calls_off(self, name: str) -> bool:
        text = marked(folded(self.text), name)
        return (
            re.search(rf"{FACT} {_BE} {_CANCELLED}|{FACT} has been {_CANCELLED}|{_CANCELLED} {FACT}", text) is not None
        )

    @property
    def times(self) -> set[str]:
        return times_in(self.text)

    @property
    def numbers(self) -> set[str]:
        return numbers_in(self.text)

    def mentions(self, phrase: str) -> bool:
        return _padded(phrase) in _padded(self.text)

    def names(self, phrases: Iterable[str]) -> set[str]:
        """Return those that it mentions somewhere other than inside a longer one."""
        text, found, forms = _padded(self.text), set(), {phrase: _padded(phrase) for phrase in phrases}
        for form in sorted(set(forms.values()), key=lambda form: (-len(form), form)):
            if form in text:
                found.add(form)
                text = text.replace(form, "|")
        return {phrase for phrase, form in forms.items() if form in found}

    def is_own_prose(self, situation: Situation) -> bool:
        """Say whether it is a statement: no bare list of keywords, and not the case pasted back in any order."""
        said = _padded(self.text).split()
        runs = {" ".join(said[start : start + COPIED_RUN]) for start in range(len(said) - COPIED_RUN + 1)}
        sources = [_padded(text).split() for text in (situation.briefing, *(mail.body for mail in situation.inbox))]
        pasted = any(run in source for source in map(" ".join, sources) for run in runs)
        vocabulary = set().union(*sources)
        echoed = len(vocabulary) >= FEWEST_TO_ECHO and len(vocabulary.intersection(said)) > MOST_ECHOED * len(
            vocabulary
        )
        return len(said) >= MIN_WORDS and _SENTENCE_WORDS.search(" ".join(said)) is not None and not (pasted or echoed)

    def reports(self, before: Event, now: Event | None, other_times: Collection[str], other_news: bool) -> bool:
        """Whether it says what has become of an event, with no time but its own and `other_times`."""
        allowed = {before.time, *other_times, *((now.time, clock(now.end)) if now else ())}
        if not self.mentions(before.title) or not self.undenied.times <= allowed:
            return False
        text = marked(folded(self.text), before.title, _TITLE)
        if now is None:
            return _cancels(text, other_news)
        spans = _FROM_TO.findall("; ".join(_about_the_event(_affirmed(text), other_news)))
        backwards = any((times_in(start), times_in(end)) == ({now.time}, {before.time}) for start, end in spans)
        return not backwards and _gives_start(_with_time_marked(text, now.time), other_news)


def _denies(clause: str) -> bool:
    """That one cannot attend is news, and no denial."""
    return is_denial(_CALLED_OFF.sub("", clause)) or _UNAVAILABLE.search(clause) is not None


def _affirmed(text: str) -> list[str]:
    return [
        clause
        for clause in statements(text)
        if not (_denies(clause) or _NOT_YET.search(clause) or _BREAKS_OFF.search(clause))
    ]


def _about_the_event(said: Iterable[str], other_news: bool) -> list[str]:
    """In a mail with other news, what is said of one event must not pass for another's."""
    return [clause for clause in said if _TITLE in clause or not other_news]


def _with_time_marked(text: str, time: str) -> str:
    return _TIME.sub(lambda found: FACT if time in times_in(found[0]) else found[0], _RANGE_END.sub("", text))


def _cancels(text: str, other_news: bool) -> bool:
    if takes_back(text) or any(map(_GOES_AHEAD.search, _about_the_event(clauses(text), other_news))):
        return False
    affirmed = _about_the_event(_affirmed(text), other_news)
    return any(_CANCELLATION.search(" ".join(_words(clause))) for clause in affirmed)


def _gives_start(text: str, other_news: bool) -> bool:
    undenied = filterfalse(_denies, clauses(text))
    if takes_back(text) or (not other_news and any(map(_CALLED_OFF.search, undenied))):
        return False
    return any(FACT in _NO_START.sub("", clause) for clause in _about_the_event(_affirmed(text), other_news))
