"""A run folder, for the one process that writes it."""

import json
import os
import platform
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4

import yaml
from filelock import FileLock, Timeout

from selfplay.config import is_operational
from selfplay.core.errors import Interrupted, SelfplayError
from selfplay.core.game import Game
from selfplay.runs.files import flush_to_disk, write_json, write_text
from selfplay.runs.folder import FORMAT_VERSION, Row, RunFolder, flat

_LIBRARIES = ("selfplay", "torch", "transformers", "peft", "accelerate", "hydra-core")


class RunWriter(RunFolder):
    def log(self, rows: Iterable[Row], name: str = "metrics.jsonl") -> None:
        if lines := "".join(json.dumps(row) + "\n" for row in rows):
            (self.path / name).parent.mkdir(exist_ok=True)
            with (self.path / name).open("a", encoding="utf-8") as file:
                file.write(lines)

    def log_episodes(self, name: str, rows: Iterable[Row]) -> None:
        self.log(rows, f"episodes/{name}.jsonl")

    def note(self, **entries: Any) -> None:
        write_json(self.path / "run.json", self.info() | entries)

    def hold_to_revision(self, revision: str | None) -> None:
        """Record the model's commit, and refuse to go on with another: the adapters belong to it."""
        recorded = self.info().get("model_revision")
        if recorded not in (None, revision) and (self.path / "checkpoints").exists():
            raise SelfplayError(
                f"the model has changed on the hub since {self.path} began; go on with model.revision={recorded}"
            )
        self.note(model_revision=revision)

    def log_sizes(self) -> dict[str, int]:
        """How far each log has come, made durable so that a checkpoint can rely on it."""
        for file in self._logs():
            flush_to_disk(file)
        return {file.relative_to(self.path).as_posix(): file.stat().st_size for file in self._logs()}

    def rewind(self, sizes: Mapping[str, int]) -> None:
        """Cut off what was logged after a checkpoint, because it is about to be logged again."""
        for file in self._logs():
            if size := sizes.get(file.relative_to(self.path).as_posix()):
                os.truncate(file, min(size, file.stat().st_size))
            else:
                file.unlink()

    def _logs(self) -> list[Path]:
        return [
            *self.path.glob("metrics.jsonl"),
            *self.path.glob("matches.jsonl"),
            *sorted(self.path.glob("episodes/*.jsonl")),
        ]


class Onlooker(RunWriter):
    """The run folder for a rank that does not lead."""

    def log(self, rows: Iterable[Row], name: str = "") -> None: ...

    def note(self, **entries: Any) -> None: ...

    def rewind(self, sizes: Mapping[str, int]) -> None: ...


def is_finished(run: RunFolder, command: str, config: Mapping[str, Any], game: Game) -> bool:
    if not (run.path / "run.json").exists() or run.info()["status"] != "finished":
        return False
    _check_same_experiment(run, command, config, game)
    return config.get("rounds", 0) == run.info().get("rounds_done", 0)


def note_failure(path: Path, command: str, error: Exception) -> None:
    """For a job that failed before it could open its folder."""
    if not any(path.glob("*")):
        with suppress(OSError):
            entries = {"format_version": FORMAT_VERSION, "command": command, "status": "failed", "error": str(error)}
            write_json(path / "run.json", entries)


@contextmanager
def open_run(path: Path, command: str, config: Mapping[str, Any], game: Game) -> Iterator[RunWriter]:
    """Lock the folder, refuse it if it holds something else, and record how the run ends."""
    run = RunWriter(path.expanduser())
    try:
        if not (run.path / "run.json").exists() and any(_foreign(entry) for entry in run.path.glob("*")):
            raise SelfplayError(f"run_dir={path} is neither empty nor a run folder; choose another")
        run.path.mkdir(parents=True, exist_ok=True)
        with FileLock(run.path / ".lock", timeout=0):
            _begin(run, command, config, game)
            try:
                yield run
            except BaseException as error:
                with suppress(OSError):
                    if isinstance(error, Interrupted | KeyboardInterrupt):
                        run.note(status="interrupted")
                    else:
                        run.note(status="failed", error=str(error))
                raise
            run.note(status="finished")
    except Timeout:
        raise SelfplayError(f"run_dir={path} is in use by another process") from None
    except OSError as error:
        raise SelfplayError(f"the run in {path} cannot go on: {error}. Its checkpoints are untouched.") from None


def _foreign(entry: Path) -> bool:
    return not entry.name.startswith(".")


def _begin(run: RunWriter, command: str, config: Mapping[str, Any], game: Game) -> None:
    info = run.info() if (run.path / "run.json").exists() else {}
    # A run that failed before it recorded anything, say on a misspelt model, does not claim its folder.
    if info and any((run.path / name).exists() for name in ("metrics.jsonl", "checkpoints")):
        _check_same_experiment(run, command, config, game)
    info.pop("error", None)
    info |= {
        "format_version": FORMAT_VERSION,
        "id": info.get("id") or uuid4().hex[:12],
        "command": command,
        "status": "running",
        "setting": game.setting,
        "game_version": game.version,
        "headline": game.headline,
        "policies": dict(game.policies),
        "reward_components": game.reward_components,
        "commit": _commit(),
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}},
    }
    write_json(run.path / "run.json", info)
    write_text(run.path / "config.yaml", yaml.safe_dump(dict(config), sort_keys=False))


def _check_same_experiment(run: RunFolder, command: str, config: Mapping[str, Any], game: Game) -> None:
    info = run.info()
    if info["command"] != command:
        raise SelfplayError(f"run_dir={run.path} holds the results of `{info['command']}`; choose another folder")
    old, new = dict(flat(run.config())), dict(flat(config))
    if new["model.revision"] in (None, info.get("model_revision")):  # `hold_to_revision` checks what it stands for
        new["model.revision"] = old["model.revision"]
    changed = [
        f"  {key}: was {old.get(key)}, now {new.get(key)}"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key) and not is_operational(key)
    ]
    if not changed and info["game_version"] != game.version:
        changed = [f"  the game's version: was {info['game_version']}, now {game.version}"]
    if not changed and info["setting"] != game.setting:  # as when a file of tasks has been edited
        changed = [f"  the game: was '{info['setting']}', now '{game.setting}'"]
    if changed:
        shown = changed if len(changed) <= 12 else [*changed[:12], f"  and {len(changed) - 12} more"]
        raise SelfplayError("\n".join([f"run_dir={run.path} holds a different experiment:", *shown]))
    if config.get("rounds", 0) < info.get("rounds_done", 0):
        raise SelfplayError(f"rounds={config['rounds']}, but {run.path} has already finished {info['rounds_done']}")


def _commit() -> str | None:
    """The commit of this code, if it runs from a checkout."""
    root = Path(__file__).parents[2]
    if (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            describe = ["git", "describe", "--always", "--dirty"]
            return subprocess.run(describe, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
    return None
