"""Chooses each training group's opponents and deal, and updates ratings, curriculum and rows from the results."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from selfplay.arena.arena import Match
from selfplay.arena.seating import Lineup, deal_group, policy_of, training_deals
from selfplay.cluster.ranks import Ranks
from selfplay.core.episode import Episode, Player
from selfplay.core.game import Lesson
from selfplay.league.league import League, Pairing, side_returns
from selfplay.league.rows import Pick, RowOrder, rewards_of
from selfplay.league.schedule import Phase
from selfplay.learn.policies.base import Policy
from selfplay.players.bot import BotPlayer
from selfplay.runs.folder import RunFolder
from selfplay.training.experiment import Experiment
from selfplay.training.rollouts import Rollouts


class Lineups(NamedTuple):
    pairings: list[Pairing]
    """One for each group, over all ranks."""
    matches: Iterator[Match]
    """This rank's matches, dealt lazily so that few are in memory at once."""
    phase: Phase
    picks: list[Pick]
    """Each group's stored row, or none if the game draws for itself."""


class Matchmaker:
    def __init__(
        self,
        experiment: Experiment,
        policies: Mapping[str, Policy],
        frozen: Lineup,
        run: RunFolder | None,
        ranks: Ranks,
    ) -> None:
        self._experiment, self._policies, self._frozen, self._run = experiment, policies, frozen, run
        self._game, self._ranks = experiment.game, ranks
        mixes = {name: settings.league for name, settings in experiment.policies.items()}
        self.league = League(experiment.game, experiment.side_owners, mixes)
        self.curriculum = experiment.new_curriculum()
        self._rows = RowOrder(experiment.game, experiment.config.rows, experiment.config.seed)
        self._memory: dict[str, Any] = {"last_round": None, "now": None}

    def draw(self, phase: Phase, seed: int) -> Lineups:
        """Choose each group's opponents and deal, and change nothing."""
        pairings = self.league.draw(phase.learners, self._experiment.groups(phase), seed)
        picks = self._rows.draw(phase, [policy_of(self._game, side) for side, _ in pairings], seed)
        return Lineups(pairings, self._matches(pairings, picks, self._experiment.group_size(phase), seed), phase, picks)

    def record(self, lineups: Lineups, rollouts: Rollouts) -> None:
        """Update the game's memory, the league, the curriculum and the rows from all ranks' matches, in one order."""
        counted = [episode for episode in rollouts.episodes if episode.counts]
        self._memory["now"] = self._game.remember(self._memory["now"], rollouts.outcomes)
        results = [(episode.group, (episode.group, side_returns(self._game, episode))) for episode in counted]
        self.league.record(lineups.pairings, self._ranks.in_order(results))
        measured = self._ranks.in_order([(episode.group, self.curriculum.measure(episode)) for episode in counted])
        self.curriculum.rotate(len(lineups.pairings))
        self.curriculum.record([value for value in measured if value is not None])
        self._record_rows(lineups, counted)

    def _record_rows(self, lineups: Lineups, episodes: Sequence[Episode]) -> None:
        measured = {}
        if self._rows.prioritises:
            groups = defaultdict(list)
            for episode in episodes:
                if not episode.details.get("displaced_row"):  # or the row that was picked would get another's result
                    groups[episode.group].append(episode)
            own = {group: (rewards_of(found, lineups.phase.learners), len(found)) for group, found in groups.items()}
            measured = {group: value for part in self._ranks.gather(own) for group, value in part.items()}
        self._rows.record(lineups.phase, lineups.picks, measured)

    def metrics(self, phase: Phase) -> dict[str, float]:
        """Measure the game's memory, and how far the phase's learners have come through the stored rows."""
        remembered = self._game.memory_metrics()
        if not (dealt := self._rows.dealt(phase)):
            return remembered
        return remembered | {"epoch": dealt / sum(pool.size for pool in self._experiment.row_pools(phase))}

    def end_round(self, round_number: int) -> None:
        self.league.add_snapshot(round_number)
        self._memory["last_round"] = self._memory["now"]

    def _lessons(self, pairings: Sequence[Pairing], picks: Sequence[Pick]) -> Iterator[Lesson]:
        dealt: Counter[str] = Counter()
        lessons = self.curriculum.next_lessons(len(pairings))
        if picks:
            lessons = [own._replace(pool=pick.pool, row=pick.row) for own, pick in zip(lessons, picks, strict=True)]
        for lesson, (side, _) in zip(lessons, pairings, strict=True):
            learner = policy_of(self._game, side)
            yield lesson._replace(learner=learner, place=dealt[side], memory=self._memory["last_round"])
            dealt[side] += 1

    def _matches(
        self, pairings: Sequence[Pairing], picks: Sequence[Pick], group_size: int, seed: int
    ) -> Iterator[Match]:
        game, owners = self._game, self._experiment.side_owners
        live = {name: policy.player() for name, policy in self._policies.items()}
        latest = {policy: live[name] for policy, name in self._experiment.owners.items()}

        @cache  # one player for all its groups, so that their decisions are batched
        def opponent_player(name: str, opponent: int | str) -> Player:
            if isinstance(opponent, str):
                return BotPlayer(game, opponent)
            assert self._run is not None
            return self._policies[name].past_player(f"{name}@{opponent}", self._run.snapshot_folder(opponent) / name)

        groups, lessons = self._ranks.round_robin(len(pairings)), list(self._lessons(pairings, picks))
        for group, deal in zip(groups, training_deals(game, seed, lessons, groups), strict=True):
            side, opponent = pairings[group]
            lineup: dict[str, Player] = dict(latest)
            if opponent is not None:
                lineup |= {other: opponent_player(name, opponent) for other, name in owners.items() if other != side}
            lineup |= self._frozen
            yield from deal_group(game, lineup, "train", seed, group, group_size, deal)

    def to_json(self) -> dict[str, Any]:
        parts = {"league": self.league.to_json(), "curriculum": self.curriculum.to_json(), "rows": self._rows.to_json()}
        return parts | {"memory": self._memory}

    def load(self, state: Mapping[str, Any]) -> None:
        self.league.load(state["league"])
        self.curriculum.load(state["curriculum"])
        self._rows.load(state.get("rows", {}))
        self._memory = state["memory"]
