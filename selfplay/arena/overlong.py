"""Stops a run in which many matches overflow the model's context. A few only end as truncated."""

from selfplay.cluster.ranks import Ranks
from selfplay.core.episode import Episode
from selfplay.core.state import CONTEXT_LIMIT
from selfplay.support.errors import SelfplayError

MIN_OVERLONG = 16
MIN_DEALS = 4
"""With fewer deals, a few unusually long rows could explain every overflow."""


class OverlongTally:
    """Counts the overlong matches of one step or evaluation."""

    def __init__(self) -> None:
        self._matches = self._overlong = 0
        self._groups: set[int] = set()
        self._answered = False
        self._example = ""

    def add(self, episode: Episode) -> None:
        self._matches += 1
        if episode.ending == CONTEXT_LIMIT:
            self._overlong += 1
            self._groups.add(episode.group)
            self._answered |= any(reply.trace for _, reply in episode.turns)
            self._example = next(reply.failure for _, reply in episode.turns if reply.overlong)

    def check(self, ranks: Ranks) -> None:
        """Raise if most of many matches overflowed, or if no first prompt fitted. All ranks must call this."""
        local = self._matches, self._overlong, len(self._groups), self._answered, self._example
        *counts, examples = zip(*ranks.gather(local), strict=True)
        matches, overlong, deals, answered = map(sum, counts)
        nothing_fits = overlong == matches and deals >= MIN_DEALS and not answered
        if nothing_fits or (overlong >= MIN_OVERLONG and overlong > matches / 2):
            raise SelfplayError(f"{overlong:,} of {matches:,} matches were too long. In one, {max(examples)}")
