"""Plays held-out matches, and turns them into estimates, metric rows and per-match records."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import fmean
from typing import Any

from selfplay.arena.arena import play_lazily
from selfplay.arena.overlong import OverlongTally
from selfplay.arena.seating import Lineup, deal_group, seated
from selfplay.cluster.ranks import ALONE, Ranks
from selfplay.core.completions import Completion, completions_of
from selfplay.core.decision import Decision
from selfplay.core.episode import Episode
from selfplay.core.game import Game
from selfplay.core.seeds import Split
from selfplay.core.state import CONTEXT_LIMIT, SKIPPED
from selfplay.evaluation.exact import Table, solve_table, tabulate
from selfplay.evaluation.intervals import Estimate, Sample, exactly, over_cases
from selfplay.players.bot import BotPlayer

Estimates = dict[str, Estimate]
Subjects = Mapping[str, Callable[[Episode], Sequence[int]]]
"""For each evaluated name, a function that finds its seats in an episode."""
_FAILURE_RATES = ("failed_rate", "skipped_rate", "discarded_rate", "truncated_rate", "cut_rate")
"""Reported only where they are not 0."""
_MatchValues = tuple[str, int, str, dict[str, float]]


@dataclass(frozen=True)
class Evaluator:
    game: Game
    seed: int
    in_flight: int
    keep: int = 0
    """How many episodes of each contest go into `kept`."""
    ranks: Ranks = ALONE
    kept: list[dict[str, Any]] = field(default_factory=list)
    by_role: bool = False
    """Whether a model or endpoint also gets a win rate for each role that it was dealt."""
    completions: list[list[Completion]] | None = None
    """Given a list, it receives the replies of every match."""

    def contest(
        self, lineups: Sequence[Lineup], subjects: Subjects, games: int, split: Split = "test"
    ) -> dict[str, Estimates]:
        """Play `games` matches, each from its own deal, rotating through `lineups`."""
        listed = self.game.held_out(split, games)
        deals = [None] * games if listed is None else listed
        matches = chain.from_iterable(
            deal_group(self.game, lineups[index % len(lineups)], split, self.seed, index, deal=deals[index])
            for index in self.ranks.round_robin(len(deals))
        )
        kept, measured, replies, overlong = [], [], [], OverlongTally()
        for episode in play_lazily(matches, self.in_flight):
            overlong.add(episode)
            if episode.group < self.keep and split == "test":
                kept.append((episode.group, episode.to_json()))
            # Listed deals are the same under every seed, so runs of different seeds can be paired on them.
            deal = f"deal {self.seed}/{episode.group}" if listed is None else f"listed {episode.group}"
            case = f"{split} {deal}" if episode.case is None else episode.case
            for name, seats_in in subjects.items():
                if seats := seats_in(episode):
                    values = dict(self._measurements(episode, seats)) if episode.counts else {}
                    if self.by_role and episode.counts:
                        values |= self._wins_by_role(episode, seats, lineups[episode.group % len(lineups)], name)
                    values |= _failure_flags(episode, seats)
                    measured.append((episode.group, (name, episode.group, case, values)))
            if self.completions is not None:
                replies.append((episode.group, self._replies(episode, subjects, split)))
        overlong.check(self.ranks)
        self.kept.extend(self.ranks.in_order(kept))
        samples: dict[str, dict[str, list[Sample]]] = {name: defaultdict(list) for name in subjects}
        lowers = not self.game.fixes_failure_pay
        if self.completions is not None:
            stored = self.ranks.in_order(replies)
            self.completions.extend(_with_failed_replies_lowest(stored) if lowers else stored)
        for name, match, case, values in _with_failures_lowest(self.ranks.in_order(measured), lowers):
            for metric, value in values.items():
                samples[name][metric].append(Sample(split, match, case, float(value)))
        return {name: dict(self._estimates(by_metric)) for name, by_metric in samples.items()}

    def both_ways(
        self, lineups_for: Callable[[bool], Sequence[Lineup]], subjects: Subjects, games: int, both: bool
    ) -> dict[str, Estimates]:
        """Evaluate with the game's decoding (greedy or sampled) and, with `both`, the main metrics with the other."""
        greedy = self.game.headline_play == "greedy"

        def played(is_greedy: bool) -> dict[str, Estimates]:
            replies = [] if self.completions is None else self.completions
            episodes_before, replies_before = len(self.kept), len(replies)
            estimates = self.contest(lineups_for(is_greedy), subjects, games)
            for logged in chain(self.kept[episodes_before:], *replies[replies_before:]):
                logged["play"] = "greedy" if is_greedy else "sampled"
            return estimates

        results = played(greedy)
        if not both:
            return results
        same = lineups_for(greedy) == lineups_for(not greedy)  # bots have only one way to play
        other = results if same else played(not greedy)
        for name, estimates in other.items():
            main = sorted(estimates.keys() & {self.game.headline, "return", *map(_win_rate_as, self.game.policies)})
            for metric in list(estimates) if self.game.reports_both_ways else main:
                results[name][f"{'sampled' if greedy else 'greedy'}_{metric}"] = estimates[metric]
        return results

    def exact(self, lineup: Lineup) -> Estimates:
        table = self.table(lineup)
        return {} if table is None else exploitability(self.game, table)

    def table(self, lineup: Lineup) -> Table | None:
        """Tabulate the lineup's policy, if the game is small enough and its players can state their probabilities."""

        def probabilities(decisions: Sequence[Decision]) -> list[Sequence[float]] | None:
            by_player: dict[Any, list[Decision]] = defaultdict(list)
            for decision in decisions:
                by_player[seated(self.game, lineup, decision.seat, decision.role)].append(decision)
            rows: dict[Decision, Sequence[float]] = {}
            for player, asked in by_player.items():
                answers = player.option_probabilities(asked) if hasattr(player, "option_probabilities") else None
                if answers is None:
                    return None
                rows.update(zip(asked, answers, strict=True))
            return [rows[decision] for decision in decisions]

        return self.ranks.from_leader(tabulate(self.game, probabilities))

    def _replies(self, episode: Episode, subjects: Subjects, split: Split) -> list[Completion]:
        evaluated = {seat for seats_in in subjects.values() for seat in seats_in(episode)}
        about = {"split": split, "play": self.game.headline_play}
        return [about | completion for completion in completions_of(episode, self.game.contestants, evaluated)]

    def _measurements(self, episode: Episode, seats: Sequence[int]) -> Iterator[tuple[str, float]]:
        """Yield one value of each metric for a match, since the seats of a side are not independent."""
        yield "return", fmean([episode.returns[seat] for seat in seats])
        by_seat = [episode.metrics[seat] for seat in seats]
        for metric in dict.fromkeys(metric for metrics in by_seat for metric in metrics):
            yield metric, fmean([metrics[metric] for metrics in by_seat if metric in metrics])
        for ending in self.game.endings:
            yield f"ending_{ending}", episode.ending.reason == ending
        yield "unreadable_rate", any(episode.unreadable[seat] for seat in seats)

    def _wins_by_role(self, episode: Episode, seats: Sequence[int], lineup: Lineup, key: str) -> dict[str, float]:
        """Count only the seats that the player of `key` took, since a role or seat may have been given to another."""
        player, wins = lineup.get(key), defaultdict(list)
        for seat in () if isinstance(player, BotPlayer) else seats:
            role, metrics = episode.roles[seat], episode.metrics[seat]
            if role != key and "win_rate" in metrics and seated(self.game, lineup, seat, role) is player:
                wins[role].append(metrics["win_rate"])
        return {_win_rate_as(role): fmean(values) for role, values in wins.items()}

    def _estimates(self, by_metric: Mapping[str, list[Sample]]) -> Iterator[tuple[str, Estimate]]:
        # Only the penalty for an unreadable reply takes a return out of the payoffs' range.
        returns = (self.game.payoff_range, self.game.return_range) if self.game.bounded else ()
        by_role = [metric for metric in map(_win_rate_as, self.game.policies) if metric in by_metric]
        for metric in [*(metric for metric in by_metric if metric not in by_role), *by_role]:
            samples = by_metric[metric]
            if metric not in _FAILURE_RATES or any(sample.value for sample in samples):
                yield metric, over_cases(samples, *returns) if metric == "return" else over_cases(samples)


