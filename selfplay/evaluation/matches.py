"""Plays held-out matches and turns them into estimates."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from selfplay.arena.arena import play_lazily
from selfplay.arena.seating import Lineup, deal_group, seated
from selfplay.core.decision import Decision
from selfplay.core.episode import Episode
from selfplay.core.game import Game
from selfplay.core.ranks import ALONE, Ranks
from selfplay.core.seeds import Split
from selfplay.evaluation.exact import Table, solve_table, tabulate
from selfplay.evaluation.intervals import Estimate, average, exactly, rate

Estimates = dict[str, Estimate]
Subjects = Mapping[str, Callable[[Episode], Sequence[int]]]
"""Whom to measure: for each name, its seats in an episode."""


@dataclass(frozen=True)
class Evaluator:
    game: Game
    seed: int
    in_flight: int
    keep: int = 0
    """How many episodes of each contest to put into `kept`."""
    ranks: Ranks = ALONE
    kept: list[dict[str, Any]] = field(default_factory=list)

    def contest(
        self, lineups: Sequence[Lineup], subjects: Subjects, games: int, split: Split = "test"
    ) -> dict[str, Estimates]:
        """Play `games` matches, each from its own deal, rotating through `lineups`."""
        listed = self.game.held_out(split, games)
        deals = [None] * games if listed is None else listed
        matches = (
            match
            for index in self.ranks.round_robin(len(deals))
            for match in deal_group(
                self.game, lineups[index % len(lineups)], split, self.seed, index, deal=deals[index]
            )
        )
        kept, measured = [], []
        for episode in play_lazily(matches, self.in_flight):
            if episode.group < self.keep and split == "test":
                kept.append((episode.group, episode.to_json()))
            for name, seats_in in subjects.items():
                if seats := seats_in(episode):
                    values = dict(self._measurements(episode, seats)) if episode.counts else {}
                    measured.append((episode.group, (name, values | {"discarded_rate": not episode.counts})))
        self.kept.extend(self.ranks.in_order(kept))
        samples: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in subjects}
        for name, values in self.ranks.in_order(measured):
            for metric, value in values.items():
                samples[name][metric].append(value)
        return {name: dict(self._estimates(by_metric)) for name, by_metric in samples.items()}

    def both_ways(
        self, lineups_for: Callable[[bool], Sequence[Lineup]], subjects: Subjects, games: int, both: bool = True
    ) -> dict[str, Estimates]:
        """All metrics for the game's own way of playing and, with `both`, the main ones for the other way."""
        greedy = self.game.headline_play == "greedy"
        results = self.contest(lineups_for(greedy), subjects, games)
        if not both:
            return results
        same = lineups_for(greedy) == lineups_for(not greedy)  # bots have only one way to play
        other = results if same else self.contest(lineups_for(not greedy), subjects, games)
        for name, estimates in other.items():
            main = sorted(estimates.keys() & {self.game.headline, "return"})
            for metric in list(estimates) if self.game.reports_both_ways else main:
                results[name][f"{'sampled' if greedy else 'greedy'}_{metric}"] = estimates[metric]
        return results

    def exact(self, lineup: Lineup) -> Estimates:
        table = self.table(lineup)
        return {} if table is None else exploitability(self.game, table)

    def table(self, lineup: Lineup) -> Table | None:
        """For a game small enough, and players that can state their probabilities."""

        def probabilities(decisions: Sequence[Decision]) -> list[Sequence[float]] | None:
            by_player: dict[Any, list[Decision]] = defaultdict(list)
            for decision in decisions:
                by_player[seated(self.game, lineup, decision.seat, decision.role)].append(decision)
            rows: dict[Decision, Sequence[float]] = {}
            for player, own in by_player.items():
                if not hasattr(player, "option_probabilities") or (chances := player.option_probabilities(own)) is None:
                    return None
                rows.update(zip(own, chances, strict=True))
            return [rows[decision] for decision in decisions]

        return self.ranks.from_leader(tabulate(self.game, probabilities))

    def _measurements(self, episode: Episode, seats: Sequence[int]) -> Iterator[tuple[str, float]]:
        """One value for a match, since the seats of a side are not independent."""
        yield "return", fmean([episode.returns[seat] for seat in seats])
        by_seat = [episode.metrics[seat] for seat in seats]
        for metric in dict.fromkeys(metric for own in by_seat for metric in own):
            yield metric, fmean([own[metric] for own in by_seat if metric in own])
        for ending in self.game.endings:
            yield f"ending_{ending}", episode.ending.reason == ending
        yield "unreadable_rate", any(episode.unreadable[seat] for seat in seats)

    def _estimates(self, samples: Mapping[str, list[float]]) -> Iterator[tuple[str, Estimate]]:
        for metric, values in samples.items():
            if metric == "return":
                yield metric, average(values, self.game.return_range)
            elif metric != "discarded_rate" or any(values):
                share = min(values) >= 0 and max(values) <= 1
                alike = share and (set(values) <= {0, 1} or len(set(values)) == 1)
                yield metric, rate(values) if alike else average(values, (0, 1) if share else None)


def exploitability(game: Game, table: Table) -> Estimates:
    solution = solve_table(game, table)
    return {"exploitability": exactly(solution.exploitability), "nash_conv": exactly(solution.nash_conv)}


def eval_rows(
    game: Game, stage: str, round_number: int, policy: str, opponent: str, estimates: Estimates
) -> list[dict[str, Any]]:
    return [
        {
            "kind": "eval",
            "stage": stage,
            "round": round_number,
            "policy": policy,
            "opponent": opponent if estimate.games else "best_response",
            "metric": metric,
            **estimate._asdict(),
            "setting": game.setting,
        }
        for metric, estimate in estimates.items()
    ]
