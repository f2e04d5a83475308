"""Seats each training group, as the league and the curriculum ask, and tells them how it went."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from selfplay.arena.arena import Match, play
from selfplay.arena.seating import Lineup, deal_group, training_deals
from selfplay.core.episode import Episode, Player
from selfplay.core.ranks import Ranks
from selfplay.experiment import Experiment
from selfplay.league.league import League, Pairing, side_returns
from selfplay.league.schedule import Phase
from selfplay.lm.player import ModelPlayer
from selfplay.players.bot import BotPlayer
from selfplay.players.snapshots import Snapshots


class Matchmaker:
    def __init__(self, experiment: Experiment, frozen: Lineup, snapshots: Snapshots | None, ranks: Ranks) -> None:
        self._experiment, self._frozen, self._snapshots, self._ranks = experiment, frozen, snapshots, ranks
        mixes = {name: settings.league for name, settings in experiment.policies.items()}
        self.league = League(experiment.game, experiment.side_owners, mixes)
        self.curriculum = experiment.new_curriculum()

    def play_step(self, phase: Phase, live: Mapping[str, ModelPlayer], seed: int, in_flight: int) -> list[Episode]:
        """This rank's groups. The league and the curriculum then see every rank's, in the same order on each."""
        pairings = self.league.draw(phase.learners, self._experiment.groups(phase), seed)
        episodes = play(self._matches(pairings, live, seed), in_flight)
        counted = [episode for episode in episodes if episode.counts]
        results = [(e.group, (e.group, side_returns(self._experiment.game, e))) for e in counted]
        self.league.record(pairings, self._ranks.in_order(results))
        measured = self._ranks.in_order([(episode.group, self.curriculum.measure(episode)) for episode in counted])
        self.curriculum.record([value for value in measured if value is not None])
        return episodes

    def _matches(self, pairings: Sequence[Pairing], live: Mapping[str, ModelPlayer], seed: int) -> Iterator[Match]:
        experiment, game = self._experiment, self._experiment.game
        latest = {policy: live[name] for policy, name in experiment.owners.items()}
        owners, lessons = experiment.side_owners, self.curriculum.lessons(len(pairings))

        @cache  # one player for all its groups, so that their decisions are batched
        def stand_in(name: str, opponent: int | str) -> Player:
            if isinstance(opponent, str):
                return BotPlayer(game, opponent)
            assert self._snapshots is not None
            return replace(live[name], name=f"{name}@{opponent}", adapter=self._snapshots.adapter(name, opponent))

        groups = self._ranks.turns(len(pairings))
        for group, deal in zip(groups, training_deals(game, seed, lessons, groups), strict=True):
            side, opponent = pairings[group]
            lineup: dict[str, Player] = dict(latest)
            if opponent is not None:
                lineup |= {other: stand_in(name, opponent) for other, name in owners.items() if other != side}
            lineup |= self._frozen
            yield from deal_group(game, lineup, "train", seed, group, experiment.schedule.group_size, deal)

    def to_json(self) -> dict[str, Any]:
        return {"league": self.league.to_json(), "curriculum": self.curriculum.to_json()}

    def load(self, state: Mapping[str, Any]) -> None:
        self.league.load(state["league"])
        self.curriculum.load(state["curriculum"])
