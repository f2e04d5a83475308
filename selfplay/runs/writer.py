"""Writes a run folder, under a lock that one process holds."""

import json
import logging
import math
import platform
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from fnmatch import fnmatch
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4

import yaml
from filelock import FileLock, Timeout

from selfplay.core.completions import Completion
from selfplay.core.game import Game
from selfplay.runs.completion_writer import CompletionWriter
from selfplay.runs.completions import FOLDER as COMPLETIONS
from selfplay.runs.completions import TRAINING
from selfplay.runs.files import flush_to_disk, write_json, write_text
from selfplay.runs.fingerprints import code_digests, environment_digests, scoring_code
from selfplay.runs.folder import FORMAT_VERSION, FROM_ENVIRONMENT, Row, RunFolder, flat
from selfplay.runs.identity import check_same_experiment, corrections
from selfplay.runs.logs import OUTDATED, rewind_log
from selfplay.runs.migrations import bare_run
from selfplay.runs.places import places_of, spelt_like
from selfplay.runs.records import records_file, records_name
from selfplay.support.errors import Interrupted, SelfplayError
from selfplay.support.secrets import as_written, from_environment, hidden, hidden_in

log = logging.getLogger(__name__)

_LIBRARIES = ("selfplay", "torch", "transformers", "peft", "accelerate", "hydra-core")


class RunWriter(RunFolder):
    @cached_property
    def _completions(self) -> CompletionWriter:
        return CompletionWriter(self.path, self.config()["keep_completions_mb"], self.info()["reward_components"])

    def log(self, rows: Iterable[Row], name: str = "metrics.jsonl") -> None:
        if lines := "".join(json.dumps(hidden_in(row)) + "\n" for row in rows):
            (self.path / name).parent.mkdir(exist_ok=True)
            with (self.path / name).open("a", encoding="utf-8", newline="\n") as file:
                file.write(lines)

    def outdate(self, stages: Iterable[tuple[str, int]]) -> None:
        for name in ("metrics.jsonl", *(records_file(*stage) for stage in stages)):
            self.log([OUTDATED], name)
        self._completions.outdate()

    def log_completions(self, position: Row, matches: Sequence[Sequence[Completion]]) -> None:
        """Keep every reply of a step, or of a held-out stage, which is one whose `position` has no step."""
        if matches:
            stage = records_name(position["stage"], position["round"]) + ("-phase" if "phase" in position else "")
            if "phase" in position and "step" not in position:  # no figure of the round counts these matches
                position = position | {"stage": "phase"}
            self._completions.add(TRAINING if "step" in position else stage, position, matches)
            self._hold_to_cap()

    def _hold_to_cap(self) -> None:
        if not self._completions.is_over_cap:
            return
        info = self.info()
        if not info.get("completions_removed"):
            log.warning("warning: the completions have filled keep_completions_mb, so the oldest are removed")
            self.note(completions_removed=True)
        self._completions.trim({records_name("round", best["round"]) for best in info.get("best", {}).values()})

    def log_episodes(self, name: str, rows: Iterable[Row]) -> None:
        self.log(rows, f"episodes/{name}.jsonl")

    def note(self, **entries: Any) -> None:
        write_json(self.path / "run.json", self.info() | entries)

    def note_command_line(self, words: Sequence[str]) -> None:
        """Keep the words that began the run, and not those that continue it."""
        if not self.has_begun:
            self.note(command_line=list(words))

    def note_starts(self, folders: Mapping[str, Path | None]) -> None:
        """Record the snapshot from which each policy starts, since a bare run stands for others as it goes on."""
        starts = {policy: str(folder.resolve()) for policy, folder in folders.items() if folder}
        if not self.has_begun:
            self.note(started_from=starts)

    def hold_to_revision(self, revision: str | None, own: Mapping[str, str | None] = {}) -> None:
        """Record the commits of `model` and the policies' `own`, and refuse others: the adapters belong to them."""
        loaded = {"model": revision} | {f"policies.{name}.model": commit for name, commit in own.items()}
        for section, recorded in self.revisions().items():
            if loaded.get(section) != recorded and (self.path / "checkpoints").exists():
                raise SelfplayError(
                    f"the model has changed on the hub since {self.path} began; "
                    f"go on with {section}.revision={recorded}"
                )
        self.note(model_revision=revision, policy_revisions={name: commit for name, commit in own.items() if commit})

    def log_sizes(self) -> dict[str, int]:
        """Return how far each log has come, made durable so that a checkpoint can rely on it."""
        for file in self._logs():
            flush_to_disk(file)
        sizes = {file.relative_to(self.path).as_posix(): file.stat().st_size for file in self._logs()}
        return sizes | ({COMPLETIONS: count} if (count := self._completions.seal()) else {})

    def rewind(self, sizes: Mapping[str, int]) -> bool:
        """Cut off what was logged after a checkpoint, since it is about to be logged again.

        Return whether a log was damaged or missing, in which case the checkpoint's `sizes` no longer hold.
        """
        sizes = dict(sizes)
        self._completions.rewind(sizes.pop(COMPLETIONS, 0))
        present = [file.relative_to(self.path).as_posix() for file in self._logs()]
        missing = [name for name in sizes if name not in present and not fnmatch(name, "episodes/*-round-*")]
        for name in missing:  # old episodes are pruned after the checkpoint that lists them
            log.warning("warning: %s is missing; the run goes on without what it held", self.path / name)
        repaired = bool(missing)
        for name in present:
            if sizes.get(name):
                repaired |= rewind_log(self.path, name, sizes[name])
            else:
                (self.path / name).unlink()
        return repaired

    def _logs(self) -> list[Path]:
        return [
            *self.path.glob("metrics.jsonl"),
            *self.path.glob("matches.jsonl"),
            *sorted(self.path.glob("episodes/*.jsonl")),
            *sorted(self.path.glob("held_out/*.jsonl")),
        ]


