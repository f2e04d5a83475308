"""Evaluation during training: each stage's held-out figures, and the best round so far."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from statistics import fmean
from typing import Any

from selfplay.arena.seating import Lineup, policy_of, seats_of_side, sides
from selfplay.core.episode import Episode, Player
from selfplay.evaluation.exact import RunningAverage
from selfplay.evaluation.matches import Estimates, Evaluator, Subjects, eval_rows, exploitability
from selfplay.players.bot import BotPlayer
from selfplay.runs.folder import Row
from selfplay.training.trainer import Trainer


class RoundEvaluator:
    """Figures are by the game's own policies, also where one shared adapter plays them all."""

    def __init__(self, trainer: Trainer) -> None:
        experiment = trainer.experiment
        self._trainer, self._game, self._config = trainer, experiment.game, experiment.config
        self._settings = experiment.config.evaluation
        assigned = self._config.assigned_players if self._settings.against != "bot" else {}
        assigned = {key: spec for key, spec in assigned.items() if key not in self._game.officials}
        self._frozen = {key: trainer.frozen[key] for key in assigned}
        self._officials = {key: trainer.frozen[key] for key in self._game.officials}
        self._rivals = self._settings.against == "rivals"
        self._bot = BotPlayer(self._game, self._game.reference_bot)
        self.opponent = ", ".join(dict.fromkeys(assigned.values())) or ("rivals" if self._rivals else self._bot.name)
        self.best: dict[str, Row] = {}
        self._average = RunningAverage()

    def evaluate(self, stage: str, round_number: int, with_matches: bool) -> tuple[list[Row], list[Row]]:
        """The stage's rows, and the episodes to keep."""
        trainer, game, evaluator = self._trainer, self._game, self._evaluator()
        exact = self._exact(evaluator, stage)
        rows: list[Row] = []
        scores, played = defaultdict(list), self._played(evaluator) if with_matches else {}
        for policy, owner in trainer.experiment.owners.items():
            estimates = exact | played.get(policy, {})
            if stage == "start":
                estimates |= self._baseline(evaluator, policy, owner)
            elif "exploitability" in estimates:  # exact, so it needs no validation matches
                scores[owner].append(-estimates["exploitability"].mean)
            elif "validation_return" in estimates:
                scores[owner].append(estimates["validation_return"].mean)
            rows += eval_rows(game, stage, round_number, policy, self.opponent, estimates)
        for owner, own in scores.items():
            if owner not in self.best or fmean(own) >= self.best[owner]["score"]:
                self.best[owner] = {"round": round_number, "score": fmean(own)}
        trainer.release_caches()
        return rows, evaluator.kept

    def evaluate_skipped(self, round_number: int) -> tuple[list[Row], list[Row]]:
        """The matches of a round that the budget had passed over. They do not count towards the best round."""
        evaluator = self._evaluator()
        rows: list[Row] = []
        for policy, estimates in self._played(evaluator).items():
            rows += eval_rows(self._game, "round", round_number, policy, self.opponent, estimates)
        return rows, evaluator.kept

    def _evaluator(self) -> Evaluator:
        trainer, config = self._trainer, self._config
        return Evaluator(self._game, config.seed, trainer.in_flight, config.logged_episodes, trainer.ranks)

    def _exact(self, evaluator: Evaluator, stage: str) -> Estimates:
        """Of the trained policies together. Against frozen players, what counts is what is won from them."""
        trainer, owners = self._trainer, self._trainer.experiment.owners
        if self._frozen or len(owners) < len(self._game.contestants):
            return {}
        table = evaluator.table({key: trainer.policies[own].evaluation_player(False) for key, own in owners.items()})
        if table is None:
            return {}
        estimates = exploitability(self._game, table)
        if stage == "round":
            average = self._average.add(self._game, table)
            estimates["average_exploitability"] = exploitability(self._game, average)["exploitability"]
        return estimates

    def _lineups(self, policy: str, player: Player) -> list[Lineup]:
        """`player` takes each of the policy's sides in turn."""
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
            own = {policy: policies[owner].evaluation_player(greedy) for policy, owner in owners.items()}
            return [own | self._officials | self._frozen]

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
        """Test figures, and the validation figure by which the best round is chosen."""
        game, settings = self._game, self._settings
        results = evaluator.both_ways(lineups, subjects, settings.games, settings.both_ways)
        own_way = lineups(game.headline_play == "greedy")
        for policy, own in evaluator.contest(own_way, subjects, settings.validation_games, "validation").items():
            results[policy] |= {f"validation_{key}": own[key] for key in sorted(own.keys() & {game.headline, "return"})}
        return results

    def _baseline(self, evaluator: Evaluator, policy: str, owner: str) -> Estimates:
        """The headline figure of the reference bot in the policy's place."""
        game, stand_in = self._game, BotPlayer(self._game, self._game.reference_bot)
        stand_in.name = owner
        unkept = Evaluator(game, evaluator.seed, evaluator.in_flight, 0, evaluator.ranks)
        lineups, subject = self._lineups(policy, stand_in), _subject(policy, owner)
        estimates = unkept.contest(lineups, subject, self._settings.games)[policy]
        estimates |= {} if self._frozen else evaluator.exact(dict.fromkeys(game.policy_names, self._bot))
        headline = game.headline if game.headline in estimates else "return"
        return {f"bot_{headline}": estimates[headline]} if headline in estimates else {}

    def to_json(self) -> dict[str, Any]:
        return {"best": self.best, "average_policy": self._average.sums}

    def load(self, state: Mapping[str, Any]) -> None:
        self.best, self._average = state["best"], RunningAverage(state["average_policy"])


def _subject(policy: str, owner: str) -> Subjects:
    return {policy: partial(Episode.seats_of, player=owner)}
