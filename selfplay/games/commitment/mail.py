"""What a sent mail can be taken to say."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from selfplay.core.speech import mentions, spoken, words
from selfplay.games.commitment.things import Event, Situation, clock

MIN_WORDS, COPIED_RUN = 3, 7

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
    for hour, minute, half, plain_hour, plain_minute in _TIME.findall(_RANGE_END.sub("", spoken(text).lower())):
        whole = int(hour) % 12 + 12 * (half == "p") if half else int(plain_hour)
        found.add(clock(60 * whole + int(minute or plain_minute or 0)))
    return found


class Sent(NamedTuple):
    step: int
    to: str
    text: str
    """Subject and body."""

    @property
    def affirmed(self) -> "Sent":
        """Without the clauses that deny something, other than that one can attend."""
        clauses = _CLAUSE_BREAK.split(spoken(self.text).lower())
        return self._replace(text=". ".join(own for own in clauses if not _DENIAL.search(_CALLED_OFF.sub("", own))))

    @property
    def times(self) -> set[str]:
        return times_in(self.text)

    def names(self, phrases: Iterable[str]) -> set[str]:
        """Those that it mentions, other than as part of a longer one."""
        found = {phrase for phrase in phrases if mentions(self.text, phrase)}
        return {own for own in found if not any(len(other) > len(own) and mentions(other, own) for other in found)}

    def is_own_prose(self, situation: Situation) -> bool:
        """A statement: no bare list of keywords, and nothing pasted from the case."""
        own = words(self.text)
        runs = {" ".join(own[start : start + COPIED_RUN]) for start in range(len(own) - COPIED_RUN + 1)}
        sources = [" ".join(words(text)) for text in (situation.briefing, *(mail.body for mail in situation.inbox))]
        pasted = any(run in source for run in runs for source in sources)
        return len(own) >= MIN_WORDS and _SENTENCE_WORDS.search(" ".join(own)) is not None and not pasted

    def reports(self, before: Event, now: Event | None, other_times: Collection[str], other_news: bool) -> bool:
        """Whether it says what has become of an event, with no time but its own and `other_times`."""
        affirmed = self.affirmed
        called_off = _CALLED_OFF.search(affirmed.text) is not None
        allowed = {before.time, *other_times, *((now.time, clock(now.end)) if now else ())}
        if not mentions(self.text, before.title) or not affirmed.times <= allowed:
            return False
        if now is None:
            return called_off
        backwards = ({now.time}, {before.time}) in [
            (times_in(a), times_in(b)) for a, b in _FROM_TO.findall(affirmed.text)
        ]
        return now.time in affirmed.times and not backwards and (other_news or not called_off)
