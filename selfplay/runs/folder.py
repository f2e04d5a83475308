"""Reads a run folder: its config, status, metrics, episodes and adapters."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import yaml
from filelock import FileLock
from pydantic import ConfigDict

from selfplay.config.commands import EvaluateConfig, TrainConfig
from selfplay.config.nested import defaults_of, leaves, merged
from selfplay.config.sections import SHARED, AlgorithmConfig, ScheduleConfig
from selfplay.core.options import Options
from selfplay.runs.files import absolute, exists
from selfplay.runs.logs import OUTDATED, read_rows
from selfplay.runs.logs import Row as Row
from selfplay.runs.migrations import upgrade_config
from selfplay.runs.usage import Usage, read_usage
from selfplay.support.errors import SelfplayError, unknown
from selfplay.support.secrets import REFERENCE, FromEnvironment, map_keyed_strings

log = logging.getLogger(__name__)

Callback = Callable[[Row], object]
"""Receives each row of `metrics.jsonl` as it is written. Returning True ends the run after this round."""

FORMAT_VERSION = 1
FROM_ENVIRONMENT = "from_environment"
"""In `config.yaml` it lists the keys in which `${oc.env:NAME}` stands for a value, and is not just text."""
_LAST_KEYS = {"keep_checkpoints", "keep_snapshots", "keep_episode_rounds"}
"""Every release writes these near the end of a training run's config, with only operational keys after them."""


class _Info(Options):
    """Every `run.json` has these, even that of a job which failed at once."""

    model_config = ConfigDict(extra="ignore")

    command: str
    status: str
    error: str = ""
    started: str = ""
    command_line: tuple[str, ...] = ()


class _Best(Options):
    model_config = ConfigDict(extra="ignore")

    round: int
    stage: Literal["start"] | None = None


class _Place(Options):
    given: str
    path: str
    from_run_folder: str
    fingerprint: str | None


