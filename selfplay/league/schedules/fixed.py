"""Each policy learns against opponents that never change: the frozen players, and otherwise bots."""

from selfplay.config.sections import LeagueConfig
from selfplay.league.schedules.alternating import Alternating


class Fixed(Alternating):
    def opponents(self, asked: LeagueConfig) -> LeagueConfig:
        return asked.model_copy(update={"latest": 0, "uniform": 0, "prioritised": 0, "bots": 1})


SCHEDULE = Fixed