def _win_rate_as(role: str) -> str:
    return f"{role}_win_rate"


def _failure_flags(episode: Episode, seats: Sequence[int]) -> dict[str, float]:
    ending = episode.ending
    return {
        "failed_rate": bool(episode.failure),
        "skipped_rate": ending == SKIPPED,
        "discarded_rate": ending.kind == "discarded" and ending != SKIPPED,
        "truncated_rate": ending == CONTEXT_LIMIT,
        "cut_rate": episode.case is not None and episode.hit_the_limit(seats),  # table talk is cut by design
        **({"forfeit": 1.0} if set(seats) <= set(episode.details.get("failed", ())) else {}),
    }


def _with_failures_lowest(measured: Sequence[_MatchValues], lowers: bool) -> Sequence[_MatchValues]:
    """Lower each failure's return to the minimum over all ranks, since its own rank saw only some matches."""
    lowest: dict[str, float] = {}
    for name, *_, values in measured:
        if "return" in values and not values["unreadable_rate"]:
            lowest[name] = min(values["return"], lowest.get(name, values["return"]))
    for name, *_, values in measured:
        if values.pop("forfeit", False) and lowers and name in lowest:
            values["return"] = min(values["return"], lowest[name])
    return measured


def _with_failed_replies_lowest(matches: list[list[Completion]]) -> list[list[Completion]]:
    """Do the same for the stored replies."""
    paid = [reply for match in matches for reply in match if reply["reward"] is not None and not reply["unreadable"]]
    lowest: dict[str, float] = {}
    for reply in paid:
        lowest[reply["role"]] = min(reply["reward"], lowest.get(reply["role"], math.inf))
    for reply in paid:
        if reply["failed"]:
            reply["reward"] = lowest[reply["role"]]
    return matches


