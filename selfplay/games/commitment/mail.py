"""What a sent mail can be taken to say."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from selfplay.core.speech import mentions, spoken, words
from selfplay.games.commitment.things import Event, Situation, clock

MIN_WORDS, COPIED_RUN = 3, 7

_TIME = re.compile(r"\b(\d{1,2})(?::(\d\d))? ?([ap])\.?m\b|\b(\d{1,2}):(\d\d)\b")
_CALLED_OFF = re.compile(r"\b(cancel\w*|called off|call off|dropped|(cannot|can't|won't) (make|attend|join))\b")
_DENIAL = re.compile(r"\b(not|never|no longer|\w+n't) (\w+ )?(cancel|mov|book|at\b|set\b|reschedul|call|drop)")
_SENTENCE_WORDS = {"is", "are", "was", "has", "have", "to", "at", "for", "i", "we", "you", "will", "it's", "by"}


class Sent(NamedTuple):
    step: int
    to: str
    text: str
    """Subject and body."""

    @property
    def times(self) -> set[str]:
        found = set()
        for hour, minute, half, plain_hour, plain_minute in _TIME.findall(spoken(self.text).lower()):
            whole = int(hour) % 12 + 12 * (half == "p") if half else int(plain_hour)
            found.add(clock(60 * whole + int(minute or plain_minute or 0)))
        return found

    def names(self, phrases: Iterable[str]) -> set[str]:
        """Those that it mentions, other than as part of a longer one."""
        found = {phrase for phrase in phrases if mentions(self.text, phrase)}
        return {own for own in found if not any(len(other) > len(own) and mentions(other, own) for other in found)}

    def is_own_prose(self, situation: Situation) -> bool:
        """A statement: no bare list of keywords, nothing pasted from the case, and no denial of itself."""
        own = words(self.text)
        runs = {" ".join(own[start : start + COPIED_RUN]) for start in range(len(own) - COPIED_RUN + 1)}
        sources = [" ".join(words(text)) for text in (situation.briefing, *(mail.body for mail in situation.inbox))]
        pasted = any(run in source for run in runs for source in sources)
        is_statement = len(own) >= MIN_WORDS and not _SENTENCE_WORDS.isdisjoint(own)
        return is_statement and not pasted and not _DENIAL.search(" ".join(own))

    def reports(self, before: Event, now: Event | None, other_times: Iterable[str] = ()) -> bool:
        """Whether it says what has become of an event, with no time but its own and `other_times`."""
        called_off = _CALLED_OFF.search(" ".join(words(self.text))) is not None
        allowed = {before.time, *other_times, *((now.time, clock(now.end)) if now else ())}
        if not mentions(self.text, before.title) or not self.times <= allowed:
            return False
        return now.time in self.times and (not called_off or bool(other_times)) if now else called_off