class _BegunInfo(_Info):
    id: str
    setting: str
    game_version: int
    headline: str
    policies: dict[str, str]
    reward_components: list[str]
    rounds_done: int = 0
    best: Mapping[str, _Best] = {}
    lower_is_better: Mapping[str, list[str]] = {}
    verdict_metrics: Mapping[str, list[str]] = {}
    own_measures: Mapping[str, str] = {}
    headline_play: str = ""
    return_range: tuple[float, float] | None = None
    rows_set_aside: int = 0
    reward_weights: Mapping[str, float] = {}
    code: Mapping[str, str] = {}
    environment: Mapping[str, str] = {}
    places: Mapping[str, _Place] = {}
    policy_revisions: Mapping[str, str] = {}
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class RunFolder:
    """A run. It can be passed wherever a path can."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__

    def status(self) -> str:
        """Return `running`, `finished`, `interrupted` or `failed`, or `killed` if its process left without a word."""
        if (status := self.info()["status"]) == "running":
            with suppress(OSError), FileLock(self.path / ".lock", timeout=0):  # a time-out is an OSError
                return "killed"
        return status

    def info(self) -> dict[str, Any]:
        """Return the contents of `run.json`."""
        info = self.read_json("run.json")
        if not isinstance(version := info.get("format_version"), int):
            raise SelfplayError(f"{self.path / 'run.json'} has no format_version, so this is no selfplay run folder")
        if version > FORMAT_VERSION:
            raise SelfplayError(
                f"{self.path} has run-folder format {version}; this selfplay reads up to {FORMAT_VERSION}. Upgrade it."
            )
        try:
            (_BegunInfo if self.has_begun or (self.path / "config.yaml").exists() else _Info).read(info)
        except SelfplayError as error:
            raise SelfplayError(
                f"{self.path / 'run.json'} is damaged: {str(error).replace(chr(10), '; '):.300}"
            ) from None
        return info

    def config(self) -> dict[str, Any]:
        """Return the stored config. A key that it lacks, being older than the key, has the typed config's default."""
        stored = self._read("config.yaml", lambda text: json.loads(_yaml_as_json(text)))
        if isinstance(keys := stored.pop(FROM_ENVIRONMENT, None), list):
            stored = _with_references_marked(stored, keys)
        defaults = defaults_of(EvaluateConfig if self.info().get("command") == "evaluate" else TrainConfig)
        if "algorithm" in defaults:
            if not stored.keys() & _LAST_KEYS:  # what is gone would silently take its default
                raise SelfplayError(f"{self.path / 'config.yaml'} is cut short: its last keys are missing")
            defaults |= {"algorithm": defaults_of(AlgorithmConfig), "schedule": defaults_of(ScheduleConfig)}
        for key, default in defaults.items():
            if isinstance(default, dict) and not isinstance(stored.get(key, {}), dict):
                raise SelfplayError(f"cannot read {self.path / 'config.yaml'}: `{key}` is no mapping")
        upgrade_config(stored)
        return merged(defaults, stored)

    @property
    def has_begun(self) -> bool:
        """A run that failed before it recorded anything, say on a misspelt model, does not claim its folder."""
        return any((self.path / name).exists() for name in ("metrics.jsonl", "checkpoints"))

    @property
    def is_stored(self) -> bool:
        """Whether a run got as far as its config. One that has begun and lost that file is damaged, not new."""
        return self.has_begun or all((self.path / name).exists() for name in ("run.json", "config.yaml"))

    @property
    def metrics(self) -> list[Row]:
        """Read every row of `metrics.jsonl`, but for figures that have been measured again since."""
        if not (file := self.path / "metrics.jsonl").exists() and any(self.path.glob("episodes/eval-*")):
            log.warning("warning: %s is missing", file)
        return _current(read_rows(file), is_of_the_game)

    @property
    def usage(self) -> Usage:
        """Sum each endpoint's calls and tokens over all ranks and resumes."""
        return read_usage(self.path)

    def episodes(self, name: str = "*") -> Iterator[Row]:
        for file in sorted((self.path / "episodes").glob(f"{name}.jsonl")):
            yield from read_rows(file)

    def records(self, name: str = "*") -> Iterator[Row]:
        """Yield the record of each held-out match, of all stages or of one such as `start` or `round-0003`."""
        for file in sorted((self.path / "held_out").glob(f"{name}.jsonl")):
            yield from _current(read_rows(file), lambda record: record.get("split") in ("test", "validation"))

    def snapshot_folder(self, snapshot: int | str) -> Path:
        return self.path / "snapshots" / ("warm_start" if snapshot == 0 else str(snapshot))

    def snapshot_rounds(self) -> list[int]:
        """List the rounds whose snapshots are kept, the warm start being 0."""
        names = [path.name.replace("warm_start", "0") for path in self.path.glob("snapshots/*") if path.is_dir()]
        done = self.info().get("rounds_done", -1)
        return sorted(int(name) for name in names if name.isdecimal() and int(name) <= done)

    def learners(self) -> list[str]:
        return sorted(folder.name for folder in self.path.glob("adapters/[!.]*"))

    def own_bases(self) -> list[str]:
        """List the policies that name a base model of their own."""
        policies = self.config().get("policies", {})
        return [name for name, policy in policies.items() if isinstance(policy.get("model"), Mapping)]

    def revisions(self) -> dict[str, str]:
        """Return the commit of each base model from the hub, by the config's section that names the model."""
        info = self.info()
        common = {"model": info["model_revision"]} if info.get("model_revision") else {}
        own = info.get("policy_revisions", {})
        return common | {f"policies.{name}.model": own[name] for name in self.own_bases() if name in own}

    def only_policy(self, how: str = "") -> str:
        if len(names := self.learners()) != 1:
            raise SelfplayError(f"name one of the run's policies{how}. It has: {', '.join(names) or 'none'}")
        return names[0]

    def handed_over(self, policy: str, snapshot: str | None = None) -> Path:
        """Find the adapter that `RUN` or `RUN@snapshot` names: by default the best on validation, if it had any."""
        has_best = {policy, SHARED} & self.info().get("best", {}).keys()
        return self.adapter_folder(policy, "best" if snapshot is None and has_best else snapshot)

    def adapter_folder(self, policy: str, snapshot: int | str | None = None) -> Path:
        """Find a policy's latest adapter, or the one at `start`, `warm_start`, a round, or `best` on validation."""
        folder = self.path / "adapters"
        policy = SHARED if (folder / SHARED).is_dir() else policy
        best = self.info().get("best", {}).get(policy)
        kept = [path.name for path in self.path.glob("snapshots/[!.]*")]
        if snapshot == "best" and best:
            snapshot = best.get("stage", best["round"])
        if snapshot == "start" and "start" not in kept and not self._was_warm_started():
            snapshot = 0
        if snapshot not in (None, "last"):
            folder = self.snapshot_folder(0 if snapshot == "0" else snapshot)
            if str(snapshot) not in (*kept, "0"):
                raise SelfplayError(unknown("snapshot", snapshot, [*kept, "last", "best"] if best else [*kept, "last"]))
        if not (folder / policy).is_dir():
            present = ", ".join(sorted(path.name for path in folder.glob("[!.]*"))) or "none"
            raise SelfplayError(f"{folder} has no adapter for the policy '{policy}'; it has: {present}")
        return folder / policy

    def _was_warm_started(self) -> bool:
        return any(row["stage"] == "warm_start" for row in self.metrics)

    def read_json(self, name: str) -> dict[str, Any]:
        return self._read(name, json.loads)

    def _read(self, name: str, parse: Any) -> dict[str, Any]:
        try:
            value = parse((self.path / name).read_bytes())
        except (OSError, TypeError, ValueError, RecursionError, yaml.YAMLError) as error:
            raise SelfplayError(f"cannot read {self.path / name}: {error}") from None
        if not isinstance(value, dict):
            raise SelfplayError(f"cannot read {self.path / name}: it holds no mapping")
        return value


