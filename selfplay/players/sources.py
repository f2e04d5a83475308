"""Reads what `players.<name>=` says, without loading anything heavy."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from selfplay.arena.seating import lineup_keys
from selfplay.config import SMALL_MODELS, ModelConfig
from selfplay.core.errors import SelfplayError, unknown
from selfplay.core.game import Game
from selfplay.core.plugins import is_code
from selfplay.players.lookup import LOOKUP_FILE
from selfplay.players.tabular import PARAMETERS_FILE
from selfplay.runs.folder import RunFolder, run_and_snapshot

NETWORK_FILE = "network.safetensors"
SMALL_FILES = (PARAMETERS_FILE, NETWORK_FILE, LOOKUP_FILE)
"""A policy that is no language model is one of these."""
_REMOTE = re.compile(r"openai:(?P<model>[^@]+?)(@(?P<url>https?://[^/\s]\S*?))?(\+(?P<key>[A-Z][A-Z0-9_]*))?")
_SECRET_IN_URL = re.compile(r"https?://([^/]*@|.*\?)")


class ModelSource(NamedTuple):
    model: ModelConfig
    adapters: Mapping[str, Path]
    """The adapter folder for each policy; none for a bare model."""
    trained_on: str | None = None
    sampling: Mapping[str, Any] = {}
    """How its run sampled it in evaluation, where it comes from a run."""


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


def read_sources(game: Game, players: Mapping[str, str], model: ModelConfig) -> dict[str, Source]:
    sources = {}
    for key, spec in players.items():
        if key not in lineup_keys(game):
            raise SelfplayError(f"players.{key}: {unknown('policy, role or seat', key, lineup_keys(game))}")
        policies = [key] if key in game.policy_names else [game.policies[key]] if key in game.policies else None
        if _SECRET_IN_URL.search(spec):  # and so it is not repeated here
            raise SelfplayError(f"players.{key}: the URL may hold no password or query; name its key as URL+VARIABLE")
        try:
            sources[key] = _read(game, spec, policies or list(game.contestants), model)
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
    except SelfplayError as error:
        raise SelfplayError(f"warm_start.start_from={spec}: {error}") from None
    return source.adapters[policy]


def run_source(run: RunFolder, snapshot: str | None, policies: list[str], model: ModelConfig) -> Source:
    adapters = {policy: run.adapter_folder(policy, snapshot) for policy in policies}
    if all(map(_is_small, adapters.values())):
        return SmallSource(adapters)
    config = run.config()
    overrides = config["policies"].get(adapters[policies[0]].name, {}).get("sampling", {})
    base = _other(model, config["model"]["name"], run.info().get("model_revision"))
    base = _with_template_of(ModelConfig.read(config["model"], "model"), base)
    sampling = config["sampling"] | overrides | config["evaluation"]["sampling"]
    return ModelSource(base, adapters, run.info()["setting"], sampling)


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
        return ModelSource(_other(model, spec.removeprefix("hf:")), {})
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
        return ModelSource(_base_of(path, model), dict.fromkeys(policies, path))
    if _is_small(path) and snapshot is None:
        return SmallSource(dict.fromkeys(policies, path))
    kinds = [
        *game.all_bots,
        "file.py:bot",
        "base",
        "hf:ID",
        "openai:MODEL@URL",
        "an adapter folder",
        "a run folder (DIR, DIR@warm_start, DIR@3, DIR@best)",
    ]
    raise SelfplayError(unknown("player", spec, kinds))


def _is_small(folder: Path) -> bool:
    return any((folder / name).is_file() for name in SMALL_FILES)


def _other(model: ModelConfig, name: str, revision: str | None = None) -> ModelConfig:
    if name == model.name and revision is None:
        return model
    other = model.model_copy(update={"name": name, "revision": revision})
    if name == model.name:
        return other
    return _with_template_of(ModelConfig.model_construct(name=name), other).model_copy(update={"lora_targets": None})


def _with_template_of(source: ModelConfig, model: ModelConfig) -> ModelConfig:
    return model.model_copy(update={key: value for key, value in source if key.startswith("chat_template")})


def _base_of(adapter: Path, model: ModelConfig) -> ModelConfig:
    try:
        config = json.loads((adapter / "adapter_config.json").read_bytes())
        return _other(model, str(config.get("base_model_name_or_path") or model.name), config.get("revision"))
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        raise SelfplayError(f"cannot read {adapter / 'adapter_config.json'}: {error}") from None
