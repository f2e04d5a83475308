"""Warns of problems while a run trains. It reads only logged metrics, so a resumed run finds the same ones."""

import logging
from collections.abc import Sequence

from selfplay.learn.health import diagnose
from selfplay.results.advice import parted_ways
from selfplay.results.comparison.selection import Stage
from selfplay.results.trends import Finding, History, findings, histories, reference_returns
from selfplay.runs.folder import Row, RunFolder
from selfplay.training.experiment import Experiment

log = logging.getLogger(__name__)


class Alerts:
    """For the leading rank alone. A step's fault is named once a round, and a trend once."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._histories: dict[str, History] = {}
        self._references: dict[str, float] = {}
        self._said: set[tuple[int | None, str, str]] = set()

    def read(self, metrics: Sequence[Row]) -> None:
        self._histories, self._references = histories(metrics, self._run.info()), reference_returns(metrics)

    def check_warmups(self, experiment: Experiment) -> None:
        for policy, settings in experiment.policies.items():
            warmup, steps = settings.algorithm.anneal.warmup_steps, experiment.planned_steps(policy)
            if warmup >= steps > 0:
                text = f"algorithm.anneal.warmup_steps={warmup:g}, but it takes {steps} in all, so it never learns at "
                self._warn("before training", policy, Finding("warmup", f"{text}its full rate."))

    def after_step(self, row: Row) -> None:
        policy, number = row["policy"], row["round"]
        if policy not in self._histories:
            self._histories[policy] = History(self._run.info(), reference_return=self._references.get(policy))
        self._histories[policy].add(row)
        for name, text in diagnose(row | {"reward_max": self._histories[policy].top}):
            self._warn(f"round {number}, step {row['step']}", policy, Finding(name, text), number)
        for finding in findings(self._histories[policy]):
            self._warn(f"round {number}", policy, finding)

    def after_evaluation(self, metrics: Sequence[Row], round_number: int) -> None:
        self.read(metrics)
        stage = Stage(self._run)
        stage.rows = [row for row in metrics if row["kind"] == "eval"]
        for policy, history in self._histories.items():
            if finding := parted_ways(stage, policy, history):
                self._warn(f"round {round_number}", policy, finding)

    def _warn(self, when: str, policy: str, finding: Finding, round_number: int | None = None) -> None:
        if (key := (round_number, policy, finding.name)) not in self._said:
            self._said.add(key)
            log.warning("warning: %s, %s: %s", when, policy, finding.text)
