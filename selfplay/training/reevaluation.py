"""Evaluates a continued run's earlier stages again when its game, reward or opponents have changed."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from selfplay.runs.fingerprints import code_in
from selfplay.runs.folder import Row, is_of_the_game
from selfplay.runs.writer import RunWriter
from selfplay.training.evaluator import RoundEvaluator
from selfplay.training.progress import Progress
from selfplay.training.saving import Saver
from selfplay.training.trainer import Trainer


class Reevaluation:
    def __init__(self, trainer: Trainer, run: RunWriter, evaluator: RoundEvaluator, progress: Progress) -> None:
        self._trainer, self._run, self._evaluator, self._progress = trainer, run, evaluator, progress
        self._stored_fingerprint: list[object] | None = None
        """What the logged metrics were measured with, if they come from a checkpoint."""

    @cached_property
    def _fingerprint(self) -> list[object]:
        """Metrics are comparable for as long as this stays the same."""
        experiment = self._trainer.experiment
        opponents = code_in([experiment.config.bots, experiment.config.players])
        return [experiment.game.version, self._run.info()["scoring_code"], opponents]

    def is_due(self) -> bool:
        return self._stored_fingerprint not in (None, self._fingerprint)

    def run(self) -> None:
        """Evaluate every stage whose snapshot is kept. If no metric has moved, the logs stay as they are."""
        run, ranks, evaluator = self._run, self._trainer.ranks, self._evaluator
        old_rows = ranks.from_leader(run.metrics if ranks.leads else [])
        stages = dict.fromkeys((row["stage"], row["round"]) for row in old_rows if is_of_the_game(row))
        self._progress.on_reevaluation_begin()
        old_best, evaluator.best, results = evaluator.best, {}, []
        for stage, number in stages:
            snapshot = run.snapshot_folder("start" if stage == "start" and self._trainer.imitates else number)
            if snapshot.is_dir():
                self._progress.on_evaluation_begin(stage, number)
                results.append(evaluator.evaluate(stage, number, snapshot))
        self._stored_fingerprint = None
        if _same_means(old_rows, [row for result in results for row in result.rows]):
            evaluator.best = old_best
            return
        run.outdate(stages)
        for result in results:
            self._progress.on_evaluation_end(result._replace(episodes=[]))

    def recover_start(self, saver: Saver) -> None:
        """Save the start's snapshot, which earlier releases did not keep. Call this before a checkpoint loads."""
        run, trainer = self._run, self._trainer
        is_lost = run.snapshot_folder(0).is_dir() and not run.snapshot_folder("start").is_dir()
        is_needed = is_lost and trainer.imitates and bool(run.info().get("warnings"))
        from_adapter = any(policy.first_adapter for policy in trainer.experiment.policies.values())
        if trainer.ranks.from_leader(is_needed) and not from_adapter:
            saver.save_snapshot("start")

    def to_json(self) -> dict[str, Any]:
        return {"measured_with": self._stored_fingerprint if self.is_due() else self._fingerprint}

    def load(self, state: Mapping[str, Any]) -> None:
        # An earlier release's checkpoint has no fingerprint, but its run warns of any change since.
        self._stored_fingerprint = state.get("measured_with", [] if self._run.info().get("warnings") else None)


def _same_means(old_rows: Sequence[Row], new_rows: Sequence[Row]) -> bool:
    def means(rows: Sequence[Row]) -> dict[tuple[object, ...], float]:
        evaluated = (row for row in rows if row["kind"] == "eval")
        return {(row["stage"], row["round"], row["policy"], row["metric"]): row["mean"] for row in evaluated}

    old, new = means(old_rows), means(new_rows)
    return all(math.isclose(old[key], new[key], abs_tol=1e-9) for key in old.keys() & new.keys())