def exploitability(game: Game, table: Table) -> Estimates:
    solution = solve_table(game, table)
    return {"exploitability": exactly(solution.exploitability), "nash_conv": exactly(solution.nash_conv)}


def eval_rows(
    game: Game, stage: str, round_number: int, policy: str, opponent: str, estimates: Estimates
) -> list[dict[str, Any]]:
    """Return a row of `metrics.jsonl` for each estimate."""
    return [
        {
            "kind": "eval",
            "stage": stage,
            "round": round_number,
            "policy": policy,
            "opponent": opponent if estimate.games else "best_response",
            "metric": metric,
            **estimate._asdict(),
            "cases": len({sample.case for sample in _samples_of(estimate)}) or estimate.games,
            "setting": game.setting,
        }
        for metric, estimate in estimates.items()
    ]


def match_records(stage: str, round_number: int, policy: str, estimates: Estimates) -> list[dict[str, Any]]:
    """Return a record for each held-out match, whose metrics are named as in the `eval` rows.

    A deal that is also played with the other decoding, or by the reference bot, has those results in the same record.
    """
    where = {"stage": stage, "round": round_number, "policy": policy}
    by_match: dict[tuple[str, int, str], dict[str, float]] = defaultdict(dict)
    for metric, estimate in estimates.items():
        for split, match, case, value in _samples_of(estimate):
            by_match[split, match, case][metric] = value
    return [
        where | {"split": split, "match": match, "case": case, "metrics": metrics}
        for (split, match, case), metrics in sorted(by_match.items())
    ]


def _samples_of(estimate: Estimate) -> Sequence[Sample]:
    return getattr(estimate, "samples", ())
