"""The policies take turns: each trains while the others are frozen."""

from collections.abc import Sequence

from selfplay.league.schedule import Phase, Schedule


class Alternating(Schedule):
    def own_phases(self, policies: Sequence[str]) -> list[Phase]:
        return [Phase((policy,), self.steps) for policy in policies]


SCHEDULE = Alternating