class Onlooker(RunWriter):
    """The writer of every rank but the main one. It writes nothing."""

    def log(self, rows: Iterable[Row], name: str = "") -> None: ...

    def outdate(self, stages: Iterable[tuple[str, int]]) -> None: ...

    def log_completions(self, position: Row, matches: Sequence[Sequence[Completion]]) -> None: ...

    def note(self, **entries: Any) -> None: ...

    def rewind(self, sizes: Mapping[str, int]) -> bool:
        return False


def is_finished(
    run: RunFolder, command: str, config: Mapping[str, Any], game: Game, defaults: Mapping[str, Any] = {}
) -> bool:
    if not (run.path / "run.json").exists() or run.info()["status"] != "finished":
        return False
    check_same_experiment(run, command, config, game, defaults)
    return config.get("rounds", 0) == run.info().get("rounds_done", 0)


def note_failure(path: Path, command: str, error: Exception) -> None:
    """Record a job that failed before it could open its folder."""
    if not any(path.glob("*")):
        with suppress(OSError):
            entries = {"format_version": FORMAT_VERSION, "command": command, **ending_of(error)}
            write_json(path / "run.json", entries)


@contextmanager
def open_run(
    path: Path, command: str, config: Mapping[str, Any], game: Game, defaults: Mapping[str, Any] = {}
) -> Iterator[RunWriter]:
    """Lock the folder, refuse it if it holds something else, and record how the run ends."""
    run = RunWriter(path.expanduser())
    try:
        if not (run.path / "run.json").exists() and any(run.path.glob("[!.]*")):
            raise SelfplayError(f"run_dir={path} is neither empty nor a run folder; choose another")
        run.path.mkdir(parents=True, exist_ok=True)
        with FileLock(run.path / ".lock", timeout=0):
            _begin(run, command, config, game, defaults)
            try:
                yield run
            except BaseException as error:
                with suppress(OSError):
                    run.note(**ending_of(error))
                raise
            run.note(status="finished")
    except Timeout:
        raise SelfplayError(f"run_dir={path} is in use by another process") from None
    except OSError as error:
        raise SelfplayError(f"the run in {path} cannot go on: {error}. Its checkpoints are untouched.") from None


def ending_of(error: BaseException) -> dict[str, str]:
    """Return what `run.json` says of a run that this has ended."""
    stopped = isinstance(error, Interrupted | KeyboardInterrupt)
    return {"status": "interrupted"} if stopped else {"status": "failed", "error": hidden(str(error))}


def _begin(run: RunWriter, command: str, config: Mapping[str, Any], game: Game, defaults: Mapping[str, Any]) -> None:
    info = run.info() if (run.path / "run.json").exists() else {}
    written, scoring = dict(config), scoring_code(config["env"])
    if info and run.has_begun:
        check_same_experiment(run, command, config, game, defaults)
        written = spelt_like(run.config(), run, config)  # so that seeds of one sweep keep one config
        warnings = list(corrections(info, config, code_digests(config, written), game))
        if not warnings and info.get("scoring_code", scoring) != scoring:
            warnings = [
                f"a file that the game or its reward reads was changed after round {info.get('rounds_done', 0)}"
            ]
        for warning in warnings:
            log.warning("warning: %s", warning)
            info["warnings"] = [*info.get("warnings", ()), warning]
    info.pop("error", None)
    info |= {
        "format_version": FORMAT_VERSION,
        "id": info.get("id") or uuid4().hex[:12],
        "command": command,
        "status": "running",
        "started": info.get("started") or datetime.now().astimezone().isoformat(timespec="seconds"),
        "setting": hidden(game.setting),
        "game_version": game.version,
        "bare_run": bare_run(info) if run.has_begun else "best",
        "headline": game.headline,
        "headline_play": game.headline_play,
        "verdict_metrics": {policy: list(names) for policy, names in game.verdict_metrics.items()},
        "own_measures": dict(game.own_measures),
        "return_range": game.return_range if game.bounded and all(map(math.isfinite, game.return_range)) else None,
        "lower_is_better": {policy: list(names) for policy, names in game.lower_is_better.items()},
        "policies": dict(game.policies),
        "one_role": game.has_one_role,
        "reward_components": game.reward_components,
        "reward_weights": dict(game.weights),
        "keeps_completions": game.keeps_completions,
        **({"uses_tools": True} if game.uses_tools else {}),
        **({"rows_set_aside": game.rows_set_aside} if game.rows_set_aside else {}),
        "code": code_digests(config, written),
        "places": places_of(run, config, written, game.all_bots),
        "scoring_code": scoring,
        **({"environment": digests} if (digests := environment_digests(config)) else {}),
        "commit": _commit(),
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}},
    }
    write_json(run.path / "run.json", info)
    write_text(run.path / "config.yaml", yaml.safe_dump(_as_stored(written), sort_keys=False))


def _as_stored(config: Mapping[str, Any]) -> dict[str, Any]:
    keys = [key for key, value in flat(config) if from_environment(value)]
    return ({FROM_ENVIRONMENT: keys} if keys else {}) | as_written(config)


def _commit() -> str | None:
    """Return the commit of this code, if it runs from a checkout."""
    root = Path(__file__).parents[2]
    if (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            describe = ["git", "describe", "--always", "--dirty"]
            return subprocess.run(describe, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
    return None
