"""The order of a training run: evaluate, warm up, then rounds of phases, with checkpoints in between."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from selfplay.cluster.process import TIME_IS_UP, stop_requests
from selfplay.core.errors import Interrupted
from selfplay.core.seeds import derive
from selfplay.league.schedule import Phase
from selfplay.learn.health import diagnose
from selfplay.learn.policies.base import Policy
from selfplay.runs.display import Display
from selfplay.runs.files import write_json
from selfplay.runs.folder import Row
from selfplay.runs.replays import episodes_name
from selfplay.runs.report import write_report
from selfplay.runs.tracking import Recorder, round_summary
from selfplay.runs.writer import RunWriter
from selfplay.training.evaluator import RoundEvaluator
from selfplay.training.saving import Saver
from selfplay.training.trainer import StepMetrics, Trainer

log = logging.getLogger(__name__)


class Task(NamedTuple):
    run: Callable[[], None]
    then_save: bool = False


def _warm_start_steps(policy: Policy) -> int:
    return policy.warm_start.settings.max_steps if policy.warm_start else 0


class Orchestrator:
    def __init__(self, trainer: Trainer, run: RunWriter, display: Display, record: Recorder) -> None:
        self._trainer = trainer
        self._config = trainer.experiment.config
        self._phases = trainer.experiment.phases
        self._run = run
        self._display = display
        self._record = record
        self._ranks = trainer.ranks
        self._saver = Saver(trainer, run)
        self._evaluator = RoundEvaluator(trainer)
        self._first_entropy: dict[str, float] = {}
        self._warned: set[tuple[int, str, str]] = set()
        self._rounds_done = 0

    def train(self) -> None:
        tasks = list(self._tasks())
        done, saved_at = self._restore(len(tasks)), time.monotonic()
        with stop_requests() as received:
            for position, task in enumerate(tasks[done:], start=done + 1):
                task.run()
                overdue = time.monotonic() - saved_at >= self._config.checkpoint_seconds
                heard = self._ranks.gather((received, overdue))
                signals, due = set().union(*(own for own, _ in heard)), heard[0][1]
                if task.then_save or signals or due:
                    state = {
                        "position": position,
                        "rounds_done": self._rounds_done,
                        "first_entropy": self._first_entropy,
                    }
                    self._saver.save(state | self._evaluator.to_json())
                    saved_at = time.monotonic()
                if signals and position < len(tasks):
                    self._ranks.gather(None)  # a launcher ends all ranks once one has left
                    raise Interrupted(self._run.path, time_is_up=bool(signals & TIME_IS_UP))
        if self._config.rounds % self._trainer.experiment.rounds_between_evaluations:
            # After the last checkpoint, so that a run which is given more rounds equals one that had them.
            self._report("round", self._config.rounds, *self._evaluator.evaluate_skipped(self._config.rounds))
            self._record_round(self._config.rounds)

    def _tasks(self) -> Iterator[Task]:
        """The whole run. A checkpoint is a position in this list, which more rounds only lengthen."""
        yield Task(partial(self._evaluate, "start", 0))
        for name, policy in self._trainer.policies.items():
            for step in range(1, _warm_start_steps(policy) + 1):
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
        if warm_start is None or warm_start.levelled_off:
            return
        started, computed = time.perf_counter(), self._trainer.tokens_computed
        metrics = warm_start.step(step, policy.player())
        metrics |= self._ranks.all_reduce({"tokens_computed": self._trainer.tokens_computed - computed})
        metrics["seconds"] = time.perf_counter() - started
        self._trainer.release_caches()
        self._run.log([{"kind": "train", "stage": "warm_start", "round": 0, "step": step, "policy": name, **metrics}])
        limit = warm_start.settings.max_steps
        self._display.status(f"warm start, {name}: step {step} of at most {limit}, loss {metrics['loss']:.3f}")
        if warm_start.levelled_off or step == limit:
            why = "levelled off" if warm_start.levelled_off else "stopped by warm_start.max_steps"
            self._display.say(f"Warm start, {name}: {metrics['agreement']:.1%} agreement after {step} steps ({why})")

    def _end_warm_start(self) -> None:
        for policy in self._trainer.policies.values():
            policy.end_warm_start()
        self._saver.snapshot(0)
        if any(map(_warm_start_steps, self._trainer.policies.values())):
            self._evaluate("warm_start", 0)
        self._record_round(0)

    def _step(self, round_number: int, index: int, phase: Phase, step: int) -> None:
        seed = derive(self._config.seed, round_number, index, step)
        curriculum = self._trainer.matchmaker.curriculum
        level = curriculum.level
        episodes, metrics = self._trainer.step(phase, seed, measure_kl=step == phase.steps)
        where: Row = {"stage": "round", "round": round_number, "phase": phase.name, "step": step}
        where |= {"level": level} if level else {}
        if curriculum.level != level:
            self._display.say(f"Round {round_number}: promoted from {level} to {curriculum.level}")
        self._run.log({"kind": "train", **where, "policy": name, **own} for name, own in metrics.items())
        detailed = [(e.group, where | {"rewards": e.returns} | e.details) for e in episodes if e.details]
        self._run.log(self._ranks.in_order(detailed), "matches.jsonl")
        if step == phase.steps and (count := self._config.logged_episodes):
            groups = self._trainer.experiment.groups(phase)
            shown = range(0, groups, max(1, groups // count))[:count]
            firsts = {episode.group: episode for episode in reversed(episodes) if episode.group in shown}
            sample = self._ranks.in_order([(group, where | episode.to_json()) for group, episode in firsts.items()])
            self._run.log_episodes(f"train-round-{round_number:04d}", sample)
        self._warn(round_number, metrics)
        steps = [phase.steps for phase in self._phases]
        self._display.progress(
            f"round {round_number}/{self._config.rounds}, {phase.name}: step {step}/{phase.steps}",
            done=(round_number - 1) * sum(steps) + sum(steps[:index]) + step,
            total=self._config.rounds * sum(steps),
        )

    def _warn(self, round_number: int, metrics: StepMetrics) -> None:
        """Each trouble once a round."""
        for name, own in metrics.items():
            first = self._first_entropy.setdefault(name, own["entropy"]) if "entropy" in own else 0.0
            for trouble, words in diagnose(own, first):
                if self._ranks.leads and (round_number, name, trouble) not in self._warned:
                    self._warned.add((round_number, name, trouble))
                    log.warning("warning: round %d, %s: %s", round_number, name, words)

    def _end_round(self, round_number: int) -> None:
        self._saver.snapshot(round_number)
        due = round_number % self._trainer.experiment.rounds_between_evaluations == 0
        self._evaluate("round", round_number, with_matches=due)
        self._record_round(round_number)
        self._rounds_done = round_number

    def _record_round(self, round_number: int) -> None:
        if self._ranks.leads:
            self._record({"round": round_number, **round_summary(self._run.metrics, round_number)})

    def _evaluate(self, stage: str, round_number: int, with_matches: bool = True) -> None:
        self._display.status(f"evaluating against {self._evaluator.opponent}")
        self._report(stage, round_number, *self._evaluator.evaluate(stage, round_number, with_matches))

    def _report(self, stage: str, round_number: int, rows: list[Row], episodes: list[Row]) -> None:
        where = {"stage": stage, "round": round_number}
        self._run.log(rows)
        self._run.log_episodes(episodes_name(stage, round_number), (where | episode for episode in episodes))
        if self._ranks.leads:
            metrics = self._run.metrics
            self._display.stage(rows, round_summary(metrics, round_number))
            write_json(self._run.path / "league.json", self._trainer.matchmaker.league.to_json())
            write_report(self._run, metrics)

    def _restore(self, tasks: int) -> int:
        """How many tasks lie behind the last whole checkpoint."""
        if (state := self._saver.restore(tasks)) is None:
            return 0
        self._rounds_done, self._first_entropy = state["rounds_done"], state["first_entropy"]
        self._evaluator.load(state)
        self._display.say(
            f"Continuing from the last checkpoint, with {self._rounds_done} of {self._config.rounds} rounds done"
        )
        return state["position"]
