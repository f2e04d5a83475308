"""Parses the value of `players.<name>=`, without loading a model."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from selfplay.arena.seating import lineup_keys
from selfplay.config.commands import CommandConfig
from selfplay.config.sections import SHARED, SMALL_MODELS, ModelConfig
from selfplay.core.game import Game
from selfplay.core.plugins import is_code
from selfplay.players.lookup import LOOKUP_FILE
from selfplay.players.measured import Measured, measured_in_folder, measured_in_run, other_model, own_bases
from selfplay.players.tabular import PARAMETERS_FILE
from selfplay.runs.folder import RunFolder, run_and_snapshot, run_holding
from selfplay.support.errors import SelfplayError, unknown

NETWORK_FILE = "network.safetensors"
SMALL_FILES = (PARAMETERS_FILE, NETWORK_FILE, LOOKUP_FILE)
"""The weights files of the policies that are not language models."""
_REMOTE = re.compile(r"openai:(?P<model>[^@]+?)(@(?P<url>https?://[^/\s]\S*?))?(\+(?P<key>[A-Z][A-Z0-9_]*))?")
_SECRET_IN_URL = re.compile(r"https?://([^/]*@|.*\?)")
_RUN_FOLDER = "a run folder (DIR, DIR@warm_start, DIR@3, DIR@best)"
_OTHER_KINDS = ("file.py:bot", "base", "hf:ID", "openai:MODEL@URL", "an adapter folder", _RUN_FOLDER)


class ModelSource(NamedTuple):
    model: ModelConfig
    adapters: Mapping[str, Path]
    """The adapter folder for each policy; none for a bare model."""
    trained_on: str | None = None
    sampling: Mapping[str, Any] = {}
    """The sampling settings with which its run evaluated it."""
    fingerprint: str | None = None
    """The digest of its run's base weights, if they were in a local folder."""

    def check_base(self) -> None:
        if self.adapters:
            Measured(self.model, self.sampling, self.fingerprint).check(next(iter(self.adapters.values())))


class SmallSource(NamedTuple):
    """Policies that are no language model."""

    folders: Mapping[str, Path]


class RemoteSource(NamedTuple):
    model: str
    url: str | None
    """None leaves it to the client: OPENAI_BASE_URL, or OpenAI's own."""
    key_variable: str | None = None

    def __str__(self) -> str:
        return f"openai:{self.model}" + (f"@{self.url}" if self.url else "")


Source = str | ModelSource | SmallSource | RemoteSource
"""A string is a bot's name."""


def sources_for(config: CommandConfig, game: Game, players: Mapping[str, str]) -> dict[str, Source]:
    return read_sources(game, players, config.model, own_bases(config))


def read_sources(
    game: Game, players: Mapping[str, str], model: ModelConfig, bases: Mapping[str, ModelConfig] = {}
) -> dict[str, Source]:
    """For a policy that has its own, `bases` stands in for `model`."""
    sources = {}
    for key, spec in players.items():
        if key not in lineup_keys(game):
            raise SelfplayError(f"players.{key}: {unknown('policy, role or seat', key, lineup_keys(game))}")
        policy = key if key in game.policy_names else game.policies.get(key)
        if _SECRET_IN_URL.search(spec):  # and so it is not repeated here
            raise SelfplayError(f"players.{key}: the URL may hold no password or query; name its key as URL+VARIABLE")
        policies = list(game.contestants) if policy is None else [policy]
        models = [bases.get(name, bases.get(SHARED, model) if name in game.contestants else model) for name in policies]
        try:
            if spec == "base":
                _check_one_base(models)
            sources[key] = _read(game, spec, policies, models[0])
        except SelfplayError as error:
            raise SelfplayError(f"players.{key}={spec}: {error}") from None
    return sources


