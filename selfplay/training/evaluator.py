"""Evaluates each stage of a training run on held-out matches, and tracks the best stage so far."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from selfplay.arena.seating import Lineup, policy_of, seats_of_side, sides
from selfplay.core.completions import Completion
from selfplay.core.episode import Episode, Player
from selfplay.evaluation.exact import RunningAverage
from selfplay.evaluation.intervals import case_means
from selfplay.evaluation.matches import Estimates, Evaluator, Subjects, eval_rows, exploitability, match_records
from selfplay.players.bot import BotPlayer
from selfplay.runs.folder import Row
from selfplay.runs.places import player_names
from selfplay.training.trainer import Trainer


class StageResults(NamedTuple):
    """One stage's metric rows, its logged episodes, and the record and replies of each held-out match."""

    stage: str
    round: int
    rows: list[Row]
    episodes: list[Row]
    records: list[Row]
    completions: Sequence[list[Completion]] = ()


class RoundEvaluator:
    """Reports metrics by the game's policy names, even where one shared adapter plays them all."""

    def __init__(self, trainer: Trainer) -> None:
        experiment = trainer.experiment
        self._trainer, self._game, self._config = trainer, experiment.game, experiment.config
        self._settings, self._against, self._owners = self._config.evaluation, experiment.against, experiment.owners
        assigned = player_names(self._config) if self._against != "bot" else {}
        assigned = {key: spec for key, spec in assigned.items() if key not in self._game.officials}
        self._frozen = {key: trainer.frozen[key] for key in assigned}
        self._officials = {key: trainer.frozen[key] for key in self._game.officials}
        self._bot = BotPlayer(self._game, self._game.reference_bot)
        others = self._against if self._against in ("rivals", "initial") else self._bot.name
        self.opponent = ", ".join(dict.fromkeys(assigned.values())) or others
        self.best: dict[str, Row] = {}
        self._start_values: dict[str, dict[str, float]] = {}
        self._average = RunningAverage()

    def is_due(self, round_number: int) -> bool:
        """Return whether the evaluation budget allows held-out matches after this round."""
        return round_number % self._trainer.experiment.rounds_between_evaluations == 0

    def evaluate(self, stage: str, round_number: int, snapshot: Path | None) -> StageResults:
        """Evaluate the weights in `snapshot`, or else the current ones. Matches are played only if they are due."""
        evaluator, results = self._evaluator(), {}
        exact = self._exact(evaluator, stage, snapshot)
        played = self._play_matches(evaluator, stage, snapshot) if self.is_due(round_number) else {}
        for policy, owner in self._owners.items():
            results[policy] = exact | played.get(policy, {})
            if (
                stage == "start" and not self._game.runs_a_program
            ):  # its runs have a price, and random words tell nothing
                results[policy] |= self._baseline(evaluator, policy, owner)
        self._choose_best(stage, round_number, results)
        self._trainer.release_caches()
        return self._results(stage, round_number, results, evaluator)

    def evaluate_skipped(self, round_number: int) -> StageResults:
        """Evaluate a last round that the evaluation budget had skipped."""
        evaluator = self._evaluator()
        results = self._play_matches(evaluator, "round", None)
        if self._game.deals() is None or self._frozen:  # otherwise exploitability has already chosen
            self._choose_best("round", round_number, results)
        return self._results("round", round_number, results, evaluator)

    def evaluate_phase(self, round_number: int, phase: str) -> StageResults:
        """Play the current policies against each other, which shows who is ahead but not who has improved."""
        game, evaluator = self._game, self._evaluator()
        lineup = self._self_play_lineups(None, game.headline_play == "greedy")
        results = evaluator.contest(lineup, self._sides, self._settings.games)
        self._trainer.release_caches()
        rows = [
            row | {"kind": "phase", "phase": phase}
            for policy, estimates in results.items()
            for row in eval_rows(game, "round", round_number, policy, "rivals", estimates)
        ]
        return StageResults("round", round_number, rows, [], [], evaluator.completions or ())

    def _choose_best(self, stage: str, round_number: int, results: Mapping[str, Estimates]) -> None:
        """Update `best`. Ties go to the earlier stage, but the start must lead by more than a standard error."""
        scores, values = defaultdict(list), defaultdict[str, dict[str, float]](dict)
        for policy, estimates in results.items():
            owner = self._owners[policy]
            if "exploitability" in estimates:  # exact, so it needs no validation matches
                scores[owner].append(-estimates["exploitability"].mean)
            elif validation := estimates.get("validation_return"):
                scores[owner].append(validation.mean)
                samples = getattr(validation, "samples", ())
                values[owner] |= case_means((f"{policy} {sample.case}", sample.value) for sample in samples)
        if stage == "start":
            self._start_values = dict(values)
        for owner, by_policy in scores.items():
            candidate, best = {"round": round_number, "score": fmean(by_policy)}, self.best.get(owner)
            if best is None or candidate["score"] > best["score"]:
                self.best[owner] = candidate | ({"stage": stage} if stage == "start" else {})
            elif best.get("stage") == "start":
                standard_error = _standard_error(self._start_values.get(owner, {}), values[owner])
                if best["score"] - candidate["score"] <= standard_error + 1e-12:
                    self.best[owner] = candidate

    def _results(self, stage: str, number: int, results: Mapping[str, Estimates], evaluator: Evaluator) -> StageResults:
        measured = StageResults(stage, number, [], evaluator.kept, [], evaluator.completions or ())
        for policy, estimates in results.items():
            measured.rows.extend(eval_rows(self._game, stage, number, policy, self.opponent, estimates))
            measured.records.extend(match_records(stage, number, policy, estimates))
        return measured

    def _evaluator(self) -> Evaluator:
        trainer, config = self._trainer, self._config
        completions: list[list[Completion]] | None = [] if config.keeps_completions(self._game) else None
        return Evaluator(
            self._game, config.seed, trainer.in_flight, config.logged_episodes, trainer.ranks, completions=completions
        )

    def _player(self, owner: str, snapshot: Path | None, greedy: bool, name: str = "") -> Player:
        policy = self._trainer.policies[owner]
        if snapshot is None:
            return policy.evaluation_player(greedy)
        return policy.past_evaluation_player(name or owner, snapshot / owner, greedy)

    def _exact(self, evaluator: Evaluator, stage: str, snapshot: Path | None) -> Estimates:
        """Compute exact exploitability, if the game is small enough and no role is frozen."""
        if self._frozen or len(self._owners) < len(self._game.contestants):
            return {}
        table = evaluator.table({key: self._player(owner, snapshot, False) for key, owner in self._owners.items()})
        if table is None:
            return {}
        estimates = exploitability(self._game, table)
        if stage == "round" and snapshot is None:
            average = self._average.add(self._game, table)
            estimates["average_exploitability"] = exploitability(self._game, average)["exploitability"]
        return estimates

    def _lineups(self, policy: str, player: Player, greedy: bool) -> list[Lineup]:
        """Seat `player` on each of the policy's sides in turn, among opponents that are the same at every stage."""
        game, run = self._game, self._trainer.run
        others: dict[str, Player] = dict.fromkeys(game.policy_names, self._bot)
        if self._against == "initial":
            assert run is not None
            initial = run.snapshot_folder(0)
            others |= {key: self._player(owner, initial, greedy, f"{owner}@0") for key, owner in self._owners.items()}
        return [
            {**others, **self._officials, **self._frozen, side: player}
            for side in sides(game)
            if policy_of(game, side) == policy and side not in self._frozen
        ]

    def _self_play_lineups(self, snapshot: Path | None, greedy: bool) -> list[Lineup]:
        trained = {policy: self._player(owner, snapshot, greedy) for policy, owner in self._owners.items()}
        return [trained | self._officials | self._frozen]

    @property
    def _sides(self) -> Subjects:
        return {key: partial(seats_of_side, self._game, key) for key in self._owners}

    def _play_matches(self, evaluator: Evaluator, stage: str, snapshot: Path | None) -> dict[str, Estimates]:
        def against_fixed(policy: str, greedy: bool) -> list[Lineup]:
            return self._lineups(policy, self._player(self._owners[policy], snapshot, greedy), greedy)

        # Before the first round every policy is its initial self, so one contest serves all.
        is_initial = stage == "warm_start" or (stage == "start" and not self._trainer.imitates)
        one_side_each = len(sides(self._game)) == len(self._game.contestants)
        if self._against == "rivals" or (self._against == "initial" and is_initial and one_side_each):
            return self._contest(evaluator, partial(self._self_play_lineups, snapshot), self._sides)
        return {
            policy: self._contest(evaluator, partial(against_fixed, policy), _subject(policy, owner))[policy]
            for policy, owner in self._owners.items()
        }

    def _contest(
        self, evaluator: Evaluator, lineups: Callable[[bool], list[Lineup]], subjects: Subjects
    ) -> dict[str, Estimates]:
        """Return the test metrics, and the validation metrics by which the best round is chosen."""
        game, settings = self._game, self._settings
        results = evaluator.both_ways(lineups, subjects, settings.games, settings.both_ways)
        validation_lineups = lineups(game.headline_play == "greedy")
        validation = evaluator.contest(validation_lineups, subjects, settings.validation_games, "validation")
        for policy, estimates in validation.items():
            objective = self._config.objective.metric.removeprefix("validation_")
            main = sorted(estimates.keys() & {game.headline, "return", objective})
            results[policy] |= {f"validation_{metric}": estimates[metric] for metric in main}
        return results

    def _baseline(self, evaluator: Evaluator, policy: str, owner: str) -> Estimates:
        """Evaluate the reference bot in the policy's place, on the headline metric."""
        game, bot = self._game, BotPlayer(self._game, self._game.reference_bot)
        bot.name = owner
        unlogged = Evaluator(game, evaluator.seed, evaluator.in_flight, 0, evaluator.ranks)
        lineups, subject = self._lineups(policy, bot, game.headline_play == "greedy"), _subject(policy, owner)
        game.counts_failures = False
        try:
            estimates = unlogged.contest(lineups, subject, self._settings.games)[policy]
        finally:
            game.counts_failures = True
        if "failed_rate" in estimates:  # the reward is not meant for what the bot says
            return {}
        if not self._frozen:
            estimates |= evaluator.exact(dict.fromkeys(game.policy_names, self._bot))
        measures = (game.headline if game.headline in estimates else "return", game.own_measures.get(policy, ""))
        return {f"bot_{metric}": estimates[metric] for metric in measures if metric in estimates}

    def to_json(self) -> dict[str, Any]:
        return {"best": self.best, "average_policy": self._average.sums, "start_values": self._start_values}

    def load(self, state: Mapping[str, Any]) -> None:
        self.best, self._average = state["best"], RunningAverage(state["average_policy"])
        self._start_values = state.get("start_values", {})


def _standard_error(first: Mapping[str, float], second: Mapping[str, float]) -> float:
    """Return the standard error of the mean difference on the cases that both have."""
    differences = [first[case] - second[case] for case in sorted(first.keys() & second.keys())]
    return stdev(differences) / len(differences) ** 0.5 if len(differences) > 1 else 0.0


def _subject(policy: str, owner: str) -> Subjects:
    return {policy: partial(Episode.seats_of, player=owner)}
