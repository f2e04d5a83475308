"""Every policy learns in every step, from the same matches."""

from collections.abc import Sequence

from selfplay.league.schedule import Phase, Schedule


class Simultaneous(Schedule):
    def own_phases(self, policies: Sequence[str]) -> list[Phase]:
        return [Phase(tuple(policies), self.steps)]


SCHEDULE = Simultaneous
