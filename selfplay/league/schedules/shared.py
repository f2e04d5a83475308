"""One adapter plays all roles."""

from collections.abc import Sequence

from selfplay.config.sections import SHARED
from selfplay.league.schedules.simultaneous import Simultaneous


class Shared(Simultaneous):
    def owners(self, trained: Sequence[str]) -> dict[str, str]:
        return dict.fromkeys(trained, SHARED if len(trained) > 1 else trained[0])


SCHEDULE = Shared
