"""Evaluation during training: each stage's held-out figures, and the best round so far, the earliest of equals."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from statistics import fmean
from typing import Any

from selfplay.arena.seating import Lineup, policy_of, seats_of_side, sides
from selfplay.core.episode import Episode, Player
from selfplay.evaluation.exact import RunningAverage
from selfplay.evaluation.matches import Estimates, Evaluator, Subjects, eval_rows, exploitability, match_records
from selfplay.players.bot import BotPlayer
from selfplay.runs.folder import Row
from selfplay.runs.places import player_names
from selfplay.training.trainer import Trainer


class RoundEvaluator:
    """Figures are by the game's own policies, also where one shared adapter plays them all."""

    def __init__(self, trainer: Trainer) -> None:
        experiment = trainer.experiment
        self._trainer, self._game, self._config = trainer, experiment.game, experiment.config
        self._settings = experiment.config.evaluation
        assigned = player_names(self._config) if self._settings.against != "bot" else {}
        assigned = {key: spec for key, spec in assigned.items() if key not in self._game.officials}
        self._frozen = {key: trainer.frozen[key] for key in assigned}
        self._officials = {key: trainer.frozen[key] for key in self._game.officials}
        self._rivals = self._settings.against == "rivals"
        self._bot = BotPlayer(self._game, self._game.reference_bot)
        self.opponent = ", ".join(dict.fromkeys(assigned.values())) or ("rivals" if self._rivals else self._bot.name)
        self.best: dict[str, Row] = {}
        self.records: list[Row] = []
        """These are the latest evaluation's records, one for each held-out match."""
        self._average = RunningAverage()

    def evaluate(self, stage: str, round_number: int, with_matches: bool) -> tuple[list[Row], list[Row]]:
        """Return the stage's rows, and the episodes to keep."""
        trainer, evaluator = self._trainer, self._evaluator()
        exact = self._exact(evaluator, stage)
        results = {}
        scores, played = defaultdict(list), self._played(evaluator) if with_matches else {}
        for policy, owner in trainer.experiment.owners.items():
            results[policy] = estimates = exact | played.get(policy, {})
            if stage == "start":
                estimates |= self._baseline(evaluator, policy, owner)
            elif "exploitability" in estimates:  # exact, so it needs no validation matches
                scores[owner].append(-estimates["exploitability"].mean)
            elif "validation_return" in estimates:
                scores[owner].append(estimates["validation_return"].mean)
        for owner, by_policy in scores.items():
            if owner not in self.best or fmean(by_policy) > self.best[owner]["score"]:
                self.best[owner] = {"round": round_number, "score": fmean(by_policy)}
        trainer.release_caches()
        return self._rows(stage, round_number, results), evaluator.kept

    def evaluate_skipped(self, round_number: int) -> tuple[list[Row], list[Row]]:
        """Play the matches of a round that the budget had passed over. They do not count towards the best round."""
        evaluator = self._evaluator()
        return self._rows("round", round_number, self._played(evaluator)), evaluator.kept

    def _rows(self, stage: str, round_number: int, results: Mapping[str, Estimates]) -> list[Row]:
        rows: list[Row] = []
        self.records = []
        for policy, estimates in results.items():
            rows += eval_rows(self._game, stage, round_number, policy, self.opponent, estimates)
            self.records += match_records(stage, round_number, policy, estimates)
        return rows

    def _evaluator(self) -> Evaluator:
        trainer, config = self._trainer, self._config
        return Evaluator(self._game, config.seed, trainer.in_flight, config.logged_episodes, trainer.ranks)

    def _exact(self, evaluator: Evaluator, stage: str) -> Estimates:
        """Solve the trained policies together. Against frozen players, only what is won from them counts."""
        trainer, owners = self._trainer, self._trainer.experiment.owners
        if self._frozen or len(owners) < len(self._game.contestants):
            return {}
        lineup = {policy: trainer.policies[owner].evaluation_player(False) for policy, owner in owners.items()}
        table = evaluator.table(lineup)
        if table is None:
            return {}
        estimates = exploitability(self._game, table)
        if stage == "round":
            average = self._average.add(self._game, table)
            estimates["average_exploitability"] = exploitability(self._game, average)["exploitability"]
        return estimates

    def _lineups(self, policy: str, player: Player) -> list[Lineup]:
        """Seat `player` on each of the policy's sides in turn."""
        game = self._game
        others = dict.fromkeys(game.policy_names, self._bot) | self._officials | self._frozen
        return [
            {**others, side: player}
            for side in sides(game)
            if policy_of(game, side) == policy and side not in self._frozen
        ]

    def _played(self, evaluator: Evaluator) -> dict[str, Estimates]:
        policies, owners = self._trainer.policies, self._trainer.experiment.owners

        def together(greedy: bool) -> list[Lineup]:
            trained = {policy: policies[owner].evaluation_player(greedy) for policy, owner in owners.items()}
            return [trained | self._officials | self._frozen]

        def alone(policy: str, greedy: bool) -> list[Lineup]:
            return self._lineups(policy, policies[owners[policy]].evaluation_player(greedy))

        if self._rivals:
            return self._contest(evaluator, together, {key: partial(seats_of_side, self._game, key) for key in owners})
        return {
            policy: self._contest(evaluator, partial(alone, policy), _subject(policy, owner))[policy]
            for policy, owner in owners.items()
        }

    def _contest(
        self, evaluator: Evaluator, lineups: Callable[[bool], list[Lineup]], subjects: Subjects
    ) -> dict[str, Estimates]:
        """Return the test figures, and the validation figures by which the best round is chosen."""
        game, settings = self._game, self._settings
        results = evaluator.both_ways(lineups, subjects, settings.games, settings.both_ways)
        headline_way = lineups(game.headline_play == "greedy")
        validation = evaluator.contest(headline_way, subjects, settings.validation_games, "validation")
        for policy, estimates in validation.items():
            main = sorted(
                estimates.keys() & {game.headline, "return", self._config.objective.metric.removeprefix("validation_")}
            )
            results[policy] |= {f"validation_{metric}": estimates[metric] for metric in main}
        return results

    def _baseline(self, evaluator: Evaluator, policy: str, owner: str) -> Estimates:
        """Measure the headline figure of the reference bot in the policy's place."""
        game, stand_in = self._game, BotPlayer(self._game, self._game.reference_bot)
        stand_in.name = owner
        unkept = Evaluator(game, evaluator.seed, evaluator.in_flight, 0, evaluator.ranks)
        lineups, subject = self._lineups(policy, stand_in), _subject(policy, owner)
        game.counts_failures = False
        try:
            estimates = unkept.contest(lineups, subject, self._settings.games)[policy]
        finally:
            game.counts_failures = True
        if "failed_rate" in estimates:  # the reward is not meant for what the bot says
            return {}
        estimates |= {} if self._frozen else evaluator.exact(dict.fromkeys(game.policy_names, self._bot))
        measures = (game.headline if game.headline in estimates else "return", game.own_measures.get(policy, ""))
        return {f"bot_{metric}": estimates[metric] for metric in measures if metric in estimates}

    def to_json(self) -> dict[str, Any]:
        return {"best": self.best, "average_policy": self._average.sums}

    def load(self, state: Mapping[str, Any]) -> None:
        self.best, self._average = state["best"], RunningAverage(state["average_policy"])


def _subject(policy: str, owner: str) -> Subjects:
    return {policy: partial(Episode.seats_of, player=owner)}
