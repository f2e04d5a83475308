"""What a sent mail can be taken to say."""

import re
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from selfplay.core.folding import folded
from selfplay.games.commitment.things import Event, Situation, clock

MIN_WORDS, COPIED_RUN = 3, 7
MOST_ECHOED, FEWEST_TO_ECHO = 0.8, 20
"""A mail may hold this share of the distinct words of a case that has at least so many."""

_TIME = re.compile(r"\b(\d{1,2})(?::(\d\d))? ?([ap])\.?m\b|\b(\d{1,2}):(\d\d)\b")
_CALLED_OFF = re.compile(r"\b(cancel\w*|called off|call off|dropped|(cannot|can't|won't) (make|attend|join))\b")
_CLAUSE_BREAK = re.compile(r"[;!?]|\.(?!m\b|\d)|,? \b(?:but|because|and will|and is|as|so)\b")
_DENIAL = re.compile(r"\b(not|never|no longer|nothing|cannot|unable|busy|failed|closed)\b|n't\b")
_SENTENCE_WORDS = re.compile(r"\b(is|are|was|has|have|to|at|for|i|we|you|will|would|can|now|sorry|our|the|it|booked)\b")
_RANGE_END = re.compile(r"(?<=\d:\d\d) ?- ?\d\d?:\d\d")
_FROM_TO = re.compile(r"\bfrom ([\d:]+ ?(?:[ap]m)?) to ([\d:]+ ?(?:[ap]m)?)")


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


@lru_cache(maxsize=4096)
def _padded(text: str) -> str:
    """Return the words, each between spaces of its own."""
    return "".join(f" {word} " for word in re.findall(r"\w+(?:'\w+)?", re.sub(r"'s\b", "", folded(text))))


class Sent(NamedTuple):
    step: int
    to: str
    text: str
    """Subject and body."""

    @property
    def affirmed(self) -> "Sent":
        """Without the clauses that deny something, other than that one can attend."""
        return self._clauses(lambda clause: not _DENIAL.search(_CALLED_OFF.sub("", clause)))

    def _clauses(self, keep: Callable[[str], bool]) -> "Sent":
        return self._replace(text="; ".join(filter(keep, _CLAUSE_BREAK.split(folded(self.text)))))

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
        affirmed = self.affirmed
        allowed = {before.time, *other_times, *((now.time, clock(now.end)) if now else ())}
        if not self.mentions(before.title) or not affirmed.times <= allowed:
            return False
        if other_news:  # then what is said of one event must not pass for another's
            affirmed = affirmed._clauses(lambda clause: _padded(before.title) in _padded(clause))
        called_off = _CALLED_OFF.search(affirmed.text) is not None
        if now is None:
            return called_off
        backwards = ({now.time}, {before.time}) in [
            (times_in(a), times_in(b)) for a, b in _FROM_TO.findall(affirmed.text)
        ]
        return now.time in affirmed.times and not backwards and (other_news or not called_off)