def adapter_to_start_from(game: Game, spec: str, policy: str, model: ModelConfig) -> Path:
    try:
        source = _read(game, spec, [policy], model)
        if isinstance(source, SmallSource):
            return source.folders[policy]
        if not isinstance(source, ModelSource) or not source.adapters:
            raise SelfplayError("it must be an adapter folder or a run")
        # Moving an adapter to another model is allowed, but not by the accident of a shared name.
        if Path(source.model.name).name == Path(model.name).name:
            source._replace(model=model).check_base()
    except SelfplayError as error:
        raise SelfplayError(f"warm_start.start_from={spec}: {error}") from None
    return source.adapters[policy]


def stored_start(run_dir: Path | None, policy: str) -> Path | None:
    """Find a resumed run's earliest copy of a policy, so that it no longer needs the run that it started from."""
    if run_dir is None or not (run := RunFolder(run_dir.expanduser())).has_begun:
        return None
    folders = (run.snapshot_folder("start"), run.snapshot_folder(0), run.path / "adapters")
    return next((folder / policy for folder in folders if (folder / policy).is_dir()), None)


def run_source(run: RunFolder, snapshot: str | None, policies: list[str], model: ModelConfig) -> Source:
    return source_in_run(run, {policy: run.handed_over(policy, snapshot) for policy in policies}, model)


def source_in_run(run: RunFolder, adapters: Mapping[str, Path], model: ModelConfig) -> Source:
    if all(map(_is_small, adapters.values())):
        return SmallSource(adapters)
    measured = [measured_in_run(run, folder.name, model) for folder in adapters.values()]
    _check_one_base([each.model for each in measured])
    base, sampling, fingerprint = measured[0]
    return ModelSource(base, adapters, run.info()["setting"], sampling, fingerprint)


def _check_one_base(models: Sequence[ModelConfig]) -> None:
    if not all(map(models[0].loads_like, models)):
        raise SelfplayError("the policies have different base models, so assign a policy or a role, and not a seat")


def models_of(sources: Mapping[str, Source]) -> list[ModelConfig]:
    return [source.model for source in sources.values() if isinstance(source, ModelSource)]


def _read(game: Game, spec: str, policies: list[str], model: ModelConfig) -> Source:
    if spec in game.all_bots:
        return spec
    if is_code(spec) and not Path(spec).is_dir():
        game.bot(spec)
        return spec
    if spec == "base":
        if model.name in SMALL_MODELS:
            raise SelfplayError(f"model={model.name} has no base model; name one as hf:ID")
        return ModelSource(model, {})
    if spec.startswith("hf:"):
        return ModelSource(other_model(model, spec.removeprefix("hf:")), {})
    if spec.startswith(("openai:", "http://", "https://")):
        if not (found := _REMOTE.fullmatch(spec)):
            raise SelfplayError(
                "an endpoint is written openai:MODEL@URL, as in openai:my-model@http://127.0.0.1:8000/v1"
            )
        return RemoteSource(found["model"], found["url"], found["key"])
    path, snapshot = run_and_snapshot(spec)
    if (path / "run.json").is_file():
        return run_source(RunFolder(path), snapshot, policies, model)
    if (path / "adapter_config.json").is_file() and snapshot is None:
        if run := run_holding(path):
            return source_in_run(run, dict.fromkeys(policies, path.resolve()), model)
        base, sampling, fingerprint = measured_in_folder(path, model)
        return ModelSource(base, dict.fromkeys(policies, path), None, sampling, fingerprint)
    if _is_small(path) and snapshot is None:
        return SmallSource(dict.fromkeys(policies, path))
    if RunFolder(path).has_begun:
        raise SelfplayError(f"{path / 'run.json'} is missing")
    if snapshot is not None and not path.exists():
        raise SelfplayError(f"there is no run at {path}. `selfplay runs` lists the runs that are here")
    raise SelfplayError(unknown("player", spec, [*game.all_bots, *_OTHER_KINDS]))


def _is_small(folder: Path) -> bool:
    return any((folder / name).is_file() for name in SMALL_FILES)
