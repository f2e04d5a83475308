"""Saves and restores checkpoints, snapshots and the latest adapters. Only the leader writes."""

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from selfplay.core.plugins import load_states, states_of
from selfplay.runs.checkpoints import Checkpoints
from selfplay.runs.files import whole_folder, write_json
from selfplay.runs.folder import Row
from selfplay.runs.writer import RunWriter
from selfplay.support.errors import SelfplayError
from selfplay.training.trainer import Trainer


class ResumePoint(NamedTuple):
    """A copy of the state that sampling can change, so that a failed task can be saved as never begun."""

    state: Row
    plugins: dict[str, Any]
    memo: list[Any] | dict[str, list[Any]]


class Saver:
    def __init__(self, trainer: Trainer, run: RunWriter) -> None:
        self._trainer, self._ranks, self._config = trainer, trainer.ranks, trainer.experiment.config
        self._run = run
        self._checkpoints = Checkpoints(run.path, self._config.keep_checkpoints)

    def save_snapshot(self, round_number: int | str) -> None:
        self._export(self._run.snapshot_folder(round_number))
        self._ranks.gather(None)  # every rank may now seat it

    def resume_point(self, state: Row) -> ResumePoint:
        trainer = self._trainer
        memo = trainer.adapters.memo_json() if trainer.adapters else []
        copied = json.loads(json.dumps(state | trainer.matchmaker.to_json()))
        return ResumePoint(copied, states_of(trainer.experiment.plugins), memo)

    def save(self, point: ResumePoint) -> None:
        """Write a checkpoint of `point`. No policy may have been updated since, and nothing logged."""
        trainer = self._trainer
        writers = {name: policy.checkpoint() for name, policy in trainer.policies.items()}
        memos, plugins = self._ranks.gather(point.memo), self._ranks.gather(point.plugins)
        if not self._ranks.leads:
            return
        state = point.state | {"plugins": plugins, "frozen": trainer.frozen_versions, "logs": self._run.log_sizes()}
        with self._checkpoints.new(point.state["position"]) as folder:
            for name, write in writers.items():
                write(folder / "policies" / name)
            (folder / "memo.json").write_text(json.dumps(memos))
            (folder / "state.json").write_text(json.dumps(state))
        self._export_latest(state)

    def restore(self, tasks: int) -> Row | None:
        """Load the last complete checkpoint and return its state, or None if the run starts afresh."""
        trainer, run = self._trainer, self._run
        name = self._ranks.from_leader(self._latest() if self._ranks.leads else None)
        if name is None:
            run.rewind({})
            return None
        folder = run.path / "checkpoints" / name
        state = json.loads((folder / "state.json").read_bytes())
        # Earlier releases stored only the position, which `tasks` bounds unless the schedule adapts.
        is_past = state["rounds_begun"] > self._config.rounds if "rounds_begun" in state else state["position"] > tasks
        if is_past:
            raise SelfplayError(f"rounds={self._config.rounds}, but {run.path} is already past that round")
        for key, versions in trainer.frozen_versions.items():
            if versions != state["frozen"][key]:
                raise SelfplayError(f"players.{key} has other weights than when {run.path} was last saved")
        for name, policy in trainer.policies.items():
            policy.load(folder / "policies" / name)
        trainer.matchmaker.load(state)
        plugins = state.get("plugins", [{}])
        load_states(trainer.experiment.plugins, plugins[self._ranks.rank % len(plugins)])
        if trainer.adapters:
            memos = json.loads((folder / "memo.json").read_bytes())
            trainer.adapters.load_memo(memos[self._ranks.rank % len(memos)])
        self._ranks.gather(None)  # all have read it before anything is removed
        if self._ranks.from_leader(run.rewind(state["logs"])):
            self.save(self.resume_point(state))  # with the logs' new sizes
        elif self._ranks.leads:
            self._export_latest(state)
        return state

    def _latest(self) -> str | None:
        folder = self._checkpoints.latest()
        if folder is None and (self._run.path / "adapters").exists():
            raise SelfplayError(f"{self._run.path} has adapters but no checkpoint to go on from; use another run_dir")
        return folder.name if folder else None

    def _export(self, path: Path) -> None:
        if self._ranks.leads:
            with whole_folder(path) as folder:
                for name, policy in self._trainer.policies.items():
                    policy.export(folder / name)

    def _export_latest(self, state: Row) -> None:
        self._export(self._run.path / "adapters")
        write_json(self._run.path / "league.json", state["league"])
        self._run.note(rounds_done=state["rounds_done"], best=state["best"])
        self._prune(state["rounds_done"])

    def _prune(self, rounds_done: int) -> None:
        """Remove old episodes and snapshots, but no snapshot that a kept checkpoint would need."""
        config, run = self._config, self._run
        for file in run.path.glob("episodes/*-round-*.jsonl"):
            if int(file.stem.rpartition("-")[2]) <= rounds_done - config.keep_episode_rounds:
                file.unlink()
        needed = {number for state in self._checkpoints.states() for number in _needed_snapshots(state)}
        for number in range(1, rounds_done - config.keep_snapshots + 1):
            if number not in needed:
                shutil.rmtree(run.snapshot_folder(number), ignore_errors=True)


def _needed_snapshots(state: Row) -> set[int]:
    return {state["rounds_done"], *state["league"]["pool"], *(best["round"] for best in state["best"].values())}