@lru_cache(maxsize=64)  # a command reads the same config dozens of times
def _yaml_as_json(text: bytes) -> str:
    """Through JSON, because YAML's bytes and sets would pass for strings and lists only after they were checked."""
    return json.dumps(yaml.safe_load(text))


def is_of_the_game(row: Row) -> bool:
    """Tell a held-out figure of the game's own from a hook's, and from the rows of training."""
    return row["kind"] in ("eval", "phase") and "hook" not in row


def _current(rows: Iterable[Row], is_outdated: Callable[[Row], bool]) -> list[Row]:
    """Drop the rows that a later `OUTDATED` line cancels, since logs are append-only."""
    kept: list[Row] = []
    for row in rows:
        if row == OUTDATED:
            kept = [earlier for earlier in kept if not is_outdated(earlier)]
        else:
            kept.append(row)
    return kept


def _with_references_marked(config: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    prefixes = tuple(f"{key}." for key in keys)  # a key also covers the items of its list

    def mark(key: str, text: str) -> str:
        return FromEnvironment(text) if REFERENCE in text and f"{key}.".startswith(prefixes) else text

    return map_keyed_strings(config, mark)


def names_a_run(spec: str) -> bool:
    """Say whether the text is `DIR` or `DIR@snapshot` for a run folder."""
    with suppress(OSError, ValueError, RuntimeError):
        return (run_and_snapshot(spec)[0] / "run.json").is_file()
    return False


def run_holding(adapter: Path) -> RunFolder | None:
    """Return the run that saved this adapter, if the adapter still lies there."""
    for above in absolute(adapter).parents[:3]:
        if above.name in ("adapters", "snapshots", "checkpoints") and exists(above.parent / "run.json"):
            return RunFolder(above.parent)
    return None


def run_and_snapshot(spec: str) -> tuple[Path, str | None]:
    """Split `DIR` or `DIR@snapshot`."""
    folder, at, snapshot = spec.rpartition("@")
    path = Path(spec).expanduser()
    return (Path(folder).expanduser(), snapshot) if at and not path.exists() else (path, None)


def flat(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((".".join(map(str, key)), value) for key, value in leaves(values))
