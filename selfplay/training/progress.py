"""Logs training events to the run folder, the terminal, W&B and the user's callbacks."""

import logging
from collections.abc import Mapping, Sequence
from itertools import product

from selfplay.core.episode import Episode
from selfplay.league.schedule import Phase
from selfplay.results.display import Display
from selfplay.results.replays import episodes_name
from selfplay.results.report import write_report
from selfplay.results.wandb_logging.entries import round_summary, step_entry, training_steps, warm_start_entry
from selfplay.results.wandb_logging.tracking import Recorder
from selfplay.runs.files import write_json
from selfplay.runs.folder import Callback, Row
from selfplay.runs.records import records_file
from selfplay.runs.writer import RunWriter
from selfplay.training.alerts import Alerts
from selfplay.training.evaluator import StageResults
from selfplay.training.step_lines import StepLines
from selfplay.training.trainer import StepMetrics, Trainer

log = logging.getLogger(__name__)


class Progress:
    """Every rank must make the same calls, because episodes are gathered from all of them."""

    def __init__(
        self, trainer: Trainer, run: RunWriter, display: Display, record: Recorder, callbacks: Sequence[Callback] = ()
    ) -> None:
        self._trainer, self._config, self._ranks = trainer, trainer.experiment.config, trainer.ranks
        self._run, self._display, self._record = run, display, record
        self._callbacks = callbacks if trainer.ranks.leads else ()
        self._lines, self._alerts = StepLines(trainer.experiment, display), Alerts(run)
        if trainer.ranks.leads:
            self._alerts.check_warmups(trainer.experiment)
        self.stop_requested = False
        self._steps_done = 0
        self._warned_of_truncation: set[str] = set()

    def _log(self, rows: Sequence[Row]) -> None:
        self._run.log(rows)
        for row, callback in product(rows, self._callbacks):
            self.stop_requested |= callback(dict(row)) is True

    def on_resume(self, rounds_done: int) -> None:
        if self._ranks.leads:
            metrics = self._run.metrics
            self._steps_done = len(training_steps(metrics))
            self._alerts.read(metrics)
        rounds = self._config.rounds
        self._display.say(f"Continuing from the last checkpoint, with {rounds_done} of {rounds} rounds done")

    def on_warm_start_step(self, name: str, step: int, metrics: Mapping[str, float]) -> None:
        warm_start = self._trainer.policies[name].warm_start
        assert warm_start is not None
        row = {"kind": "train", "stage": "warm_start", "round": 0, "step": step, "policy": name, **metrics}
        self._log([row])
        self._record(warm_start_entry(row))
        if metrics.get("truncated") and self._ranks.leads and name not in self._warned_of_truncation:
            self._warned_of_truncation.add(name)
            log.warning("warning: warm start, %s: examples that exceed the model's context are left out", name)
        limit = warm_start.settings.max_steps
        self._lines.warm_start_step(name, step, limit, metrics)
        if warm_start.levelled_off or step == limit:
            why = "levelled off" if warm_start.levelled_off else "stopped by warm_start.max_steps"
            self._display.say(f"Warm start, {name}: {metrics['agreement']:.1%} agreement after {step} steps ({why})")

    def on_step_end(
        self,
        round_number: int,
        phases: Sequence[Phase],
        index: int,
        step: int,
        level: str | None,
        episodes: Sequence[Episode],
        metrics: StepMetrics,
    ) -> None:
        """Report one step of the round's phase at `index`, which was played at `level`."""
        phase = phases[index]
        position: Row = {"stage": "round", "round": round_number, "phase": phase.name, "step": step}
        if level:
            position["level"] = level
        if (reached := self._trainer.matchmaker.curriculum.level) != level:
            self._display.say(f"Round {round_number}: promoted from {level} to {reached}")
        rows = [{"kind": "train", **position, "policy": name, **values} for name, values in metrics.items()]
        self._log(rows)
        self._steps_done += 1
        self._record(step_entry(rows, self._steps_done))
        detailed = [(e.group, position | {"rewards": e.returns} | e.details) for e in episodes if e.details]
        self._run.log(self._ranks.in_order(detailed), "matches.jsonl")
        self._run.log_completions(position | {"split": "train", "play": "sampled"}, self._trainer.completions(episodes))
        if step == phase.steps and self._config.logged_episodes:
            self._run.log_episodes(f"train-round-{round_number:04d}", self._sample_episodes(phase, episodes, position))
        self._lines.step(round_number, phases, index, step, episodes, metrics)
        for row in rows if self._ranks.leads else ():
            self._alerts.after_step(row)

    def _sample_episodes(self, phase: Phase, episodes: Sequence[Episode], position: Row) -> list[Row]:
        """Take the first match of a few evenly spread groups."""
        groups, count = self._trainer.experiment.groups(phase), self._config.logged_episodes
        sampled_groups = range(0, groups, max(1, groups // count))[:count]
        firsts = {episode.group: episode for episode in reversed(episodes) if episode.group in sampled_groups}
        return self._ranks.in_order([(group, position | episode.to_json()) for group, episode in firsts.items()])

    def on_evaluation_begin(self, stage: str, round_number: int, phase: str = "") -> None:
        self._lines.begin_evaluation(stage, round_number, phase)

    def on_reevaluation_begin(self) -> None:
        self._display.say("The game or its reward has changed, so the earlier stages are measured again")

    def on_phase_evaluation_end(self, rows: Sequence[Row]) -> None:
        self._lines.end_evaluation()
        self._log(rows)
        if self._ranks.leads:
            self._display.stage_line(rows, self._run.info())

    def on_evaluation_end(self, results: StageResults) -> None:
        stage, round_number, rows, episodes, records, completions = results
        position = {"stage": stage, "round": round_number}
        self._lines.end_evaluation()
        self._log(rows)
        self._run.log_completions(position, completions)
        self._run.log(records, records_file(stage, round_number))
        self._run.log_episodes(episodes_name(stage, round_number), (position | episode for episode in episodes))
        if self._ranks.leads:
            metrics = self._run.metrics
            if self._display.verbose:
                self._display.stage(rows, self._run.info(), round_summary(metrics, round_number))
            else:
                self._display.stage_line(rows, self._run.info())
            self._alerts.after_evaluation(metrics, round_number)
            write_json(self._run.path / "league.json", self._trainer.matchmaker.league.to_json())
            write_report(self._run, metrics, "running")

    def on_round_end(self, round_number: int) -> None:
        if self._ranks.leads:
            self._record({"round": round_number, **round_summary(self._run.metrics, round_number)})
