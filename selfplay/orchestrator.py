"""The order of a training run: evaluate, warm up, then rounds of phases, with checkpoints in between."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from selfplay.core.errors import Interrupted, SelfplayError
from selfplay.core.seeds import derive
from selfplay.evaluation.matches import Evaluator, eval_rows
from selfplay.evaluation.progress import against_reference, baseline, validation_score
from selfplay.league.schedule import Phase
from selfplay.process import stop_requests
from selfplay.runs.checkpoints import Checkpoints
from selfplay.runs.display import Display
from selfplay.runs.files import whole_folder
from selfplay.runs.folder import Row
from selfplay.runs.report import episodes_name, write_report
from selfplay.runs.tracking import Recorder, round_summary
from selfplay.runs.writer import RunWriter
from selfplay.trainer import Trainer

log = logging.getLogger(__name__)


class Task(NamedTuple):
    run: Callable[[], None]
    then_save: bool = False


class Orchestrator:
    def __init__(self, trainer: Trainer, run: RunWriter, display: Display, record: Recorder) -> None:
        self._trainer = trainer
        self._config, self._game = trainer.experiment.config, trainer.experiment.game
        self._phases = trainer.experiment.schedule.phases(list(trainer.policies))
        self._run = run
        self._display = display
        self._record = record
        self._checkpoints = Checkpoints(run.path, self._config.keep_checkpoints)
        self._best: dict[str, Row] = {}
        self._rounds_done = 0

    def train(self) -> None:
        tasks = list(self._tasks())
        done, saved_at = self._restore(len(tasks)), time.monotonic()
        with stop_requests() as stop:
            for position, task in enumerate(tasks[done:], start=done + 1):
                task.run()
                self._trainer.release_caches()
                if task.then_save or stop.is_set() or time.monotonic() - saved_at >= self._config.checkpoint_seconds:
                    self._save(position)
                    saved_at = time.monotonic()
                    if stop.is_set():
                        raise Interrupted(self._run.path)

    def _tasks(self) -> Iterator[Task]:
        """The whole run. A checkpoint is a position in this list, which more rounds only lengthen."""
        yield Task(partial(self._evaluate, "start", 0))
        for name, policy in self._trainer.policies.items():
            for step in range(1, policy.warm_start.settings.max_steps + 1):
                yield Task(partial(self._warm_start_step, name, step))
        yield Task(self._end_warm_start, then_save=True)
        for round_number in range(1, self._config.rounds + 1):
            for index, phase in enumerate(self._phases):
                for step in range(1, phase.steps + 1):
                    yield Task(partial(self._step, round_number, index, phase, step))
            yield Task(partial(self._end_round, round_number), then_save=True)

    def _warm_start_step(self, name: str, step: int) -> None:
        policy = self._trainer.policies[name]
        warm_start = policy.warm_start
        if warm_start.levelled_off:
            return
        metrics = warm_start.step(step, policy.player(), policy.learner.trainable, self._trainer.engine)
        self._run.log([{"kind": "train", "stage": "warm_start", "round": 0, "step": step, "policy": name, **metrics}])
        limit = warm_start.settings.max_steps
        self._display.status(f"warm start, {name}: step {step} of at most {limit}, loss {metrics['loss']:.3f}")
        if warm_start.levelled_off or step == limit:
            why = "levelled off" if warm_start.levelled_off else "stopped by warm_start.max_steps"
            self._display.say(f"Warm start, {name}: {metrics['agreement']:.1%} agreement after {step} steps ({why})")

    def _end_warm_start(self) -> None:
        for policy in self._trainer.policies.values():
            policy.end_warm_start()
        self._snapshot(0)
        if any(policy.warm_start.settings.max_steps for policy in self._trainer.policies.values()):
            self._evaluate("warm_start", 0)
        self._record({"round": 0, **round_summary(self._run.metrics, 0)})

    def _step(self, round_number: int, index: int, phase: Phase, step: int) -> None:
        seed = derive(self._config.seed, round_number, index, step)
        episodes, metrics = self._trainer.step(phase, seed, measure_kl=step == phase.steps)
        where = {"stage": "round", "round": round_number, "phase": phase.name, "step": step}
        self._run.log({"kind": "train", **where, "policy": name, **own} for name, own in metrics.items())
        if step == phase.steps and (count := self._config.logged_episodes):
            sample = episodes[:: max(1, len(episodes) // count)][:count]
            self._run.log_episodes(f"train-round-{round_number:04d}", (where | e.to_json() for e in sample))
        if skipped := sum(own["skipped_updates"] for own in metrics.values()):
            log.warning(
                "round %d, step %d: skipped %d updates whose gradient was not finite", round_number, step, skipped
            )
        steps = [phase.steps for phase in self._phases]
        self._display.progress(
            f"round {round_number}/{self._config.rounds}, {phase.name}: step {step}/{phase.steps}",
            done=(round_number - 1) * sum(steps) + sum(steps[:index]) + step,
            total=self._config.rounds * sum(steps),
        )

    def _end_round(self, round_number: int) -> None:
        self._snapshot(round_number)
        self._evaluate("round", round_number)
        self._record({"round": round_number, **round_summary(self._run.metrics, round_number)})
        self._rounds_done = round_number

    def _evaluate(self, stage: str, round_number: int) -> None:
        game, settings = self._game, self._config.evaluation
        rows: list[Row] = []
        for name, policy in self._trainer.policies.items():
            self._display.status(f"evaluating {name} against {game.reference_bot}")
            evaluator = Evaluator(game, self._config.seed, self._trainer.in_flight, self._config.logged_episodes)
            estimates = against_reference(evaluator, name, policy.evaluation_player, settings)
            where = {"stage": stage, "round": round_number}
            self._run.log_episodes(episodes_name(stage, round_number), (where | e.to_json() for e in evaluator.kept))
            if stage == "start":
                estimates |= baseline(evaluator, name, settings)
            score = None if stage == "start" else validation_score(estimates)
            if score is not None and (name not in self._best or score >= self._best[name]["score"]):
                self._best[name] = {"round": round_number, "score": score}
            rows += eval_rows(game, stage, round_number, name, game.reference_bot, estimates)
        self._run.log(rows)
        self._display.stage(rows, round_summary(self._run.metrics, round_number))
        write_report(self._run)

    def _snapshot(self, round_number: int) -> None:
        self._export(self._run.snapshot_folder(round_number))

    def _export(self, path: Path) -> None:
        with whole_folder(path) as folder:
            for name, policy in self._trainer.policies.items():
                policy.export(folder / name)

    def _save(self, position: int) -> None:
        state: Row = {"position": position, "rounds_done": self._rounds_done, "best": self._best}
        state["frozen"] = self._trainer.frozen_versions
        with self._checkpoints.new(position) as folder:
            for name, policy in self._trainer.policies.items():
                policy.save(folder / "policies" / name)
            (folder / "memo.json").write_text(json.dumps(self._trainer.sampler.predictor.memo_json()))
            (folder / "state.json").write_text(json.dumps(state | {"logs": self._run.log_sizes()}))
        self._publish()

    def _restore(self, tasks: int) -> int:
        """Go back to the last whole checkpoint, and return how many tasks lie behind it."""
        if (folder := self._checkpoints.latest()) is None:
            if (self._run.path / "adapters").exists():
                raise SelfplayError(
                    f"{self._run.path} has adapters but no checkpoint to go on from; use another run_dir"
                )
            self._run.rewind({})
            return 0
        state = json.loads((folder / "state.json").read_bytes())
        if state["position"] > tasks:
            raise SelfplayError(f"rounds={self._config.rounds}, but {self._run.path} is already past that round")
        for key, versions in self._trainer.frozen_versions.items():
            if versions != state["frozen"][key]:
                raise SelfplayError(f"players.{key} has other weights than when {self._run.path} was last saved")
        for name, policy in self._trainer.policies.items():
            policy.load(folder / "policies" / name)
        self._trainer.sampler.predictor.load_memo(json.loads((folder / "memo.json").read_bytes()))
        self._rounds_done, self._best = state["rounds_done"], state["best"]
        self._run.rewind(state["logs"])
        self._publish()
        self._display.say(f"Continuing from {folder}, with {self._rounds_done} of {self._config.rounds} rounds done")
        return state["position"]

    def _publish(self) -> None:
        self._export(self._run.path / "adapters")
        self._run.note(rounds_done=self._rounds_done, best=self._best)
