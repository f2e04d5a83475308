"""A match that outgrows a model's context ends as truncated. Only many of them stop a run."""

from selfplay.cluster.ranks import Ranks
from selfplay.core.episode import Episode
from selfplay.core.game import CONTEXT_LIMIT
from selfplay.support.errors import SelfplayError

MANY = 16
FEWEST_DEALS = 4
"""Among fewer, a few odd rows could be all that there is."""


class OverlongTally:
    """It counts the overlong matches of one step or evaluation."""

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
        """Raise if many were overlong and most, or if not even a first prompt fitted. All ranks must call this."""
        mine = self._matches, self._overlong, len(self._groups), self._answered, self._example
        *counts, examples = zip(*ranks.gather(mine), strict=True)
        matches, overlong, deals, answered = map(sum, counts)
        nothing_fits = overlong == matches and deals >= FEWEST_DEALS and not answered
        if nothing_fits or (overlong >= MANY and overlong > matches / 2):
            raise SelfplayError(f"{overlong:,} of {matches:,} matches were too long. In one, {max(examples)}")
